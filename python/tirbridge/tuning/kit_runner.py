"""Checks and times the exported candidates on this machine's GPU, and writes their timings.

It goes on from the timings that are there. The exit status is 1 if a candidate fails.
"""

import argparse
import math
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from tirbridge.compiler.workers import WorkerProcess
from tirbridge.errors import DeviceError, Error
from tirbridge.kernel import Kernel, load
from tirbridge.runtime.arrays import Array
from tirbridge.runtime.calls import Packing, Parameter, Signature
from tirbridge.runtime.gpu_timer import GpuModel, find_gpu
from tirbridge.tuning import kit_files
from tirbridge.tuning.inputs import Inputs
from tirbridge.tuning.kit_files import Fields, checksum, dump_trial, load_trial, read_sealed
from tirbridge.tuning.measuring import Expected, compute_reference, judge, prepare_races
from tirbridge.tuning.trials import Trial, rank_winners

# To make a context, assemble the baseline and run it, before anything is known of its speed.
_FIRST_RUN_SECONDS = 60


class _StoredInputs(Inputs):
    keeps_bits = True

    def __init__(self, folder: Path, manifest: Fields, fields: Fields) -> None:
        self._folder, self.sizes, self.tolerance = folder, fields["sizes"], fields["tolerance"]
        self.shapes = {name: tuple(shape) for name, shape in fields["shapes"].items()}
        parameters = [Parameter(*each) for each in manifest["parameters"]]
        self.signature = Signature("", parameters, manifest["packings"], {}, manifest["strides"])
        self.given = dict(manifest["scalars"])
        with np.load(folder / kit_files.GIVEN) as stored:
            for at in stored:
                each = parameters[int(at)]
                self.given[each.name] = stored[at].view(self.allocate(each).dtype)

    def pack(self, name: str, packings: Sequence[Packing], array: Array) -> Array:
        with np.load(self._folder / kit_files.layout_file(name, array.shape, packings)) as stored:
            padding: Array = stored["padding"].view(array.dtype)
            sources = stored["steps"].cumsum().reshape(padding.shape)
        return np.where(sources < 0, padding, array.ravel()[sources]) if array.size else padding


class KitWorker:
    """It lives in a process of its own, which a fault or a hang of the GPU takes with it."""

    def load(self, folder: Path, manifest: Fields) -> None:
        self._folder, self._baseline = folder, cast(Kernel, load(folder / kit_files.BASELINE))
        self._inputs = [_StoredInputs(folder, manifest, each) for each in manifest["workloads"]]

    def compute_reference(self, library: str) -> list[Expected | None]:
        return compute_reference(self._inputs, cast(Kernel, load(self._folder / library)))

    def prepare(self, results: Sequence[Expected | None]) -> float:
        self._races, seconds = prepare_races(self._inputs, results, self._baseline)
        return seconds

    def measure(self, trial: Trial, library: str, best: float) -> Trial:
        is_baseline = library == kit_files.BASELINE
        kernel = self._baseline if is_baseline else cast(Kernel, load(self._folder / library))
        return judge(self._races, kernel, is_baseline, trial, best)


class _Session:
    """The workers of one function, one after another."""

    def __init__(self, folder: Path, manifest: Fields, end: float) -> None:
        self._folder, self._manifest, self._end = folder, manifest, end
        self._worker: WorkerProcess | None = None
        self._results: list[Expected | None] = []
        self._limit = self._reference_seconds = 0.0

    def _ask(self, limit: float, method: str, *arguments: object) -> Any:
        """Raises `TimeoutError` only when the whole run's time is up."""
        assert self._worker is not None
        left = max(self._end - time.monotonic(), 0)
        try:
            return self._worker.ask(method, *arguments, seconds=min(limit, left, 1e6))
        except TimeoutError:
            if left < limit:
                raise
            raise Error(f"no answer in {limit:.3g} s") from None

    def _start(self) -> None:
        self._worker, manifest = WorkerProcess(KitWorker), self._manifest
        self._ask(math.inf, "load", self._folder, manifest)
        if not self._results:
            start, has_own = time.monotonic(), kit_files.REFERENCE in manifest["files"]
            library = kit_files.REFERENCE if has_own else kit_files.BASELINE
            limit = math.inf if has_own else manifest["timeout"] + _FIRST_RUN_SECONDS
            self._results = self._ask(limit, "compute_reference", library)
            self._reference_seconds = time.monotonic() - start
        limit = manifest["timeout"] + _FIRST_RUN_SECONDS + 10 * self._reference_seconds
        try:
            self._limit = manifest["timeout"] + 60 * self._ask(limit, "prepare", self._results)
        except Error as error:
            raise Error(f"the baseline failed: {error}") from None

    def measure(self, trial: Trial, library: str, best: float) -> Trial:
        """An error is raised only if no candidate has had a part in it."""
        if self._worker is None:
            self._start()
        try:
            return cast(Trial, self._ask(self._limit, "measure", trial, library, best))
        except Error as error:
            # A fault spoils the context for good, and a wrong kernel may have written anywhere.
            self.close()
            return replace(trial, status="failed", error=f"{error!s:.500}")

    def close(self) -> None:
        if self._worker:
            self._worker.kill()
        self._worker = None


