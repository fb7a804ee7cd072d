"""The command on whole models: archives of torch.export, linalg, and exported models."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import tirbridge as tb
from tirbridge.commands.cli import main

RANDOM = np.random.default_rng(0)
X, W = RANDOM.standard_normal((5, 32), "float32"), RANDOM.standard_normal((32, 32), "float32")
ROWS = "tensor<?x32xf32>"
LINALG = f"""func.func @layer(%x: {ROWS}, %start: f32) -> {ROWS} {{
  %w = arith.constant dense<"0x{W.tobytes().hex()}"> : tensor<32x32xf32>
  %filled = linalg.fill ins(%start : f32) outs(%x : {ROWS}) -> {ROWS}
  %y = linalg.matmul ins(%x, %w : {ROWS}, tensor<32x32xf32>) outs(%filled : {ROWS}) -> {ROWS}
  return %y : {ROWS}
}}"""


class Lookup(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(3, 32)

    def forward(self, x, ids):
        hidden = x * self.table(ids)
        return {"hidden": hidden, "sums": (hidden.sum(1), hidden.sum(0))}


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    module, path, rows = Lookup(), tmp_path_factory.mktemp("model") / "m.pt2", torch.export.Dim("b")
    examples = torch.ones(4, 32), torch.ones(4, dtype=int)
    torch.export.save(torch.export.export(module, examples, dynamic_shapes=[{0: rows}] * 2), path)
    return module, path


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.mlir").write_text(LINALG)
    np.save("x.npy", X)


def command(line):
    return main(line.split())


def assert_holds(file, wanted):
    np.testing.assert_allclose(np.load(file), wanted, atol=1e-5)
    Path(file).unlink()


def test_an_archive_is_run_converted_and_exported(archive, capsys):
    module, path = archive
    shutil.copy(path, "m.pt2")
    ids = np.array([2, 0, 1, 1, 2])
    np.save("ids.npy", ids)
    with torch.no_grad():
        wanted = module(torch.tensor(X), torch.tensor(ids))
    assert command("compile m.pt2 -o graph.mlir") == command("compile graph.mlir -o m.so") == 0
    for file in "m.pt2", "m.so":
        assert command(f"run {file} ids=ids.npy x.npy -o hidden=h.npy") == 0
        assert_holds("h.npy", wanted["hidden"])
        assert_holds("sums.0.npy", wanted["sums"][0])
        assert_holds("sums.1.npy", wanted["sums"][1])
    capsys.readouterr()
    assert command("bench m.so x=x.npy --repeat 2 --json") == 0
    assert len(json.loads(capsys.readouterr().out)["samples"]) == 2
    np.save("ids.npy", ids + 1)
    assert command("run m.so x.npy ids.npy") == 1
    assert not Path("hidden.npy").exists()


def test_linalg_compiles_to_a_kernel_unless_it_is_called_a_model(capsys):
    assert command("compile m.mlir -o k.so") == 0
    assert "add --model" in capsys.readouterr().err
    y = np.empty_like(X)
    tb.load("k.so")(X, 0.5, y)
    assert command("compile m.mlir --model -o m.so --explain --size arg0.shape[0]=7") == 0
    assert "arena" in capsys.readouterr().err.lower()
    np.testing.assert_allclose([y, tb.load("m.so")(X, 0.5)], [X @ W + 0.5] * 2, atol=1e-5)

    for file in "m.mlir --explain", "m.so":
        assert command(f"run {file} x.npy -0.5") == 0
        assert_holds("out.npy", X @ W - 0.5)
    assert command("bench m.so arg1=2 --size arg0.shape[0]=3 --repeat 1") == 0
    assert "arg0.shape[0]=3: median" in capsys.readouterr().out
    for line, message in [
        ("run m.so x.npy 1 -o m.safetensors", "holds the program"),
        ("run m.so x.npy", "`arg1` needs a value"),
        ("run m.so x.npy one", "scalar of type float32"),
        ("run m.so x.npy 1 --fast-math", "already compiled"),
        ("run k.so x.npy 1 --model", "is a kernel"),
        ("bench m.so arg1=1", "add --size arg0.shape[0]="),
    ]:
        assert command(line) == 1
        assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("compile m.mlir --model -o m.s", "as a library or as linalg"),
        ("compile m.mlir --model --auto -o m.so", "--auto is for a kernel"),
        ("compile m.mlir --model --size arg0.shape[0]=4 -o m.so", "--size needs --explain"),
        ("compile m.mlir --model --function other -o m.so", "has no function 'other'"),
        ("compile m.onnx -o m.so", "ONNX is not supported"),
        ("compile missing.pt2 -o m.so", "No such file"),
        ("compile short.pt2 -o m.so", "cut short"),
        ("compile weights.pt -o m.so", "is a checkpoint"),
        ("compile arrays.npz -o m.so", "cannot load arrays.npz"),
        ("tune short.pt2", "only a kernel can be tuned"),
    ],
)
def test_a_mistake_gets_one_line(line, message, archive, capfd):
    Path("short.pt2").write_bytes(archive[1].read_bytes()[:-100])
    torch.save(archive[0].state_dict(), "weights.pt")
    np.savez("arrays.npz", X)
    assert command(line) == 1
    (error,) = capfd.readouterr().err.splitlines()
    assert message in error
    assert not Path("m.so").exists()


def test_an_archive_whose_results_are_a_class_of_transformers():
    from transformers.modeling_outputs import BaseModelOutput

    class Encoder(torch.nn.Module):
        def forward(self, x):
            return BaseModelOutput(last_hidden_state=x.tanh())

    torch.export.save(torch.export.export(Encoder(), (torch.from_numpy(X),)), "encoder.pt2")
    # A new process has not imported the class.
    code = "from tirbridge.commands.cli import main; exit(main(['run', 'encoder.pt2', 'x.npy']))"
    subprocess.run([sys.executable, "-c", code], check=True)
    np.testing.assert_allclose(np.load("last_hidden_state.npy"), np.tanh(X), atol=1e-6)
