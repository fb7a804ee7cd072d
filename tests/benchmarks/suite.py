"""Races `tb.auto_schedule` against the fastest of torch, NumPy and oneDNN, on 1 and 2 threads.

Every result is checked before it is timed. Each side takes and gives the same plain arrays, and
allocates its output inside the timed call. Only constant weights are packed beforehand, by both
sides. A symbolic kernel is compiled with no hint of its sizes, which the peers do know.
The exit status is 1 if a target is missed.
"""

import argparse
import multiprocessing
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import geometric_mean

import machine
import report

DOCS = Path(__file__).parents[2] / "docs"
AVX2 = "AVX2: "


def add_choice(parser):
    """Adds the arguments that `choose` reads."""
    parser.add_argument("patterns", nargs="*", metavar="pattern", help="a regex to find in a name")
    parser.add_argument("--held-out", action="store_true", help="take the second set of operators")


def choose(options):
    if options.held_out:
        from held_out import SUITE
    else:
        from operators import SUITE

    for pattern in options.patterns:
        try:
            is_found = any(re.search(pattern, each.name) for each in SUITE)
        except re.error as error:
            sys.exit(f"{pattern!r} is not a regular expression: {error}")
        if not is_found:
            sys.exit(f"no operator's name has {pattern!r}; `suite.py --list` shows the names")
    patterns = options.patterns or [""]
    return [each for each in SUITE if any(re.search(pattern, each.name) for pattern in patterns)]


def run(options, avx2, thread_counts):
    """The results and the machine's description. This configures the process, so it runs once."""
    target = machine.configure(avx2)
    import tirbridge as tb
    from families.products import matmul
    from measuring import measure

    operators = choose(options)
    if avx2 and (wide := machine.peers_beyond_avx2()):
        sys.exit(f"these peers are not held to AVX2: {wide}")
    description = machine.describe(target)
    # The first compile in a process also loads the compiler.
    tb.compile(matmul(8, 32, 8).schedule(target), target)
    results = []
    for operator in operators:
        results.append(measure(operator, target, thread_counts, options.quick))
        print(
            report.line(results[-1]), file=sys.stdout if options.quick else sys.stderr, flush=True
        )
    return results, description


def parse(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    add_choice(parser)
    parser.add_argument("--list", action="store_true", help="print the names, and time nothing")
    parser.add_argument("--quick", action="store_true", help="a few rounds, and no targets")
    parser.add_argument("--threads", type=int, choices=[1, 2], help="only this number of threads")
    parser.add_argument("--avx2", action="store_true", help="hold us and the peers to AVX2")
    parser.add_argument(
        "--write",
        action="store_true",
        help="also run AVX2 on one thread, and update performance.md and performance.svg",
    )
    parser.add_argument("--docs", type=Path, default=DOCS, help="the folder of those two files")
    options = parser.parse_intermixed_args(arguments)
    if options.write:
        if options.quick or options.avx2 or options.held_out:
            parser.error("--write does not go with --quick, --avx2 or --held-out")
        page = options.docs / "performance.md"
        if not page.exists() or report.END not in page.read_text().partition(report.BEGIN)[2]:
            parser.error(f"{page} needs the lines {report.BEGIN} and {report.END}")
    return options


def main(arguments=None):
    options = parse(arguments)
    if options.list:
        print("\n".join(each.name for each in choose(options)))
        return 0
    counts = [options.threads] if options.threads else [1] if options.quick else [1, 2]
    prefix, runs, machines = AVX2 if options.avx2 else "", {}, {}
    runs[prefix], machines[prefix] = run(options, options.avx2, counts)
    if options.quick:
        (speeds,) = report.speeds_of(runs).values()
        print(f"{report.ratio(geometric_mean(speeds)):>6} is the geometric mean")
        return 0
    if options.write and "avx512f" in Path("/proc/cpuinfo").read_text():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
            runs[AVX2], machines[AVX2] = child.submit(run, options, True, [1]).result()

    text = report.render(runs, machines)
    print(f"\n{text}")
    if options.write:
        report.write(options.docs, runs, text)
    missed = [figure.name for figure in report.figures_of(runs) if not figure.is_met]
    for name in missed:
        print(f"Misses its target: {name}", file=sys.stderr)
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
