"""Input past a limit of docs/limits.md is refused, in a child with little memory and time."""

import re
import subprocess
import textwrap

import pytest

from support.children import run_python, try_python
from tirbridge.runtime.binaries import find_binary

MOST_KIB, MOST_SECONDS = 3 << 20, 30

PRELUDE = """
import json, re
import numpy as np, pytest
import tirbridge as tb
from tirbridge import script as T

def refused(kind, cause, action, *arguments):
    with pytest.raises(kind, match=cause) as caught:
        action(*arguments)
    assert len(str(caught.value)) < 700

def function(body, parameters=""):
    return f"func.func @f({parameters}) {{\\n{body}\\nreturn\\n}}"

def script(*lines, parameters="A: T.Buffer((8,))"):
    return T.from_source(f"def f({parameters}):\\n " + "\\n ".join(lines))
"""


CAPS = f'ulimit -v {MOST_KIB}; ulimit -t {MOST_SECONDS}; exec "$@"'
CAPPED = "sh", "-c", CAPS, "sh"


def capped(*command, text=""):
    return subprocess.run(
        [*CAPPED, *command], input=text, capture_output=True, text=True, timeout=300
    )


def run(code):
    run_python(PRELUDE + textwrap.dedent(code), before=CAPPED)


def test_mlir():
    run("""
        for text, cause in [
            (function('tir.block "b" {' * 200_000 + "}" * 200_000), "more than 128 levels"),
            (function("", "%a: " + "tuple<" * 200_000), "more than 128 levels"),
            (function("%v = arith.constant dense<0> : vector<50000000xi8>"), "4,096 elements"),
            (function("", "%v: vector <64x64x64xf32>"), "4,096 elements"),
            (function("", "%v: vector<[4]xf32>"), "scalable"),
            (function("", "%A: memref<8xi1000000>"), "256 bits"),
            (function("", f"%A: memref<{2**62}x{2**62}xf32>"), "this memref has more than"),
            (b" " * (257 << 20), "larger than 256 MiB"),
        ]:
            refused(tb.ScriptError, cause, tb.parse, text)
            refused(tb.ScriptError, cause, tb.from_linalg, text)
        table = "memref<100000000000xf32>"
        text = f"memref.global @g : {table} = dense<1.0> "
        text += function(f"memref.get_global @g : {table}")
        refused(tb.ScriptError, "this global has more than", tb.parse, text)
        tb.parse(function('tir.block "i512" annotations {i512 = 1} {}', "%i512: i256"))
    """)


def test_text_on_which_mlir_asserts():
    run("""
        bad = "array<index: 1>"
        text = function(f'tir.block "a" {{}}\\ntir.block "b" annotations {{a = {bad}}} {{}}')
        refused(tb.ScriptError, "only integers and floats", tb.parse, text)
        refused(tb.ScriptError, ":3", tb.from_linalg, text)
        for line in ("T.func_attr({{'a': {}}})", "T.alloc_buffer(4, index_map={})"):
            for attribute, cause in [(bad, "MLIR cannot read"), ("[" * 200_000, "nested")]:
                given = line.format(f"T.mlir_attr({attribute!r})").replace("T.al", "S = T.al")
                refused(tb.ScriptError, f":2: .*{cause}", script, given)
    """)


def test_bytecode():
    run("""
        from mlir import ir
        from tirbridge.ir.context import create_context, to_bytecode

        def stored(text):
            return to_bytecode(ir.Module.parse(text, create_context()).operation)

        deep = stored(function('tir.block "b" {' * 300 + "}" * 300))
        refused(tb.ScriptError, "more than 128 levels", tb.parse, deep)
        wide = stored(function("%v = arith.constant dense<0> : vector<50000000xi8>"))
        refused(tb.ScriptError, "4,096 elements", tb.parse, wide)
    """)


