"""The checks and the steps see through loops, views, vectors and calls, and past unknown ops."""

import numpy as np
import pytest

import tirbridge as tb
from support.op_samples import X, function_text
from support.running import script
from support.scheduling import assert_equivalent, extents, refused, scheduled
from tirbridge.analysis import conflicts
from tirbridge.analysis.accesses import Analysis
from tirbridge.ir.structure import value_name

ROW = "memref<6xi32, strided<[1], offset: ?>>"
CALLEES = f"""
func.func private @elsewhere({ROW})
memref.global "private" @count : memref<i32> = dense<0>
func.func private @tick() {{
  %count = memref.get_global @count : memref<i32>
  %old = memref.load %count[] : memref<i32>
  memref.store %old, %count[] : memref<i32>
  return
}}
func.func private @put(%row: {ROW}, %at: index) {{
  %one = arith.constant 1 : i32
  memref.store %one, %row[%at] : {ROW}
  return
}}
func.func private @again(%row: {ROW}) {{
  func.call @again(%row) : ({ROW}) -> ()
  return
}}
"""
FLAT = "%flat = memref.collapse_shape %Y [[0, 1]] : M into memref<24xi32>\n"
VALUE = "%v = memref.load %X[%i, %c0] : M\n"


def row(at):
    return f"%row = memref.subview %Y[%{at}, 0][1, 6][1, 1] : M to {ROW}\n"


def vector(lanes, scale):
    return f"""{FLAT}{VALUE} %at = arith.muli %i, %c{scale} : index
        %w = vector.broadcast %v : i32 to vector<{lanes}xi32>
        vector.store %w, %flat[%at] : memref<24xi32>, vector<{lanes}xi32>"""


def masked(lanes):
    return f"""{FLAT}{VALUE} %at = arith.muli %i, %c4 : index
        %w = vector.broadcast %v : i32 to vector<8xi32>
        %on = vector.create_mask %c{lanes} : vector<8xi1>
        vector.maskedstore %flat[%at], %on, %w : memref<24xi32>, vector<8xi1>, vector<8xi32>"""


def atomic(kind):
    return f"{VALUE} %old = memref.atomic_rmw {kind} %v, %Y[%c0, %c0] : (i32, M) -> i32\n"


def in_loop(body, before=""):
    text = f"""{before}
    tir.for serial %i from %c0 extent %c4 step %c1 {{ tir.block "B" () {{ {body} }} }}"""
    return tb.parse(CALLEES + function_text("main", text))["main"]


INDEPENDENT = {
    "view": f"{row('i')}{VALUE} memref.store %v, %row[%c2] : {ROW}",
    "vector": vector(5, 5),
    "mask": masked(4),
    "call": f"{row('c1')} func.call @put(%row, %i) : ({ROW}, index) -> ()",
    "atomic": atomic("addi"),
    "copy": f"{row('i')} %from = memref.subview %X[%i, 0][1, 6][1, 1] : M to {ROW}"
    f" memref.copy %from, %row : {ROW} to {ROW}",
}
DEPENDENT = {
    "view": (f"{row('c1')}{VALUE} memref.store %v, %row[%c2] : {ROW}", r"writes Y\[1, 2\]"),
    "vector": (vector(6, 5), r"i=1.* writes Y\[0, 5\]"),
    "mask": (masked(5), r"i=1.* writes Y\[0, 4\]"),
    "call": (f"{row('c1')} func.call @put(%row, %c3) : ({ROW}, index) -> ()", r"Y\[1, 3\]"),
    "global": ("func.call @tick() : () -> ()", r"reads count\[\(\)\]"),
    "external": (f"{row('c1')} func.call @elsewhere(%row) : ({ROW}) -> ()", r"may read Y\[1, "),
    "recursive": (f"{row('c1')} func.call @again(%row) : ({ROW}) -> ()", r"may read Y\[1, "),
    "exchange": (atomic("assign"), r"Y\[0, 0\]"),
    "ticket": (atomic("addi") + "memref.store %old, %Y[%i, %c1] : M", r"Y\[0, 0\]"),
    "either": (
        """%odd = arith.cmpi eq, %i, %c1 : index %Z = arith.select %odd, %X, %Y : M
        %v = memref.load %Z[%c0, %c0] : M memref.store %v, %Y[%i, %c0] : M""",
        r"may read Y\[0, 0\]",
    ),
    "address": (
        """%p = llvm.inttoptr %address : i64 to !llvm.ptr %one = arith.constant 1 : i32
        llvm.store %one, %p : i32, !llvm.ptr""",
        r"may read Y",
    ),
}
ADDRESS = """%start = memref.extract_aligned_pointer_as_index %Y : M -> index
    %address = arith.index_cast %start : index to i64"""


