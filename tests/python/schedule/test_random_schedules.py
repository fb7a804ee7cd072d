"""Random steps on random programs: each is refused, or keeps the result.

For a longer run, set TIRBRIDGE_RANDOM_EXAMPLES, and TIRBRIDGE_RANDOM_SEED for other draws.
"""

import json
import os
import random
import warnings
from collections import Counter

import hypothesis
import pytest
from hypothesis import strategies

import tirbridge as tb
from support.random_programs import EmptyProgram, EmptySums, Program
from support.random_steps import AROUND_INITS, STEPS, pipeline_fetches, take_steps
from support.scheduling import assert_same_results, current_text, run_backwards
from tirbridge import script as T
from tirbridge.auto.choices import Choices
from tirbridge.auto.rules import apply_rules

EXAMPLES = int(os.environ.get("TIRBRIDGE_RANDOM_EXAMPLES", "15"))
SEED = int(os.environ.get("TIRBRIDGE_RANDOM_SEED", "0"))


def check_one(rng, tally: Counter, target="cpu", kind=Program, favourites=()):
    program = kind(rng)
    original = program.function()
    sch = tb.Schedule(original)
    try:
        take_steps(rng, sch, tally, target, favourites)
        if target != "cpu":
            pipeline_fetches(rng, sch)
        replay = tb.Schedule(original)
        tb.Trace.from_json(json.dumps(sch.trace.as_json())).apply_to_schedule(replay)
        assert str(replay.func) == str(sch.func)
        # A step tidies what it touched, and a new schedule the whole function.
        assert current_text(tb.Schedule(sch.func)) == current_text(sch)
        assert tb.structural_equal(T.from_source(sch.func.script()), sch.func)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".* is made (shared|global)")
            kernel = tb.compile(sch, target)
        runners = {"backwards": tb.interpret(run_backwards(sch.func)), "compiled": kernel}
        assert_same_results(program, original, runners, rng.randrange(1000))
    except Exception as error:
        steps = [line for line in sch.trace.as_python() if ".get_" not in line]
        error.add_note("\n".join([program.text(), *steps, sch.func.script()]))
        raise


@pytest.mark.parametrize("target", ["cpu", "gpusim"])
def test_random_schedules(target):
    tally = Counter()

    @hypothesis.seed(SEED)
    @hypothesis.settings(
        max_examples=EXAMPLES,
        deadline=None,
        database=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(strategies.randoms(use_true_random=True))
    def check(rng):
        check_one(rng, tally, target)

    print(f"seed {SEED}")
    check()
    wanted = [step for step, (weight, _) in STEPS.items() if (weight == 0) == (target != "cpu")]

    def untaken():
        return [step.__name__ for step in wanted if not tally[step.__name__, "accepted"]]

    # Chance may leave out a rare step.
    for seed in range(200):
        if untaken():
            check_one(random.Random(seed), tally, target)
    assert not untaken()
    accepted = sum(count for (_, fate), count in tally.items() if fate == "accepted")
    assert accepted > tally.total() / 2


@pytest.mark.parametrize("target", ["cpu", "gpusim"])
@pytest.mark.parametrize("seed", range(SEED, SEED + EXAMPLES // 3))
def test_random_schedules_with_sizes_of_0(seed, target):
    check_one(random.Random(f"{seed} {target}"), Counter(), target, EmptyProgram)


@pytest.mark.parametrize("seed", range(SEED, SEED + EXAMPLES))
def test_random_schedules_of_empty_sums(seed):
    check_one(random.Random(seed), Counter(), "cpu", EmptySums, AROUND_INITS)


@pytest.mark.parametrize("target", ["cpu", "gpusim"])
@pytest.mark.parametrize("seed", range(SEED, SEED + EXAMPLES // 3))
def test_the_rules_with_sizes_of_0(seed, target):
    rng = random.Random(f"{seed} {target}")
    program = EmptyProgram(rng)
    choices = Choices(lambda name, options: rng.randrange(len(options)) * (seed % 2))
    sch = apply_rules(program.function(), tb.Target(target), choices)
    runners = {"interpreted": tb.interpret(sch.func), "compiled": tb.compile(sch, target)}
    assert_same_results(program, program.function(), runners, seed)
