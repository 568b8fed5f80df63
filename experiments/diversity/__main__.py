"""`python -m experiments.diversity`, which is the same as `hw3 diversity`."""

from experiments import cli

if __name__ == "__main__":
    cli.run_system("diversity")
