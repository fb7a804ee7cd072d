"""Races whole models, in float32, against eager torch, Inductor, ONNX Runtime and OpenVINO.

Every result is checked against eager's before it is timed. The other parts measure compile times
and peak memory. Each figure replaces its old value in a JSON file as soon as it is known, so a run
can be stopped, and continued with filters. The exit status is 1 if a target is missed.
"""

import argparse
import json
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
sys.path.append(str(ROOT / "tests/python"))

import model_costs  # noqa: E402
import model_engines  # noqa: E402
import model_report  # noqa: E402
from model_engines import TITLES, Case  # noqa: E402
from model_races import race_each  # noqa: E402
from support.pretrained import MODELS  # noqa: E402

SIZES = {name: model.sizes for name, model in MODELS.items()}
PARTS = ("speed", "compile", "layers", "memory")


def parse(arguments):
    parser = argparse.ArgumentParser(description=__doc__)

    def add_filter(flag, choices, **options):
        parser.add_argument(flag, nargs="+", choices=choices, default=list(choices), **options)

    parser.add_argument("models", nargs="*", metavar="model", help=", ".join(SIZES))
    add_filter("--parts", PARTS)
    add_filter("--engines", TITLES, help="those to race; `frozen` and `default` are ours")
    add_filter("--inputs", ("short", "long"), help="a model of one size has only `long`")
    add_filter("--batch", (1, 8), type=int)
    add_filter("--threads", (1, 2), type=int)
    parser.add_argument(
        "--seconds", type=float, default=3, help="after this long, an engine sits out of a race"
    )
    parser.add_argument("--quick", action="store_true", help="only race, and save nothing")
    parser.add_argument(
        "--prepare", action="store_true", help="only fill the engines' caches, and time nothing"
    )
    parser.add_argument("--report", action="store_true", help="only show the saved figures")
    parser.add_argument("--write", action="store_true", help="put the figures into the docs")
    parser.add_argument("--root", type=Path, default=ROOT, help="the checkout with those docs")
    parser.add_argument(
        "--folder",
        type=Path,
        default=Path.home() / ".cache/tirbridge-benchmarks",
        help="for ONNX files, compiled code and results.json, about 4 GB in all",
    )
    options = parser.parse_intermixed_args(arguments)
    for name in set(options.models) - set(SIZES):
        parser.error(f"no model is named {name}; choose from {', '.join(SIZES)}")
    if not options.seconds > 0:
        parser.error("--seconds must be positive")
    if options.write and (options.quick or options.prepare):
        parser.error("--write does not go with --quick or --prepare")
    options.models = options.models or list(SIZES)
    options.folder = options.folder.resolve()
    return options


def list_cases(options):
    return [
        Case(model, batch, size)
        for model in options.models
        for size in SIZES[model]
        if ("long" if size == SIZES[model][-1] else "short") in options.inputs
        for batch in options.batch
    ]


def measure(part, options):
    if part == "speed":
        seconds = None if options.prepare else options.seconds
        return race_each(
            list_cases(options), options.engines, options.threads, options.folder, seconds
        )
    if part == "layers":
        name = model_costs.LAYERED
        return (
            model_costs.time_layers(Case(name, 1, SIZES[name][-1]))
            if name in options.models
            else []
        )
    batch = max(options.batch) if part == "memory" else min(options.batch)
    cases = [Case(model, batch, SIZES[model][-1]) for model in options.models]
    return (model_costs.find_peaks if part == "memory" else model_costs.time_compiles)(cases)


def save(path, results):
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_suffix(".new")
    unfinished.write_text(json.dumps(results))
    unfinished.replace(path)


def main(arguments=None):
    options = parse(arguments)
    model_engines.configure(options.folder)
    if options.quick or options.prepare:
        has_failed = False
        for record in measure("speed", options):
            print(model_report.line("speed", record), flush=True)
            has_failed |= bool(record["errors"])
        return int(has_failed)

    path = options.folder / "results.json"
    results = json.loads(path.read_text()) if path.exists() else {}
    if not options.report:
        results["machine"] = model_report.describe_machine()
        for part in options.parts:
            for record in measure(part, options):
                print(model_report.line(part, record), file=sys.stderr, flush=True)
                results.setdefault(part, {})[model_report.key_of(record)] = record
                save(path, results)
    if not results.keys() & set(PARTS):
        sys.exit(f"{path} has no figures")
    print(model_report.render(results))
    if options.write:
        model_report.write(options.root, results)
    missed = [figure.name for figure in model_report.judge(results) if not figure.is_met]
    for name in missed:
        print(f"Misses its target: {name}", file=sys.stderr)
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
