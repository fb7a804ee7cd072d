"""What the interpreter reports, and the upstream ops that it runs."""

import numpy as np
import pytest

import tirbridge as tb
from support.running import assert_same, numpy_type, run_both, script

VECTORS = "A: T.Buffer((8,)), B: T.Buffer((2, 4))"


def interpret(body):
    a, b = np.arange(8, dtype="float32"), np.full((2, 4), 7, "float32")
    try:
        tb.interpret(script(VECTORS, body))(a, b)
    except tb.SimulationError:
        assert (b == 7).all()
        raise
    return b


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("B[0, 0] = A[i + 1]", "read of A[8] is out of bounds, when i=7; `A` has shape (8,)"),
        ("B[0, 0] = A[i - 1]", "read of A[-1] is out of bounds, when i=0; `A` has shape (8,)"),
        ("B[0, i] = 1", "write to B[0, 4] is out of bounds, when i=4; `B` has shape (2, 4)"),
        ("B[0, 0] = T.Select(i < 7, A[i + 1], 0)", "read of A[8] is out of bounds, when i=7"),
    ],
)
def test_an_access_out_of_bounds(statement, message):
    with pytest.raises(tb.SimulationError) as caught:
        interpret(f"for i in range(8):\n    {statement}")
    heading, quoted, _ = str(caught.value).splitlines()
    assert f">:4: {message}" in heading
    assert quoted.strip() == statement


def test_a_read_of_unwritten_scratch():
    with pytest.raises(tb.SimulationError, match=r":6: read of unwritten scratch: S\[3\].* i=3"):
        interpret(
            """
            S = T.alloc_buffer((4,))
            S[0] = S[1] = S[2] = 1
            for i in range(4):
                B[0, i] = S[i]
            """
        )


def test_each_iteration_has_new_scratch():
    with pytest.raises(tb.SimulationError, match=r"unwritten scratch: S\[0\].* i=1"):
        interpret(
            """
            for i in range(2):
                S = T.alloc_buffer((1,))
                if i == 0:
                    S[0] = 1
                B[i, 0] = S[0]
            """
        )


def test_scratch_may_copy_unwritten_scratch_that_nothing_uses():
    body = """
        S, C = T.alloc_buffer((2,)), T.alloc_buffer((2,))
        S[0] = 5
        for i in range(2):
            C[i] = S[i]
        B[0, 0] = C[{}]
        """
    assert interpret(body.format(0))[0, 0] == 5
    with pytest.raises(tb.SimulationError, match=r"C\[1\], a copy of S\[1\] from <.*>:6"):
        interpret(body.format(1))


def test_an_init_runs_when_all_reduce_iterators_are_at_their_minimum():
    b = interpret(
        """
        for k, i, j in T.grid((1, 3), 2, 2):
            with T.block("sum"):
                v = T.axis.spatial(2, i)
                r, s = T.axis.reduce((1, 3), k), T.axis.reduce(2, 1 - j)
                with T.init():
                    B[v, 0] = 100
                B[v, 0] += A[r * 2 + s]
        """
    )
    assert b[:, 0].tolist() == [100 + 2 + 5 + 4] * 2


def test_bound_loops_run_in_full_and_in_order():
    b = interpret(
        """
        for x in T.thread_binding(2, "threadIdx.x"):
            for y in T.thread_binding(2, "threadIdx.x"):
                B[0, 0] = B[0, 0] * 4 + x * 2 + y
        """
    )
    assert b[0, 0] == int("0123", 4) + 7 * 4**4


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_a_nan_keeps_its_bits(dtype):
    kind = numpy_type(dtype)
    raw = f"uint{8 * kind.itemsize}"
    infinities = np.array([np.inf, -np.inf, np.inf, -np.inf], kind).view(raw)
    bits = infinities | np.array([1, 5, np.iinfo(raw).max >> 1, 0], raw)
    function = script(
        f"A: T.Buffer(4, '{dtype}'), N: T.Buffer((2, 4), '{raw}'), B: T.Buffer((2, 4), '{dtype}')",
        f"""
        for i in range(4):
            N[1, i] = T.reinterpret("{raw}", A[i])
            B[0, i] = T.reinterpret("{dtype}", N[0, i])
            B[1, i] = A[i]
        """,
    )
    n, b = np.stack([bits, 0 * bits]), np.zeros((2, 4), kind)
    tb.interpret(function)(bits.view(kind), n, b)
    assert n.tolist() == b.view(raw).tolist() == [bits.tolist()] * 2


