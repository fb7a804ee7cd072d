"""Tuning for a GPU, here and through a kit. The stand-in for the driver has a clock of its own."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
import sysconfig
import venv
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import tirbridge as tb
from support import mock_cuda
from support.mock_cuda import take_history, with_mock_driver
from support.paths import SAMPLES
from tirbridge import script as T
from tirbridge.commands.cli import main
from tirbridge.runtime import gpu_timer
from tirbridge.runtime.calls import Packing
from tirbridge.runtime.device_arrays import copy_on_gpu, download, upload
from tirbridge.tuning import kit_export, kit_files, kit_runner, processes
from tirbridge.tuning.workload import Workload

TARGET = "cuda -arch=sm_90a"
SAMPLE = SAMPLES / "v1/timings.json"
SOURCE = """\
@T.prim_func
def scale(X: T.Buffer((96,), "bfloat16"), by: T.float32, Y: T.Buffer((96,), "bfloat16")):
    for i in range(96):
        with T.block("Y"):
            vi = T.axis.spatial(96, i)
            Y[vi] = T.bfloat16(T.float32(Y[vi]) + T.float32(X[vi]) * by)
"""
SCALE = T.from_source(SOURCE)
PRODUCT_SOURCE = """\
@T.prim_func
def product(A: T.Buffer((24, 16)), B: T.Buffer((16, 40)), C: T.Buffer((24, 40))):
    for i, j, k in T.grid(24, 40, 16):
        with T.block("C"):
            vi, vj, vk = T.axis.remap("SSR", [i, j, k])
            with T.init():
                C[vi, vj] = 0.0
            C[vi, vj] += A[vi, vk] * B[vk, vj]
