"""What `--tir-flatten-buffers` makes, run against NumPy."""

import re

import numpy as np
import pytest
from mlir import ir
from mlir.passmanager import PassManager

import tirbridge as tb
from support.running import script

FLATTEN, FULLY = "tir-flatten-buffers", "tir-flatten-buffers{ignore-separators=true}"


def after(function, *passes):
    module = ir.Module.parse(str(function), function.operation.context)
    PassManager.parse(f"builtin.module({','.join(passes)})", module.context).run(module.operation)
    return tb.parse(str(module))["f"]


def numbers(*shape):
    return np.arange(np.prod(shape), dtype="float32").reshape(shape)


def runners(function):
    return tb.interpret(function), tb.compile(function), tb.compile(function, "gpusim")


def accessed_types(function):
    return set(re.findall(r"memref\.(?:load|store) .* : memref<(.*)xf32.*>", str(function)))


def reader(shape, options=""):
    """Reads the element at the indices `N`, and never another."""
    subscript = ", ".join(f"N[{axis}]" for axis in range(len(shape)))
    return script(
        f'A: T.Buffer({shape}, {options}), N: T.Buffer(({len(shape)},), "int64"), B: T.Buffer(1)',
        f"B[0] = A[{subscript}]",
    )


def flat_indices(function, array, point):
    """Where the flattened function reads `array`, found by storing its indices instead."""
    text = str(function)
    load = re.search(r"%\w+ = memref\.load %\w+\[(.*)\] : memref<.*xf32>", text)
    found = []
    for index in load[1].split(", "):
        result = load[0].split()[0]
        cast = f"%wide = arith.index_cast {index} : index to i64\n"
        cast += f"{result} = arith.sitofp %wide : i64 to f32"
        b = np.zeros(1, "float32")
        tb.compile(tb.parse(text.replace(load[0], cast))["f"])(array, np.array(point), b)
        found.append(int(b[0]))
    return found


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    ("shape", "options", "array", "point", "flat", "indices"),
    [
        ((16, 16), "", numbers(16, 16), (3, 5), "256", [16 * 3 + 5]),
        (("n", "m"), "", numbers(7, 9), (3, 5), "?", [3 * 9 + 5]),
        ((16, 16), "strides=(17, 1)", numbers(16, 17)[:, :16], (3, 5), "271", [17 * 3 + 5]),
        ((4, 4), "strides=(1, 5), elem_offset=2", numbers(4, 5).T[:4], (3, 2), "21", [15]),
        (
            (2, 3, 5, 7, 11, 13),
            "axis_separators=[3]",
            numbers(2, 3, 5, 7, 11, 13),
            (1, 2, 3, 4, 5, 6),
            "30x1001",
            [15 * 1 + 5 * 2 + 3, 143 * 4 + 13 * 5 + 6],
        ),
        (
            ("a", 3, "c", 2),
            "axis_separators=[1, 3]",
            numbers(2, 3, 5, 2),
            (1, 2, 3, 1),
            "?x?x2",
            [1, 2 * 5 + 3, 1],
        ),
    ],
)
def test_where_an_element_is_read(shape, options, array, point, flat, indices):
    function = reader(shape, options)
    once = after(function, FLATTEN)
    assert once.operation.type == ir.Type.parse(
        str(function.operation.type), once.operation.context
    )
    assert accessed_types(once) == {flat, "1"}
    assert flat_indices(once, array, point) == indices
    assert str(after(once, FLATTEN)) == str(once)
    fully = after(once, FULLY)
    assert not any("x" in each for each in accessed_types(fully))
    for run in (*runners(once), tb.interpret(fully)):
        b = np.zeros(1, "float32")
        run(array, np.array(point), b)
        assert b[0] == array[point]
        with pytest.raises(ValueError, match=rf"`A` must have rank.*\({array.size},\)"):
            run(array.flatten(), np.array(point), b)


@pytest.mark.parametrize(
    ("separator", "flat", "indices"),
    [("", "8388608", [24165 * 256 + 93]), ("T.AXIS_SEPARATOR,", "32768x256", [24165, 93])],
)
def test_nhwc_to_nchw4c(separator, flat, indices):
    layout = f"index_map=lambda n, h, w, c: (n, c // 4, h, {separator} w, c % 4)"
    function = reader((16, 64, 64, 128), layout)
    assert accessed_types(after(function, FLATTEN)) == {"16x64x64x128", "1"}
    flattened = after(function, "tir-apply-layout-transforms", FLATTEN)
    assert accessed_types(flattened) == {flat, "1"}
    a, point = np.zeros((16, 32, 64, 64, 4), "float32"), (11, 37, 23, 101)
    assert flat_indices(flattened, a, point) == indices
    a[11, 25, 37, 23, 1], b = 5, np.zeros(1, "float32")
    tb.compile(flattened)(a, np.array(point), b)
    assert b[0] == 5


@pytest.mark.parametrize(
    ("options", "flat"),
    [
        ("axis_separators=[2]", "6x20"),
        ("axis_separators=[1, 2, 3]", "2x3x4x5"),
        ("axis_separators=[2], align=[(1, 32, 1), (2, 8, 0)]", "6x32"),
        ("strides=(1, 2, 50, 7), elem_offset=4", "188"),
        ("axis_separators=[1]", "2x60"),
    ],
)
@pytest.mark.sampled(2)
def test_scratch(options, flat):
    function = script(
        "A: T.Buffer((2, 3, 4, 5)), B: T.Buffer((2, 3, 4, 5))",
        f"""
        S = T.alloc_buffer((2, 3, 4, 5), {options})
        for a, b, c, d in T.grid(2, 3, 4, 5):
            S[a, b, c, d] = A[a, b, c, d]
        for a, b, c, d in T.grid(2, 3, 4, 5):
            B[a, b, c, d] = S[1 - a, b, 3 - c, d]
        """,
    )
    once = after(function, FLATTEN)
    assert accessed_types(once) == {flat, "120"}
    assert str(after(once, FLATTEN)) == str(once)
    assert accessed_types(after(once, FULLY)) == accessed_types(after(function, FULLY))
    a = numbers(2, 3, 4, 5)
    for run in (*runners(function), *runners(once)):
        b = np.zeros_like(a)
        run(a, b)
        np.testing.assert_array_equal(b, a[::-1, :, ::-1])


@pytest.mark.parametrize("options", ["", "axis_separators=[1]"])
@pytest.mark.parametrize("shape", [(4, 6, 5), ("p", "q", "r")])
def test_a_fused_loop_indexes_by_its_variable(shape, options):
    function = script(
        f"A: T.Buffer({shape}, {options}), B: T.Buffer({shape})",
        """
        for i, j, k in T.grid(*A.shape):
            with T.block("B"):
                vi, vj, vk = T.axis.remap("SSS", [i, j, k])
                B[vi, vj, vk] = A[vi, vj, vk] + 1.0
        """,
    )
    sch = tb.Schedule(function)
    sch.fuse(*sch.get_loops("B"))
    flat = after(sch.func, "tir-lower-blocks", FULLY, "cse", "tir-simplify-indices")
    (variable,) = re.findall(r"tir\.for serial (%\w+)", str(flat))
    assert re.findall(r"memref\.(?:load|store) .*\[(.*)\]", str(flat)) == [variable] * 2
    a, b = numbers(4, 6, 5), np.zeros((4, 6, 5), "float32")
    tb.interpret(flat)(a, b)
    np.testing.assert_array_equal(b, a + 1)
