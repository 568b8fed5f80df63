import json

import pytest


@pytest.fixture
def run_clicks(run_cli):
    """Run `hw3 clicks` in this process. With `--json`, the result's `json` is the parsed output."""

    def run(*args, status=0):
        result = run_cli("clicks", *args, status=status)
        result.json = json.loads(result.out) if "--json" in args and result.out else None
        return result

    return run
