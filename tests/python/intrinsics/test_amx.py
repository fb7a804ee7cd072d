"""The AMX instructions, in the interpreter and in their assembly. No test runs them natively."""

import re
from functools import cache

import numpy as np
import pytest

import tirbridge as tb
from support.running import assert_round_trips, assert_same, numpy_type, script
from tirbridge import intrinsics

TARGET = "cpu -mtriple=x86_64-linux-gnu -mcpu=sapphirerapids"
ENTRIES = {
    "x86.amx.u8s8": ("tdpbusd", "uint8", "int8", "int32"),
    "x86.amx.s8s8": ("tdpbssd", "int8", "int8", "int32"),
    "x86.amx.bf16": ("tdpbf16ps", "bfloat16", "bfloat16", "float32"),
}


@cache
def tensorized(name):
    """A register tile of 2 by 2, on operands that lie tile by tile."""
    _, a, b, c = ENTRIES[name]
    group = 4 // numpy_type(a).itemsize
    depth = 16 * group
    function = script(
        f'A: T.Buffer((2, 50, 16, {depth}), "{a}"), B: T.Buffer((2, 800, 16, {group}), "{b}"),'
        f' C: T.Buffer((2, 2, 16, 16), "{c}")',
        f"""
        for s, m, n, i, j, k in T.grid(50, 2, 2, 16, 16, {depth}):
            with T.block("C"):
                vs, vm, vn, vi, vj, vk = T.axis.remap("RSSSSR", [s, m, n, i, j, k])
                weight = B[vn, vs * 16 + vk // {group}, vj, vk % {group}]
                C[vm, vn, vi, vj] += T.{c}(A[vm, vs, vi, vk]) * T.{c}(weight)
        """,
    )
    sch = tb.Schedule(function)
    _, m, n, i, _, _ = sch.get_loops("C")
    sch.unroll(m), sch.unroll(n), sch.tensorize(i, name)
    return sch.func


@pytest.mark.parametrize("name", ENTRIES)
@pytest.mark.sampled(1)
def test_the_model_and_the_description_agree_with_numpy(name):
    rng, (_, *dtypes), intrinsic = np.random.default_rng(0), ENTRIES[name], intrinsics.find(name)
    group = 4 // numpy_type(dtypes[0]).itemsize
    is_float, wide = (True, "float64") if group == 2 else (False, "int64")
    a, b, c = (
        (rng.standard_normal(s) if is_float else rng.integers(0, 2**32, s)).astype(
            numpy_type(dtype)
        )
        for s, dtype in zip([(16, 16 * group), (16 * group, 16), (16, 16)], dtypes)
    )
    expected = (c + a.astype(wide) @ b.astype(wide)).astype(c.dtype)
    for function in intrinsic:
        assert_round_trips(function)
        got = c.copy()
        tb.interpret(function)(a, b.reshape(16, group, 16).transpose(0, 2, 1).copy(), got)
        assert_same(got, expected, rtol=1e-4)


@pytest.mark.parametrize("name", ENTRIES)
@pytest.mark.long
def test_the_sums_stay_in_tile_registers(name):
    code = tb.compile(tensorized(name), TARGET).source("asm")
    instruction = ENTRIES[name][0]
    (loop,) = (part for part in re.split(r"\.LBB\w+:|\sjne\s", code) if instruction in part)
    assert len({*re.findall(rf"{instruction}\s.*(%tmm\d)\n", loop)}) == 4
    assert loop.count("tileloadd") == loop.count(instruction)
    assert "tilestored" not in loop and "zmm" not in loop and "ldtilecfg" not in loop
    steps = ["tirbridge_request_tiles", "ldtilecfg", "tileloadd", "tilestored", "tilerelease"]
    assert sorted(steps, key=code.index) == steps


def test_amx_is_used_only_by_name_and_only_where_the_target_has_it():
    assert ENTRIES and not {*ENTRIES} & {*intrinsics.NAMES}
    with pytest.raises(tb.CompileError, match="amx-bf16"):
        tb.compile(tensorized("x86.amx.bf16"), TARGET.replace("sapphirerapids", "cooperlake"))
