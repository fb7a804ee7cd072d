"""Spoiled input is accepted or gets a short error. Nothing else, and above all no abort.

TIRBRIDGE_FUZZ_SECONDS runs each fuzzer for that long, and TIRBRIDGE_FUZZ_SEED picks the cases.
`fuzzing.make_case(kind, seed, number)` gives the input of a finding.
"""

import json
import os
import subprocess
import sys
import time

import pytest

from support import fuzzing
from support.paths import TESTS

SEED = os.environ.get("TIRBRIDGE_FUZZ_SEED", "0")
SECONDS = float(os.environ.get("TIRBRIDGE_FUZZ_SECONDS", "inf"))
QUICK = {"script": 100, "mlir": 120, "bytecode": 15, "trace": 40, "target": 100}


@pytest.mark.parametrize("kind", QUICK)
def test_spoiled_input(kind):
    stop = QUICK[kind] if float("inf") == SECONDS else 10**9
    outcomes, deadline = {}, time.monotonic() + SECONDS
    command = [sys.executable, "-m", fuzzing.__name__, kind, SEED]
    while len(outcomes) < stop and (left := deadline - time.monotonic()) > 0:
        done = subprocess.run(
            [
                sys.executable,
                "-m",
                fuzzing.__name__,
                kind,
                SEED,
                *map(str, (len(outcomes), stop, left)),
            ],
            capture_output=True,
            errors="replace",
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": str(TESTS)},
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
    assert "refused" in outcomes.values() and (accepted or kind == "bytecode")
