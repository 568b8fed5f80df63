"""`python -m experiments.clicks`, which is the same as `hw3 clicks`."""

from experiments import cli

if __name__ == "__main__":
    cli.run_system("clicks")
