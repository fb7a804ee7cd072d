"""Checks and times the kit's kernels on this machine's GPU, and writes one file of results.

The exit status is 1 if anything is wrong, and 2 if only a goal of speed is missed.
"""

import argparse
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import torch

import tirbridge as tb

from . import probes, timing
from .checks import Kit
from .scenarios import SCENARIOS

_FOLDER = Path(__file__).parents[1]
_MARK = "result of the kit: "
_SANITIZERS = ("memcheck", "racecheck", "synccheck")


def _only_run(kit, name):
    kit.kernel(name)(*kit.arguments(name, "cuda"))


_TASKS = {
    "check": Kit.check,
    "scenario": lambda kit, name: SCENARIOS[name][0](kit),
    "probe": probes.record,
    "benchmark": timing.benchmark,
    "ceilings": timing.ceilings,
    "run": _only_run,
}


def _work(task, names):
    """In a child. It stops at a failure, which may have left its CUDA context unusable."""
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
    kit = Kit(_FOLDER)
    for name in names:
        try:
            result = _TASKS[task](kit, name) or {}
            torch.cuda.synchronize()
            tb.synchronize()
        except Exception as error:
            result = {"failure": f"{error!r:.300}", "traceback": traceback.format_exc()}
        print(_MARK + json.dumps(result), flush=True)
        if "failure" in result:
            break


def _start(task, names, deadline, prefix=(), environment=None):
    """Returns the results of as many of `names` as one child got through, and all it printed."""
    command = [*prefix, sys.executable, _FOLDER / "run.py", "--task", task, *names]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "start_new_session": True}
    with subprocess.Popen(command, env=environment, text=True, **options) as child:
        try:
            output, _ = child.communicate(timeout=max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            os.killpg(child.pid, signal.SIGKILL)
            output = child.communicate()[0] + "\nthe time ran out"
    return [json.loads(each) for each in re.findall(f"{_MARK}(.*)", output)], output


def _run_all(task, deadline, names):
    results = []
    while rest := names[len(results) :]:
        done, output = _start(task, rest, deadline)
        results += done
        if len(done) < len(rest) and not (done and "failure" in done[-1]):
            results.append({"failure": f"its process ended: {output[-300:]}"})
    return dict(zip(names, results))


def _sanitize(tool, deadline, names):
    # Without torch's cache, each tensor is an allocation whose ends the tool knows.
    environment = os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    prefix = ["compute-sanitizer", "--tool", tool, "--kernel-name", "kns=kit"]
    done, output = _start("run", names, deadline, prefix, environment)
    summary = re.search(r"(?:ERROR|RACECHECK) SUMMARY: (\d+).*", output)
    result = {"kernels": len(done), "summary": summary and summary[0]}
    if not summary or int(summary[1]) or len(done) < len(names) or "failure" in done[-1]:
        report = "\n".join(line for line in output.splitlines() if line != _MARK + "{}")
        result |= {"failure": result["summary"] or "it did not finish", "report": report[:20000]}
    return {f"{tool} from {names[0]}": result}


def _in_parallel(jobs):
    with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), 12)) as pool:
        return {
            key: each for part in pool.map(lambda job: job(), jobs) for key, each in part.items()
        }


