"""Collects the events of each call of profiled code."""

import ctypes
import threading
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tirbridge.compiler.profiling.peaks import Roof, measure_roof
from tirbridge.compiler.profiling.report import Profile, Span, StageProfile
from tirbridge.compiler.profiling.stages import END, SIZE, Probe
from tirbridge.errors import CompileError, Error
from tirbridge.runtime.calls import Entry, Signature
from tirbridge.runtime.code import Code
from tirbridge.runtime.forks import create_lock
from tirbridge.runtime.loader import shared_runtime
from tirbridge.runtime.programs import ModelProgram
from tirbridge.runtime.stages import StageCode
from tirbridge.runtime.tables import Table
from tirbridge.runtime.threads import get_num_threads

_MOST_EVENTS, _MOST_SPANS = 1 << 20, 200_000
_NO_EXPORT = "profiled code cannot be exported; compile it without `profile=True`"


class _StageRun(NamedTuple):
    tag: int
    sizes: tuple[int, ...]
    start: int
    end: int


def _read_runs(events: Sequence[Sequence[int]]) -> Iterator[_StageRun]:
    sizes, opened = list[int](), (0, 0)
    for tag, value in events:
        if tag == SIZE:
            sizes.append(value)
        elif tag == END:
            yield _StageRun(opened[0], tuple(sizes), opened[1], value)
            sizes = []
        else:
            opened = tag, value


class Recorder:
    """`labels` names a model's calls in their order, each with the probe of its kernel."""

    def __init__(self, probes: Sequence[Probe], labels: Sequence[tuple[Probe, str]] = ()) -> None:
        self._given = probes, labels
        self._probes = {tag: probe for probe in probes for tag in probe.stages}
        self._labels = [(tag, label) for probe, label in labels for tag in probe.stages]
        self._lock = create_lock()
        self._reset()

    def __reduce__(self) -> tuple[object, ...]:
        return Recorder, self._given

    def _reset(self) -> None:
        self._calls, self._spans = 0, list[Span]()
        # A row is a tag, a name and a number of threads.
        self._times = Counter[tuple[int, str, int]]()
        self._loads = Counter[tuple[tuple[int, str, int], tuple[int, ...], int, int]]()

    def wrap(self, entry: Entry) -> Entry:
        record = shared_runtime().tirbridge_record
        record.argtypes, record.restype = [ctypes.c_void_p, ctypes.c_int64], ctypes.c_int64

        def call(*arguments: object) -> Any:
            events = np.empty((_MOST_EVENTS, 2), np.int64)
            record(events.ctypes.data, len(events))
            try:
                result = entry(*arguments)
            finally:
                count = record(None, 0)
            self._add(list(_read_runs(events[:count].tolist())))
            return result

        return call

    def _add(self, runs: list[_StageRun]) -> None:
        labels, threads = iter(self._labels), get_num_threads()
        starts = Counter[tuple[tuple[int, str, int], tuple[int, ...]]]()
        with self._lock:
            self._calls += 1
            for tag, sizes, start, end in runs:
                stage = self._probes[tag].stages[tag]
                name = next((label for own, label in labels if own == tag), stage.name)
                row = tag, name, threads if stage.is_parallel else 1
                self._times[row] += end - start
                starts[row, sizes] += 1
                if len(self._spans) < _MOST_SPANS:
                    self._spans.append(Span(name, start, end, threading.get_native_id()))
            for (row, sizes), count in starts.items():
                # A model calls a kernel again, while a kernel's count covers the loops around it.
                self._loads[row, sizes, *((1, count) if self._labels else (count, 1))] += 1

    def _describe(self, row: tuple[int, str, int], total: int) -> StageProfile:
        (tag, name, threads), probe = row, self._probes[row[0]]
        loads = [
            (probe.count_work(tag, sizes, runs), repeats * times / self._calls)
            for (own, sizes, runs, repeats), times in self._loads.items()
            if own == row
        ]
        known = [(work, weight) for work, weight in loads if work]
        flops, moved = (
            sum(work[at] * weight for work, weight in known) if len(known) == len(loads) else None
            for at in (0, 1)
        )
        roof, place = measure_roof(threads), probe.stages[tag].place
        roof = Roof(roof.flops / (1 + any(work.is_double for work, _ in known)), roof.bytes)
        seconds, share = self._times[row] / 1e9 / self._calls, self._times[row] / max(total, 1)
        source = str(place) if place and not self._labels else ""
        starts = sum(n * key[2] * key[3] for key, n in self._loads.items() if key[0] == row)
        return StageProfile(
            name, source, threads, starts / self._calls, seconds, share, flops, moved, roof
        )

    def summarize(self, resets: bool) -> Profile:
        with self._lock:
            if not self._calls:
                raise Error("there is nothing to report yet; call it first")
            stages = [self._describe(row, self._times.total()) for row in self._times]
            roofs = {n: measure_roof(n) for n in sorted({stage.threads for stage in stages})}
            profile = Profile(self._calls, stages, roofs, tuple(self._spans))
            if resets:
                self._reset()
            return profile


class ProfiledCode(Code):
    def __init__(self, code: Code, probes: Sequence[Probe]) -> None:
        self._code, self._recorder = code, Recorder(probes)
        self.forms, self.target = code.forms, code.target

    def load(self, name: str) -> Entry:
        return self._recorder.wrap(self._code.load(name))

    def source(self, form: str) -> str:
        return self._code.source(form)

    def profile(self, resets: bool) -> Profile:
        return self._recorder.summarize(resets)

    def library(self, signatures: Mapping[str, Signature]) -> bytes:
        raise CompileError(_NO_EXPORT)

    def object_file(self) -> bytes:
        raise CompileError(_NO_EXPORT)


class ProfiledStages(StageCode):
    def __init__(self, code: StageCode, program: ModelProgram, probes: Sequence[Probe]) -> None:
        labels = [(probes[call.kernel], call.label) for call in program.calls]
        self._code, self._recorder, self.target = code, Recorder(probes, labels), code.target

    @property
    def runtime(self) -> ctypes.CDLL:
        return self._code.runtime

    def tabulate(self, program: ModelProgram) -> Table:
        return self._code.tabulate(program)

    def link(self, kernels: Sequence[int]) -> list[int]:
        return self._code.link(kernels)

    def wrap(self, entry: Entry) -> Entry:
        return self._recorder.wrap(entry)

    def profile(self, resets: bool) -> Profile:
        return self._recorder.summarize(resets)

    def library(self, program: ModelProgram) -> bytes:
        raise CompileError(_NO_EXPORT)
