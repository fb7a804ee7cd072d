"""A kernel has the constants and the code that Python would give it, or is refused."""

import importlib.util
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import tirbridge as tb
from tirbridge import script as T
from tirbridge.commands.cli import main

KERNEL = "\n@T.prim_func\ndef f(Y: T.Buffer((1,))):\n    Y[0] = W[0]\n"


def run_command(setup, folder):
    (path := folder / "k.py").write_text(f"from tirbridge import script as T\n{setup}{KERNEL}")
    return main(["compile", str(path), "--emit", "script"])


@pytest.mark.parametrize(
    "setup",
    [
        "W = (1.0,)\ndef reset():\n global W\n W = (3.0,)\nreset()",
        "def reset():\n global W\n W = (3.0,)\nW = (1.0,)\nhooks = [reset]\nhooks[0]()",
        "W = [1.0]\ndef grow():\n W[0] += 2\ndef start(): grow()\nstart()",
        "W = [1.0]\nV = W\nV[0] = 3.0",
        "V = [1.0]\nW = V\nV.insert(0, 3.0)",
        "V = [[1.0]]\nW = V[0]\nV[0].append(W.pop())",
        "W = [1.0, 3.0]\nrest = W.reverse()",
        "W = [1.0, 3.0]\ndel W[0]",
        "import random\nW = [1.0, 3.0]\nrandom.shuffle(W)",
        "W = [1.0]\nclass Setup:\n W[0] = 3.0",
        "W = (1.0,)\nglobals().update(W=(3.0,))",
        "W = (1.0,)\nfrom settings import *",
        "W = (1.0,)\ntry:\n from settings import W\nexcept ImportError:\n pass",
        "W = (1.0,)\nif __name__ == '__main__':\n W = (3.0,)",
    ],
)
def test_the_command_refuses_a_constant_that_skipped_code_may_change(setup, tmp_path, capsys):
    assert run_command(setup, tmp_path) == 1
    assert "this may change `" in capsys.readouterr().err


@pytest.mark.parametrize(
    "setup",
    [
        "W = (1.0,)\nW = (3.0,)\nunknown(W)",
        "W = [3.0]\nprint(W, len(W), f'{W}')\nx = np.array(W) * W[0]\nfor w in W: show(w)",
        "W = [3.0]\ndef never():\n global W\n W.clear()",
        "W = (3.0,)\nsquares = [W * W for W in range(3)]\nmodel.eval()",
    ],
)
def test_the_command_skips_code_that_cannot(setup, tmp_path, capsys):
    assert run_command(setup, tmp_path) == 0
    assert "Y[0] = 3.0" in capsys.readouterr().out


def test_in_text_too_only_annotations_see_the_class():
    module = T.from_source("N = 16\nclass M:\n N = 8\n def f(A: T.Buffer((N,))): A[0] = N")
    tb.interpret(module)(a := np.zeros(8, "float32"))
    assert a[0] == 16


FACTORY = """\
from __future__ import annotations
from tirbridge import script as T

def make(n):
    @T.macro
    def fill(Y, i):
        Y[i] = 3.0

    @T.prim_func
    def f(Y: T.Buffer((n,), "float32")):
        for i in range(n):
            assert Y[i] == 0
            fill(Y, i)
            Y[i] += 1
    return f
"""


def load(path: Path, text=FACTORY):
    path.write_text(text)
    spec = importlib.util.spec_from_file_location("factory", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


@pytest.mark.parametrize(
    ("old", "new"),
    [("3.0", "4.0"), ("+=", "-="), ("float32", "float64"), ("== 0", "== 1"), ("(Y, i)\n", "(Y\n")],
)
def test_a_function_that_was_edited_after_it_was_loaded_is_refused(old, new, tmp_path):
    module = load(path := tmp_path / "factory.py")
    path.write_text(FACTORY.replace(old, new))
    with pytest.raises(tb.ScriptError, match=r"factory\.py:\d+: `\w+` has been edited"):
        module.make(2)


@pytest.mark.parametrize("was_read", [False, True])
def test_so_is_one_in_which_only_the_type_of_a_local_was(was_read, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    text = FACTORY.replace("Y[i] += 1", "x: T.float32 = 0.1; Y[i] = x")
    module = load(path := tmp_path / "factory.py", text)
    # A file's time is only as fine as the kernel's tick.
    time.sleep(0.02)
    if was_read:
        module.make(2)
        path.write_text(text + "LATER = 1\n")
        module.make(2)
    path.write_text(edited := text.replace("T.float32", "T.float16"))
    with pytest.raises(tb.ScriptError, match="`f` may have been edited"):
        module.make(2)
    tb.interpret(load(path, edited + "\n").make(1))(y := np.zeros(1, "float32"))
    assert y[0] == np.float16(0.1)


def test_an_edit_elsewhere_in_the_file_does_no_harm(tmp_path):
    module = load(path := tmp_path / "factory.py")
    path.write_text(FACTORY.replace("3.0", "3.0  # why") + "\nLATER = 1\n")
    tb.interpret(module.make(2))(y := np.zeros(2, "float32"))
    assert y.tolist() == [4, 4]
