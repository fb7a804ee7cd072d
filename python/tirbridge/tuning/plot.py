"""The plot of speed against time."""

import itertools
from collections.abc import Mapping, Sequence

from tirbridge.runtime.plots import drawing, to_label
from tirbridge.tuning.trials import Trial


def write_plot(path: str, histories: Mapping[str, Sequence[Trial]]) -> None:
    with drawing(path, 7, 4 * len(histories)) as figure:
        for at, (name, trials) in enumerate(histories.items(), 1):
            timed = sorted((t for t in trials if t.seconds), key=lambda t: t.elapsed)
            times, speeds = [t.elapsed for t in timed], [1 / (t.ratio or 1) for t in timed]
            sure = (speed if t.status == "confirmed" else 1.0 for t, speed in zip(timed, speeds))
            best = list(itertools.accumulate(sure, max, initial=1.0))
            axes = figure.add_subplot(len(histories), 1, at)
            axes.axhline(1, color="gray", linestyle=":", label="the rules")
            axes.scatter(times, speeds, s=12, alpha=0.6, label="a trial")
            axes.step([0, *times], best, where="post", color="C1", label="the best confirmed")
            axes.set_title(to_label(name))
            axes.set(xlabel="seconds of tuning", ylabel="speed, as a multiple of the rules'")
            axes.set_ylim(bottom=0)
            axes.legend(loc="lower right")
