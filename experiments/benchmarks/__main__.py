from experiments.benchmarks.cli import main

main()
