"""What every test of a schedule checks."""

import ast
import json
import re
from contextlib import contextmanager

import numpy as np
import pytest
from mlir import ir
from mlir.dialects.transform import interpreter

import tirbridge as tb
from support.running import assert_round_trips, numpy_type
from tirbridge import script as T
from tirbridge.ir.context import copy_module
from tirbridge.ir.structure import body_of, dtype_of, value_name
from tirbridge.script.program import Module


def random_arguments(function, size):
    """Small whole numbers, in outputs too. Each symbolic size is `size`."""
    rng, arrays = np.random.default_rng(size), []
    for parameter in body_of(function.operation).arguments:
        shape = [size if extent < 0 else extent for extent in parameter.type.shape]
        arrays.append(rng.integers(-4, 5, shape).astype(numpy_type(dtype_of(parameter))))
    return arrays


def apply_transform(program, schedule):
    """Runs the text of a transform module on a program, as `tir-opt` would."""
    with ir.Context() as context:
        tb.register(context)
        payload = ir.Module.parse(program if isinstance(program, str) else program.bytecode())
        library = ir.Module.parse(schedule)
        entry = ir.SymbolTable(library.operation)["__transform_main"]
        interpreter.apply_named_sequence(payload, entry, library)
        payload.operation.verify()
        return Module._split(copy_module(payload.operation), None)


def assert_replays_as_transform(original, sch):
    again = apply_transform(original, sch.trace.as_transform())["main"]
    # An empty trace leaves the payload alone, where a schedule starts by tidying it.
    assert tb.structural_equal(again if sch.trace else tb.Schedule(again).func, sch.func), sch.trace


def assert_equivalent(
    original, sch, sizes=(7,), rtol=0.0, prepare=lambda *arrays: None, target="cpu"
):
    """The schedule must compute what `original` does, replay from its trace, and print."""
    replay = tb.Schedule(original)
    tb.Trace.from_json(json.dumps(sch.trace.as_json())).apply_to_schedule(replay)
    assert str(replay.trace) == str(sch.trace)
    assert str(replay.func) == str(sch.func)
    assert_replays_as_transform(original, sch)
    assert_round_trips(sch.func)
    runners = [tb.compile(sch, target), tb.interpret(run_backwards(sch.func))]
    for size in sizes:
        inputs = random_arguments(original, size)
        prepare(*inputs)
        expected = [array.copy() for array in inputs]
        tb.interpret(original)(*expected)
        for runner in runners:
            actual = [array.copy() for array in inputs]
            run_packed(runner, runners[0].layouts, parameter_names(original), actual)
            for got, wanted in zip(actual, expected):
                np.testing.assert_allclose(got, wanted, rtol=rtol, err_msg=sch.func.script())


@contextmanager
def scheduled(function, **options):
    sch = tb.Schedule(function)
    yield sch
    assert_equivalent(function, sch, **options)


@contextmanager
def refused(sch, match):
    text, steps = current_text(sch), [line for line in sch.trace.as_python() if ".get_" not in line]
    with pytest.raises(tb.ScheduleError, match=match):
        yield
    assert current_text(sch) == text
    assert [line for line in sch.trace.as_python() if ".get_" not in line] == steps


def extents(sch, block):
    return [sch.get(loop).extent for loop in sch.get_loops(block)]


def block_names(sch, scope="root"):
    return [sch.get(block).name for block in sch.get_child_blocks(scope)]


def current_text(sch):
    """`sch.func` is kept until a step succeeds, so it could hide what a refused one did."""
    fresh = sch.copy()
    fresh._finished.clear()
    return str(fresh.func)


def run_backwards(function):
    """Independent iterations may run in any order, so this must compute the same."""

    def backwards(match):
        start, stop = ["0", *split_arguments(match[1])][-2:]
        if step := re.search(r"step=(\d+)", match[1]):
            last = f"({stop}) - 1 - (({stop}) - 1 - ({start})) % {step[1]}"
            return f" in range({last}, ({start}) - 1, -{step[1]}):"
        return f" in range(({stop}) - 1, ({start}) - 1, -1):"

    return T.from_source(
        re.sub(r" in T.(?:parallel|vectorized)\((.*)\):", backwards, function.script())
    )


def split_arguments(text):
    return [ast.unparse(each) for each in ast.parse(f"f({text})", mode="eval").body.args]


def run_packed(runner, layouts, names, arrays):
    """Calls `runner` as a user would, who packs the arguments and unpacks them afterwards."""
    maps = [layouts.get(name) for name in names]
    packed = [each.map_array(array) if each else array for each, array in zip(maps, arrays)]
    runner(*packed)
    for each, array, result in zip(maps, arrays, packed):
        if each:
            array[...] = each.unmap_array(result, array.shape)
            np.testing.assert_array_equal(result, each.map_array(array), "the padding changed")


def parameter_names(function):
    return [value_name(parameter) for parameter in body_of(function.operation).arguments]


def assert_same_results(program, original, runners, seed):
    layouts = runners["compiled"].layouts
    for sizes in program.calls:
        expected = program.arguments(seed, *sizes)
        tb.interpret(original)(*expected)
        for name, runner in runners.items():
            actual = program.arguments(seed, *sizes)
            run_packed(runner, layouts, parameter_names(original), actual)
            for got, wanted in zip(actual, expected):
                np.testing.assert_array_equal(got, wanted, err_msg=f"{name}, with {sizes}")
