"""Exporting a model, and loading it again."""

import os
import pickle
import shutil
import stat

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import tirbridge as tb
from support.children import run_python
from support.model_programs import (
    check_sample,
    sample_code,
    sample_inputs,
    sample_model,
    sample_program,
    sample_weights,
    with_weights,
)
from support.paths import SAMPLES
from tirbridge.runtime.library import FORMAT_VERSION
from tirbridge.runtime.nesting import Slot
from tirbridge.runtime.programs import ModelBuffer

IDS, X, SCALE = INPUTS = sample_inputs()


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    parameters = {"ids": Slot(0), "rest": (Slot(1), Slot(2))}
    model = sample_model().with_interface(parameters, [Slot(0), Slot(1)])
    model.with_metadata({"labels": ["é"]}).export(folder / "m.so")
    return folder


@pytest.fixture
def folder(exported, tmp_path):
    return shutil.copytree(exported, tmp_path / "moved")


def test_all_of_a_model_survives(folder):
    assert sorted(os.listdir(folder)) == ["m.safetensors", "m.so"]
    model = tb.load(folder / "m.so")
    for each in model, pickle.loads(pickle.dumps(model)):
        check_sample(each(IDS, rest=(X, SCALE)), INPUTS)
        assert type(each) is tb.Model and each.program == sample_program()
        assert each.explain() == sample_model().explain() and each.metadata == {"labels": ["é"]}
    with pytest.raises(tb.BoundsError, match="in embedding"):
        model(IDS + 10, (X, SCALE))
    stored = safetensors.numpy.load_file(folder / "m.safetensors")
    np.testing.assert_equal(stored, dict(zip(["table", "w"], sample_weights())))


def test_it_runs_with_neither_torch_nor_mlir(folder):
    code = """
for name in "mlir", "tirbridge._native", "islpy", "tvm_ffi.core":
    sys.modules[name] = None
import numpy as np, tirbridge as tb
model = tb.load("m.so")
np.savez("out.npz", *model(np.load("ids.npy"), (np.load("x.npy"), 0.3)))
print(model.explain())
assert not any(each in open("/proc/self/maps").read() for each in ("MLIR", "LLVM", "libtorch"))
"""
    np.save(folder / "ids.npy", IDS)
    np.save(folder / "x.npy", np.asfortranarray(X))
    assert "arena: " in run_python(code, cwd=folder)
    check_sample(list(np.load(folder / "out.npz").values()), INPUTS)


def test_a_loaded_model_is_exported_with_other_weights(folder, monkeypatch):
    monkeypatch.setenv("CXX", "false")
    (folder / "m.safetensors").chmod(0o640)
    old = tb.load(folder / "m.so")
    with_weights(old, sample_weights(1)).export(folder / "m.so")
    check_sample(tb.load(folder / "m.so").run(INPUTS), INPUTS, seed=1)
    check_sample(old.run(INPUTS), INPUTS)
    assert stat.S_IMODE((folder / "m.safetensors").stat().st_mode) == 0o640


def test_odd_weights_and_another_models_weights(folder):
    odd = [
        np.array(1.5, ml_dtypes.bfloat16),
        np.zeros((0, 3), "float32"),
        np.array([True, False]),
        np.array([2**63], "uint64"),
    ]
    program, names = sample_program(), ["w", "w", "__metadata__", ""]
    buffers = [ModelBuffer(name, each.dtype.name, each.shape) for name, each in zip(names, odd)]
    program = program._replace(buffers=(*program.buffers, *buffers), weights=(3, 4, *range(11, 15)))
    tb.Model(program, sample_code(), [*sample_weights(), *odd]).export(folder / "odd")
    for got, expected in zip(tb.load(folder / "odd")._weights.arrays[2:], odd, strict=True):
        np.testing.assert_array_equal(got, expected, strict=True)
    (folder / "odd.safetensors").replace(folder / "m.safetensors")
    with pytest.raises(tb.Error, match=r"m\.safetensors holds the weights of another model"):
        tb.load(folder / "m.so")


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("m.safetensors", None, r"m\.so needs its weights, and there is no .*m\.safetensors"),
        ("m.safetensors", lambda data: data[:-4], "is damaged or cut short"),
        ("m.safetensors", lambda data: data[:40], "is damaged or cut short"),
        ("m.safetensors", lambda data: b"", "is damaged or cut short"),
        ("m.safetensors", lambda data: data[:-4] + bytes(4), "do not match their checksum"),
        ("m.safetensors", lambda data: data.replace(b"seven", b"eight"), "their checksum"),
        ("m.safetensors", lambda data: data.replace(b"[10,8]", b"[8,10]"), "is damaged"),
        ("m.so", lambda data: data[:-100], "is cut short"),
        ("m.so", lambda data: data.replace(b"embedding", b"embeddinG"), "their checksum"),
        ("m.so", lambda data: data.replace(b'library": 3', b'library": 4'), "version 4, .* up"),
    ],
)
def test_damage_is_named(folder, name, damage, message):
    path = folder / name
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    with pytest.raises(tb.Error, match=message):
        tb.load(folder / "m.so")


def test_a_failed_export_loses_nothing(folder):
    model = with_weights(tb.load(folder / "m.so"), sample_weights(1))
    safetensors.numpy.save_file({"theirs": X}, folder / "checkpoint.safetensors")
    (folder / "blocked.safetensors").mkdir()
    (folder / "blocked.so").write_text("old")
    before = {path: path.is_file() and path.read_bytes() for path in folder.iterdir()}
    for name, kind, message in [
        ("checkpoint.so", FileExistsError, "which tirbridge did not write"),
        ("blocked.so", OSError, "not a regular file"),
        ("m.safetensors", tb.CompileError, "exported as a library"),
        ("absent/m.so", FileNotFoundError, r"absent/m\.so"),
    ]:
        with pytest.raises(kind, match=message):
            model.export(folder / name)
    with pytest.raises(tb.CompileError, match='compile it for "cuda"'):
        sample_model("gpusim").export(folder / "m.so")
    assert before == {path: path.is_file() and path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("version", range(3, FORMAT_VERSION + 1))
def test_the_stored_model_still_runs(version):
    """It is `sample_model`, as a release wrote it. Never write it again: add a version."""
    path = SAMPLES / f"v{version}" / "model-x86_64.so"
    if os.uname().machine == "x86_64":
        model = tb.load(path)
        check_sample(model(IDS, x=X, scale=SCALE), INPUTS)
        assert "arena: 6,144 bytes" in model.explain()
    else:
        with pytest.raises(tb.DeviceError, match="is for x86_64"):
            tb.load(path)
