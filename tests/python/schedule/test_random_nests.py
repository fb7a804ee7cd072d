"""Random nests of plain loops keep their result under random steps, and under the rules."""

import random
import warnings
from collections import Counter

import numpy as np
import pytest

import tirbridge as tb
from support.random_nests import random_nests
from support.random_steps import OF_CLASSIC_LOOPS, take_steps
from support.running import assert_round_trips
from support.scheduling import assert_replays_as_transform, run_backwards, run_packed
from support.seeds import each_seed
from tirbridge.auto.cpu import nests


def check(program, sch, target="cpu"):
    with warnings.catch_warnings(action="ignore"):
        kernel = tb.compile(sch, target)
    runners = [kernel, *[tb.interpret(run_backwards(sch.func))] * (program.sizes["n"] < 10)]
    try:
        assert_round_trips(sch.func)
        assert_replays_as_transform(program.function(), sch)
        for size in (program.sizes["n"], 0, 1, 4) if program.symbolic else program.sizes.values():
            sized = program.resized(n=size)
            with np.errstate(over="ignore"):
                sized.python()(*(expected := sized.arguments()))
            for run in runners:
                run_packed(run, kernel.layouts, ["size", *"ABCuv"], actual := sized.arguments())
                np.testing.assert_equal(actual, expected)
    except Exception as error:
        steps = [line for line in sch.trace.as_python() if ".get_" not in line]
        error.add_note("\n".join([program.body, *steps]))
        raise


@each_seed(10, 8500)
def test_random_steps(seed):
    rng = random.Random(seed)
    program = random_nests(rng, 7).resized(*"n" * (rng.random() < 0.4))
    sch = tb.Schedule(program.function())
    take_steps(rng, sch, Counter(), favourites=OF_CLASSIC_LOOPS)
    check(program, sch)


def test_the_rules_take_a_sum_that_nothing_reads(monkeypatch):
    test_the_rules(2700162, "cpu -num-cores=2", monkeypatch)


def test_a_step_does_not_depend_on_what_was_asked_before():
    test_random_steps(1100426)


@pytest.mark.parametrize("target", ["cpu -num-cores=2", "gpusim"])
@each_seed(3, 500)
def test_the_rules(seed, target, monkeypatch):
    monkeypatch.setattr(nests, "_LEAST_RESTRUCTURED", 0)
    rng = random.Random(f"{seed} {target}")
    program = random_nests(rng, 10 if target == "gpusim" else 35).resized(
        *"n" * (rng.random() < 0.3)
    )
    with warnings.catch_warnings(action="ignore"):
        sch = tb.auto_schedule(program.function(), target)
    check(program, sch, target)
