"""The Gradescope bundle, unpacked and run as Gradescope does."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from experiments.grading.autograders.gradescope_results import write_results


def link_distributions(requirement_lines, directory):
    """Link the required distributions and their dependencies, so that pip downloads nothing."""
    for requirement in map(Requirement, requirement_lines):
        if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
            distribution = metadata.distribution(requirement.name)
            for name in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
                if not (directory / name).exists():
                    (directory / name).symlink_to(distribution.locate_file(name))
            link_distributions(distribution.requires or (), directory)


@pytest.fixture
def autograder_root(run_cli, rubric_path, tmp_path):
    run_cli("autograder", tmp_path / "bundle.zip", "--rubric", rubric_path)
    with zipfile.ZipFile(tmp_path / "bundle.zip") as archive:
        for member in archive.infolist():
            path = archive.extract(member, tmp_path / "autograder/source")
            os.chmod(path, member.external_attr >> 16)
    return tmp_path / "autograder"


@pytest.mark.skipif(sys.platform == "win32", reason="Gradescope runs Bash scripts")
def test_bundle_grades_in_a_clean_environment(autograder_root, fill_starter, write_files, tmp_path):
    root, packages, programs = autograder_root, tmp_path / "packages", tmp_path / "bin"
    write_files(tmp_path, {"packages/": "", "bin/": ""})
    link_distributions((root / "source/requirements.txt").read_text().splitlines(), packages)
    (programs / "python3").symlink_to(Path(sys.executable).resolve())
    # `apt-get` is a stub, so that a failed search for Python cannot install anything.
    (programs / "apt-get").symlink_to(shutil.which("false"))
    environment = {"PATH": f"{programs}{os.pathsep}{os.defpath}", "HOME": str(tmp_path)}
    environment |= {"PYTHONPATH": str(packages), "PIP_NO_INDEX": "1"}
    write_files(root / "submission", {"mine.py": fill_starter(("/ ideal", "* ideal"))})
    shutil.copy(root / "source/run_autograder", root)
    for script in ("source/setup.sh", "run_autograder"):
        subprocess.run([root / script], cwd=root, env=environment, check=True)

    results = json.loads((root / "results/results.json").read_bytes())
    tests = [(test["score"], test["max_score"], test["status"]) for test in results["tests"]]
    assert tests == [(60, 60, "passed"), (20, 20, "passed"), (6, 12, "failed")]
    assert results["score"] == 86 and "mine.py" in results["output"]
    assert "multiplied by the ideal DCG" in results["tests"][2]["output"]
    assert "delta_ndcg" not in (root / "source/hw3.py").read_text("utf-8")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [("report.pdf", "", "no Python file"), ("hw3.py", "import answer_key", "uses the grader's")],
)
def test_submission_without_work_gets_valid_results(
    name, content, message, autograder_root, write_files
):
    write_files(autograder_root / "submission", {name: content})
    write_results(autograder_root)
    results = json.loads((autograder_root / "results/results.json").read_bytes())
    assert results["score"] == 0 and message in results["tests"][-1]["output"]
    assert results["tests"][-1]["visibility"] == ("hidden" if content else "visible")
