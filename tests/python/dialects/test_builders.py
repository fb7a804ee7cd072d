"""The op builders and the passes, in a context that the user owns."""

import gc

import numpy as np
import pytest
from mlir import ir
from mlir.dialects import arith, func, memref
from mlir.passmanager import PassManager

import tirbridge as tb
from support.running import check, script
from tirbridge.dialects import tir


@pytest.fixture
def module():
    with ir.Context() as context, ir.Location.unknown():
        tb.register(context)
        built = ir.Module.create()
        with ir.InsertionPoint(built.body):
            yield built


def build_row_sums():
    f32 = ir.F32Type.get()
    types = [ir.MemRefType.get([3, 5], f32), ir.MemRefType.get([3], f32)]
    function = func.FuncOp("row_sums", (types, []))
    with ir.InsertionPoint(function.add_entry_block()):
        a, b = function.arguments
        rows = tir.ForOp(0, 3, kind="parallel", name="i", annotations={"hint": [1, "x"]})
        with ir.InsertionPoint(rows.body):
            columns = tir.ForOp(0, 5, name="k")
            with ir.InsertionPoint(columns.body):
                iterators = [
                    tir.Iterator("spatial", "v", 0, 3, rows.induction_variable),
                    tir.Iterator("reduce", "r", 0, 5, columns.induction_variable),
                ]
                block = tir.BlockOp("sum", iterators)
                with ir.InsertionPoint(block.body):
                    v, r = block.body.arguments
                    with ir.InsertionPoint(tir.InitOp().body):
                        memref.store(arith.constant(f32, 0.0), b, [v])
                    memref.store(arith.addf(memref.load(b, [v]), memref.load(a, [v, r])), b, [v])
        func.ReturnOp([])
    return function


def test_a_built_function_runs_and_equals_its_script(module):
    function = tb.PrimFunc(build_row_sums())
    a = np.arange(15, dtype="float32").reshape(3, 5)
    check(function, a, gives=a.sum(1))
    written = script(
        "A: T.Buffer((3, 5)), B: T.Buffer((3,))",
        """
        for i in T.parallel(3, annotations={"hint": [1, "x"]}):
            for k in range(5):
                with T.block("sum"):
                    v, r = T.axis.remap("SR", [i, k])
                    with T.init():
                        B[v] = 0
                    B[v] += A[v, r]
        """,
    )
    assert tb.structural_equal(function, written)


def test_a_function_is_a_copy(module):
    op = build_row_sums()
    before = str(module)
    function = tb.PrimFunc(op)
    assert str(module) == before
    op.erase()
    gc.collect()
    assert 'tir.block "sum"' in str(function)


def test_parsed_ops_have_the_builders_classes(module):
    build_row_sums()
    parsed = ir.Module.parse(str(module))
    [rows] = [op for op in parsed.body.operations[0].entry_block if isinstance(op, tir.ForOp)]
    assert (rows.kind, tir.from_attribute(rows.annotations)) == ("parallel", {"hint": [1, "x"]})
    block = list(list(rows.body)[-1].body)[-1]
    assert [(it.kind, it.name) for it in block.iterators] == [("spatial", "v"), ("reduce", "r")]
    assert isinstance(block.init, tir.InitOp)


def test_the_pipelines_run_in_the_users_context(module):
    build_row_sums()
    PassManager.parse("builtin.module(tir-to-upstream)").run(module.operation)
    a = np.arange(15, dtype="float32").reshape(3, 5)
    b = np.zeros(3, "float32")
    tb.interpret(tb.parse(str(module)))(a, b)
    np.testing.assert_array_equal(b, a.sum(1))
    assert "tir.for" not in str(module)


def test_thread_ops_and_scratch(module):
    count = arith.constant(ir.IntegerType.get_signless(32), 4)
    loop = tir.ForOp(0, count, kind="thread_binding", thread="threadIdx.x")
    launch = tir.LaunchThreadOp("blockIdx.y", 2, "by")
    scratch = tir.AllocOp(
        [arith.constant(ir.IndexType.get(), 2), 8], count.type, "S", memory_scope="shared"
    )
    assert module.operation.verify()
    assert [str(op.induction_variable.type) for op in (loop, launch)] == ["i32", "index"]
    assert str(scratch.result.type) == 'memref<?x8xi32, #tir.scope<"shared">>'


def test_an_invalid_function_is_refused(module):
    function = func.FuncOp("f", ([], []))
    with ir.InsertionPoint(function.add_entry_block()):
        tir.ForOp(0, 4, kind="thread_binding")
        with pytest.raises(ValueError, match="unknown kind 'fast'"):
            tir.ForOp(0, 4, kind="fast")
        with pytest.raises(ValueError, match="must not be negative"):
            tir.AllocOp([-1], ir.F32Type.get())
        func.ReturnOp([])
    with pytest.raises(tb.ScriptError, match="needs a thread tag"):
        tb.PrimFunc(function)


def test_what_is_no_context_or_function():
    with pytest.raises(TypeError, match="needs an mlir"):
        tb.register("context")
    with pytest.raises(TypeError, match="needs a func"):
        tb.PrimFunc("func.func @f()")
