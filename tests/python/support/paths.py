"""Where things are in the checkout."""

from pathlib import Path

ROOT = Path(__file__).parents[3]
TESTS = ROOT / "tests/python"
SAMPLES = TESTS / "samples"
LIT = ROOT / "tests/lit"
