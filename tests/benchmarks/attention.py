"""Attention written as plain stages, against torch's fused kernel. The exit status is 1 on a miss.

One kernel of a symbolic length serves all the lengths of a row.
"""

import argparse
import sys
from functools import partial
from pathlib import Path

import machine

LENGTHS = 1, 16, 128, 1024, 8192
LEAST_SPEED = 1.2
# Whether it is causal, whether it has one query, and the heads of the queries and of the keys.
KINDS = {
    "causal": (True, False, 4, 4),
    "full": (False, False, 4, 4),
    "decode": (False, True, 12, 12),
    "grouped decode": (False, True, 12, 4),
}


def prepare(is_causal, is_decode, heads, groups):
    """A function from a length to our speed over torch's."""
    import torch

    import tirbridge as tb
    from support.formulas import CAUSAL, attention
    from timing import race_pools, speed

    sizes = {"h": heads, "g": groups, "i": 1, "k": 64, "symbolic": "j" if is_decode else "i j"}
    program = attention(CAUSAL if is_causal else "{}", **sizes)
    kernel = tb.compile(tb.auto_schedule(program.function()))
    options = {"is_causal": is_causal, "enable_gqa": heads != groups}

    def race(length):
        q, o = torch.randn(2, heads, 1 if is_decode else length, 64)
        k, v = torch.randn(2, groups, length, 64)
        fused = torch.nn.functional.scaled_dot_product_attention
        peer = partial(fused, q[None], k[None], v[None], **options)
        (ours := partial(kernel, q, k, v, o))()
        torch.testing.assert_close(o, peer()[0], atol=1e-4, rtol=1e-4)
        return speed(*race_pools({"ours": ours, "torch": peer}, seconds=2).values())

    return race


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=list(KINDS), help=", ".join(KINDS))
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    options = parser.parse_args()
    machine.configure()
    sys.path += [str(Path(__file__).parents[1] / "python")]
    print(f"| Tokens | {' | '.join(map(str, LENGTHS))} |")
    misses = 0
    for kind in options.kinds:
        race = prepare(*KINDS[kind])
        for threads in options.threads:
            machine.set_threads(threads)
            speeds = list(map(race, LENGTHS))
            misses += sum(each < LEAST_SPEED for each in speeds)
            cells = (f"{each:.2f}x{' MISSED' * (each < LEAST_SPEED)}" for each in speeds)
            print(f"| {kind}, {threads} | {' | '.join(cells)} |", flush=True)
    return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main())