@pytest.mark.parametrize("name", INDEPENDENT)
def test_independent_iterations_are_proved_so(name):
    function = in_loop(INDEPENDENT[name])
    sch = tb.Schedule(function)
    sch.parallel(sch.split(*sch.get_loops("B"), [None, 3])[0])
    expected, actual = np.full_like(X, -1), np.full_like(X, -1)
    tb.interpret(function)(X, expected)
    tb.compile(sch)(X, actual)
    assert (expected >= 0).any()
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("name", DEPENDENT)
def test_a_dependence_is_found(name):
    body, message = DEPENDENT[name]
    sch = tb.Schedule(in_loop(body, ADDRESS if name == "address" else ""))
    with pytest.raises(tb.ScheduleError, match=message):
        sch.parallel(*sch.get_loops("B"))


def test_an_unknown_op_touches_only_what_it_reaches():
    function = in_loop(f"{row('i')} func.call @elsewhere(%row) : ({ROW}) -> ()")
    assert {value_name(each.buffer) for each in Analysis(function.operation).accesses} == {"Y"}
    sch = tb.Schedule(function)
    sch.parallel(*sch.get_loops("B"))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (vector(7, 6), r"i=3 writes Y\[4, 0\]"),
        (f"{row('i')} func.call @put(%row, %c6) : ({ROW}, index) -> ()", r"writes Y\[0, 6\]"),
        ("affine.for %j = 0 to 7 { copy i, j -> i, c0 }", r"reads X\[0, 6\]"),
    ],
    ids=["vector", "call", "affine"],
)
def test_a_stray_access_is_refused(body, message):
    with pytest.raises(tb.CompileError, match=message):
        tb.compile(in_loop(body))


ODD = {
    "while": "while C[0] > 0:\n    C[0] -= 1\n",
    "vector": "C[0:128] = C[0:128] + 1\n",
}
BUFFERS = 'X: T.Buffer(128), Y: T.Buffer(128), C: T.Buffer(128, "int32")'
STAGES = """
P = T.alloc_buffer(128)
for i in range(128):
    with T.block("P"):
        v = T.axis.spatial(128, i)
        P[v] = X[v] * 3
{}
for i in range(128):
    with T.block("Y"):
        v = T.axis.spatial(128, i)
        Y[v] = P[v] + 1
"""


@pytest.mark.parametrize("odd", ODD)
def test_the_rest_of_a_function_is_checked_and_scheduled(odd):
    with pytest.raises(tb.CompileError, match=r"writes Y\[128\]"):
        tb.compile(script(BUFFERS, ODD[odd] + "for i in range(130):\n    Y[i] = 1"))
    function = script(BUFFERS, STAGES.format(ODD[odd]))
    with scheduled(function) as sch:
        outer, _ = sch.split(*sch.get_loops("Y"), [None, 8])
        sch.compute_at("P", outer)
        sch.cache_read("P", 0, "global")
        sch.parallel(outer)
        assert extents(sch, "P") == [16, 8]
    assert "T.vectorized" in tb.auto_schedule(function).func.script()


@pytest.mark.parametrize(
    "between", ["while X[3] > 0:\n    X[3] -= 1\n", "X[0:128] = X[0:128] + 1\n"], ids=list(ODD)
)
def test_no_step_moves_a_read_past_a_while_or_a_vector(between):
    sch = tb.Schedule(script(BUFFERS, STAGES.format(between)))
    with refused(sch, r"X\[\d+\]"):
        sch.compute_inline("P")
    with refused(sch, r"X\[\d+\]"):
        sch.compute_at("P", *sch.get_loops("Y"))


