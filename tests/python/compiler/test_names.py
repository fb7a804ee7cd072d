"""A name or a message may hold any text, and stays text."""

import json
from xml.etree import ElementTree

import numpy as np
import pytest

import tirbridge as tb
from support.running import assert_round_trips
from tirbridge import script as T
from tirbridge.tuning.plot import write_plot

NAMES = ["a\"b'c\\", "%s%n%d{0}", "one\ntwo\r\u2028", "名前 שם", "<b>&$(exit 1); -o `x`", "\x01_"]
NAMES += ["llvm", '{"tirbridge library": ']
A = np.arange(8, dtype="int32")


def named(name):
    """A function in which all that can have a name has this one."""
    text = f"""
def f(A: T.Buffer((8,), "int32"), B: T.Buffer((8,), "int32")):
    T.func_name({name!r})
    assert A[0] == 0, {name!r}
    for i in T.serial(8, annotations={{{name!r}: {name!r}}}):
        with T.block({name!r}):
            B[i] = A[i] * 2
"""
    spelled = "".join(f"\\{byte:02X}" for byte in name.encode())
    mlir = str(T.from_source(text)).replace('tir.name = "A"', f'tir.name = "{spelled}"')
    return tb.parse(mlir.replace("%i from", f'%i as "{spelled}" from'))[name]


@pytest.mark.sampled(2)
@pytest.mark.parametrize("name", NAMES)
def test_a_name_survives_scripts_traces_and_linking(name, tmp_path):
    function = named(name)
    assert_round_trips(function)
    sch = tb.Schedule(function)
    (loop,) = sch.get_loops(sch.get_block(name))
    assert sch.get(loop).name == name
    sch.annotate(loop, name, [name, {name: 1}])
    sch.place(name, name)
    typed, stored = tb.Schedule(function), tb.Schedule(function)
    exec(str(sch.trace), {"sch": typed})
    tb.Trace.from_json(json.dumps(sch.trace.as_json())).apply_to_schedule(stored)
    for again in (typed.func, stored.func, T.from_source(sch.func.script())):
        assert tb.structural_equal(again, sch.func)

    kernel = tb.compile(sch, devices={name: "cpu"})
    assert kernel.plan.placement == {name: name}
    assert len(str(kernel.plan).splitlines()) == 1 + len(kernel.plan.steps)
    path = tmp_path / f"-{name}.so"
    tb.compile(function).export(path)
    for runner in (kernel, tb.load(path)[name]):
        runner(A, b := np.zeros_like(A))
        assert (b == A * 2).all()
        with pytest.raises(RuntimeError) as caught:
            runner(A + 1, b)
        assert name in str(caught.value)
        with pytest.raises(ValueError, match="8") as caught:
            runner(A[:3], b)
        assert f"`{name}`" in str(caught.value)


def test_names_in_a_plot(tmp_path):
    write_plot(path := str(tmp_path / "a plot.svg"), {name: [] for name in NAMES[:2] + NAMES[4:]})
    assert {NAMES[0], NAMES[1], NAMES[4]} <= set(ElementTree.parse(path).getroot().itertext())


@pytest.mark.parametrize("name", ["memset", "tirbridge_call", "llvm.memset"])
def test_a_private_function_hides_nothing(name):
    text = """
    func.func private @NAME(%A: memref<?xi32>) attributes {no_inline} {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %n = memref.dim %A, %c0 : memref<?xi32>
      %zero = arith.constant 0 : i32
      scf.for %i = %c0 to %n step %c1 { memref.store %zero, %A[%i] : memref<?xi32> }
      return
    }
    func.func @main(%A: memref<?xi32>) {
      func.call @NAME(%A) : (memref<?xi32>) -> ()
      return
    }"""
    tb.compile(tb.parse(text.replace("NAME", name)))(a := np.ones(400, "int32"))
    assert not a.any()


@pytest.mark.parametrize("start", ["", "x"])
def test_a_long_message_is_cut_between_characters(start):
    function = T.from_source(f"def f(A: T.Buffer((1,))): assert A[0] < 0, '{start}{'é' * 900}'")
    with pytest.raises(RuntimeError, match=r"éé$"):
        tb.compile(function)(np.ones(1, "float32"))


def test_a_name_that_a_linker_would_misread(tmp_path):
    with pytest.raises(tb.CompileError, match="reads `@` as a version"):
        tb.compile(named("a@b")).export(tmp_path / "k.so")