def test_a_program_just_inside_the_limits_works():
    run("""
        loops = "".join(f"tir.for serial %i{n} from %c0 extent %c1 step %c1 {{" for n in range(120))
        module = tb.parse(function(
            "%c0 = arith.constant 0 : index %c1 = arith.constant 1 : index "
            f"{loops} memref.store %x, %A[%i119] : memref<1xf32>" + "}" * 120,
            "%x: f32, %A: memref<1xf32>",
        ))
        module.script()
        for prepare in (tb.interpret, tb.compile):
            prepare(module)(2.0, a := np.zeros(1, "float32"))
            assert a[0] == 2
    """)


def test_a_long_chain_of_index_arithmetic():
    run("""
        chain = script(
            "x = s", "ok = s > 0", *["x = x // 2 + s", "ok = ok & (s < 9)"] * 260,
            "if ok: A[x] = 1", parameters="A: T.Buffer((8,)), s: T.int64",
        )
        tb.compile(tb.Schedule(chain))(a := np.zeros(8, "float32"), 3)
        assert list(np.flatnonzero(a)) == [5]
    """)


def test_unrolling_and_vectors():
    run("""
        for lines in [
            ("for i in T.unroll(50_000_000):", " A[i % 8] += 1"),
            ("for i in T.unroll(7000):", " for j in T.unroll(7000):", "  A[j % 8] += 1"),
        ]:
            refused(tb.CompileError, "the limit is 200000", tb.compile, script(*lines))
        refused(tb.ScriptError, "1024 lanes", script, "x = T.broadcast(A[0], 50_000_000)")
        wide = script(
            "for i in T.vectorized(50_000_000): A[i] += 1",
            parameters="A: T.Buffer((50_000_000,), 'int8')",
        )
        tb.compile(wide)(a := np.zeros(50_000_000, "int8"))
        assert a.min() == a.max() == 1
    """)


def test_scratch_that_the_machine_cannot_give():
    run("""
        for loop in ("serial", "parallel"):
            grows = script(
                f"for k in T.{loop}(2):",
                " S = T.alloc_buffer((n,), 'int64')",
                " for i in range(n): S[i] = i",
                " A[k] = S[A[k]] + 1",
                parameters="n: T.int64, A: T.Buffer((2,), 'int64')",
            )
            kernel, a = tb.compile(grows), np.array([1, 2])
            for size in (2**33, 2**62):
                refused(MemoryError, "scratch", kernel, size, a)
                refused((MemoryError, tb.SimulationError), None, tb.interpret(grows), size, a)
            kernel(4, a)
            assert list(a) == [2, 3]
        square = script(
            "S = T.alloc_buffer((n, n))",
            "for i, j in T.grid(n, n): S[i, j] = j",
            "A[0] = S[1, T.int32(A[0])]",
            parameters="n: T.int64, A: T.Buffer((1,))",
        )
        refused(MemoryError, "scratch", tb.compile(square), 2**32, np.zeros(1, "float32"))
    """)


def test_traces():
    run("""
        def trace(*steps):
            return json.dumps({"format": "tirbridge-trace", "version": 1, "steps": steps})

        step = {"primitive": "get_block", "arguments": {"name": "b"}, "results": "b"}
        deep = {**step, "arguments": {"name": json.loads("[" * 100 + "]" * 100)}}
        for text, cause in [
            ("[" * 200_000, "not JSON"),
            (trace(deep), "malformed"),
            (trace(*[step] * 100_001), "100,000 steps"),
            (" " * (17 << 20), "larger than 16 MiB"),
        ]:
            refused(tb.ScheduleError, cause, tb.Trace.from_json, text)
    """)


