"""The shortcuts and the encoding for isl, against trying every point."""

import random
from itertools import product

import pytest

from support.seeds import each_seed
from tirbridge.analysis.expr import Atom, all_of, any_of, at_most, equal, lift, within
from tirbridge.analysis.intervals import Bounds, find_determined
from tirbridge.analysis.isl_encoding import Space
from tirbridge.analysis.solver import Solution, is_possible

LOOPS = [Atom("loop", key=name, name=name) for name in "ijk"]


def make_sum(rng, terms):
    factors = [-4, -1, 0, 0, 1, 1, 2, 3, 4, 12]
    return sum((term * rng.choice(factors) for term in terms), lift(rng.randint(-4, 4)))


def make_terms(rng):
    terms = [atom.expr for atom in LOOPS]
    if rng.random() < 0.5:
        whole, divisor = make_sum(rng, terms), rng.randint(2, 4)
        terms[: rng.randint(1, 2)] = [whole // divisor, whole % divisor]
    return terms


def make_box(rng):
    """Its condition, and its points."""
    ranges = [(rng.randint(-2, 1), rng.randint(1, 4)) for _ in LOOPS]
    inside = all_of(within(atom.expr, *each) for atom, each in zip(LOOPS, ranges))
    points = product(*(range(start, start + extent) for start, extent in ranges))
    return inside, [dict(zip(LOOPS, point)) for point in points]


def make_test(rng, terms, depth=2):
    if depth and rng.random() < 0.6:
        return rng.choice([all_of, any_of])(make_test(rng, terms, depth - 1) for _ in range(2))
    return rng.choice([at_most, at_most, equal])(make_sum(rng, terms), 0)


def holds(condition, point):
    return condition.replace(lambda atom: lift(point[atom]) if atom in point else None) == all_of(
        []
    )


@each_seed(1, 50)
def test_a_question_has_the_answer_that_trying_every_point_gives(seed):
    rng, ruled_out = random.Random(seed), 0
    for _ in range(150):
        (inside, points), terms = make_box(rng), make_terms(rng)
        guard, test = make_test(rng, terms, 0), make_test(rng, terms)
        expected = any(holds(all_of([guard, test]), point) for point in points)
        assert is_possible([inside, guard, test], []) == expected
        if Bounds([inside, guard]).rules_out(test):
            assert not expected
            ruled_out += 1
    assert ruled_out > 5


@each_seed(1, 50)
def test_a_formula_has_the_points_of_its_condition(seed):
    rng = random.Random(seed)
    for _ in range(50):
        (inside, points), test = make_box(rng), make_test(rng, [atom.expr for atom in LOOPS])
        found = Space([*LOOPS, LOOPS[0]]).encode(all_of([inside, test])).to_set()
        assert found.count_val().to_python() == sum(holds(test, point) for point in points)


@each_seed(1, 50)
def test_determined_atoms_are_equal_wherever_the_indices_are(seed):
    rng, proved = random.Random(seed), 0
    for _ in range(150):
        terms, boxes = make_terms(rng), [make_box(rng), make_box(rng)]
        boxes[1] = rng.choice(boxes)
        indices = [make_sum(rng, rng.sample(terms, rng.randint(1, 2))) for _ in range(3)]
        known = list(
            find_determined(indices, [Bounds([each]) for each, _ in boxes], lambda _: False)
        )
        seen = {}
        for point in map(Solution, boxes[0][1] + boxes[1][1]):
            values = [point[atom.expr] for atom in known]
            assert seen.setdefault(tuple(point[index] for index in indices), values) == values
        proved += bool(known)
    assert proved > 50


@pytest.mark.parametrize(("extent", "expected"), [(4, {"i", "j"}), (5, set())])
def test_a_split_loop_is_determined_by_its_index(extent, expected):
    i, j, _ = (atom.expr for atom in LOOPS)
    indices = [(i * 4 + j) // 3, (i * 4 + j) % 3]
    known = find_determined(indices, [Bounds([within(j, 0, extent)])], lambda _: False)
    assert {atom.name for atom in known if not atom.operands} == expected
