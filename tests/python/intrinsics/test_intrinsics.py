"""The CPU entries of the library, against their descriptions and NumPy."""

import re
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pytest

import tirbridge as tb
from support.emulating import emulate, missing_tool
from support.running import assert_round_trips, assert_same, numpy_type
from tirbridge import intrinsics
from tirbridge import script as T
from tirbridge.tensorize.intrinsics import arm, x86


class Entry(NamedTuple):
    dtypes: tuple[str, str, str]
    lanes: int
    instruction: str
    feature: str
    cpu: str
    older_cpu: str | None

    @property
    def depth(self):
        return 4 // numpy_type(self.dtypes[0]).itemsize


U8S8, S8S8 = ("uint8", "int8", "int32"), ("int8", "int8", "int32")
U8U8, U8S32 = ("uint8", "uint8", "uint32"), ("uint8", "uint8", "int32")
BF16 = ("bfloat16", "bfloat16", "float32")
AVX512VNNI = (16, r"vpdpbusd.*zmm", "avx512vnni", "cascadelake", "skylake-avx512")
AVXVNNI = (8, r"\{vex\}\s+vpdpbusd.*ymm", "avxvnni", "alderlake", "cascadelake")
AVX512BW = (16, r"vpmaddwd.*zmm", "avx512bw", "skylake-avx512", "haswell")
AVX2 = (8, r"vpmaddwd.*ymm", "avx2", "haswell", "ivybridge")
DOTPROD = ("dotprod", "neoverse-v1", "cortex-a72")
ENTRIES = {
    "x86.avx512vnni.u8s8": Entry(U8S8, *AVX512VNNI),
    "x86.avx512vnni.s8s8": Entry(S8S8, *AVX512VNNI),
    "x86.avxvnni.u8s8": Entry(U8S8, *AVXVNNI),
    "x86.avxvnni.s8s8": Entry(S8S8, *AVXVNNI),
    "x86.avx512bw.u8s8": Entry(U8S8, *AVX512BW),
    "x86.avx512bw.s8s8": Entry(S8S8, *AVX512BW),
    "x86.avx2.u8s8": Entry(U8S8, *AVX2),
    "x86.avx2.s8s8": Entry(S8S8, *AVX2),
    "x86.avx512bf16": Entry(BF16, 16, r"vdpbf16ps.*zmm", "avx512bf16", "cooperlake", "cascadelake"),
    "x86.avx512f.bf16": Entry(BF16, 16, r"vfmadd.*ps.*zmm", "avx512f", "skylake-avx512", "haswell"),
    "x86.avx2.bf16": Entry(BF16, 8, r"vfmadd.*ps.*ymm", "avx2", "haswell", "ivybridge"),
    "arm.sdot": Entry(S8S8, 4, r"\bsdot\s", *DOTPROD),
    "arm.udot": Entry(U8U8, 4, r"\budot\s", *DOTPROD),
    "arm.udot.s32": Entry(U8S32, 4, r"\budot\s", *DOTPROD),
    "arm.usdot": Entry(U8S8, 4, r"\b(us|su)dot\s", "i8mm", "neoverse-v1", "neoverse-n1"),
    "arm.neon.s8s8": Entry(S8S8, 4, r"\bmla\s", "neon", "cortex-a53", None),
    "arm.bfdot": Entry(BF16, 4, r"\bbfdot\s", "bf16", "neoverse-v1", "neoverse-n1"),
}
INTEGER_NAMES = [name for name, entry in ENTRIES.items() if entry.dtypes != BF16]
FLOAT_NAMES = [name for name, entry in ENTRIES.items() if entry.dtypes == BF16 and "x86" in name]
ROWS, COLUMNS, DEPTH = 8, 32, 8

each_runner = pytest.mark.parametrize("runner", ["model", "machine"])


def target_of(name, cpu):
    architecture = "aarch64" if name.startswith("arm") else "x86_64"
    return f"cpu -mtriple={architecture}-linux-gnu -mcpu={cpu}"