@pytest.mark.parametrize("option", [[], ["--trace"]])
def test_the_command_stops_reading_a_huge_file(tmp_path, option):
    program, huge = tmp_path / "f.py", tmp_path / "huge"
    program.write_text("def f(): pass")
    with huge.open("wb") as file:
        file.truncate(8 << 30)
    main = "import sys; from tirbridge.commands.cli import main; sys.exit(main())"
    done = try_python(main, "compile", *(option and [program, *option]), huge, before=CAPPED)
    assert done.returncode == 1
    assert done.stderr.startswith(f"tirbridge: error: {huge} is larger than 256 MiB")
    assert done.stderr.count("\n") == 1


def test_tir_opt():
    text = '// (((\nfunc.func @"((("() {\n' + 'tir.block "b" {\n' * 200_000
    done = capped(find_binary("tir-opt"), text=text)
    assert done.returncode == 1
    assert re.fullmatch(r"<stdin>:1002: error: .* more than 1000 levels deep\n", done.stderr)


@pytest.mark.parametrize("before", ["", "module {}\n// -----\n"])
def test_tir_opt_refuses_text_on_which_mlir_asserts(before):
    text = before + "module attributes {a.b = array<index: 1>} {}"
    done = capped(find_binary("tir-opt"), "--split-input-file", text=text)
    assert done.returncode == 1
    assert done.stderr.endswith("<stdin>: error: MLIR cannot read this input\n")
    assert "Stack dump" not in done.stderr


def test_programs_that_are_short_and_could_take_long():
    run("""
        def check(lines, expected, parameters="A: T.Buffer(('n',), 'int32')"):
            tb.compile(script(*lines, parameters=parameters))(a := np.zeros(200, "int32"))
            assert a.sum() == expected, a.sum()

        links = [f" a{n + 1} = (a{n} * 5 + i) % {97 + n % 7}" for n in range(20)]
        check(["for i in range(8):", " a0 = i", *links, " A[a20] += 1"], 8)
        pairs = enumerate(zip("ijkl", ["64", *"ijk"]))
        loops = [f"{' ' * at}for {v} in T.unroll({n}):" for at, (v, n) in pairs]
        check([*loops, "    A[l] += 1"], 635376)
        loops = [f"{' ' * at}for i{at} in T.vectorized(16):" for at in range(5)]
        scratch = "S = T.alloc_buffer((16,) * 5, 'int32')"
        check([scratch, *loops, "     S[i0, i1, i2, i3, i4] = i1", "A[0] = S[1, 2, 3, 4, 5]"], 2)
        bits = "+".join(f"i//{2**b}%2*{4**b * 2}+j//{2**b}%2*{4**b}" for b in range(6))
        scratch = f"S = T.alloc_buffer((64, 64), 'int32', index_map=lambda i, j: ({bits},))"
        check([scratch, "for i, j in T.grid(64, 64): S[i, j] = i - j", "A[0] = S[40, 9]"], 31)
        tiled = f"lambda i, j: (i // 64, j // 64, {bits})"
        scratch = f"S = T.alloc_buffer((n, n), 'int32', index_map={tiled})"
        check([scratch, "for i, j in T.grid(n, n): S[i, j] = i - j", "A[0] = S[140, 9]"], 131)
    """)


def test_a_long_chain_of_products():
    run("""
        links = "".join(f"%v{n + 1} = arith.muli %v{n}, %v0 : index\\n" for n in range(15_000))
        body = links + "%r = arith.addi %v15000, %v0 : index memref.store %r, %b[] : memref<index>"
        tb.compile(tb.parse(function(body, "%v0: index, %b: memref<index>")))(1, b := np.array(0))
        assert b == 2
    """)


@pytest.mark.long
def test_a_long_unrolled_sum_within_the_limit_compiles():
    run("""
        lines = ["for j in range(32):", " for k in T.unroll(1200):", "  Y[j] += X[k]"]
        kernel = tb.compile(script(*lines, parameters="X: T.Buffer(1200), Y: T.Buffer(32)"))
        kernel(np.arange(1200, dtype="float32"), y := np.zeros(32, "float32"))
        assert (y == 1200 * 1199 // 2).all()
    """)
