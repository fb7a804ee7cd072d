"""Tracing index maps, their shapes and inverses, and their stored forms."""

import copy
import itertools
import math
import os
import pickle
import subprocess
import sys
from contextlib import suppress

import islpy as isl
import numpy as np
import pytest
from mlir import ir

import tirbridge as tb
from tirbridge import IndexMap
from tirbridge import script as T
from tirbridge.analysis.expr import Atom, lift
from tirbridge.analysis.isl_encoding import BUDGET, budget, isl_context
from tirbridge.ir.context import create_context
from tirbridge.layout.attributes import from_attribute, to_attribute
from tirbridge.layout.index_map import apply, as_index_map, invert
from tirbridge.layout.isl_queries import asking
from tirbridge.layout.text import from_text, to_text

SEP = IndexMap.AXIS_SEPARATOR
of = IndexMap.from_func
SPLIT = of(lambda x: (x // 4, x % 4))


def box(shape):
    return list(itertools.product(*map(range, shape)))


def padding_of(index_map, shape):
    _, is_padding = index_map.non_surjective_inverse(shape)
    return {place for place in box(index_map.map_shape(shape)) if is_padding(*place)}


def test_split_by_four():
    assert SPLIT.map_indices([42]) == [10, 2]
    assert {type(n) for n in SPLIT.map_indices([np.int64(42)]) + SPLIT.map_shape((16,))} == {int}
    assert SPLIT.inverse([16]) == of(lambda i, j: 4 * i + j)
    with pytest.raises(tb.LayoutError, match=r"\(14,\) to \(4, 4\) with padding where i \* 4 \+"):
        SPLIT.inverse([14])
    inverse, is_padding = SPLIT.non_surjective_inverse([14])
    assert inverse == SPLIT.inverse([16])
    assert str(is_padding) == "i * 4 + j >= 14"
    assert (is_padding(3, 1), is_padding(3, 2), is_padding([3, 2])) == (False, True, True)
    _, never = SPLIT.non_surjective_inverse([16])
    assert (str(never), bool(never), never(3, 3)) == ("False", False, False)


@pytest.mark.parametrize(
    ("function", "shape", "new_shape", "inverse", "is_padding"),
    [
        (SPLIT, [15], [4, 4], lambda i, j: 4 * i + j, lambda i, j: i == j == 3),
        (SPLIT, [3], [1, 4], lambda i, j: 4 * i + j, lambda i, j: j == 3),
        (
            lambda x: ((x + 1) // 4, (x + 1) % 4),
            *([14], [4, 4]),
            lambda i, j: 4 * i + j - 1,
            lambda *place: place in ((0, 0), (3, 3)),
        ),
        (
            lambda x, y: ((x + 1) // 4, (y + 5) // 8, (x + 1) % 4, (y + 5) % 8),
            *([14, 31], [4, 5, 4, 8]),
            lambda i, j, k, m: (4 * i + k - 1, 8 * j + m - 5),
            lambda i, j, k, m: not (1 <= 4 * i + k < 15 and 5 <= 8 * j + m < 36),
        ),
        (
            lambda x: (x // 32, x // 4 % 8, x % 4),
            *([116], [4, 8, 4]),
            lambda i, j, k: 32 * i + 4 * j + k,
            lambda i, j, k: i == 3 and 4 * j + k >= 20,
        ),
        (
            lambda x: (x // 32, x // 4 % 8, x % 4),
            *([5], [1, 8, 4]),
            lambda i, j, k: 32 * i + 4 * j + k,
            lambda i, j, k: 4 * j + k >= 5,
        ),
        (lambda x: 2 * x, [5], [9], lambda i: i // 2, lambda i: i % 2),
        (lambda x: x + x // 32, [96], [98], lambda i: i - i // 33, lambda i: i in (32, 65)),
    ],
)
def test_padded_shapes(function, shape, new_shape, inverse, is_padding):
    index_map = of(function)
    assert index_map.map_shape(shape) == new_shape
    assert index_map.non_surjective_inverse(shape)[0] == of(inverse)
    assert padding_of(index_map, shape) == {p for p in box(new_shape) if is_padding(*p)}


@pytest.mark.parametrize(
    ("function", "shape", "inverse"),
    [
        (lambda x: 9 - x, [10], "lambda i: (9 - i,)"),
        (lambda x: (x + 3) % 8, [8], "lambda i: ((i + 5) % 8,)"),
        (lambda x: 3 * x % 8, [8], "lambda i: (i * 3 % 8,)"),
        (lambda x, y: (x, (x + y) % 8), [64, 8], "lambda i, j: (i, (j - i) % 8)"),
        (lambda x, y: (x, x + y), [5, 7], "lambda i, j: (i, j - i)"),
        (
            lambda x, y: (x + y, x - y + 3),
            [4, 4],
            "lambda i, j: ((i + j - 3) // 2, (i - j + 3) // 2)",
        ),
        (lambda x: (x % 4, x % 32 // 4, x >> 5), [64], "lambda i, j, k: (k * 32 + j * 4 + i,)"),
        (lambda u, x, v: x, [1, 4, 1], "lambda i: (0, i, 0)"),
        (lambda x: (0, x), [4], "lambda i, j: (j,)"),
        (
            lambda x, y: divmod(x * 6 + y, 4),
            [4, 6],
            "lambda i, j: ((i * 4 + j) // 6, (i * 4 + j) % 6)",
        ),
        (
            lambda n, c, h, w: (n, c // 16, h, w, c % 16),
            [1, 64, 56, 56],
            "lambda i0, i1, i2, i3, i4: (i0, i1 * 16 + i4, i2, i3)",
        ),
        (
            lambda x, y: (x // 16, y // 16, x % 16, y % 16),
            [4096, 4096],
            "lambda i0, i1, i2, i3: (i0 * 16 + i2, i1 * 16 + i3)",
        ),
        (
            lambda n, h, w, c, rh, rw, rc: (256 * n + 16 * h + w, c, 192 * rh + 64 * rw + rc),
            [4, 16, 16, 64, 3, 3, 64],
            "lambda i, j, k: (i // 256, i // 16 % 16, i % 16, j, k // 192, k // 64 % 3, k % 64)",
        ),
    ],
)
def test_inverses_are_as_a_person_writes_them(function, shape, inverse):
    assert to_text(of(function).non_surjective_inverse(shape)[0]) == inverse


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda i, j: (i, j ^ (i % 8)), [16, 16]),
        (lambda i, j: (i, (j // 8 ^ i & 7) * 8 + j % 8), [9, 64]),
        (lambda x: (x ^ ((x >> 3) & 0x38),), [512]),
        (lambda x: (x ^ (x >> 1 & 7),), [16]),
        (lambda i, j: (i << 2 | j & 3, j >> 2), [3, 8]),
        (lambda x: (x % 3, x % 5), [15]),
        (lambda i, j: ((i + j) % 5, (i + 2 * j) % 5), [5, 5]),
        (lambda i, j: ((12 * i + 4 * j) % 15,), [5, 3]),
    ],
)
def test_swizzles_invert(function, shape):
    index_map = of(function)
    inverse = index_map.inverse(shape)
    for point in box(shape):
        assert index_map.map_indices(point) == list(function(*point))
        assert inverse.map_indices(function(*point)) == list(point)


def test_a_map_too_tangled_for_isl_inverts_on_a_small_shape():
    def function(a, b, c):
        first = 3 * b + 2 * c + (a + b + 5 * c - (2 * b + 1) // 4) % 7 * 2
        return first, b + c, a + (5 * a - b + c - -c % 3) % 7 * 2

    inverse, is_padding = of(function).non_surjective_inverse([4, 4, 4])
    assert all(inverse.map_indices(function(*p)) == list(p) for p in box([4, 4, 4]))
    data = np.argwhere(~is_padding(*np.indices(of(function).map_shape([4, 4, 4]))))
    assert set(map(tuple, data)) == {function(*point) for point in box([4, 4, 4])}


def test_a_morton_order_of_any_size_needs_no_isl(monkeypatch):
    def morton(i, j):
        bits = sum((i >> k & 1) << 2 * k + 1 | (j >> k & 1) << 2 * k for k in range(11))
        return bits + (i >> 11 << 23) + (j >> 11 << 22)

    monkeypatch.setattr("tirbridge.layout.isl_queries.asking", None)
    order = of(morton)
    assert order.map_shape([3000, 4000]) == [morton(2999, 3999) + 1]
    assert order.inverse([4096, 4096]).map_indices([morton(3000, 123)]) == [3000, 123]
    assert not order.is_equivalent_to(lambda i, j: morton(j, i))
    with pytest.raises(tb.LayoutError, match=r"\(0, 4096\) and \(2048, 0\) both go to"):
        order.inverse(["m", "n"])


@pytest.mark.parametrize("constant", [0, 1, 5, 12, 0x35, -1, -8, -6])
def test_bitwise_operators_are_pythons(constant):
    def function(x, y):
        masked = x & constant, constant ^ x, ~x, x & (y % 8), x | y % 4 * 2, (x - 9) ^ (y % 6)
        return (*masked, x | constant, x << 3, -x >> 1)

    index_map = of(function)
    for point in itertools.product(range(-3, 70, 5), range(9)):
        assert index_map.map_indices(point) == list(function(*point))


def test_symbolic_extents():
    outer, inner = SPLIT.map_shape(["n"])
    assert (str(outer), inner) == ("(n + 3) // 4", 4)
    assert SPLIT.map_shape(["n"]) == SPLIT.map_shape([" n "]) != SPLIT.map_shape(["m"])
    assert str(SPLIT.map_shape([outer * 8 + 1])) == "[(n + 3) // 4 * 2 + 1, 4]"
    assert str(SPLIT.map_indices(["n - 1"])) == "[(n - 1) // 4, (n - 1) % 4]"
    inverse, is_padding = SPLIT.non_surjective_inverse(["n"])
    assert (inverse, str(is_padding)) == (of(lambda i, j: 4 * i + j), "i * 4 + j >= n")
    assert (is_padding(3, 2, n=14), is_padding(3, 2, n=15)) == (True, False)
    with pytest.raises(tb.LayoutError, match="pass `n="):
        is_padding(3, 2)
    with pytest.raises(tb.LayoutError, match="padding"):
        SPLIT.inverse(["n"])
    assert SPLIT.inverse(["4 * n"]) == SPLIT.inverse(["8 * n * m"]) == inverse
    assert str(SPLIT.non_surjective_inverse(["i"])[1]) == "axis0 * 4 + axis1 >= i"
    assert str(of(lambda i, j: (j, i * 4 + 3 - j % 4)).map_shape(["n", "m"])) == "[m, n * 4]"


def test_the_scripts_sizes():
    n, m = T.int32(), T.int64()
    assert str(SPLIT.map_shape([n])) == "[(n + 3) // 4, 4]"
    assert str(SPLIT.map_shape([n * 4 + 4])) == "[n + 1, 4]"
    assert SPLIT.map_shape([T.int64(15)]) == [4, 4]
    assert of(lambda x: (x // T.int64(4), x % T.int32(4))) == SPLIT
    first, second, third = of(lambda a, b, c: (a, b, c)).map_shape([n, m, n])
    assert first == third != second and str(first) != str(second)


def test_a_symbolic_extent_may_be_any_size():
    fuse = of(lambda i, j: 4 * i + j)
    assert fuse.inverse(["n", 4]) == SPLIT
    with pytest.raises(tb.LayoutError, match=r"\(0, 4\) and \(1, 0\) both go to \(4,\)"):
        fuse.inverse([4, "n"])
    with pytest.raises(tb.LayoutError, match=r"negative .*\(10,\) goes to \(-1,\)"):
        of(lambda x: 9 - x).map_shape(["n"])


def test_extents_are_exact():
    assert of(lambda x: 2 * x % 4).map_shape([100]) == [3]
    assert of(lambda x: x // 2 - x // 4).map_shape([8]) == [3]
    assert of(lambda x: x // 4 + x % 4).map_shape([5]) == [4]
    assert of(lambda x: x - x // 4 * 4).map_shape([3]) == [4]
    assert SPLIT.map_shape([0]) == [0, 4]
    assert SPLIT.map_shape([2**62]) == [2**60, 4]


def test_a_many_to_one_map_is_refused_with_a_collision():
    fold = of(lambda x: x % 4)
    message = r"not injective on the shape \(16,\): \(0,\) and \(4,\) both go to \(0,\)"
    for refused in (fold.inverse, fold.non_surjective_inverse, fold.picture):
        with pytest.raises(tb.LayoutError, match=message):
            refused([16])
    assert fold.inverse([4]) == of(lambda i: i)
    with pytest.raises(tb.LayoutError, match=r"\(0, 0\) and \(0, 1\)"):
        of(lambda i, j: i).inverse([4, 2])


def test_equivalence_is_by_proof():
    assert of(lambda x: x // 4 % 8).is_equivalent_to(of(lambda y: y % 32 // 4))
    assert of(lambda x: x // 2 + (x + 1) // 2).is_equivalent_to(lambda x: x)
    assert of(lambda x: x // 2 + (x + 1) // 2) != of(lambda x: x)
    assert not of(lambda x: x % 2**40).is_equivalent_to(lambda x: x)
    assert of(lambda x: x % 2**40).is_equivalent_to(lambda x: x, [1000])
    assert not SPLIT.is_equivalent_to(of(lambda x: (x % 4, x // 4)))
    assert not SPLIT.is_equivalent_to(of(lambda x: x // 4))
    assert not SPLIT.is_equivalent_to(of(lambda x, y: (x // 4, x % 4)))


def test_composition():
    assert SPLIT.then(SPLIT.inverse([16])) == of(lambda x: x)
    twice = SPLIT.then(lambda i, j: (i // 8, SEP, i % 8, j))
    assert twice == of(lambda x: (x // 32, SEP, x // 4 % 8, x % 4))
    nested = of(lambda a, b: (b, *SPLIT.map_indices([a + 1])))
    assert nested.map_indices([6, 9]) == [9, 1, 3]


def test_signatures():
    last = of(lambda *outer, c: (*outer, c // 4, c % 4), ndim=3)
    assert last.map_indices([5, 6, 7]) == [5, 6, 1, 3]
    assert str(last.initial_indices) == "[outer0, outer1, c]"
    assert str(last.final_indices) == "[outer0, outer1, c // 4, c % 4]"
    assert of(lambda *ix: ix[::-1], ndim=2) == of(lambda i, j: [j, i])
    assert of(lambda a, *rest, z: (z, *rest, a), ndim=2) == of(lambda i, j: (j, i))
    assert of(lambda x, tile=4: (x // tile, x % tile)) == SPLIT
    assert of(lambda x: np.int64(2) * x) == of(lambda x: (x + x,))
    assert of(lambda: ()).map_shape([]) == [] and of(lambda: 2).map_shape([]) == [3]
    assert IndexMap(["x"], ["x // 4", "x % 4"]) == SPLIT
    assert IndexMap(SPLIT.initial_indices, SPLIT.final_indices) == SPLIT


def test_separators():
    def nchw4c(n, h, w, c):
        return n, c // 4, h, SEP, w, c % 4

    index_map, separators = IndexMap.from_func_with_separators(nchw4c)
    assert separators == index_map.axis_separators == [3] and index_map == of(nchw4c)
    assert index_map.map_shape([16, 64, 64, 128]) == [16, 32, 64, 64, 4]
    assert index_map.map_indices([11, 37, 23, 101]) == [11, 25, 37, 23, 1]
    separated = of(lambda x: (x // 4, SEP, x % 4))
    assert separated != SPLIT and separated.is_equivalent_to(SPLIT)


def test_a_given_inverse_is_checked_and_used():
    def function(x):
        return (x + 3) % 8

    assert of(function, inverse_index_map=lambda y: (y - 3) % 8).inverse([8]) == of(
        lambda y: (y - 3) % 8
    )
    with pytest.raises(tb.LayoutError, match=r"\(0,\) goes to \(3,\), and comes back as \(6,\)"):
        of(function, inverse_index_map=function).inverse([8])


def grow(x):
    for _ in range(100):
        x = x + x % 3
    return x


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda i, j: i * j, r"`i \* j`: an index map multiplies only by constants"),
        (lambda i, j: i // (j + 1), "divides only by constants"),
        (lambda i: 8 % i, "divides only by constants"),
        (lambda i: i // T.int32(), "tile size cannot be symbolic"),
        (lambda i: T.int32() * i, "symbolic sizes"),
        (lambda i: i + T.int32(), "`n`, which is not one of its indices"),
        (lambda i: SPLIT.initial_indices[0], "`x`, which is not one of its indices"),
        (lambda i: i // 0, "must be positive"),
        (lambda i: i % -4, "must be positive"),
        (lambda i: i / 4, "write `//`"),
        (lambda i: i * 0.5, "expected an integer, but got 0.5"),
        (lambda i: i**2, "power"),
        (lambda i: 1 << i, "shift must be a constant"),
        (lambda i, j: i ^ j, "known width"),
        (lambda i: i if i < 4 else 0, "cannot branch on `i`"),
        (lambda i: 1 if i == 0 else i, "cannot branch"),
        (lambda i: 1 if i % 2 else i, "cannot branch on `i % 2`"),
        (lambda i: min(i, 3), "cannot branch"),
        (lambda i: [3, 1, 2][i], "symbolic"),
        (lambda i: math.sqrt(i), "symbolic"),
        (lambda i: None, "but got None"),
        (lambda i: (i, (i, i)), "but got a tuple"),
        (lambda i: (SEP, i), "on each side"),
        (lambda i: (i, SEP), "on each side"),
        (lambda i: (i, SEP, SEP, i), "on each side"),
        (lambda *ix: ix, "needs `ndim`"),
        (lambda i: [i] * 65, "at most 64 axes"),
        (lambda i: i * 2**50, r"below 2\^48"),
        (lambda i: i + 10**5000, "64 bits"),
        (grow, "at most 1000 terms"),
        (4, "expected a function"),
    ],
)
def test_bad_functions(function, message):
    with pytest.raises(tb.LayoutError, match=message) as error:
        of(function)
    assert len(str(error.value)) < 200


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: of(lambda i: i, ndim=2), "takes 1 index, but the rank is 2"),
        (lambda: of(lambda *ix: ix, ndim=10**9), "ndim must be"),
        (lambda: of(lambda i: i, inverse_index_map=SPLIT), "gives 2 indices, not 1"),
        (lambda: SPLIT.map_indices([1, 2]), "takes 1 index"),
        (lambda: SPLIT.map_indices([1.0]), "expected an integer"),
        (lambda: SPLIT.map_shape([4, 4]), "the shape has 2"),
        (lambda: SPLIT.map_shape(None), "must be a list"),
        (lambda: SPLIT.map_shape(np.array(4.0)), "must be a list"),
        (lambda: SPLIT.map_shape([-1]), "negative extent"),
        (lambda: SPLIT.map_shape(["n +"]), "not a Python expression"),
        (lambda: SPLIT.map_shape(["f(n)"]), "expected integer arithmetic"),
        (lambda: SPLIT.map_shape(SPLIT.initial_indices), "depends on an index"),
        (lambda: SPLIT.then(SPLIT), "takes 1 index, but the rank is 2"),
        (lambda: SPLIT.is_equivalent_to(3), "expected an IndexMap"),
        (lambda: SPLIT.non_surjective_inverse([3])[1](1), "takes 2 indices"),
        (lambda: of(lambda x: x - 1).map_shape([3]), r"`x - 1` is negative.*\(0,\) goes to"),
        (lambda: IndexMap(["x", "x"], ["x"]), "distinct variables"),
        (lambda: IndexMap(["x"], ["x * x"]), "not quasi-affine"),
        (lambda: as_index_map(SPLIT, 2), "the rank is 2"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(tb.LayoutError, match=message):
        call()


def test_a_map_is_a_value():
    index_map = of(lambda T, j: (j // 4, SEP, 9 - T, -(j % 4) * 2 + 6, -(j // 2)))
    assert eval(repr(index_map)) == eval(f"of({to_text(index_map)})", {"of": of, "T": IndexMap})
    assert eval(repr(index_map)) == from_text(to_text(index_map)) == index_map
    assert repr(SPLIT) == "IndexMap.from_func(lambda x: (x // 4, x % 4))"
    assert len({SPLIT, of(lambda y: [y // 4, y % 4]), copy.deepcopy(SPLIT), index_map}) == 2
    index_map.axis_separators.clear()
    assert index_map.axis_separators == [1]
    with pytest.raises(AttributeError):
        index_map.ndim = 3


def test_a_pickled_map_packs_arrays_where_there_is_no_mlir():
    code = """if True:
        import pickle, sys
        sys.modules["mlir"] = None
        import numpy as np, tirbridge as tb
        split = pickle.load(sys.stdin.buffer)
        assert {split} == {tb.IndexMap.from_func(lambda x: (x // 4, x % 4))}
        assert split.map_array(np.arange(3), 9).tolist() == [[0, 1, 2, 9]]
        assert "islpy" not in sys.modules
        residues = tb.IndexMap.from_func(lambda x: (x % 2, x * 2 % 6))
        assert residues.map_array(np.arange(6))[1].tolist() == [3, 0, 1, 0, 5]
    """
    environment = {**os.environ, "PYTHONHASHSEED": "7"}
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, input=pickle.dumps(SPLIT), env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


@pytest.mark.parametrize(
    "text",
    [
        "lambda i: open('ran', 'w')",
        "lambda i=open('ran', 'w'): i",
        "lambda *ix: ix",
        "lambda i, i: i",
        "lambda i: j",
        "lambda i: 9 ** 9 ** 9",
        "lambda i: i\0",
        "i // 4",
        pytest.param("lambda i: " + "(" * 5000 + "i" + ")" * 5000, id="brackets"),
        pytest.param("lambda i: " + "-" * 900 + "i", id="signs"),
        pytest.param("lambda i: i" + " // 2 + 1" * 2000, id="sums"),
        pytest.param("lambda i: i" + " // 2" * 400, id="quotients"),
        pytest.param("lambda i: i" + " " * 10**6, id="long"),
        None,
    ],
)
def test_bad_text(text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(tb.LayoutError):
        from_text(text)
    assert not list(tmp_path.iterdir())


def test_attributes():
    context = create_context()
    index_map = of(lambda i, j: (j // 4, SEP, i, j % 4))
    text = "#tir.index_map<(i, j) -> (j floordiv 4, i, j mod 4), separators = [1]>"
    assert to_attribute(index_map, context) == ir.Attribute.parse(text, context)
    for each in (index_map, SPLIT, of(lambda: ())):
        assert from_attribute(to_attribute(each, context)) == each
    bare = ir.Attribute.parse("affine_map<(i) -> (i ceildiv 4, 9 - i)>", context)
    assert from_attribute(bare) == of(lambda i: ((i + 3) // 4, 9 - i))
    for text in ("affine_map<(i)[n] -> (i + n)>", "affine_map<(i) -> (i mod 0)>", "4"):
        with pytest.raises(tb.LayoutError):
            from_attribute(ir.Attribute.parse(text, context))


def test_the_schedules_view():
    n, i, j = Atom("size", key="n").expr, Atom("loop", key="i").expr, Atom("loop", key="j").expr
    shifted = of(lambda x: divmod(x + 1, 4))
    assert apply(shifted, [i + j]) == [(i + j + 1) // 4, (i + j + 1) % 4]
    inverse = invert(shifted, [n])
    assert inverse.padded and inverse.indices([i, j]) == [i * 4 + j - 1]
    assert inverse.holds_data([i, j]) == [(lift(1), i * 4 + j), (i * 4 + j, n)]
    exact = invert(SPLIT, [n * 4])
    assert not exact.padded and exact.holds_data([i, j]) == []
    with budget():
        assert invert(SPLIT, [lift(14)]).holds_data([i, j]) == [(i * 4 + j, lift(13))]
        assert isl_context().get_max_operations() == BUDGET


def test_a_budget_may_run_out_anywhere():
    answers = []
    for operations in range(1, 30):
        with suppress(tb.LayoutError), asking("a number", operations):
            answers.append(isl.Val("5", isl_context()).to_python())
    assert 0 < answers.count(5) == len(answers) < 29
