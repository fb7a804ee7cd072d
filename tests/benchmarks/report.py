"""Holds the suite's results against its targets, and writes them as tables and as a chart."""

import re
from statistics import geometric_mean
from typing import NamedTuple

from timing import show

BEGIN, END = "<!-- suite: begin -->", "<!-- suite: end -->"
HEADLINE = "matmul 1024x1024x1024"
# Handing work to another thread takes microseconds, which a shorter call cannot hide.
SHARED_SECONDS = 2e-4
# Two equal kernels can differ by this much in a race.
NOISE = 0.03
TIMES, DASH = "\N{MULTIPLICATION SIGN}", "\N{EN DASH}"
LEGEND = (
    "A speed is the fastest peer's time divided by ours, so more than 1 means that we are faster. "
    "The time, the peer and the speed against the unscheduled program are for the first column of "
    "speeds. A peer counts only on the types for which it has a fast path, which means that it "
    'beats every float32 peer on converted operands. Where none does, the peer is "in float32".'
)


class Figure(NamedTuple):
    name: str
    measured: str
    target: str
    is_met: bool


def ratio(value):
    return DASH if value is None else f"{value:.2f}{TIMES}"


def pretty(name):
    return re.sub(r"(?<=\d)x(?=\d)", TIMES, name)


def on(threads):
    return f"{threads} thread{'s' * (threads > 1)}"


def line(result):
    """One operator, for whoever watches the run."""
    parts = []
    for race in result.races.values():
        rate = f"{result.flops / race.seconds / 1e9:4.0f}" if result.flops else f"{DASH:>4}"
        parts.append(
            f"{ratio(race.speed):>6} {show(race.seconds):>9} {rate} GFLOP/s, "
            f"{race.peer:<17} {show(race.peer_seconds):>9}"
        )
    parts.append(f"rules {result.schedule_seconds:.2f} s, compile {result.compile_seconds:.2f} s")
    return " | ".join([*parts, result.name])


def at_least(name, value, target):
    return Figure(name, ratio(value), f"{target:g}{TIMES}", value >= target)


def _least(results, value):
    pairs = [(value(each), pretty(each.name)) for each in results if value(each) is not None]
    return min(pairs, default=None)


def judge(results):
    """Yields a figure for each target that these results bear on."""
    for threads in results[0].races:
        speeds = [(each.races[threads].speed, pretty(each.name)) for each in results]
        mean, (least, name) = geometric_mean(speed for speed, _ in speeds), min(speeds)
        yield at_least(f"Geometric mean against the fastest peer, {on(threads)}", mean, 1.2)
        yield at_least(f"Worst on {on(threads)}: {name}", least, 0.9)
    if worst := _least(results, lambda each: each.over_unscheduled):
        name = f"Worst against the unscheduled program: {worst[1]}"
        yield Figure(name, ratio(worst[0]), f"1{TIMES}, within {NOISE:.0%}", worst[0] >= 1 - NOISE)
    if worst := _least(results, lambda each: each.share_of_peak):
        # More than the peak means that the machine was too busy to measure it.
        name = f"Least share of one core's peak in a large matmul: {worst[1]}"
        yield Figure(name, f"{worst[0]:.1%}", "90% to 100%", 0.9 <= worst[0] <= 1)
    if results[0].races.keys() >= {1, 2}:
        times = [(each.races[1].seconds, each.races[2].seconds) for each in results]
        if gains := [one / two for one, two in times if one >= SHARED_SECONDS]:
            name = (
                f"Two threads against one, over the {len(gains)} that take {show(SHARED_SECONDS)}"
            )
            yield at_least(f"{name} or more", geometric_mean(gains), 1.8)
    for each in results:
        if each.name == HEADLINE:
            seconds = each.schedule_seconds + each.compile_seconds
            name = f"Schedule and compile {pretty(HEADLINE)}"
            yield Figure(name, f"{seconds:.2f} s", "at most 0.4 s", seconds <= 0.4)


def table(header, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def speeds_of(runs):
    """By the heading of its column, the speed of each operator. `runs` has results by a prefix."""
    return {
        prefix + on(threads): [each.races[threads].speed for each in results]
        for prefix, results in runs.items()
        for threads in results[0].races
    }


def figures_of(runs):
    return [
        figure._replace(name=prefix + figure.name)
        for prefix, results in runs.items()
        for figure in judge(results)
    ]


def render(runs, machines):
    speeds, results, rows = speeds_of(runs), next(iter(runs.values())), []
    for result, *row in zip(results, *speeds.values()):
        first = next(iter(result.races.values()))
        gain = result.over_unscheduled
        last = f"over {int(gain)}{TIMES}" if result.was_stopped else ratio(gain)
        ratios = [*map(ratio, row), last]
        rows.append([pretty(result.name), show(first.seconds), first.peer, *ratios])
    notes = [
        f"{prefix}{' and '.join(each.inexact)} left out of {pretty(each.name)}, as inexact."
        for prefix, results in runs.items()
        for each in results
        if each.inexact
    ]
    parts = [
        "\n".join(prefix + text for prefix, text in machines.items()),
        table(["Figure", "Measured", "Target"], [each[:3] for each in figures_of(runs)]),
        "\n".join([LEGEND, *notes]),
        table(["Operator", "Time", "Fastest peer", *speeds, "Against unscheduled"], rows),
    ]
    return "\n\n".join(parts)


def replace_block(page, begin, end, text):
    before, _, rest = page.read_text().partition(begin)
    if end not in rest:
        raise SystemExit(f"{page} needs the lines {begin} and {end}")
    page.write_text(f"{before}{begin}\n\n{text}\n\n{end}{rest.partition(end)[2]}")


def write(docs, runs, text):
    import chart

    names = [pretty(each.name) for each in next(iter(runs.values()))]
    title = "Speed of auto_schedule, relative to the fastest peer"
    chart.draw(docs / "performance.svg", names, speeds_of(runs), title)
    image = "![The speed of each operator, relative to the fastest peer](performance.svg)"
    replace_block(docs / "performance.md", BEGIN, END, f"{image}\n\n{text}")
