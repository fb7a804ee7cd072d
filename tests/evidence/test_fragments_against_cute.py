"""The fragments of `mma.sync` and `ldmatrix`, in the compiler and in the simulator, are CuTe's."""

import cute_layouts
import numpy as np
import pytest

import tirbridge as tb
from support.running import numpy_type, script
from tirbridge.intrinsics.cuda import locate_in_fragment

LANES = 'for t in T.thread_binding(32, thread="threadIdx.x"):'
TYPES = {"f16": "float16", "bf16": "bfloat16", "f32": "float32"}


@pytest.mark.parametrize("operand", "abc")
def test_the_compiler_puts_each_element_where_cute_does(operand):
    rows, columns = cute_layouts.mma_fragment(operand)
    # A tile of 16 by 16 takes two instructions, side by side along n.
    if operand == "b":
        rows, columns = np.hstack([rows, rows + 8]), np.hstack([columns, columns])
    if operand == "c":
        rows, columns = np.hstack([rows, rows]), np.hstack([columns, columns + 8])
    places = np.indices((32, 8))
    np.testing.assert_array_equal(locate_in_fragment(operand, False, rows, columns), places)
    np.testing.assert_array_equal(locate_in_fragment(operand, True, columns, rows), places)


@pytest.mark.parametrize(("inputs", "sums"), [("f16", "f32"), ("bf16", "f32"), ("f16", "f16")])
def test_the_simulator_multiplies_cutes_fragments(inputs, sums):
    narrow, wide = TYPES[inputs], TYPES[sums]
    program = script(
        f'A: T.Buffer((32, 8), "{narrow}"), B: T.Buffer((32, 4), "{narrow}"), '
        f'C: T.Buffer((32, 4), "{wide}")',
        f"""
        {LANES}
            a, b = A.vload([t, 0], "{narrow}x8"), B.vload([t, 0], "{narrow}x4")
            c = C.vload([t, 0], "{wide}x4")
            C.vstore([t, 0], T.intrinsic("{wide}x4", "warp.mma", a, b, c))
        """,
    )
    kernel = tb.compile(program, "gpusim")
    assert "nvgpu.mma.sync" in kernel.source()
    rng = np.random.default_rng(0)
    a, b, c = (rng.integers(-8, 9, shape) for shape in ((16, 16), (8, 16), (16, 8)))
    at_a, at_b, at_c = (cute_layouts.mma_fragment(each, inputs, sums) for each in "abc")
    result = c[at_c].astype(wide)
    kernel(a[at_a].astype(numpy_type(narrow)), b[at_b].astype(numpy_type(narrow)), result)
    np.testing.assert_array_equal(result, (a @ b.T + c)[at_c])


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("tiles", [1, 2, 4])
def test_the_simulator_loads_cutes_matrices(tiles, transposed):
    instruction, count = "warp.ldmatrix" + ".trans" * transposed, 2 * tiles
    program = script(
        f'X: T.Buffer((32, 8), "float16"), Y: T.Buffer((32, {count}), "float16")',
        f"""
        for block in T.thread_binding(1, thread="blockIdx.x"):
            S = T.alloc_buffer((32, 8), "float16", scope="shared")
            {LANES}
                for j in range(8):
                    S[t, j] = X[t, j]
            {LANES}
                row = S.vload([t, 0], "float16x8")
                Y.vstore([t, 0], T.intrinsic("float16x{count}", "{instruction}", row))
        """,
    )
    kernel = tb.compile(program, "gpusim")
    assert "nvgpu.ldmatrix" in kernel.source()
    x, y = np.arange(256, dtype="float16").reshape(32, 8), np.empty((32, count), "float16")
    kernel(x, y)
    np.testing.assert_array_equal(y, x[cute_layouts.ldmatrix(tiles, transposed)])
