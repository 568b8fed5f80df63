"""The course commands. Their lower bound is one import of JAX and optax for each submission."""

import shutil
from collections.abc import Iterator

from experiments.benchmarks.cli import main
from experiments.benchmarks.inputs import Inputs
from experiments.benchmarks.results import Row
from experiments.benchmarks.runner import (
    OUTPUT_PLACEHOLDER,
    ROOT,
    compare,
    create_hw3_command,
    create_python_command,
    run_process,
)


def measure_grading(inputs: Inputs) -> Iterator[Row]:
    """Check and grade copies of the solution, the slowest submission: all of it is compiled."""
    solution, starter = ROOT / "hw3.py", inputs.temporary_directory / "starter"
    run_process(create_hw3_command("starter", starter))
    for job, command in {
        "import jax, optax": create_python_command("import jax, optax"),
        "starter": create_hw3_command("starter", OUTPUT_PLACEHOLDER),
        "check the starter": create_hw3_command("check", starter / "hw3.py"),
        "check the solution": create_hw3_command("check", solution),
    }.items():
        yield from compare(job, command, repeats=1, run_counts=(2, 1))
    for count in sorted({inputs.scale_count(4, 1), inputs.scale_count(16, 1)}):
        (directory := inputs.temporary_directory / f"class{count}").mkdir()
        for index in range(count):
            shutil.copy(solution, directory / f"{index}hw3.py")
        run = run_process(create_hw3_command("grade", directory, "--json"))
        errors = [grade["cause"] for grade in run.report["hand_ins"] if grade["cause"]]
        status, notes = ("failed", errors[0]) if errors else ("", "")
        yield Row(f"grade, {count} submissions", [run.seconds], status=status, notes=notes)


if __name__ == "__main__":
    main("grading")
