"""Creates the zip file that Gradescope builds an autograder from."""

import io
import json
import stat
import zipfile
from dataclasses import asdict

from experiments.grading.autograders import gradescope_results
from experiments.grading.execution.runner import SERVER_MODULE, Grader
from experiments.grading.starter.modules import REQUIREMENTS, collect_modules
from experiments.grading.starter.template import create_starter_source

# Gradescope unpacks the bundle to /autograder/source, and copies run_autograder to /autograder.
_PREAMBLE = """\
#!/usr/bin/env bash
set -euo pipefail
root=$(cd "$(dirname "$0")" && pwd)
root=${root%/source}
"""
SETUP_SCRIPT = f"""{_PREAMBLE}
check='import ensurepip, sys; sys.exit(sys.version_info < (3, 14))'
python=
for candidate in python3 python3.15 python3.14; do
    if "$candidate" -c "$check" 2>/dev/null; then
        python=$candidate
        break
    fi
done
if [ -n "$python" ]; then
    "$python" -m venv "$root/venv"
else
    # Gradescope's Ubuntu images have an older Python, so uv installs a current one.
    apt-get update
    apt-get install -y python3-venv
    python3 -m venv "$root/uv"
    "$root/uv/bin/pip" install uv
    "$root/uv/bin/uv" venv --seed --python 3.15 "$root/venv"
fi
"$root/venv/bin/python" -m pip install -r "$root/source/requirements.txt"
"""
RUN_SCRIPT = f"""{_PREAMBLE}
cd "$root/source"
exec "$root/venv/bin/python" -m {gradescope_results.__name__} "$root"
"""


def create_bundle(grader: Grader) -> bytes:
    """Return the zip file. It has the answer key, but the starter instead of the solution."""
    starter = create_starter_source(rubric=grader.rubric)
    files = {
        "setup.sh": SETUP_SCRIPT,
        "run_autograder": RUN_SCRIPT,
        "requirements.txt": "".join(f"{line}\n" for line in REQUIREMENTS),
        gradescope_results.SETTINGS_FILE: json.dumps(asdict(grader), indent=1),
        "hw3.py": starter,
    }
    files |= collect_modules(starter, [gradescope_results.__name__, SERVER_MODULE])
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w") as archive:
        for name, content in sorted(files.items()):
            member = zipfile.ZipInfo(name)
            member.create_system = 3  # Unix, so that the permissions apply.
            permissions = 0o755 if content.startswith("#!") else 0o644
            member.external_attr = (stat.S_IFREG | permissions) << 16
            archive.writestr(member, content, zipfile.ZIP_DEFLATED)
    return output.getvalue()
