"""The printer, the interpreter, the simulator and the analysis each cover the table of ops."""

from functools import cache

import islpy as isl
import numpy as np
import pytest

import tirbridge as tb
from support.gpu_text import kernel
from support.op_samples import SAMPLES, X, function_text
from support.running import assert_round_trips
from tirbridge.analysis.accesses import Analysis
from tirbridge.analysis.regions import RegionModel
from tirbridge.ir.ops import MATRIX_OPS, OPS, Role, look_up, names_with
from tirbridge.ir.structure import body_of, name_of, ops_in

each_sample = pytest.mark.parametrize("name", SAMPLES)


# None runs on every target, so each has tests of its own.
TESTED_APART = {"tir.intrinsic", "tir.barrier", *MATRIX_OPS}
TESTED_APART |= {*names_with(Role.COLLECTIVE, Role.FOREIGN)}
# What each target refuses to compile, and the name that it gives it.
REFUSED = {
    "interpreter": {},
    "cpu": {"tir.launch_thread": "bound to threadIdx.x"},
    "gpusim": {
        "memref.copy": "`memref.copy` cannot run in a kernel",
        "scf.parallel": "`scf.parallel` cannot run in a kernel",
    },
}


@cache
def module():
    texts = (each.callees + function_text(name, each.body) for name, each in SAMPLES.items())
    return tb.parse("\n".join(texts))


@cache
def runner(kind):
    names = [name for name in SAMPLES if names_in(name).isdisjoint(REFUSED[kind])]
    functions = tb.Module({name: module()[name] for name in names})
    return tb.interpret(functions) if kind == "interpreter" else tb.compile(functions, kind)


def names_in(name):
    return {name_of(op) for op in ops_in(module()[name].operation)}


def expected(name):
    y = np.full_like(X, -1)
    y[SAMPLES[name].written] = SAMPLES[name].values
    return y


def test_the_samples_use_every_op_of_the_table_and_no_other():
    used = set().union(*map(names_in, SAMPLES))
    assert OPS.keys() - used == TESTED_APART
    assert not [name for name in used if look_up(name).role is Role.UNKNOWN]


def test_each_op_of_the_script_is_in_a_sample_that_prints():
    printable = (n for n in map(names_in, SAMPLES) if all(look_up(op).in_script for op in n))
    wanted = {name for name, op in OPS.items() if op.in_script}
    assert wanted - set().union(*printable) == TESTED_APART


@each_sample
def test_the_printer_round_trips_or_names_the_op(name):
    if foreign := [op for op in names_in(name) if not look_up(op).in_script]:
        with pytest.raises(tb.Error, match="|".join(foreign)):
            module()[name].script()
    elif name == "chosen":
        with pytest.raises(tb.Error, match="a buffer that is computed"):
            module()[name].script()
    else:
        assert_round_trips(module()[name])


@each_sample
@pytest.mark.parametrize("kind", ["interpreter", "cpu", "gpusim"])
def test_results(name, kind):
    for op in names_in(name).intersection(REFUSED[kind]):
        with pytest.raises(tb.CompileError, match=REFUSED[kind][op]):
            tb.compile(module()[name], kind)
        return
    y = np.full_like(X, -1)
    runner(kind)[name](X, y)
    np.testing.assert_array_equal(y, expected(name))


def touched(analysis, accesses, must):
    model, found = RegionModel(analysis, analysis.top), np.zeros(X.shape, bool)
    points = model.elements(model.prepare(list(map(model.touches, accesses))), must)

    def mark(point):
        found[tuple(point.get_coordinate_val(isl.dim_type.set, n).to_python() for n in (0, 1))] = 1

    points.project_out_all_params().foreach_point(mark)
    return found


@each_sample
def test_the_analysis_finds_the_elements_that_are_touched(name):
    function, y = tb.Schedule(module()[name]).func.operation, expected(name)
    analysis = Analysis(function)
    # Each element of `X` holds its own position, so `y` shows which were read.
    for buffer, actual in zip(body_of(function).arguments, [np.isin(X, y), y >= 0]):
        accesses = analysis.accesses_to(buffer)
        may, must = (touched(analysis, accesses, each) for each in (False, True))
        assert (must <= actual).all() and (actual <= may).all()
        assert (must == may).all() or not SAMPLES[name].is_exact
    assert not any(a.is_write for a in analysis.accesses_to(body_of(function).arguments[0]))


ATOMIC = "%v = load A[%g] %j = arith.remui %g, %c3 : index %old = memref.atomic_rmw {} %v, %B[%j] "
ATOMIC += ": (i32, memref<3xi32>) -> i32\n"


@pytest.mark.parametrize(
    ("kind", "reducer"), [("addi", np.add), ("mins", np.minimum), ("xori", np.bitwise_xor)]
)
def test_threads_take_turns_at_an_atomic_update(kind, reducer):
    a, b = np.random.default_rng(0).integers(-99, 99, 96, "int32"), np.int32([5, 6, 7])
    wanted = reducer.accumulate(np.vstack([b, a.reshape(-1, 3)]), dtype="int32")
    kernel(ATOMIC.format(kind) + "store %old, A[%g]", "A: 96xi32, B: 3xi32", grid=3, block=32)(a, b)
    np.testing.assert_array_equal(np.vstack([a.reshape(-1, 3), b]), wanted)


@pytest.mark.parametrize("other", ["%w = load B[%c0] store %w, A[%g]", "store %v, B[%t]"])
@pytest.mark.parametrize("is_first", [False, True])
def test_an_atomic_update_races_with_a_plain_access(other, is_first):
    lines = [ATOMIC.format("addi").replace("%g, %c3", "%c0, %c3"), other.replace("%v", "%i1")]
    run = kernel("\n".join(lines[:: -1 if is_first else 1]), "A: 96xi32, B: 3xi32", block=3)
    with pytest.raises(tb.SimulationError, match=r"data race.*atomically updates"):
        run(np.zeros(96, "int32"), np.zeros(3, "int32"))
