"""`python -m experiments.pamir`, which is the same as `hw3 pamir`."""

from experiments import cli

if __name__ == "__main__":
    cli.run_system("pamir")
