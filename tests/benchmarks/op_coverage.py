"""Runs PyTorch's samples of its ops through the back end, and counts those with no fallback.

The exit status is 1 if any result is wrong.
"""

import argparse
import logging
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "python"))

from support.opinfo import Mode, Tally, all_ops, draw_cases


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ops", nargs="*", help="such as nn.functional.gelu; the default is all")
    parser.add_argument("--samples", type=int, help="draw only so many of each op")
    options = parser.parse_args()
    logging.getLogger("tirbridge").setLevel(logging.ERROR)
    tally = Tally()
    for name in options.ops or sorted(all_ops()):
        tally.check(draw_cases(name, Mode(), options.samples), Mode())
    for reason, count in tally.fallbacks.most_common():
        print(f"{count:6} {reason}")
    print(*tally.faults, sep="\n")
    for name in "samples", "no fallback", "compiled", "wrong":
        print(
            f"{name}: {tally.counts[name]:,} ({tally.counts[name] / tally.counts['samples']:.1%})"
        )
    return int(bool(tally.faults))


if __name__ == "__main__":
    sys.exit(main())
