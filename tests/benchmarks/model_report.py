"""Holds the models' figures against their targets, and writes them as tables and as a chart."""

import platform
import re
from importlib.metadata import version
from pathlib import Path
from statistics import geometric_mean, median

from model_engines import DEFAULT, FROZEN, OURS, TITLES
from report import DASH, TIMES, Figure, at_least, on, ratio, replace_block, table
from support.pretrained import MODELS
from timing import show, speed

BEGIN, END = "<!-- models: begin -->", "<!-- models: end -->"
PEERS = [engine for engine in TITLES if engine not in OURS]
LIBRARIES = {"torch": "torch", "onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}
# Each compares one of our modes with the fastest of some peers.
AGAINST_FASTEST = "Frozen against the fastest peer"
AGAINST_INDUCTOR, AGAINST_EAGER = "Default against Inductor", "Default against eager"
COMPARISONS = {
    AGAINST_FASTEST: (FROZEN, PEERS),
    AGAINST_INDUCTOR: (DEFAULT, ["inductor"]),
    AGAINST_EAGER: (DEFAULT, ["eager"]),
}


def describe_machine():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    libraries = ", ".join(f"{title} {version(name)}" for name, title in LIBRARIES.items())
    return f"{model[1] if model else platform.machine()}, with {libraries}"


def key_of(record):
    """A later record with the same key takes this one's place."""
    fields = ("model", "size", "batch", "threads", "layers")
    return " ".join(str(record[field]) for field in fields if field in record)


def records_of(results, part):
    def order(record):
        rest = [record.get(field, 0) for field in ("size", "batch", "threads", "layers")]
        return list(MODELS).index(record["model"]), rest

    return sorted(results.get(part, {}).values(), key=order)


def name_of(record):
    model = MODELS[record["model"]]
    name = f"{model.title}, {record['batch']}{TIMES}{record['size']} {model.unit}"
    return f"{name}, {on(record['threads'])}" if "threads" in record else name


def compare(record, ours, peers):
    """Our speed against the fastest of these peers, or None if either side did not run."""
    samples = record["samples"]
    pairs = [(samples[ours], samples[each]) for each in peers if {ours, each} <= samples.keys()]
    return min((speed(*pair) for pair in pairs), default=None)


def speeds_of(records, comparison):
    pairs = [(compare(each, *COMPARISONS[comparison]), name_of(each)) for each in records]
    return [pair for pair in pairs if pair[0]]


def seconds(value):
    return f"{value:.1f} s"


def megabytes(value):
    return f"{value / 1e6:,.0f} MB"


def line(part, record):
    """One record, for whoever watches the run."""
    if part == "speed":
        cells = [f"{name} {show(median(each))}" for name, each in sorted(record["samples"].items())]
        cells += [f"{name} FAILED ({error})" for name, error in record["errors"].items()]
        cells += [
            f"{ours} {ratio(lead)} the fastest peer"
            for ours in OURS
            if (lead := compare(record, ours, PEERS))
        ]
    else:
        spell = megabytes if part == "memory" else seconds
        figures = record.keys() - {"model", "size", "batch", "layers"}
        cells = [f"{name} {spell(record[name])}" for name in sorted(figures)]
        cells += [f"layers {record['layers']}"] if part == "layers" else []
    return " | ".join([name_of(record), *cells])


def judge_speed(records):
    targets = {
        AGAINST_FASTEST: (1.1, 0.95),
        AGAINST_INDUCTOR: (1.1, None),
        AGAINST_EAGER: (None, 1),
    }
    for comparison, (mean, least) in targets.items():
        speeds = speeds_of(records, comparison)
        if speeds and mean:
            name = f"{comparison}, geometric mean of {len(speeds)} cases"
            yield at_least(name, geometric_mean(each for each, _ in speeds), mean)
        if speeds and least:
            worst, name = min(speeds)
            yield at_least(f"{comparison}, worst: {name}", worst, least)
    for record in records:
        for engine in record["errors"]:
            yield Figure(f"{TITLES[engine]} on {name_of(record)}", "fails", "runs", False)


def judge(results):
    """Yields a figure for each target that these results bear on."""
    yield from judge_speed(records_of(results, "speed"))
    if compiles := records_of(results, "compile"):
        share, name = max((each["cold"] / each["inductor"], name_of(each)) for each in compiles)
        name = f"Cold compile against Inductor's time, worst: {name}"
        yield Figure(name, ratio(share), f"at most 0.5{TIMES}", share <= 0.5)
        extra, name = max((each["warm"] - each["tracing"], name_of(each)) for each in compiles)
        yield Figure(
            f"Warm compile beyond torch's tracing, worst: {name}",
            seconds(extra),
            "under 2 s",
            extra < 2,
        )
    if len(layers := records_of(results, "layers")) == 2:
        one, twelve = (each["cold"] - each["tracing"] for each in layers)
        name = f"Compile time of twelve layers against one, beyond tracing ({seconds(one)})"
        yield Figure(name, ratio(twelve / one), f"under 1.5{TIMES}", twelve / one < 1.5)
    if peaks := records_of(results, "memory"):
        share, name = max(
            (max(each[FROZEN], each[DEFAULT]) / (each["eager"] + each["weights"]), name_of(each))
            for each in peaks
        )
        name = f"Peak memory against eager's plus the weights, worst: {name}"
        yield Figure(name, ratio(share), f"at most 1{TIMES}", share <= 1)


def speed_table(records):
    def row(record):
        samples = record["samples"]
        times = [
            f"{median(samples[each]) * 1e3:,.2f}" if each in samples else DASH for each in TITLES
        ]
        return [
            name_of(record),
            *times,
            *(ratio(compare(record, *each)) for each in COMPARISONS.values()),
        ]

    return table(["Milliseconds a call", *TITLES.values(), *COMPARISONS], map(row, records))


def cost_table(records, heading, columns, spell):
    rows = [[name_of(each), *(spell(each[key]) for key in columns)] for each in records]
    return table([heading, *columns.values()], rows)


def render(results):
    parts = [
        f"{results['machine']}.",
        table(["Figure", "Measured", "Target"], [each[:3] for each in judge(results)]),
    ]
    if records := records_of(results, "speed"):
        parts.append(speed_table(records))
    if records := records_of(results, "compile"):
        columns = {
            "cold": "Cold",
            "warm": "Warm",
            "inductor": "Inductor, cold",
            "tracing": "Tracing alone",
        }
        parts.append(cost_table(records, "Compile time, frozen", columns, seconds))
    if records := records_of(results, "memory"):
        columns = {each: TITLES[each] for each in (*OURS, "eager")} | {"weights": "The weights"}
        parts.append(cost_table(records, "Peak memory of the process", columns, megabytes))
    return "\n\n".join(parts)


def draw(path, records):
    """A group of bars for each model. Each is the geometric mean of its cases."""
    import chart

    raced = [each for each in records if {FROZEN, "eager"} <= each["samples"].keys()]
    models = {each["model"]: [] for each in raced}
    for record in raced:
        models[record["model"]].append(record)
    series = {
        TITLES[engine]: [
            geometric_mean(compare(each, engine, ["eager"]) for each in cases)
            for cases in models.values()
        ]
        for engine in (FROZEN, "inductor-frozen", "onnxruntime", "openvino")
        if all(engine in each["samples"] for each in raced)
    }
    label = "Speed relative to eager torch, in float32"
    chart.draw(path, [MODELS[name].title for name in models], series, label, row_inches=0.5)


def write(root, results):
    records = records_of(results, "speed")
    text = render(results)
    if speeds := speeds_of(records, AGAINST_FASTEST):
        draw(root / "docs/models.svg", records)
        image = "![The speed of each engine on each model, relative to eager torch]({}models.svg)"
        text = f"{image.format('')}\n\n{text}"
        summary = (
            f"Over {len(speeds)} cases, a frozen model runs at "
            f"{ratio(geometric_mean(each for each, _ in speeds))} the speed of the fastest of "
            "eager torch, Inductor, ONNX Runtime and OpenVINO\nin each case, as a geometric mean. "
            f"The worst case is {ratio(min(speeds)[0])}, and the best {ratio(max(speeds)[0])}."
        )
        replace_block(root / "README.md", BEGIN, END, f"{image.format('docs/')}\n\n{summary}")
    replace_block(root / "docs/performance.md", BEGIN, END, text)
