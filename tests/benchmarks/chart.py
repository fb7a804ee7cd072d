"""Draws speeds relative to a peer as bars on a log scale."""

import math

import matplotlib
from matplotlib.figure import Figure

COLOURS = ["#1f5fa8", "#f0a030", "#5aa469", "#9a7fb8"]
STYLE = {"font.size": 8, "svg.fonttype": "none", "svg.hashsalt": "tirbridge"}


@matplotlib.rc_context(STYLE)
def draw(path, names, series, label, row_inches=0.2):
    """`series` has a ratio for each of `names`, under the legend's text. Bars start at 1."""
    figure = Figure(figsize=(9, 0.9 + row_inches * len(names)), layout="constrained")
    axes = figure.subplots()
    height = 0.8 / len(series)
    for at, (legend, ratios) in enumerate(series.items()):
        places = [row - 0.4 + (at + 0.5) * height for row in range(len(names))]
        lengths = list(map(math.log2, ratios))
        axes.barh(places, lengths, height, color=COLOURS[at], label=legend)

    powers = [math.log2(ratio) for ratios in series.values() for ratio in ratios]
    low, high = min(-1, min(powers) - 0.1), max(1, max(powers) + 0.1)
    ticks = range(math.ceil(low), math.floor(high) + 1)
    axes.set_xticks(ticks, [f"{2**tick:g}\N{MULTIPLICATION SIGN}" for tick in ticks])
    axes.set_yticks(range(len(names)), names)
    axes.set(xlim=(low, high), ylim=(len(names) - 0.5, -0.5), xlabel=label, axisbelow=True)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.grid(axis="x", color="#dddddd")
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    figure.legend(loc="outside upper right", ncols=len(series), frameon=False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