def _read_manifest(folder: Path, gpu: GpuModel) -> Fields:
    manifest = read_sealed(folder / kit_files.MANIFEST, kit_files.CANDIDATES)
    if not gpu.runs(manifest["arch"]):
        own = f"{gpu.name} is sm_{gpu.capability}"
        raise DeviceError(f"the candidates are for {manifest['arch']}, and {own}")
    for name, stated in manifest["files"].items():
        if not (path := folder / name).is_file() or checksum(path.read_bytes()) != stated:
            raise Error(f"{path} is missing or damaged; copy the kit again")
    return manifest


def _measure_rest(
    folder: Path, manifest: Fields, done: list[Trial], end: float
) -> Iterator[list[Trial]]:
    """Yields the trials so far, after each new one."""
    start, earlier = time.monotonic(), done[-1].elapsed if done else 0.0
    with closing(_Session(folder, manifest, end)) as session:
        for candidate in manifest["candidates"][len(done) :]:
            trial = load_trial(candidate["trial"])
            if library := candidate["library"]:
                best = next((each.ratio or 1.0 for each in rank_winners(done)), 1.0)
                trial = session.measure(trial, library, best)
            done.append(replace(trial, elapsed=earlier + time.monotonic() - start))
            yield done


def _summarize(manifest: Fields, trials: Sequence[Trial]) -> Fields:
    ran = [trial for trial, each in zip(trials, manifest["candidates"]) if each["library"]]
    total = sum(bool(each["library"]) for each in manifest["candidates"])
    text = f"{len(ran)} of {total} candidates tried, and nothing beat the baseline"
    for best in rank_winners(ran)[:1]:
        speed = f"{(best.seconds or 0) * 1e6:.1f} us, {1 / (best.ratio or 1):.2f}x the baseline"
        text = f"{len(ran)} of {total} candidates tried, and the best takes {speed}"
    errors = [each.error for each in ran if each.status == "failed"]
    failure = {"failure": f"{text}; {len(errors)} failed, as in: {errors[0]}"} if errors else {}
    return {"summary": text, **failure}


def list_exports(kit: Path) -> list[Path]:
    """The folder of each function. A hidden one is still being written."""
    return sorted(
        path.parent for path in kit.glob(f"{kit_files.FOLDER}/[!.]*/{kit_files.MANIFEST}")
    )


def time_candidates(kit: Path, output: Path, seconds: float) -> dict[str, Fields]:
    """Returns a `summary` or a `failure` for each function. They share the time equally."""
    end, gpu, folders = time.monotonic() + seconds, find_gpu(), list_exports(kit)
    entries: dict[tuple[str, str], Fields] = {}
    if output.exists():
        with kit_files.reading(output):
            stored = read_sealed(output, kit_files.TIMINGS)["functions"]
            entries = {(each["folder"], each["gpu"]): each for each in stored}

    def save() -> None:
        kit_files.write_sealed(output, kit_files.TIMINGS, {"functions": list(entries.values())})

    results = {}
    for at, folder in enumerate(folders):
        now = time.monotonic()
        try:
            manifest, share = _read_manifest(folder, gpu), now + (end - now) / (len(folders) - at)
            results[folder.name] = _time_function(folder, manifest, str(gpu), share, entries, save)
        except Error as error:
            results[folder.name] = {"failure": str(error)}
    return results


def _time_function(
    folder: Path,
    manifest: Fields,
    gpu: str,
    end: float,
    entries: dict[tuple[str, str], Fields],
    save: Callable[[], None],
) -> Fields:
    place, export = (folder.name, gpu), checksum(manifest)
    old = entries.get(place, {})
    done = list(map(load_trial, old["trials"])) if old.get("export") == export else []
    heading = {"folder": folder.name, "gpu": gpu, "export": export, **manifest["identity"]}
    try:
        for trials in _measure_rest(folder, manifest, done, end):
            entries[place] = heading | {"trials": list(map(dump_trial, trials))}
            save()
    except TimeoutError:
        result = _summarize(manifest, done)
        return result | {"summary": f"{result['summary']}; run it again for the rest"}
    return _summarize(manifest, done)


def main(kit: Path) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=kit / "timings.json")
    parser.add_argument("--seconds", type=float, default=math.inf, help="when to stop")
    options = parser.parse_args()
    try:
        if not list_exports(kit):
            raise Error(f"{kit} has no candidates")
        results = time_candidates(kit, options.output, options.seconds)
    except (Error, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    for name, result in results.items():
        print(f"{name}: {result.get('failure') or result['summary']}")
    if options.output.exists():
        print(f"the timings are in {options.output}")
    return int(any("failure" in each for each in results.values()))
