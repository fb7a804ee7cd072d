"""The seeds of the random tests.

Without TIRBRIDGE_SEED, a test takes a few seeds, always the same. With it, the run is a long one:
a test takes many, which no other value of the variable gives.
"""

import os

import pytest

SEED = int(os.environ.get("TIRBRIDGE_SEED") or 0)


def seeds(quick, long):
    first = SEED * 100_000
    return range(first, first + (long if SEED else quick))


def each_seed(quick, long):
    """Makes a case of each seed, so that a failure names it."""
    return pytest.mark.parametrize("seed", seeds(quick, long))
