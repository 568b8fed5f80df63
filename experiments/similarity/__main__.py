"""`python -m experiments.similarity`, which is the same as `hw3 similarity`."""

from experiments import cli

if __name__ == "__main__":
    cli.run_system("similarity")
