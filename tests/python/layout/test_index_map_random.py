"""Random index maps against brute force."""

import ast
import itertools
import math
import pickle
import random
import re

import numpy as np
import pytest

import tirbridge as tb
from support.seeds import SEED, each_seed
from tirbridge.ir.context import create_context
from tirbridge.layout import proofs
from tirbridge.layout.attributes import from_attribute, to_attribute
from tirbridge.layout.text import from_text, to_text


def box(shape):
    return list(itertools.product(*map(range, shape)))


def function_of(names, outputs):
    """The reference: Python's own arithmetic, on ints."""
    return eval(f"lambda {', '.join(names)}: ({', '.join(outputs)},)")


def layout_step(rng, outputs, extents):
    """One step of the kind that layouts are made of. A few lose elements."""
    a, b = rng.randrange(len(outputs)), rng.randrange(len(outputs))
    x, y, n, m, c = f"({outputs[a]})", f"({outputs[b]})", extents[a], extents[b], rng.randint(2, 5)
    steps = [
        [f"{x} // {c}", f"{x} % {c}"],
        [f"{x} % {c}", f"{x} // {c}"],
        [f"{x} // {2 * c}", f"{x} // 2 % {c}", f"{x} & 1"],
        [f"{x} + {c}"],
        [f"{n - 1} - {x}"],
        [f"({x} + {c}) % {n + rng.choice([0, 0, 2])}"],
        [f"{x} * {c}"],
        [f"{x} * {c} % {n}"],
        [f"{x} + {x} // {c}"],
        [f"{x} + {y}"],
        [f"({x} + {c} * {y}) % {n}"],
        [f"{x} ^ ({y} % {rng.choice([2, 4])})"],
    ]
    if a != b and rng.random() < 0.3:
        outputs[a] = f"{x} * {max(m + rng.choice([0, 0, 0, 1, -1]), 1)} + {y}"
        del outputs[b]
    else:
        outputs[a : a + 1] = rng.choice(steps)


def wild_expression(rng, names, depth):
    terms = [f"{rng.choice([1, 1, 1, 2, 3, 5, -1])} * {n}" for n in names if rng.random() < 0.6]
    if depth and rng.random() < 0.7:
        inner = wild_expression(rng, names, depth - 1)
        divided = f"({inner}) {rng.choice(['//', '%'])} {rng.randint(2, 7)}"
        terms.append(f"{divided} * {rng.choice([1, 1, 2, 4, 7, -1])}")
    return " + ".join([*terms, str(rng.choice([0, 0, 1, 6]))])


def random_map(rng, shape):
    names = list("abcdefghijklmnop"[: len(shape)])
    if rng.random() < 0.3:
        return names, [wild_expression(rng, names, 2) for _ in range(rng.randint(1, 3))]
    outputs = rng.sample(names, len(names))
    for _ in range(rng.randint(1, 3)):
        images = [function_of(names, outputs)(*point) for point in box(shape)]
        layout_step(rng, outputs, [max(column) + 1 for column in zip(*images)])
    return names, outputs


def expected_extent(names, output, shape):
    """An input that occurs only under remainders runs through a whole period."""
    tree = ast.parse(output, mode="eval").body

    def outside(node):
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod):
            return set()
        inner = set().union(*map(outside, ast.iter_child_nodes(node)))
        return inner | {node.id} if isinstance(node, ast.Name) else inner

    def period(node):
        inner = math.lcm(*map(period, ast.iter_child_nodes(node)))
        divides = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod | ast.FloorDiv)
        return inner * node.right.value if divides else inner

    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    sizes = [
        n if name in outside(tree) else period(tree) if name in used else 1
        for name, n in zip(names, shape)
    ]
    if math.prod(sizes) > 2_000_000:
        return None
    return int(np.max(function_of(names, [output])(*np.indices(sizes, sparse=True))[0])) + 1


def points_in(error):
    return [ast.literal_eval(text) for text in re.findall(r"\([-\d, ]*\)", str(error.value))]


def check_inverse(index_map, shape, new_shape, places):
    inverse, is_padding = index_map.non_surjective_inverse(shape)
    assert all(inverse.map_indices(place) == list(point) for place, point in places.items())
    expected = np.ones(new_shape, bool)
    expected[tuple(zip(*places))] = False
    grids = np.indices(new_shape)
    assert np.array_equal(is_padding(*grids), expected)
    names = map(str, inverse.initial_indices)
    printed = function_of(names, [f"({test})" for test in str(is_padding).split(" or ")])(*grids)
    assert np.array_equal(sum(printed, np.zeros(new_shape)) > 0, expected)
    assert bool(is_padding) == expected.any()
    if expected.any():
        with pytest.raises(tb.LayoutError, match="padding"):
            index_map.inverse(shape)
    else:
        assert index_map.inverse(shape) == inverse


