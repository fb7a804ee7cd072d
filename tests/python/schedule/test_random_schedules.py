"""Random steps on random programs: each is refused, or keeps the result."""

import json
import random
import warnings
from collections import Counter
from contextlib import contextmanager

import pytest

import tirbridge as tb
from support.random_programs import ByteSums, EmptyProgram, EmptySums, Program, Reshapes
from support.random_steps import (
    AROUND_INITS,
    STEPS,
    pipeline_fetches,
    rfactor,
    shift_operand,
    take_each_step,
    take_steps,
    unflatten,
)
from support.scheduling import (
    assert_replays_as_transform,
    assert_same_results,
    current_text,
    run_backwards,
)
from support.seeds import each_seed
from tirbridge import script as T
from tirbridge.auto.choices import Choices
from tirbridge.auto.rules import apply_rules


@contextmanager
def showing(program, sch):
    try:
        yield
    except Exception as error:
        steps = [line for line in sch.trace.as_python() if ".get_" not in line]
        error.add_note("\n".join([program.text(), *steps, sch.func.script()]))
        raise


def check_one(rng, target="cpu", kind=Program, favourites=()):
    program = kind(rng)
    sch = tb.Schedule(original := program.function())
    with showing(program, sch):
        take_steps(rng, sch, Counter(), target, favourites)
    check_schedule(rng, program, original, sch, target)


def check_schedule(rng, program, original, sch, target):
    with showing(program, sch):
        if target != "cpu":
            pipeline_fetches(rng, sch)
        replay = tb.Schedule(original)
        tb.Trace.from_json(json.dumps(sch.trace.as_json())).apply_to_schedule(replay)
        assert str(replay.func) == str(sch.func)
        assert_replays_as_transform(original, sch)
        # A step tidies what it touched, and a new schedule the whole function.
        assert current_text(tb.Schedule(sch.func)) == current_text(sch)
        assert tb.structural_equal(T.from_source(sch.func.script()), sch.func)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".* is made (shared|global)")
            try:
                kernel = tb.compile(sch, target)
            except tb.CompileError as error:
                if "may run it a different number of times" in str(error):
                    pytest.skip("the lowering's stated limit on barriers, which no step looks for")
                raise
        runners = {"backwards": tb.interpret(run_backwards(sch.func)), "compiled": kernel}
        assert_same_results(program, original, runners, rng.randrange(1000))


@pytest.mark.parametrize("target", ["cpu", "gpusim"])
@each_seed(3, 2500)
def test_random_schedules(seed, target):
    check_one(random.Random(f"{seed} {target}"), target)


@pytest.mark.parametrize("step", STEPS, ids=lambda step: step.__name__)
@pytest.mark.sampled(4)
def test_each_step_is_taken(step):
    """Chance alone leaves out the rare ones, and would not show that one is always refused."""
    target = "cpu" if STEPS[step][0] else "gpusim"
    for seed in range(200):
        rng, tally = random.Random(f"{seed} {step.__name__}"), Counter()
        program = (ByteSums if step is shift_operand else Program)(rng)
        sch = tb.Schedule(original := program.function())
        for _ in take_each_step(rng, sch, tally, target, [step]):
            if tally[step.__name__, "accepted"]:
                return check_schedule(rng, program, original, sch, target)
    pytest.fail("it was always refused")


@pytest.mark.parametrize("target", ["cpu", "gpusim"])
@each_seed(2, 500)
def test_random_schedules_with_sizes_of_0(seed, target):
    check_one(random.Random(f"{seed} {target}"), target, EmptyProgram)


@each_seed(2, 1000)
def test_random_schedules_of_reshapes_and_argmaxes(seed):
    check_one(random.Random(seed), "cpu", Reshapes, (unflatten, rfactor))


@each_seed(3, 1500)
def test_random_schedules_of_empty_sums(seed):
    check_one(random.Random(seed), "cpu", EmptySums, AROUND_INITS)


@pytest.mark.parametrize("target", ["cpu", "gpusim"])
@each_seed(2, 100)
def test_the_rules_with_sizes_of_0(seed, target):
    rng = random.Random(f"{seed} {target}")
    program = EmptyProgram(rng)
    choices = Choices(lambda name, options: rng.randrange(len(options)) * (seed % 2))
    sch = apply_rules(program.function(), tb.Target(target), choices)
    runners = {"interpreted": tb.interpret(sch.func), "compiled": tb.compile(sch, target)}
    assert_same_results(program, program.function(), runners, seed)