@cache
def tensorized(name):
    """A dense layer that adds to C, with its weights in tiles of the instruction's shape."""
    entry = ENTRIES[intrinsics.ALIASES.get(name, name)]
    (a_type, b_type, c_type), lanes, depth = entry.dtypes, entry.lanes, entry.depth

    @T.prim_func
    def dense(
        A: T.Buffer((ROWS, DEPTH), a_type),
        B: T.Buffer((COLUMNS // lanes, DEPTH // depth, lanes, depth), b_type),
        C: T.Buffer((ROWS, COLUMNS), c_type),
    ):
        for i, j, k in T.grid(ROWS, COLUMNS, DEPTH):
            with T.block("dense"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                weight = B[vj // lanes, vk // depth, vj % lanes, vk % depth]
                C[vi, vj] += T.Cast(c_type, A[vi, vk]) * T.Cast(c_type, weight)

    sch = tb.Schedule(dense)
    _, j, k = sch.get_loops("dense")
    (j0, j1), (k0, k1) = sch.split(j, [None, lanes]), sch.split(k, [None, depth])
    sch.reorder(j0, k0, j1, k1)
    sch.tensorize(j1, name)
    return sch.func


@cache
def compiled(name):
    return tb.compile(tensorized(name), target_of(name, ENTRIES[name].cpu))


@cache
def compiled_here(name):
    return tb.compile(tensorized(name))


def machine_for(name):
    if tb.Target("cpu").has(ENTRIES[name].feature):
        return compiled_here(name)
    reason = missing_tool() if name.startswith("arm") else "it is not emulated"
    if reason:
        pytest.skip(f"this CPU lacks {ENTRIES[name].feature}, and {reason}")
    return partial(emulate, compiled(name))


def run_dense(name, runner, a, b, c):
    """`c + a @ b.T`, by the kernel ("machine"), the impl ("model") or the "description"."""
    lanes, depth = ENTRIES[name].lanes, ENTRIES[name].depth
    tiles = b.reshape(-1, lanes, DEPTH // depth, depth).transpose(0, 2, 1, 3).copy()
    c = c.copy()
    if runner == "machine":
        machine_for(name)(a, tiles, c)
        return c
    intrinsic = tb.TensorIntrin.get(name)
    step = tb.interpret(intrinsic.impl if runner == "model" else intrinsic.desc)
    for i, j, k in np.ndindex(ROWS, *tiles.shape[:2]):
        step(a[i, k * depth : (k + 1) * depth], tiles[j, k], c[i, j * lanes : (j + 1) * lanes])
    return c


def integer_cases(dtypes):
    rng = np.random.default_rng(0)
    a_info, b_info, c_info = infos = [np.iinfo(dtype) for dtype in dtypes]
    shapes = (ROWS, DEPTH), (COLUMNS, DEPTH), (ROWS, COLUMNS)
    yield [rng.integers(i.min, i.max, s, i.dtype, True) for i, s in zip(infos, shapes)]

    def extremes(info):
        return np.array([info.min, info.max, info.min + 1, info.max // 2 + 1, 0, 1], info.dtype)

    a, b, c = (rng.choice(extremes(info), shape) for info, shape in zip(infos, shapes))
    # Whole rows of the extremes give the largest sums, and meet accumulators at both ends.
    a[:4], b[:4] = (np.array([[i.min], [i.max]] * 2) for i in (a_info, b_info))
    c[:2, :4], c[2:4, :4] = c_info.min, c_info.max
    yield a, b, c


@cache
def integer_results(name):
    """Each case with what NumPy gives for it, which the description must give too."""
    results = []
    for a, b, c in integer_cases(ENTRIES[name].dtypes):
        expected = (c + a.astype("int64") @ b.astype("int64").T).astype(c.dtype)
        assert_same(run_dense(name, "description", a, b, c), expected)
        results.append(((a, b, c), expected))
    return results


@each_runner
@pytest.mark.parametrize("name", INTEGER_NAMES)
def test_integer_sums_are_exact_and_wrap(name, runner):
    for operands, expected in integer_results(name):
        assert_same(run_dense(name, runner, *operands), expected)


@pytest.mark.parametrize("name", ["x86.avx512vnni.s8s8", "x86.avxvnni.s8s8"])
def test_a_shifted_entry_adds_128_to_b(name):
    lanes, (a, b, c) = ENTRIES[name].lanes, next(integer_cases(S8S8))
    a, b, c = a[0, :4].copy(), b[:lanes, :4].copy(), c[0, :lanes]
    for function in intrinsics.find(f"{name}.shifted"):
        tb.interpret(function)(a, b, got := c.copy())
        assert_same(got, c + (b.astype("int32") + 128) @ a)


def flush(values):
    return np.where(np.abs(values) < 2.0**-126, values * 0, values)


def fused_sums(a, b, c, like_vdpbf16ps):
    """Fused steps. A float64 holds each product, and has bits enough to round each sum twice."""
    treat = flush if like_vdpbf16ps else np.asarray
    with np.errstate(all="ignore"):
        a, b, c = (treat(each.astype("float64")) for each in (a, b, c))
        for k in range(DEPTH):
            k ^= like_vdpbf16ps
            c = treat((c + np.outer(a[:, k], b[:, k])).astype("float32")).astype("float64")
    return c.astype("float32")


def as_operands(a, b, c):
    return [each.astype(numpy_type(dtype)) for each, dtype in zip((a, b, c), BF16)]


def random_floats(draw):
    return as_operands(draw((ROWS, DEPTH)), draw((COLUMNS, DEPTH)), draw((ROWS, COLUMNS)))


@each_runner
@pytest.mark.parametrize("name", FLOAT_NAMES)
def test_bfloat16_sums_round_as_documented(name, runner):
    operands = random_floats(np.random.default_rng(0).standard_normal)
    result = run_dense(name, runner, *operands)
    assert_same(result, fused_sums(*operands, name == "x86.avx512bf16"))
    rtol = 1e-5 if name == "x86.avx512bf16" else 0
    assert_same(result, run_dense(name, "description", *operands), rtol)


@each_runner
@pytest.mark.parametrize("name", FLOAT_NAMES)
def test_bfloat16_infinities_nan_and_denormals(name, runner):
    a, b, c = np.zeros((ROWS, DEPTH)), np.zeros((COLUMNS, DEPTH)), np.zeros((ROWS, COLUMNS))
    values = [np.inf, -np.inf, np.nan, 2.0**-130, 2.0**-70, 2.0**127, -1.5, 0.0]
    # Each value meets each other, in the even and in the odd half of a pair.
    a[:, 0] = a[:, 3] = b[0:8, 0] = b[8:16, 3] = b[16:24, 0] = b[24:32, 3] = values
    c[:, 16:24], c[:, 24:32] = 2.0**-140, -np.inf
    operands = as_operands(a, b, c)
    flushed, gradual = fused_sums(*operands, True), fused_sums(*operands, False)
    assert not np.array_equal(flushed, gradual, equal_nan=True)
    expected = flushed if name == "x86.avx512bf16" else gradual
    assert_same(run_dense(name, runner, *operands), expected)


@pytest.mark.parametrize("spread", [1, pytest.param(70, marks=pytest.mark.long)])
def test_bfdot_rounds_to_odd_as_its_model_does(spread):
    rng = np.random.default_rng(0)
    operands = random_floats(
        lambda s: rng.standard_normal(s) * 2.0 ** rng.uniform(-spread, spread, s)
    )
    model = run_dense("arm.bfdot", "model", *operands)
    if spread == 1:
        assert_same(model, run_dense("arm.bfdot", "description", *operands), rtol=1e-4)
    assert_same(run_dense("arm.bfdot", "machine", *operands), model)


@pytest.mark.parametrize("name", ENTRIES)
def test_the_assembly_has_the_instruction(name):
    assert re.search(ENTRIES[name].instruction, compiled(name).source("asm"))


@pytest.mark.parametrize("name", ENTRIES)
def test_a_target_without_the_feature_is_refused(name):
    entry = ENTRIES[name]
    targets = [target_of("x86" if name.startswith("arm") else "arm", "generic")]
    targets += [target_of(name, entry.older_cpu)] if entry.older_cpu else []
    for target in targets:
        with pytest.raises(tb.CompileError, match=rf"(?<![\w.]){entry.feature}\b"):
            tb.compile(tensorized(name), target)


def test_the_avx2_fallback_for_bfloat16_needs_fma_too():
    with pytest.raises(tb.CompileError, match=r"\bfma\b"):
        tb.compile(tensorized("x86.avx2.bf16"), target_of("x86", "haswell -mattr=-fma"))


@pytest.mark.parametrize("name", ["x86.avx512vnni.u8s8", "x86.avxvnni.u8s8", "x86.avx512bf16"])
def test_a_cpu_without_the_feature_does_not_run_the_kernel(name, tmp_path):
    entry, here = ENTRIES[name], tb.Target("cpu")
    if here.has(entry.feature) or not here.has("avx512bw"):
        pytest.skip(f"this needs a CPU with avx512bw and without {entry.feature}")
    kernel = tb.compile(tensorized(name), f"cpu -mattr=+{entry.feature}")
    kernel.export(tmp_path / "dense.so")
    tiles = COLUMNS // entry.lanes, DEPTH // entry.depth, entry.lanes, entry.depth
    shapes = (ROWS, DEPTH), tiles, (ROWS, COLUMNS)
    arrays = [np.ones(shape, numpy_type(dtype)) for shape, dtype in zip(shapes, entry.dtypes)]
    for each in (kernel, tb.load(tmp_path / "dense.so")):
        with pytest.raises(tb.DeviceError, match=f"this machine lacks.*{entry.feature}"):
            each(*arrays)


@pytest.mark.parametrize("name", ENTRIES)
def test_an_entry_prints_and_reads_back(name):
    for function in intrinsics.find(name):
        assert_round_trips(function)


def test_these_are_all_the_entries_for_cpus_in_order_of_preference():
    names = [name for name in intrinsics.NAMES if not name.startswith("cuda.")]
    assert [name for name in names if not name.endswith(".shifted")] == list(ENTRIES)
    assert intrinsics.find("x86") is None


@pytest.mark.parametrize(
    ("constant", "name"),
    [
        (x86.VNNI_DOT_16x4_INTRIN, "x86.avx512vnni.u8s8"),
        (x86.AVX512_DOT_16x4_INTRIN, "x86.avx512bw.u8s8"),
        (arm.ARM_DOT_4x4_i8_NEON_INTRIN, "arm.neon.s8s8"),
        (arm.ARM_DOT_4x4_i8_SDOT_INTRIN, "arm.sdot"),
        (arm.ARM_DOT_4x4_u8_UDOT_INTRIN, "arm.udot"),
        (arm.ARM_DOT_4x4_u8_HDOT_INTRIN, "arm.udot.s32"),
    ],
)
def test_tvms_names_give_the_same_code(constant, name):
    kernel = tb.compile(tensorized(constant), target_of(name, ENTRIES[name].cpu))
    assert kernel.source("asm") == compiled(name).source("asm")