def check_arrays(index_map, shape, new_shape, places):
    array = np.arange(math.prod(shape), dtype="int32").reshape(shape[::-1]).T
    expected = -1 - np.indices(new_shape).sum(axis=0)
    for place, point in places.items():
        expected[place] = array[point]
    packed = index_map.map_array(array, pad_value=lambda *place: -1 - sum(place))
    assert np.array_equal(packed, expected)
    assert np.array_equal(index_map.map_array(array, pad_value=-1), np.maximum(expected, -1))
    assert np.array_equal(index_map.unmap_array(packed, shape), array)


def check_relatives(rng, index_map, names, outputs, shape):
    reference, wide = function_of(names, outputs), np.indices([24] * len(shape), sparse=True)
    assert from_text(to_text(index_map)) == pickle.loads(pickle.dumps(index_map)) == index_map
    stored = from_attribute(to_attribute(index_map, create_context()))
    assert all(stored.map_indices(point) == list(reference(*point)) for point in box(shape))

    at, c, other = rng.randrange(len(outputs)), rng.randint(2, 6), list(outputs)
    other[at] = f"({other[at]}) // {c} * {c} + ({other[at]}) % {rng.choice([c, c, 2 * c])}"
    changed = function_of(names, other)
    if not all(np.all(a == b) for a, b in zip(reference(*wide), changed(*wide))):
        assert not index_map.is_equivalent_to(changed)
    elif other[at].endswith(f"% {c}"):
        assert index_map.is_equivalent_to(changed)
    agree = all(reference(*point) == changed(*point) for point in box(shape))
    assert index_map.is_equivalent_to(changed, shape) == agree

    second = function_of(*random_map(rng, [3] * len(outputs))) if len(outputs) < 5 else max
    if second is not max:
        both = index_map.then(second)
        assert all(both.map_indices(p) == list(second(*reference(*p))) for p in box(shape))


def check_map(rng, names, outputs, shape):
    """What became of the map."""
    reference = function_of(names, outputs)
    index_map = tb.IndexMap.from_func(reference)
    images = {point: reference(*point) for point in box(shape)}
    assert all(index_map.map_indices(point) == list(image) for point, image in images.items())
    check_relatives(rng, index_map, names, outputs, shape)

    if min(map(min, images.values())) < 0:
        with pytest.raises(tb.LayoutError, match="negative") as error:
            index_map.map_shape(shape)
        *_, point, image = points_in(error)
        assert images[point] == image and min(image) < 0
        return "negative"
    new_shape = index_map.map_shape(shape)
    for extent, output, column in zip(new_shape, index_map.final_indices, zip(*images.values())):
        assert extent > max(column)
        assert expected_extent(names, str(output), shape) in (extent, None)

    places = {image: point for point, image in images.items()}
    if len(places) < len(images):
        with pytest.raises(tb.LayoutError, match=r"not injective|did not settle") as error:
            index_map.non_surjective_inverse(shape)
        if "did not settle" in str(error.value):
            return "collides"
        _, first, second, image = points_in(error)
        assert first != second and images[first] == images[second] == image
        return "collides"
    check_inverse(index_map, shape, new_shape, places)
    check_arrays(index_map, shape, new_shape, places)
    return "padded" if math.prod(new_shape) > len(places) else "bijective"


def check_batch(seed, count):
    outcomes = set()
    for example in range(count):
        rng = random.Random(f"{seed} {example}")
        shape = [rng.choice([1, 2, 3, 4, 4, 5, 6, 8, 9]) for _ in range(rng.randint(1, 3))]
        names, outputs = random_map(rng, shape)
        try:
            outcomes.add(check_map(rng, names, outputs, shape))
        except BaseException as error:
            error.add_note(f"seed {seed}, example {example}: {names} -> {outputs} on {shape}")
            raise
    return outcomes


@each_seed(2, 15)
def test_random_maps(seed):
    assert check_batch(seed, 200 if SEED else 50) >= {"collides", "padded", "bijective"}


@each_seed(1, 2)
def test_isl_alone_gives_the_same_answers(seed, monkeypatch):
    monkeypatch.setattr(proofs, "_unwind", lambda outputs, extents: None)
    assert "padded" in check_batch(f"{seed} isl", 200 if SEED else 20)
