"""Loops with no block get blocks, in the script and in upstream's dialects."""

import numpy as np
import pytest

import tirbridge as tb
from support.plain_programs import PlainProgram
from support.running import assert_round_trips, noise, script
from support.scheduling import block_names, refused

BUFFERS = "%A: memref<24x40xf32>, %B: memref<40x32xf32>, %C: memref<24x32xf32>"
AFFINE = """
  affine.for %i = 0 to 24 { affine.for %j = 0 to 32 {
    affine.store %zero, %C[%i, %j] : memref<24x32xf32>
    affine.for %k = 0 to 40 {
      %a = affine.load %A[%i, %k] : memref<24x40xf32>
      %b = affine.load %B[%k, %j] : memref<40x32xf32>
      %c = affine.load %C[%i, %j] : memref<24x32xf32>
      %p = arith.mulf %a, %b : f32
      %s = arith.addf %c, %p : f32
      affine.store %s, %C[%i, %j] : memref<24x32xf32>
  } } }"""
CARRIED = """
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %m = arith.constant 24 : index
  %n = arith.constant 32 : index
  %d = arith.constant 40 : index
  scf.for %i = %c0 to %m step %c1 { scf.for %j = %c0 to %n step %c1 {
    %sum = scf.for %k = %c0 to %d step %c1 iter_args(%c = %zero) -> f32 {
      %a = memref.load %A[%i, %k] : memref<24x40xf32>
      %b = memref.load %B[%k, %j] : memref<40x32xf32>
      %p = arith.mulf %a, %b : f32
      %s = arith.addf %c, %p : f32
      scf.yield %s : f32
    }
    memref.store %sum, %C[%i, %j] : memref<24x32xf32>
  } }"""
IN_A_VARIABLE = "%v = memref.alloca() : memref<f32>" + AFFINE.replace(
    "%C[%i, %j] : memref<24x32xf32>", "%v[] : memref<f32>"
).replace(
    "} } }",
    "}\n%r = affine.load %v[] : memref<f32>\naffine.store %r, %C[%i, %j] : memref<24x32xf32> } }",
)


def parse(parameters, body):
    zero = "%zero = arith.constant 0.0 : f32\n"
    return tb.parse(f"func.func @f({parameters}) {{\n{zero}{body}\nreturn\n}}")["f"]


def kinds(sch, block):
    return [each.kind for each in sch.get(sch.get_block(block)).iterators]


def test_a_sum_gets_its_init_and_its_kinds():
    body = """
    for i in range(6):
        for j in range(5):
            C[i, j] = 0.0
            for k in range(7):
                C[i, j] += A[i, k] * B[k, j]"""
    program = PlainProgram({}, "A: 6 7; B: 7 5; C: 6 5", body)
    sch = tb.Schedule(program.function())
    assert block_names(sch) == ["C"] and kinds(sch, "C") == ["spatial", "spatial", "reduce"]
    i, j, k = sch.get_loops("C")
    sch.reorder(k, i, j)
    sch.decompose_reduction("C", k)
    program.check(tb.compile(sch))


@pytest.mark.parametrize("body", [AFFINE, CARRIED, IN_A_VARIABLE], ids=["affine", "scf", "alloca"])
def test_a_matmul_in_upstream_loops_gets_a_register_tile(body):
    sch = tb.auto_schedule(parse(BUFFERS, body))
    assert "register tile" in sch.explain()
    assert_round_trips(sch.func)
    a, b, c = noise(24, 40), noise(40, 32), noise(24, 32)
    tb.compile(sch)(a, b, c)
    np.testing.assert_allclose(c, a.astype("f8") @ b, 1e-4, 1e-5)


def test_affine_bounds_steps_and_branches():
    body = """
      affine.for %i = 1 to 20 step 3 {
        affine.for %j = max affine_map<(i) -> (i - 4, 0)>(%i)
                     to min affine_map<(i) -> (i + 5, 20)>(%i) {
          %x = affine.if affine_set<(i, j) : (i - j >= 0, j mod 2 == 0)>(%i, %j) -> f32 {
            %y = affine.load %X[(%i + %j) floordiv 2] : memref<20xf32>
            affine.yield %y : f32
          } else {
            affine.yield %zero : f32
          }
          affine.store %x, %Y[%i, 19 - %j] : memref<20x20xf32>
      } }"""
    sch = tb.Schedule(parse("%X: memref<20xf32>, %Y: memref<20x20xf32>", body))
    sch.reorder(*sch.get_loops(*sch.get_child_blocks("root"))[::-1])
    x, y, expected = noise(20), noise(20, 20), noise(20, 20)
    for i in range(1, 20, 3):
        for j in range(max(i - 4, 0), min(i + 5, 20)):
            expected[i, 19 - j] = x[(i + j) // 2] if i >= j and j % 2 == 0 else 0
    tb.compile(sch)(x, y)
    np.testing.assert_array_equal(y, expected)


def test_carried_values_that_swap():
    body = """
      %one = arith.constant 1.1 : f32
      %last:2 = affine.for %i = 0 to 9 iter_args(%a = %zero, %b = %one) -> (f32, f32) {
        affine.store %a, %Y[%i] : memref<10xf32>
        %c = arith.addf %a, %b : f32
        affine.yield %c, %a : f32, f32
      }
      affine.store %last#1, %Y[9] : memref<10xf32>"""
    y, expected, (a, b) = noise(10), [], np.float32([0, 1.1])
    for _ in range(9):
        expected.append(a)
        a, b = a + b, a
    tb.compile(tb.auto_schedule(parse("%Y: memref<10xf32>", body)))(y)
    np.testing.assert_array_equal(y, [*expected, b])


def test_a_value_that_was_loaded_before_a_store_keeps_its_value():
    body = """
    for i in range(n):
        old = X[i]
        X[i] = Y[i] * 0.3
        for j in range(n):
            Z[i, j] = old * Y[j]
        Y[i] = old"""
    program = PlainProgram({"n": 9}, "X: n; Y: n; Z: n n", body)
    program.check(tb.compile(tb.auto_schedule(program.function())))


def test_blocks_keep_the_rounding_of_a_product_in_a_variable():
    function = script(
        "X: T.Buffer((64,)), Y: T.Buffer((64,)), Z: T.Buffer((64,))",
        """
        for i in range(64):
            product = X[i] * Y[i]
            Y[i] = product
            Z[i] += product
        """,
    )
    x, y, z = (noise(64, seed=seed) for seed in range(3))
    expected = z + x * y
    tb.compile(tb.auto_schedule(function))(x, y, z)
    np.testing.assert_array_equal(z, expected)


def test_a_function_with_some_blocks_gets_the_others_on_request():
    function = script(
        "X: T.Buffer((8,)), Y: T.Buffer((8,))",
        """
        for i in range(8):
            with T.block("first"):
                X[i] = X[i] / 3.0
        for i in range(8):
            Y[i] = X[7 - i]
        """,
    )
    sch = tb.Schedule(function)
    with refused(sch, "no block is named `Y`.*`infer_blocks`"):
        sch.get_block("Y")
    (block,) = sch.infer_blocks()
    sch.vectorize(*sch.get_loops(block))
    assert sch.infer_blocks() == []
    x, y = noise(8), noise(8)
    tb.compile(sch)(x, y)
    np.testing.assert_array_equal(y, noise(8)[::-1] / np.float32(3))
