"""Builds the GPU kit, and runs on the stand-in for the driver what that can run."""

import json
import subprocess
import sys
from collections import Counter

import ml_dtypes
import numpy as np
import pytest
import torch

from gpu_kit import build, cases
from gpu_kit.runner import main, timing
from gpu_kit.runner.checks import Kit
from gpu_kit.runner.scenarios import SCENARIOS
from support import mock_cuda
from support.paths import SAMPLES


def on_stand_in(kit, name):
    """A call that sends copies of its tensors to the stand-in's process, and takes them back."""
    case = kit.cases[name]

    def run(*tensors):
        raw = [torch.empty(0, dtype=torch.uint8).set_(t.untyped_storage()).numpy() for t in tensors]
        types = [str(t.dtype).removeprefix("torch.") for t in tensors]
        types = [np.dtype(getattr(ml_dtypes, each, each)) for each in types]
        views = [([*t.shape], d, t.storage_offset() * d.itemsize) for t, d in zip(tensors, types)]
        results = mock_cuda.run_library(kit.folder / case["library"], case["symbol"], raw, views)
        for memory, result in zip(raw, results):
            memory[...] = result

    return run


def test_the_kit_has_enough_of_each_kind():
    checks = cases.checks()
    names = [case.name for case in build.all_cases()]
    assert len(set(names)) == len(names)
    assert sum(case.reference is not None for case in checks) >= 150
    assert min(Counter(case.kind for case in checks).values()) >= 2
    assert {name for _, needed in SCENARIOS.values() for name in needed} <= set(names)


@pytest.mark.parametrize("part", ["sample", pytest.param("whole", marks=pytest.mark.long)])
def test_the_kit_on_the_stand_in(part, tmp_path):
    sample = {case.kind: case.name for case in reversed(cases.checks())}.values()
    build.build(
        tmp_path, "cuda", lambda case: part == "whole" or case.name in sample, keeps_llvm=True
    )
    kit = Kit(tmp_path)
    lacking = set()
    for name in (name for name, case in kit.cases.items() if not case["peer"]):
        print(name)
        try:
            kit.check(name, on_stand_in(kit, name), "cpu")
        except NotImplementedError:
            lacking.add(kit.cases[name]["kind"])
    # The stand-in has no tensor cores, no approximate instructions and none of libdevice's.
    assert lacking <= {"tensor cores", "fast math", "arithmetic", "constants", "SIMT"}
    files = [path for path in tmp_path.rglob("*") if path.is_file() and path.suffix != ".ll"]
    assert sum(path.stat().st_size for path in files) < 40 * 2**20

    # Its own copy of the runtime must do, with neither MLIR nor the installed package.
    code = (
        "import sys\nsys.modules['mlir'] = None\n"
        "sys.meta_path = [f for f in sys.meta_path if f.__module__.startswith('_frozen')]\n"
        "import os, tirbridge\nfrom runner import checks, main\n"
        "assert tirbridge.__file__.startswith(os.getcwd())\n"
        "kit = checks.Kit('.')\n[kit.kernel(name) for name in kit.cases]\nsys.exit(main.main())"
    )
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    if torch.cuda.is_available():
        assert done.returncode in (0, 2), done.stdout + done.stderr
    else:
        assert (done.returncode, done.stderr) == (1, "torch finds no CUDA device\n")


@pytest.mark.parametrize("step", [4, pytest.param(1, marks=pytest.mark.long)])
def test_each_goal_is_checked_and_judged_by_its_own_figure(step, tmp_path, monkeypatch, capsys):
    """Small and on the CPU, with a clock that gives the kernel 10 us and the better copy 9.5."""
    chosen = list(cases.goals(shrink=256))[3::step]
    (tmp_path / "kernels").mkdir()
    entries = []
    for at, case in enumerate(chosen):
        entries += build.write_library(tmp_path, "cpu", {at: case})
    build.write_runner(tmp_path, "cpu", entries)
    kit, counts = Kit(tmp_path), []

    def race(*rivals):
        assert len({len(calls) for calls in rivals}) == 1
        counts.append(len(rivals[0]))
        own, peer = ([call() for call in calls][-1] for calls in rivals[:2])
        assert own is None and peer.shape == rivals[0][-1].args[-1].shape
        return [10, 9, 12, 9.5][: len(rivals)]

    monkeypatch.setattr(timing, "race", race)
    monkeypatch.setattr(timing, "_cache_bytes", lambda: 8192)
    results = {name: timing.benchmark(kit, name, "cpu") for name in kit.cases}
    assert min(counts) == 1 < max(counts)
    results[chosen[-1].name] = {"failure": "it is wrong"}
    goals = main.judge_goals(kit.cases, results)
    for case in chosen[:-1]:
        figures = {"speed": 0.9, "of a copy": 0.95, "TFLOP/s": 2 * 32**3 * 128 / 1e7}
        assert goals[case.name]["reached"] == pytest.approx(figures[case.unit])
        assert goals[case.name]["met"] == (case.unit == "of a copy")
    main.print_goals(goals)
    last = capsys.readouterr().out.splitlines()[-1]
    assert "MISSED" in last and "no figure, for 0.9 of a copy" in last


@pytest.mark.long
def test_a_goal_is_built_for_hopper_with_its_candidates(tmp_path, capsys):
    words = [str(tmp_path), "--arch=sm_90a", "--only=narrow matmul 2048 2048 2048 bfloat16"]
    build.main([*words, "--candidates=2"])
    (case,) = Kit(tmp_path).cases.values()
    assert (case["goal"], case["unit"]) == (0.95, "speed")
    (path,) = tmp_path.glob("candidates/narrow_matmul_2048*/manifest.json")
    manifest = json.loads(path.read_text())
    assert len({each["library"] for each in manifest["candidates"]} - {None}) == 2
    assert manifest["arch"] == "sm_90a" and "reference.so" in manifest["files"]
    build.main([*words, f"--database={tmp_path}/t.db", f"--timings={SAMPLES}/v1/timings.json"])
    assert "only of `scale`" in capsys.readouterr().out


def add_and(fault):
    def run(x, b, y):
        torch.add(x, b, out=y)
        fault(x, y)

    return run


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda x, y: y[1, 2].add_(1e-3), "argument 2 is off"),
        (lambda x, y: y[1, 2].fill_(torch.nan), "argument 2 is off by inf"),
        (lambda x, y: x.neg_(), "argument 0 is off"),
        (lambda x, y: y.as_strided((7,), (1,)).__setitem__(6, 0), "it wrote outside"),
    ],
)
def test_a_check_fails_on_a_wrong_kernel(fault, message, tmp_path):
    shapes = {"X": [2, 3], "B": [3], "Y": [2, 3]}
    parameters = [
        {"name": n, "shape": s, "dtype": "float32", "fill": None} for n, s in shapes.items()
    ]
    case = {"name": "add", "reference": "X + B", "tolerance": None, "parameters": parameters}
    (tmp_path / "kit.json").write_text(json.dumps({"cases": [case]}))
    Kit(tmp_path).check("add", add_and(lambda x, y: None), "cpu")
    with pytest.raises(AssertionError, match=message):
        Kit(tmp_path).check("add", add_and(fault), "cpu")
