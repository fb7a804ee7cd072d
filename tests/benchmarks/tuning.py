"""Tunes each operator of the suite, and races the result against the rules' kernel."""

import argparse
import time
from functools import partial
from statistics import geometric_mean

import machine
from report import pretty, ratio
from suite import add_choice, choose
from timing import race_pools, show, speed


def measure_tuning(operator, seconds):
    """The seconds of the rules' kernel, and the tuned one's speed against it.

    The rules get the same sizes as the tuner, so that the gain is the search's alone. Both kernels
    are checked and timed afresh, since the best of the tuner's own noisy timings flatters it.
    """
    import tirbridge as tb

    options = {"sizes": operator.sizes, "constants": list(operator.constants)}
    options = {name: value for name, value in options.items() if value}
    schedules = {
        "tuned": tb.tune(operator.function, "cpu", seconds, **options),
        "rules": tb.auto_schedule(operator.function, "cpu", **options),
    }
    inputs, output, rivals = operator.inputs(), operator.output(), {}
    expected = operator.expected(inputs)
    for name, sch in schedules.items():
        kernel, arguments = operator.bind(tb.compile(sch), inputs)
        operator.check(kernel, arguments, expected)
        rivals[name] = partial(kernel, *arguments, output)
    samples = race_pools(rivals)
    return min(samples["rules"]), speed(samples["tuned"], samples["rules"])


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    add_choice(parser)
    parser.add_argument("--seconds", type=float, default=60, help="the time for each operator")
    parser.add_argument("--threads", type=int, help="by default, one for each core")
    options = parser.parse_intermixed_args(arguments)
    machine.configure()
    operators, gains = choose(options), []
    if options.threads:
        machine.set_threads(options.threads)
    print("| Operator | Took | The rules' kernel | Speed against the rules |\n|---|---|---|---|")
    for operator in operators:
        start = time.perf_counter()
        seconds, gain = measure_tuning(operator, options.seconds)
        gains.append(gain)
        took = f"{time.perf_counter() - start:.0f} s"
        print(f"| {pretty(operator.name)} | {took} | {show(seconds)} | {ratio(gain)} |", flush=True)
    print(f"| Geometric mean | | | {ratio(geometric_mean(gains))} |")


if __name__ == "__main__":
    main()