"""
# By the threads of a block. Each defective kernel would be the fastest.
PLAN = {"8": "1", "12": "0.1 fault", "16": "0.1 hang", "24": "0.1 idle", "32": "0.5", "48": "2"}


def bind(sch):
    threads = sch.sample_categorical(list(map(int, PLAN)), [1 / len(PLAN)] * len(PLAN))
    bind_to(sch, threads)


def bind_to(sch, threads):
    outer, inner = sch.split(sch.get_loops("Y")[0], [None, threads])
    sch.bind(outer, "blockIdx.x")
    sch.bind(inner, "threadIdx.x")


def bind_and_pack(sch):
    sch.transform_layout("Y", ("read", "X"), lambda i: (i % 7, i // 7), pad_value=3)
    bind(sch)


def threads_of(sch):
    return int(sch.get(sch.get_loops("Y")[1]).extent)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """For the processes that start from now on. This one never loads a driver."""
    from support.mock_cuda.tuning import EmulatingWorker

    (tmp_path / "modules").mkdir()
    monkeypatch.setenv("LD_LIBRARY_PATH", mock_cuda.build_driver().name)
    monkeypatch.setenv("MOCK_CUDA_MODULES", str(tmp_path / "modules"))
    monkeypatch.setenv("MOCK_CUDA_PLAN", json.dumps(PLAN))
    monkeypatch.setattr(processes, "Worker", EmulatingWorker)
    monkeypatch.setattr(processes, "find_gpu", lambda: gpu_timer.GpuModel("Mock GPU", 90, 4, 0))


@pytest.fixture(scope="module")
def bare_python(tmp_path_factory):
    """One that has NumPy and tvm-ffi, and neither tirbridge, MLIR, torch nor ml_dtypes."""
    venv.create(folder := tmp_path_factory.mktemp("bare"), symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    installed = Path(find_spec("numpy").origin).parents[1]
    for pattern in "numpy*", "*tvm_ffi*", "typing_extensions*":
        for path in installed.glob(pattern):
            (packages / path.name).symlink_to(path)
    return folder / "bin/python"


def run_kit(python, *options, **variables):
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    command = [python, "kit/tune.py", *options]
    done = subprocess.run(command, env=environment | variables, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def rows(columns, path="t.db"):
    query = f"SELECT {columns} FROM trials WHERE status != 'repeat' ORDER BY id"
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute(query).fetchall()


def assert_follows_the_plan(sch):
    found = {
        int(options[taken]): outcome
        for decisions, *outcome in rows("decisions, status, ratio, error")
        for _, options, taken in json.loads(decisions)
    }
    assert found[8] == ["timed", 1, ""]
    assert found[32] == ["confirmed", pytest.approx(0.5), ""]
    assert found[48] == ["timed", pytest.approx(2), ""]
    for threads, cause in (12, "error 700"), (16, "no answer in"), (24, "wrong result: Y["):
        assert found[threads][0] == "failed" and cause in found[threads][2]
    assert set(rows("target")) == {(f"{TARGET} on Mock GPU (4 SMs)",)}
    assert threads_of(sch) == 32
    assert "2.00x" in sch.explain() and "on Mock GPU (4 SMs)" in sch.explain()


@with_mock_driver
def test_each_timed_call_finds_the_cache_cold():
    kernel = mock_cuda.compile_and_emulate(tb.auto_schedule(SCALE, "cuda"))
    x, y = (upload(np.ones(96, ml_dtypes.bfloat16), 0) for _ in range(2))
    kernel(x, 2.0, y)
    take_history()
    assert len(gpu_timer.time_cold_calls(lambda: kernel(x, 2.0, y), 3)) == 3
    each = ["cuMemsetD8Async", "cuEventRecord", "cuLaunchKernel", "cuEventRecord"]
    calls = [name for name, *_ in take_history(*each, "cuStreamSynchronize")]
    assert calls == [*each * 3, "cuStreamSynchronize"]
    assert gpu_timer._flushed_memory(0).size > gpu_timer.find_gpu().l2_bytes == 64 << 10
    gpus = map(gpu_timer.find_gpu, range(4))
    runs = [(each.runs("sm_90a"), each.runs("sm_90")) for each in gpus]
    assert runs == [(True, True), (False, False), (False, False), (False, True)]


@with_mock_driver
def test_arrays_come_back_from_the_gpu():
    wide = np.arange(24, dtype="float32").reshape(4, 6)
    for array in wide[:, ::2], wide[:0], np.arange(-3, 4).astype(ml_dtypes.int4):
        expected, source = array.copy(), upload(array, 0)
        array[...] = 0
        copy_on_gpu(target := upload(array, 0), source, array)
        download(target, array)
        assert array.tolist() == expected.tolist()


def test_a_fault_a_hang_and_a_wrong_result_cost_one_trial_each(stand_in):
    with ThreadPoolExecutor(1) as executor:
        sch = tb.tune(SCALE, TARGET, 600, "t.db", executor, schedule=bind, timeout=5)
    assert_follows_the_plan(sch)
    assert threads_of(tb.tune(SCALE, TARGET, 0, "t.db", schedule=bind)) == 32
    assert threads_of(tb.tune(SCALE, "cuda", 0, "t.db", schedule=bind)) == 8
    assert threads_of(tb.tune(SCALE, TARGET, 0, "t.db", schedule=bind, fast_math=True)) == 8


def test_a_kit_times_its_candidates_with_no_compiler(stand_in, bare_python):
    given = {"Y": np.linspace(-1, 1, 96).astype(ml_dtypes.bfloat16), "by": 1.5}
    options = {"database": "t.db", "schedule": bind_and_pack, "inputs": given}
    with ThreadPoolExecutor(1) as executor:
        tb.tune(SCALE, TARGET, 600, executor=executor, export="kit", timeout=5, **options)
    assert not rows("id")
    assert run_kit(bare_python, "--seconds=0")[0] == 0 and not Path("kit/timings.json").exists()
    status, output = run_kit(bare_python)
    assert status == 1 and "6 of 6 candidates" in output and "3 failed" in output, output
    for _ in range(2):
        assert_follows_the_plan(tb.tune(SCALE, TARGET, timings="kit/timings.json", **options))
        assert len(rows("id")) == 6

    before = Path("kit/timings.json").read_bytes()
    assert run_kit(bare_python)[1] == output and Path("kit/timings.json").read_bytes() == before
    assert "no CUDA driver" in run_kit(bare_python, LD_LIBRARY_PATH="")[1] or has_a_driver()
    os.truncate(next(Path("kit").glob("candidates/*/baseline.so")), 999)
    assert "baseline.so is missing or damaged" in run_kit(bare_python)[1]


def has_a_driver():
    code = "import ctypes; ctypes.CDLL('libcuda.so.1')"
    return not subprocess.run([sys.executable, "-c", code], env={}, capture_output=True).returncode


@pytest.mark.long
def test_the_commands_tune_the_rules_in_rounds(stand_in, bare_python, capsys):
    Path("k.py").write_text(PRODUCT_SOURCE.replace("((24,", '(("n",').replace("24", "n"))
    common = ["k.py", "--target", TARGET, "--size", "n=23:24", "--database", "t.db"]
    tune = ["tune", *common, "--seconds", "600", "--trials", "2", "-o", "s.json"]
    assert main([*tune, "--export", "kit"]) == 0
    assert "2 more exported to kit" in capsys.readouterr().err
    assert run_kit(bare_python)[0] == 0
    assert main([*tune, "--timings", "kit/timings.json", "--export", "kit"]) == 0
    for path in Path("modules").glob("*.txt"):
        path.write_text("1")
    newest = max(Path("modules").glob("*.ptx"), key=lambda path: path.stat().st_mtime_ns)
    newest.with_suffix(".txt").write_text("0.25")
    assert run_kit(bare_python)[0] == 0
    assert main([*tune, "--timings", "kit/timings.json"]) == 0
    assert "4.00x the rules' speed (2 new trials, 4 in all, 0 failed)" in capsys.readouterr().err
    assert len(set(rows("program"))) == 4
    assert main(["compile", *common, "--auto", "--emit", "ptx"]) == 0
    assert capsys.readouterr().out.strip() == newest.read_text().strip()


def test_a_stored_layout_packs_as_the_map_does(tmp_path):
    workload = Workload(SCALE, {}, {})
    packings = [Packing("lambda i: (i % 7, i // 7)", [96], 3)]
    array = workload.make_arguments(is_signed=True)[0]
    name = kit_files.layout_file("X", array.shape, packings)
    (tmp_path / name).write_bytes(kit_export.dump_layout(array.shape, "bfloat16", packings))
    stored = object.__new__(kit_runner._StoredInputs)
    stored._folder = tmp_path
    packed = stored.pack("X", packings, array.view("uint16")).view(array.dtype)
    assert packed.tolist() == workload.pack("X", packings, array).tolist()
    assert packed[6, 13] == 3 and packed[2, 1] == array[9]


def test_tensor_cores_may_truncate_but_not_lose_a_term():
    halves = PRODUCT_SOURCE.replace("16", "8192").replace("A[vi, vk]", "T.float32(A[vi, vk])")
    workload = Workload(T.from_source(halves.replace("8192)),", '8192), "float16"),')), {}, {})
    a, b, _ = workload.make_arguments(is_signed=True)
    expected = {"C": np.float32(a.astype("float64") @ b)}
    low = expected["C"] * np.float32(1 - 2e-4)
    assert workload.find_difference([a, b, low], expected)
    workload.allow_for_gpu(fast_math=False)
    assert not workload.find_difference([a, b, low], expected)
    assert workload.find_difference([a, b, np.float32(a[:, 1:]) @ b[1:]], expected)


def test_a_function_that_is_only_for_a_gpu_is_checked_against_the_baseline(stand_in):
    bind_to(sch := tb.Schedule(SCALE), 32)
    with pytest.raises(tb.CompileError):
        tb.compile(sch.func, "cpu")
    tb.tune(sch.func, TARGET, 600, "t.db")
    assert rows("status, error") == [("timed", "")]


def read(function=SCALE, target=TARGET, **options):
    return tb.tune(function, target, database="t.db", timings="t.json", schedule=bind, **options)


def test_the_sample_timings_give_their_winner():
    """A kit wrote it, on the stand-in. Never write it again: add a version."""
    shutil.copy(SAMPLE, "t.json")
    assert_follows_the_plan(read())


def test_the_sample_manifest_is_read():
    manifest = kit_files.read_sealed(SAMPLES / "v1/candidates.json", kit_files.CANDIDATES)
    np.savez(kit_files.GIVEN)
    stored = kit_runner._StoredInputs(Path(), manifest, manifest["workloads"][0])
    ours = Workload(SCALE, {}, {}).make_arguments(is_signed=True)
    x, by, y = stored.make_arguments(is_signed=True)
    assert (x.tobytes(), by, y.tobytes()) == (ours[0].tobytes(), ours[1], ours[2].tobytes())
    trials = [kit_files.load_trial(each["trial"]) for each in manifest["candidates"]]
    assert sorted(each.path for each in trials) == [(at,) for at in range(6)]


def rewrite(change):
    fields = kit_files.read_sealed(SAMPLE, kit_files.TIMINGS)
    change(fields["functions"][0], fields)
    kit_files.write_sealed(Path("t.json"), kit_files.TIMINGS, fields)


def replace(old, new):
    assert old in SAMPLE.read_text()
    Path("t.json").write_text(SAMPLE.read_text().replace(old, new))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda: os.remove("t.json"), "cannot read t.json: No such file"),
        (lambda: os.truncate("t.json", 0), "cut short"),
        (lambda: os.truncate("t.json", 9), "cut short"),
        (lambda: os.truncate("t.json", 2000), "cut short"),
        (lambda: Path("t.json").write_text("notes"), "not a file of tirbridge timings"),
        (lambda: Path("t.json").write_text("[1]"), "not a file of tirbridge timings"),
        (lambda: shutil.copy(SAMPLES / "v1/candidates.json", "t.json"), "not a file of"),
        (lambda: replace('timings": 1', 'timings": 2'), "version 2, but .* up to 1"),
        (lambda: replace('"failed"', '"confirmed"'), "do not match their checksum"),
        (lambda: rewrite(lambda own, _: own.pop("gpu")), "damaged"),
        (lambda: rewrite(lambda own, _: own["trials"][-1].update(ratio=-1.0)), "damaged"),
        (lambda: rewrite(lambda own, _: own["trials"][-1].update(status="built")), "damaged"),
        (lambda: rewrite(lambda own, _: own.update(baseline="former")), "stale: .* export them"),
        (lambda: rewrite(lambda own, _: own.update(function="f")), "`scale` as it is now"),
        (lambda: rewrite(lambda own, _: own.update(function="f", name="g")), "only of `g`"),
        (lambda: rewrite(lambda own, _: own.update(target="cuda")), "only for 'cuda'"),
        (lambda: rewrite(lambda own, _: own.update(arguments="[]")), "with these sizes"),
    ],
)
def test_bad_timings_change_nothing(spoil, cause):
    shutil.copy(SAMPLE, "t.json")
    spoil()
    with pytest.raises(tb.Error, match=cause):
        read()
    assert not Path("t.db").exists() or not rows("id")


def test_each_gpu_has_its_own_winner():
    def add_another(own, fields):
        kept = [each for each in own["trials"] if each["status"] != "confirmed"]
        fields["functions"].append(own | {"gpu": "Other (9 SMs)", "trials": kept})

    def look_up(gpu):
        return threads_of(tb.tune(SCALE, TARGET, 0, "t.db", schedule=bind, gpu=gpu))

    rewrite(add_another)
    with pytest.raises(tb.Error, match=r"the kit has timings on Mock .* and Other"):
        read()
    assert (threads_of(read(gpu="Mock")), look_up(None)) == (32, 32)
    assert (threads_of(read(gpu="Other")), look_up("Other"), look_up("Mock")) == (8, 8, 32)
    for gpu in None, "H100":
        with pytest.raises(tb.Error, match=r"the database has timings on .*choose one"):
            look_up(gpu)


def test_only_the_right_gpu_measures(stand_in):
    with pytest.raises(tb.DeviceError, match="its GPU, Mock GPU, is sm_90"):
        tb.tune(SCALE, "cuda -arch=sm_100")
    with pytest.raises(tb.DeviceError, match=r"is Mock GPU \(4 SMs\), not H100"):
        tb.tune(SCALE, TARGET, gpu="H100")


def test_a_machine_with_no_gpu_is_told_to_export():
    if has_a_driver():
        pytest.skip("this machine has a driver")
    with pytest.raises(tb.DeviceError, match="no CUDA driver; export the candidates"):
        tb.tune(SCALE, TARGET)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("tune k.py --export kit", "`export` is for a cuda target"),
        ("tune k.py --target cuda --export .", "neither a kit nor an empty folder"),
        ("tune k.py --target cuda --export k.py", "neither a kit nor an empty folder"),
        ("tune k.py --target cuda --export a/b", "a is not a folder"),
        ("tune k.py --target cuda --export kit --seconds 0", "needs some `seconds`"),
        ("tune k.py --target cuda --timings t.json -o t.json", "t.json is an input"),
        ("tune k.py --target cuda --timings k.py", "not a file of tirbridge timings"),
        ("compile k.py --database t.db", "needs --auto"),
        ("compile k.py --auto --database t.db", "there is no tuning database t.db"),
        ("compile k.py --auto --gpu H100", "among the timings of a --database"),
    ],
)
def test_bad_options_for_a_gpu(words, cause, capsys):
    Path("k.py").write_text(SOURCE)
    assert main(words.split()) == 1
    assert cause in capsys.readouterr().err
    assert os.listdir() == ["k.py"]
