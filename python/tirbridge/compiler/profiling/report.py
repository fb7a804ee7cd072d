"""What a profile says, as a table, a roofline plot and a trace."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tirbridge.compiler.profiling.peaks import Roof
from tirbridge.runtime.clocks import spell_seconds
from tirbridge.runtime.files import write_atomically
from tirbridge.runtime.plots import check_plot, drawing, to_label

_LONGEST_NAME, _MOST_LABELS = 44, 12
_HEADINGS = [
    "stage",
    "source",
    "threads",
    "runs",
    "time",
    "share",
    "GFLOP/s",
    "of peak",
    "GB/s",
    "of peak",
]


class StageProfile(NamedTuple):
    """The means over the calls. The counts are None if data decides the length of a loop."""

    name: str
    source: str
    """Its file and its line, if it has any."""
    threads: int
    runs: float
    """How often it starts in one call."""
    seconds: float
    share: float
    flops: float | None
    bytes: float | None
    roof: Roof
    """For its threads, and the width of its arithmetic."""


class Span(NamedTuple):
    name: str
    start: int
    """In nanoseconds."""
    end: int
    thread: int


def _spell_rate(amount: float | None, seconds: float, peak: float) -> list[str]:
    if amount is None or not seconds:
        return ["?", "?"]
    return [f"{amount / seconds / 1e9:.1f}", f"{amount / seconds / peak:.0%}"]


@dataclass(frozen=True, repr=False)
class Profile:
    """`str` gives a table of the stages, in the order in which they first ran."""

    calls: int
    stages: Sequence[StageProfile]
    roofs: Mapping[int, Roof]
    """By the number of threads."""
    spans: Sequence[Span]

    @property
    def seconds(self) -> float:
        """Of all stages, in one call."""
        return sum(stage.seconds for stage in self.stages)

    def __repr__(self) -> str:
        rows = [list(_HEADINGS)]
        for name, source, threads, runs, seconds, share, flops, moved, roof in self.stages:
            rates = _spell_rate(flops, seconds, roof.flops) + _spell_rate(
                moved, seconds, roof.bytes
            )
            texts = to_label(name, _LONGEST_NAME), to_label(source), str(threads), f"{runs:.4g}"
            rows.append([*texts, spell_seconds(seconds), f"{share:.1%}", *rates])
        widths = [max(map(len, column)) for column in zip(*rows)]
        forms = [f"{'<' if at < 2 else '>'}{width}" for at, width in enumerate(widths)]
        lines = ["  ".join(map(format, row, forms)) for row in rows]
        lines.append(f"\n{spell_seconds(self.seconds)} a call, as the mean of {self.calls}.")
        lines += [
            f"The measured peaks of {threads} thread{'s' * (threads > 1)} are "
            f"{roof.flops / 1e9:.0f} GFLOP/s in float32 "
            f"and {roof.bytes / 1e9:.1f} GB/s from memory."
            for threads, roof in self.roofs.items()
        ]
        return "\n".join(lines)

    def as_json(self) -> dict[str, Any]:
        stages = [each._asdict() | {"roof": each.roof._asdict()} for each in self.stages]
        return {"calls": self.calls, "seconds": self.seconds, "stages": stages}

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """In Chrome's trace event format, which Perfetto opens."""
        first = min((span.start for span in self.spans), default=0)
        events = [
            {"name": name, "ph": "X", "pid": 1, "tid": thread}
            | {"ts": (start - first) / 1e3, "dur": (end - start) / 1e3}
            for name, start, end, thread in self.spans
        ]
        text = json.dumps({"traceEvents": events, "displayTimeUnit": "ns"})
        write_atomically(os.fspath(path), text.encode())

    def plot(self, path: str | os.PathLike[str]) -> None:
        """A roofline, in a `.svg`, `.png` or `.pdf` file. A point's area is its share of time."""
        check_plot(name := os.fspath(path))
        points = [
            (each.flops / each.bytes, each.flops / each.seconds / 1e9, each)
            for each in sorted(self.stages, key=lambda each: -each.share)
            if each.flops and each.bytes and each.seconds
        ]
        across = [x for x, *_ in points]
        span = np.geomspace(min([0.1, *across]) / 2, max([100, *across]) * 2, 200)
        roofs = {(each.threads, each.roof) for each in self.stages}
        with drawing(name, 7, 5) as figure:
            axes = figure.add_subplot(xscale="log", yscale="log")
            for threads, (flops, moved) in sorted(roofs):
                label = f"{threads} thread{'s' * (threads > 1)}: {flops / 1e9:.0f} GFLOP/s"
                heights = np.minimum(flops, moved * span) / 1e9
                axes.plot(span, heights, label=f"{label}, {moved / 1e9:.0f} GB/s")
            for at, (x, y, stage) in enumerate(points):
                axes.scatter(x, y, 15 + 400 * stage.share, "black", alpha=0.5)
                if at < _MOST_LABELS:
                    text = to_label(stage.name, _LONGEST_NAME)
                    axes.annotate(text, (x, y), (8, -10), textcoords="offset points", size=8)
            for axis in axes.xaxis, axes.yaxis:
                axis.set_major_formatter("{x:g}")
                axis.set_minor_formatter("")
            if missing := len(self.stages) - len(points):
                axes.set_title(
                    f"Stages without a count of arithmetic are left out: {missing}", size=9
                )
            axes.set(xlabel="operations for each byte", ylabel="GFLOP/s")
            if roofs:
                figure.legend(loc="outside lower center")
