"""`python -m experiments.multilabel`, which is the same as `hw3 multilabel`."""

from experiments import cli

if __name__ == "__main__":
    cli.run_system("multilabel")
