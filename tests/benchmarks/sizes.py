"""Races kernels that were scheduled for a symbolic size against those for the exact size.

Both come from `tb.auto_schedule`, the symbolic one with no hint. Every result is checked first.
A figure is the symbolic kernel's time over the static one's. The exit status is 1 on a miss.
"""

import argparse
import re
import sys
from functools import partial

import machine

MOST_RATIO = 1.25
SIZES = (1, 2, 3, 7, 9, 13, 17, 33, 64, 100, 197, 513, 1000, 2048)


def list_programs():
    """For each name, a function from a size to an operator."""
    from families.elementwise import add_relu, swiglu
    from families.products import dense, matmul
    from families.reductions import attention, layer_norm, softmax
    from families.windows import convolution
    from nests import Size

    def cube(n):
        return matmul(
            *(Size(name, n) if isinstance(n, Size) else n for name in ("rows", "columns", "depth"))
        )

    return {
        "dense": lambda n: dense(n, 1536, 384, "bias", is_constant=False),
        "packed dense": lambda n: dense(n, 1536, 384, "bias"),
        "attention": lambda n: attention(1, 4, n, 64),
        "softmax rows": lambda n: softmax(n, 384),
        "softmax length": lambda n: softmax(48, n),
        "layer norm rows": lambda n: layer_norm(n, 384),
        "layer norm length": lambda n: layer_norm(48, n),
        "SwiGLU rows": lambda n: swiglu(n, 384),
        "add length": lambda n: add_relu(48, n),
        "convolution batch": lambda n: convolution(n, 16, 14, 32, 3, 1, "bias, relu"),
        "matmul": cube,
    }


def compare(program, sizes, target, thread_counts, rounds):
    """Yields each size, and for each number of threads the static time and the ratio."""
    import tirbridge as tb
    from nests import Size
    from timing import race_pools, speed

    symbolic = tb.compile(program(Size("size", 1)).schedule(target), target)
    for size in sizes:
        operator, calls = program(size), {}
        inputs = operator.inputs()
        expected, output = operator.expected(inputs), operator.output().numpy()
        static = tb.compile(operator.schedule(target), target)
        for name, kernel in {"symbolic": symbolic, "static": static}.items():
            bound, arguments = operator.bind(kernel, inputs)
            operator.check(bound, arguments, expected)
            # NumPy's arrays are the quickest to pass, so the call hides the least.
            calls[name] = partial(bound, *(each.numpy() for each in arguments), output)
        results = []
        for threads in thread_counts:
            tb.set_num_threads(threads)
            samples = race_pools(calls, rounds)
            results.append((min(samples["static"]), speed(samples["static"], samples["symbolic"])))
        yield size, results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", metavar="pattern", help="a regex to find in a name")
    parser.add_argument("--sizes", nargs="+", type=int, default=SIZES, metavar="n")
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2], metavar="count")
    parser.add_argument("--avx2", action="store_true", help="use nothing newer than AVX2")
    parser.add_argument("--quick", action="store_true", help="take few rounds")
    options = parser.parse_args()
    if min(*options.sizes, *options.threads) < 1:
        parser.error("sizes and thread counts must be positive")
    target = machine.configure(options.avx2)
    from timing import show

    programs = list_programs()
    try:
        patterns = list(map(re.compile, options.patterns or [""]))
    except re.error as error:
        parser.error(f"a pattern is not a regular expression: {error}")
    if not all(any(map(pattern.search, programs)) for pattern in patterns):
        parser.error(f"each pattern must match one of: {', '.join(programs)}")
    machine.set_threads(1)

    misses = 0
    for name in (name for name in programs if any(each.search(name) for each in patterns)):
        rounds = 5 if options.quick else 15
        for size, results in compare(
            programs[name], options.sizes, target, options.threads, rounds
        ):
            cells = [
                f"{threads} thread{'s' * (threads > 1)}: {ratio:5.2f}x of {show(seconds):>10}"
                for threads, (seconds, ratio) in zip(options.threads, results)
            ]
            is_missed = any(ratio > MOST_RATIO for _, ratio in results)
            misses += is_missed
            print(f"{name:18} {size:5}   {'   '.join(cells)}{'   MISSED' * is_missed}", flush=True)
    print(f"{misses} missed the target of {MOST_RATIO}x")
    return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main())
