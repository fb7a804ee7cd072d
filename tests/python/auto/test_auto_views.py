"""The rules schedule what goes through views and reshapes, and an argmax on any axis."""

import numpy as np
import pytest

import tirbridge as tb
from support.paired import FORMS, assert_same_bits, awkward_rows, paired
from support.reshaped import arguments, attention, mlp
from support.views import VIEWS, through
from tirbridge import script as T

pytestmark = pytest.mark.filterwarnings("error")
LOOPS = {"cpu": "T.vectorized", "gpusim": "threadIdx.x"}


def small(target):
    return tb.Target(f"{target} -num-cores=2" if target == "cpu" else target)


@pytest.mark.parametrize("target", LOOPS)
@pytest.mark.parametrize("name", [name for name in VIEWS if name != "window"])
@pytest.mark.sampled(5)
def test_a_block_with_a_view(name, target):
    sch = tb.auto_schedule(through(name), target)
    assert LOOPS[target] in sch.func.script()
    x = np.arange(7 * 4 * 6, dtype="float32").reshape(7, 4, 6)
    expected = VIEWS[name].reference(x)
    tb.compile(sch, target)(x, y := np.zeros(expected.shape, "float32"))
    np.testing.assert_array_equal(y, expected)


@pytest.mark.long
@pytest.mark.parametrize("target", LOOPS)
@pytest.mark.parametrize("layer", [mlp(32, 64), attention(2, 16)], ids=["mlp", "attention"])
def test_a_layer_with_dynamic_reshapes(layer, target):
    text, reference = layer
    sch = tb.auto_schedule(tb.from_linalg(text), target)
    assert "every rule" not in sch.explain()
    kernel = tb.compile(sch, target)
    for sizes in (1, 1), (3, 37):
        inputs = arguments(text, *sizes)
        kernel(*inputs, found := np.full(inputs[0].shape, np.nan, "float32"))
        np.testing.assert_allclose(found, reference(*inputs), atol=1e-5)


@pytest.mark.parametrize("target", LOOPS)
@pytest.mark.parametrize("columns", [300, 5, "n"])
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.sampled(31)
def test_an_argmax_keeps_its_bits(form, columns, target):
    function = paired(form, columns=columns)
    sch = tb.auto_schedule(function, target)
    assert LOOPS[target] in sch.func.script()
    lengths = (0, 2, 70) if columns == "n" else [columns]
    assert_same_bits(
        function, tb.compile(sch, target), [awkward_rows(n, count=20) for n in lengths]
    )


def argmin(shape, axes):
    """Over `axes`, which are neighbours."""
    names = [f"v{at}" for at in range(len(shape))]
    kept = [at for at in range(len(shape)) if at not in axes]
    own, position = f"[{', '.join(names[at] for at in kept) or '()'}]", "0"
    for at in axes:
        position = f"({position}) * {shape[at]} + {names[at]}"
    loops, results = ", ".join(name.replace("v", "i") for name in names), [shape[at] for at in kept]
    kinds = "".join("R" if at in axes else "S" for at in range(len(shape)))
    return T.from_source(f"""
@T.prim_func
def f(X: T.Buffer({shape}), At: T.Buffer({results}, "int64")):
    Least = T.alloc_buffer([{", ".join(map(str, results))}])
    for {loops} in T.grid({", ".join(map(str, shape))}):
        with T.block("argmin"):
            {", ".join(names)} = T.axis.remap("{kinds}", [{loops}])
            with T.init():
                Least{own} = T.float32("inf")
                At{own} = 0
            if X[{", ".join(names)}] < Least{own}:
                Least{own} = X[{", ".join(names)}]
                At{own} = {position}
""")


@pytest.mark.parametrize("target", LOOPS)
@pytest.mark.parametrize("is_symbolic", [False, True])
@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((3, 40, 70), [1]),
        ((3, 40, 70), [0]),
        ((3, 40, 70), [1, 2]),
        ((500, 601), [0, 1]),
        ((1, 270001), [1]),
        ((3, 90001), [1]),
    ],
)
@pytest.mark.sampled(24)
def test_an_argmin_on_any_axis_is_numpys(shape, axes, is_symbolic, target):
    sizes = tuple("abc"[: len(shape)]) if is_symbolic else shape
    sch = tb.auto_schedule(argmin(sizes, axes), small(target))
    assert LOOPS[target] in sch.func.script()
    assert target != "cpu" or "T.parallel" in sch.func.script() or np.prod(shape) < 10000
    x = np.random.default_rng(0).integers(0, max(shape) // 4, shape).astype("float32")
    expected = x.reshape(*shape[: axes[0]], -1, *shape[axes[-1] + 1 :]).argmin(axes[0])
    tb.compile(sch, target)(x, found := np.full(expected.shape, -1))
    np.testing.assert_array_equal(found, expected)