UPSTREAM = """
func.func private @square(%x: f32) -> f32 {
  %y = arith.mulf %x, %x : f32
  return %y : f32
}
func.func @norms(%A: memref<4x6xf32>, %B: memref<4xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %c4 = arith.constant 4 : index
  %zero = arith.constant 0.0 : f32
  %S = memref.alloc() : memref<4xf32>
  scf.parallel (%i) = (%c0) to (%c4) step (%c1) {
    %odd = memref.subview %A[%i, 1] [1, 3] [1, 2]
        : memref<4x6xf32> to memref<3xf32, strided<[2], offset: ?>>
    %sum = scf.for %k = %c0 to %c3 step %c1 iter_args(%total = %zero) -> f32 {
      %x = memref.load %odd[%k] : memref<3xf32, strided<[2], offset: ?>>
      %y = func.call @square(%x) : (f32) -> f32
      %next = arith.addf %total, %y : f32
      scf.yield %next : f32
    }
    memref.store %sum, %S[%i] : memref<4xf32>
  }
  memref.copy %S, %B : memref<4xf32> to memref<4xf32>
  memref.dealloc %S : memref<4xf32>
  return
}
"""


def test_upstream_loops_views_and_calls():
    a = np.arange(24, dtype="float32").reshape(4, 6)
    for _, b in run_both(tb.parse(UPSTREAM), a, np.zeros(4, "float32")):
        assert_same(b, (a[:, 1::2] ** 2).sum(1))


@pytest.mark.parametrize(
    "loop",
    [
        "scf.forall (%i, %j) = (1, %n) to (4, 5) step (2, 1)",
        "affine.parallel (%i, %j) = (1, max(0, symbol(%n)))"
        " to (min(9, symbol(%n) + 2), 5) step (2, 1)",
    ],
)
def test_upstream_parallel_loops(loop):
    module = tb.parse(f"""func.func @main(%n: index, %B: memref<6x6xi8>) {{
        %one = arith.constant 1 : i8
        {loop} {{ memref.store %one, %B[%i, %j] : memref<6x6xi8> }}
        return }}""")
    got, expected = np.zeros((2, 6, 6), "int8")
    expected[1:4:2, 2:5] = 1
    tb.interpret(module)(2, got)
    assert_same(got, expected)


def test_an_op_that_it_does_not_know():
    module = tb.parse(
        "func.func @f(%x: f32) {\n %v = vector.broadcast %x : f32 to vector<2x4xf32>\n return\n}"
    )
    with pytest.raises(tb.SimulationError, match=":2: the interpreter cannot run this `vector"):
        tb.interpret(module)(1.0)


def table(kind, elements, statement=""):
    """Copies a constant global to its parameter."""
    memref = f"memref<{len(elements)}x{kind}>"
    return tb.parse(f"""memref.global "private" constant @table : {memref} = dense<{elements}>
        func.func @main(%B: {memref}) {{
          %T = memref.get_global @table : {memref}
          affine.for %i = 0 to {len(elements)} {{
            %x = memref.load %T[%i] : {memref}
            memref.store %x, %B[%i] : {memref} {statement}
          }}
          return
        }}""")


@pytest.mark.parametrize("count", [3, 200])
def test_a_table_of_bfloats(count):
    elements = [at - 1.0 for at in range(count)]
    tb.interpret(table("bf16", elements))(b := np.zeros(count, numpy_type("bfloat16")))
    assert b.tolist() == elements


def test_a_constant_is_not_written():
    module = table("f32", [1.0, 2.0], "memref.store %x, %T[%i] : memref<2xf32>")
    with pytest.raises(tb.SimulationError, match="write to `table`, which is constant"):
        tb.interpret(module)(np.zeros(2, "float32"))
    with pytest.raises(tb.CompileError, match="`table` is constant"):
        tb.compile(module, "gpusim")


def test_a_subview_stays_inside_each_axis():
    module = tb.parse("""func.func @main(%j: index, %A: memref<4x6xf32>) {
        %W = memref.subview %A[1, %j] [1, 3] [1, 2]
            : memref<4x6xf32> to memref<3xf32, strided<[2], offset: ?>>
        return }""")
    run, a = tb.interpret(module), np.zeros((4, 6), "float32")
    run(1, a)
    for column in -1, 2:
        with pytest.raises(tb.SimulationError, match=":2: this view reaches outside"):
            run(column, a)
