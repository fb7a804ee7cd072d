"""The plot of speed against time."""

import io
import itertools
from collections.abc import Mapping, Sequence
from importlib.util import find_spec

from tirbridge.errors import Error
from tirbridge.runtime.files import is_file_in_folder, write_atomically
from tirbridge.tuning.trials import Trial


def check_plot(path: str) -> None:
    """Before the tuning, whose time would be wasted."""
    if not path.endswith((".svg", ".png", ".pdf")):
        raise Error(f"the plot {path} must end in .svg, .png or .pdf")
    if not is_file_in_folder(path):
        raise Error(f"cannot write the plot to {path}, which is not a file in a folder")
    if not find_spec("matplotlib"):
        raise Error("a plot needs matplotlib: pip install 'tirbridge[plot]'")


def write_plot(path: str, histories: Mapping[str, Sequence[Trial]]) -> None:
    # It takes most of a second.
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context({"svg.fonttype": "none", "text.parse_math": False}):
        figure = Figure(figsize=(7, 4 * len(histories)), layout="constrained")
        for at, (name, trials) in enumerate(histories.items(), 1):
            timed = sorted((t for t in trials if t.seconds), key=lambda t: t.elapsed)
            times, speeds = [t.elapsed for t in timed], [1 / (t.ratio or 1) for t in timed]
            sure = (speed if t.status == "confirmed" else 1.0 for t, speed in zip(timed, speeds))
            best = list(itertools.accumulate(sure, max, initial=1.0))
            axes = figure.add_subplot(len(histories), 1, at)
            axes.axhline(1, color="gray", linestyle=":", label="the rules")
            axes.scatter(times, speeds, s=12, alpha=0.6, label="a trial")
            axes.step([0, *times], best, where="post", color="C1", label="the best confirmed")
            axes.set_title("".join(c if c.isprintable() else "?" for c in name[:80]))
            axes.set(xlabel="seconds of tuning", ylabel="speed, as a multiple of the rules'")
            axes.set_ylim(bottom=0)
            axes.legend(loc="lower right")
        figure.savefig(stream := io.BytesIO(), format=path[-3:])
    write_atomically(path, stream.getvalue())