def test_a_step_that_rewrites_accesses_refuses_a_vector():
    sch = tb.Schedule(script(BUFFERS, STAGES.format("Y[0:4] = P[0:4]")))
    with refused(sch, "`P` is accessed through `vector.load`"):
        sch.compute_inline("P")
    with refused(sch, "`P` is accessed through `vector.load`"):
        sch.transform_layout("P", "P", lambda i: (i // 4, i % 4))


def test_blocks_inside_a_while_are_scheduled():
    body = STAGES.format("").replace("\n", "\n    ").replace("P[v] + 1", "Y[v] + P[v]")
    function = script(BUFFERS, f"while C[0] < 6:\n    C[0] += 3{body}")
    with scheduled(function) as sch:
        outer, inner = sch.split(sch.get_loops("Y")[-1], [None, 8])
        sch.compute_at("P", outer)
        sch.cache_write("Y", 0, "global")
        sch.vectorize(inner)
    with scheduled(function) as sch:
        sch.compute_inline("P")


def test_a_value_that_a_while_carries_is_not_private():
    body = """
    S = T.alloc_buffer(())
    S[()] = 0
    for i in range(8):
        with T.block("B"):
            while C[i] > 0:
                C[i] -= 1
                S[()] = X[i]
            Y[i] = S[()]
    """
    sch = tb.Schedule(script(BUFFERS, body))
    with refused(sch, r"S\[\(\)\]"):
        sch.parallel(*sch.get_loops("B"))


STORES = {
    "columns": "Y[i, {k}] = X[i, {k}] + Y[i, {k}]",
    "flat": "Z[i * 128 + {k}] = X[i, {k}]",
    "strided": "Z[{k} * 64 + i] = X[i, {k}]",
    "nests": "for j in range(2):\n            Z[i * 256 + {k} * 2 + j] = X[i, j]",
    "halves": "Z[{k} % 2 * 8192 + i * 128 + {k}] = X[i, {k}]",
}


@pytest.mark.parametrize("store", STORES)
def test_a_race_check_asks_few_questions_of_many_accesses(store, monkeypatch):
    def try_parallel(*extra):
        lines = [*(STORES[store].format(k=k) for k in range(64)), *extra]
        body = 'for i in range(64):\n    with T.block("B"):\n        ' + "\n        ".join(lines)
        buffers = "X: T.Buffer((64, 64)), Y: T.Buffer((64, 64)), Z: T.Buffer(16384)"
        sch = tb.Schedule(script(buffers, body))
        sch.parallel(*sch.get_loops("B"))

    questions, ask = [], conflicts.is_possible
    monkeypatch.setattr(conflicts, "is_possible", lambda *q: questions.append(q) or ask(*q))
    try_parallel()
    assert len(questions) < 3 * 64
    with pytest.raises(tb.ScheduleError, match="which iteration"):
        try_parallel("Y[63 - i, 40] = 0" if store == "columns" else "Z[i + 66] = 0")


def test_rfactor_combines_in_order_what_it_made_in_parallel():
    body = """
    for k in range(1):
        with T.block("S"):
            v = T.axis.reduce(1, k)
            with T.init():
                Y[0] = 0
            Y[0] += X[v]
    """
    with scheduled(script(BUFFERS, body), target="gpusim") as sch:
        _, inner = sch.split(*sch.get_loops("S"), [None, 2])
        sch.bind(inner, "blockIdx.x")
        sch.rfactor(inner, 0)
        assert [sch.get(loop).kind for loop in sch.get_loops("S")] == ["serial"]


def test_a_vouch_follows_only_the_iterations_that_it_was_given_for():
    body = 'for i, j in T.grid(4, 8):\n    with T.block("B"):\n        Y[C[i]] = X[j]'
    sch = tb.Schedule(script(BUFFERS, body))
    i, j = sch.get_loops("B")
    sch.annotate(i, "independent", True)
    parts = sch.split(i, [2, 2])
    assert [sch.get(part).annotations for part in parts] == [{"independent": True}] * 2
    assert sch.get(sch.fuse(parts[1], j)).annotations == {}


@pytest.mark.parametrize("odd", ODD)
def test_the_rules_for_gpus_schedule_the_rest_of_a_function(odd):
    function = script(BUFFERS, STAGES.format(ODD[odd]))
    sch = tb.auto_schedule(function, "gpusim")
    assert "threadIdx.x" in sch.func.script()
    assert_equivalent(function, sch, target="gpusim")
