"""Spoiled input is accepted or gets a short error. Nothing else, and above all no abort.

`fuzzing.make_case(kind, seed, number)` gives the input of a finding.
"""

import json
import os
import subprocess
import sys

import pytest

from support import fuzzing
from support.paths import TESTS
from support.seeds import SEED

QUICK = {"script": 40, "mlir": 30, "bytecode": 5, "trace": 8, "target": 30}
QUICK |= {"transform": 20, "index map": 15, "graph": 8, "model": 15}


@pytest.mark.parametrize("kind", QUICK)
def test_spoiled_input(kind):
    outcomes, stop = {}, QUICK[kind] * (60 if SEED else 1)
    command = [sys.executable, "-m", fuzzing.__name__, kind, str(SEED)]
    while len(outcomes) < stop:
        done = subprocess.run(
            [*command, str(len(outcomes)), str(stop)],
            capture_output=True,
            errors="replace",
            env=os.environ | {"PYTHONPATH": str(TESTS)},
        )
        outcomes.update(map(json.loads, done.stdout.splitlines()))
        if done.returncode:
            assert outcomes.get(len(outcomes) - 1) == "started", done.stderr
            outcomes[len(outcomes) - 1] = f"status {done.returncode}: {done.stderr[:900]}"
    accepted = list(outcomes.values()).count("accepted")
    print(f"{kind}, seed {SEED}: {len(outcomes)} cases, {accepted} accepted")
    findings = [f"case {n}: {o}" for n, o in outcomes.items() if o not in ("accepted", "refused")]
    if findings:
        pytest.fail("\n".join([f"{kind}, seed {SEED}", *findings]), pytrace=False)
    assert "refused" in outcomes.values() and (accepted or kind in ("bytecode", "model"))