def _split(names, parts):
    size = -(-len(names) // parts) or 1
    return [names[first : first + size] for first in range(0, len(names), size)]


def judge_goals(cases, results):
    """A kernel that is wrong, or that was not timed, misses its goal."""

    def judge(case, result):
        reached = result.get(case["unit"])
        is_met = reached is not None and reached >= case["goal"]
        return {"goal": case["goal"], "unit": case["unit"], "reached": reached, "met": is_met}

    return {name: judge(cases[name], each) for name, each in results.items() if cases[name]["goal"]}


def _run_sections(kit, wanted, seconds, timings):
    """Yields each section's name and results. Each must end by its share of the time."""
    start = time.monotonic()
    timed = [name for name, case in kit.cases.items() if case["peer"]]
    small = [name for name in kit.cases if name not in timed]
    if "probes" in wanted and (names := list(probes.read_probes(kit.folder))):
        yield "probes", _run_all("probe", start + 0.1 * seconds, names)
    if "checks" in wanted:
        check = partial(_run_all, "check", start + 0.3 * seconds)
        yield "checks", _in_parallel(partial(check, part) for part in _split(small, 12))
    if "scenarios" in wanted:
        play = partial(_run_all, "scenario", start + 0.5 * seconds)
        names = [name for name, (_, needed) in SCENARIOS.items() if set(needed) <= set(small)]
        yield "scenarios", _in_parallel(partial(play, [name]) for name in names)
    if "benchmarks" in wanted:
        results = _run_all("benchmark", start + 0.7 * seconds, timed)
        yield "benchmarks", results
        yield "goals", judge_goals(kit.cases, results)
        yield "ceilings", _run_all("ceilings", start + 0.75 * seconds, ["this machine"])
    if "sanitizers" in wanted and shutil.which("compute-sanitizer"):
        pairs = [(tool, part) for tool in _SANITIZERS for part in _split(small, 4)]
        jobs = (partial(_sanitize, tool, start + seconds, part) for tool, part in pairs)
        yield "sanitizers", _in_parallel(jobs)
    if "tuning" in wanted and (kit.folder / "candidates").exists():
        # It needs NumPy, which the rest does not.
        from tirbridge.tuning.kit_runner import time_candidates

        try:
            results = time_candidates(kit.folder, timings, start + seconds - time.monotonic())
        except tb.Error as error:
            results = {"all": {"failure": str(error)}}
        yield "tuning", results


def print_goals(goals):
    print(f"goals: {sum(each['met'] for each in goals.values())} of {len(goals)} met")
    for name, each in goals.items():
        unit = "of torch's speed" if each["unit"] == "speed" else each["unit"]
        reached = "no figure" if each["reached"] is None else f"{each['reached']:.3f}"
        verdict = "met" if each["met"] else "MISSED"
        print(f"  {verdict:7}{name:46}{reached:>10}, for {each['goal']} {unit}")


def _print(section, results):
    failures = {name: each["failure"] for name, each in results.items() if "failure" in each}
    skipped = {name: each["skipped"] for name, each in results.items() if "skipped" in each}
    print(f"{section}: {len(results) - len(failures) - len(skipped)} of {len(results)} passed")
    for name, each in results.items():
        if name in failures or name in skipped:
            verdict = "FAILED" if name in failures else "skipped"
            print(f"  {verdict} {name}: {(failures | skipped)[name]}")
        elif "speed" in each:
            times = f"{each['us']:9.1f} us, torch {each['torch us']:9.1f}{each['speed']:6.2f}x"
            rate = f"{each['TFLOP/s']:7.1f} TFLOP/s" if "TFLOP/s" in each else ""
            print(f"  {name:46}{times}{each['GB/s']:7.0f} GB/s{rate}")
        elif section == "tuning":
            print(f"  {name}: {each['summary']}")
        elif section == "ceilings":
            print("  " + ", ".join(f"{key} {value:.1f}" for key, value in each.items()))
    sys.stdout.flush()


def main():
    sections = ["probes", "checks", "scenarios", "benchmarks", "sanitizers", "tuning"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=_FOLDER / "results.json")
    parser.add_argument("--sections", nargs="+", choices=sections, default=sections)
    parser.add_argument("--seconds", type=float, default=450, help="when to give up")
    parser.add_argument("--task", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.task:
        return _work(options.task[0], options.task[1:])
    if not torch.cuda.is_available():
        return "torch finds no CUDA device"
    kit, start = Kit(_FOLDER), time.monotonic()
    machine = {"gpu": torch.cuda.get_device_name(), "torch": torch.__version__}
    report, results = {"version": 1, **machine, "target": kit.index["target"]}, []
    print(", ".join(map(str, [*machine.values(), report["target"]])), flush=True)
    timings = options.output.with_name("timings.json")
    for section, found in _run_sections(kit, options.sections, options.seconds, timings):
        if section == "probes":
            recording = options.output.with_name("recording.json")
            probes.write_recording(recording, kit.folder, machine, found)
        report |= {section: found, "seconds": round(time.monotonic() - start)}
        options.output.write_text(json.dumps(report, indent=1))
        results += found.values()
        if section != "goals":
            _print(section, found)
    # Last, where the end of a long output has them.
    if goals := report.get("goals", {}):
        print_goals(goals)
    print(f"wrote {options.output} after {time.monotonic() - start:.0f} s")
    is_missed = not all(each["met"] for each in goals.values())
    return 1 if any("failure" in each for each in results) else 2 * is_missed
