"""SentryWard reads the PTX that a GPU would run, and shares no code with the simulator."""

import pytest
from ptx_verifier import compile_launch, verify, without_each

from gpu_kit.cases import half_matmul
from support.memory_bound import layer_norm, rms_norm, softmax, transpose
from support.operators import matmul

# The program's maximum starts at the least finite float.
POWERS = "(X - X.amax(1, keepdim=True).clamp_min(-3.4028234663852886e38)).exp()"
SOFTMAX = f"{POWERS} / {POWERS}.sum(1, keepdim=True)"
RMS_NORM = "X * ((X * X).sum(1, keepdim=True) / 256 + 1e-5).rsqrt() * G"
PRODUCT = "A.float() @ B.float()"


def hopper(make, *sizes, **options):
    return lambda: compile_launch(make(*sizes), "sm_90a", **options)


def simt_matmul(*sizes):
    return lambda: compile_launch(matmul(*sizes).function, "sm_80")


def tensor_core_matmul(*sizes):
    return lambda: compile_launch(half_matmul(*sizes), "sm_80")


def each(cases):
    return pytest.mark.parametrize("case", cases.values(), ids=list(cases))


@each(
    {
        "transpose": (hopper(transpose, 128, 128), "X.t()"),
        "ragged half transpose": (hopper(transpose, 72, 136, "float16"), "X.t()"),
        "fast softmax": (hopper(softmax, 2, 256, fast_math=True), SOFTMAX),
        "RMS norm": (hopper(rms_norm, 2, 256), RMS_NORM),
        "SIMT matmul": (simt_matmul(32, 32, 64), "A @ B"),
        "mma.sync matmul": (tensor_core_matmul(64, 64, 128), PRODUCT),
    }
)
def test_a_kernel_equals_torch_and_has_no_race(case, tmp_path):
    build, formula = case
    report = verify(build(), tmp_path, formula)
    assert report["result"] == "verified", report["diagnostics"]


@each(
    {
        "softmax": hopper(softmax, 4, 4096),
        "ragged softmax": hopper(softmax, 3, 1001),
        "short layer norm": hopper(layer_norm, 8, 16),
        "half layer norm": hopper(layer_norm, 4, 4096, "float16"),
        "ragged half RMS norm": hopper(rms_norm, 3, 1000, "float16"),
        "odd transpose": hopper(transpose, 67, 129),
        "ragged SIMT matmul": simt_matmul(45, 70, 36),
    }
)
def test_a_kernel_has_no_race(case, tmp_path):
    report = verify(case(), tmp_path)
    assert report["result"] == "race_free", report["diagnostics"]


@each(
    {
        "barriers of a transpose": (hopper(transpose, 128, 128), "bar.sync"),
        "barriers of a softmax": (hopper(softmax, 2, 1024), "bar.sync"),
        "barriers of a layer norm": (hopper(layer_norm, 2, 1024), "bar.sync"),
        "barriers of a SIMT matmul": (simt_matmul(32, 32, 64), "bar.sync"),
        "barriers of an mma.sync matmul": (tensor_core_matmul(32, 32, 256), "bar.sync"),
        "waits of an mma.sync matmul": (tensor_core_matmul(32, 32, 256), "cp.async.wait_group"),
    }
)
def test_each_deleted_barrier_or_wait_is_a_race(case, tmp_path):
    build, instruction = case
    launch = build()
    assert verify(launch, tmp_path)["result"] == "race_free"
    results = [verify(broken, tmp_path)["result"] for broken in without_each(launch, instruction)]
    if instruction == "cp.async.wait_group":
        # The pipeline's last wait follows its last copy and its last read, so it orders nothing.
        assert results.pop() == "race_free"
    assert set(results) == {"potential_race"}


def test_a_matmul_with_one_wrong_fragment_is_not_proved_equal(tmp_path):
    launch = tensor_core_matmul(32, 32, 32)()
    broken = launch._replace(ptx=launch.ptx.replace(".trans", "", 1))
    assert verify(launch, tmp_path, PRODUCT)["result"] == "verified"
    assert verify(broken, tmp_path, PRODUCT)["result"] == "equivalence_not_proven"


def test_a_transpose_is_not_proved_equal_to_a_copy(tmp_path):
    report = verify(hopper(transpose, 64, 64)(), tmp_path, "X.clone()")
    assert report["result"] == "equivalence_not_proven"
