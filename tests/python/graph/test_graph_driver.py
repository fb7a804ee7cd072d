"""Compiling the kernels of a graph, caching them, and binding weights."""

import logging
import os
import signal
import subprocess
import sys
import threading
import time
import weakref

import numpy as np
import psutil
import pytest
from mlir import ir

import tirbridge as tb
from support.children import run_python
from tirbridge.auto import rules
from tirbridge.compiler.workers import START, WorkerProcess
from tirbridge.graph import cache, kernels, lowering, weights
from tirbridge.graph.building import KernelBuilder
from tirbridge.graph.driver import compile_graph
from tirbridge.ir.context import create_context

RNG = np.random.default_rng(0)
# Two products with one weight, which is first doubled, and then an added weight.
LAYERS = """
func.func @main(%x: tensor<5x40xf32>, %w: tensor<40x40xf32>, %b: tensor<5x40xf32>)
    -> tensor<5x40xf32> {
  %zero = arith.constant 0.0 : f32
  %square = tensor.empty() : tensor<40x40xf32>
  %twice = linalg.add ins(%w, %w : tensor<40x40xf32>, tensor<40x40xf32>)
      outs(%square : tensor<40x40xf32>) -> tensor<40x40xf32>
  %rows = tensor.empty() : tensor<5x40xf32>
  %init = linalg.fill ins(%zero : f32) outs(%rows : tensor<5x40xf32>) -> tensor<5x40xf32>
  %0 = linalg.matmul ins(%x, %twice : tensor<5x40xf32>, tensor<40x40xf32>)
      outs(%init : tensor<5x40xf32>) -> tensor<5x40xf32>
  %1 = linalg.matmul ins(%0, %twice : tensor<5x40xf32>, tensor<40x40xf32>)
      outs(%init : tensor<5x40xf32>) -> tensor<5x40xf32>
  %2 = linalg.matmul ins(%1, %twice : tensor<5x40xf32>, tensor<40x40xf32>)
      outs(%init : tensor<5x40xf32>) -> tensor<5x40xf32>
  %3 = linalg.add ins(%2, %b : tensor<5x40xf32>, tensor<5x40xf32>)
      outs(%rows : tensor<5x40xf32>) -> tensor<5x40xf32>
  return %3 : tensor<5x40xf32>
}"""
X, W, B = (RNG.standard_normal(shape, "float32") for shape in [(5, 40), (40, 40), (5, 40)])


def compile_layers(target="cpu"):
    return compile_graph(ir.Module.parse(LAYERS, create_context()), [1, 2], tb.Target(target))


def assert_right(model, w=W, b=B):
    expected = X @ np.linalg.matrix_power(2 * w.astype("float64"), 3) + b
    np.testing.assert_allclose(model(X), expected, atol=1e-5 * abs(expected).max())


def list_workers(parent=None):
    return [each for each in psutil.Process(parent).children() if START in each.cmdline()]


@pytest.fixture
def builds(monkeypatch):
    """Nothing is remembered, and the list gains each kernel that this process builds."""
    done, build = [], KernelBuilder.build
    monkeypatch.setattr(cache, "entries", cache.Entries())
    monkeypatch.setattr(KernelBuilder, "build", lambda *given: done.append(1) or build(*given))
    return done


def test_each_set_of_weights_is_packed_once_for_its_own_model(monkeypatch):
    packed, pack = [], weights._pack
    monkeypatch.setattr(weights, "_pack", lambda *given: packed.append(given[1]) or pack(*given))
    compiled = compile_layers()
    first = compiled.bind([W, B])
    assert 1 <= len(packed) == len(set(packed)) < 3
    second = compiled.bind([W.T, B[::-1]])
    assert_right(first)
    assert_right(second, W.T, B[::-1])


def test_a_plain_weight_is_shared_unless_it_is_copied_and_a_packed_one_is_let_go():
    compiled, w, b = compile_layers(), W.copy(), B.copy()
    sharing, owning = compiled.bind([w, b]), compiled.bind([w, b], copy=True)
    b += 100
    given = weakref.ref(w)
    del w
    assert given() is None
    assert_right(sharing, b=b)
    assert_right(owning)


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        ([W], TypeError, "the graph has 2 weights, but got 1"),
        ([W, B.astype("float64")], TypeError, "must have dtype float32, but got float64"),
        ([W, B.T], ValueError, r"must have shape \(5, 40\), but got \(40, 5\)"),
    ],
)
def test_wrong_weights_are_refused(given, error, message):
    with pytest.raises(error, match=message):
        compile_layers().bind(given)


def test_explain_lists_kernels_layouts_and_the_arena():
    text = compile_layers().bind([W, B]).explain()
    assert text.startswith("3 calls of 2 kernels, after 1 call to fold constants\n")
    assert "kernel 0, 2 calls: " in text and "matmul" in text and "arena" in text
    assert "  weight float32[40, 40], packed by lambda" in text


def test_a_graph_is_remembered_and_so_are_its_kernels(builds, monkeypatch):
    compile_layers()
    assert len(builds) == 3
    with monkeypatch.context() as patch:
        patch.delattr(lowering, "lower_graph")
        assert_right(compile_layers().bind([W, B]))
    renamed = ir.Module.parse(LAYERS.replace("@main", "@other"), create_context())
    assert_right(compile_graph(renamed, [1, 2], tb.Target()).bind([W, B]))
    assert len(builds) == 3
    # With other weights it is another graph.
    model = compile_graph(renamed, [1], tb.Target()).bind([W])
    np.testing.assert_array_equal(model(X, B), compile_layers().bind([W, B])(X))


def test_another_process_imports_no_stage_and_no_rule(builds, monkeypatch, tmp_path):
    monkeypatch.setenv("TIRBRIDGE_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("TIRBRIDGE_CACHE_SIZE")
    explanation = compile_layers().explain()
    code = """
from mlir import ir
import tirbridge as tb
from tirbridge.graph.driver import compile_graph
from tirbridge.ir.context import create_context
print(compile_graph(ir.Module.parse(sys.argv[1], create_context()), [1, 2], tb.Target()).explain())
slow = "graph.lowering", "auto.rules", "compiler.lowering"
assert not [name for name in sys.modules if name.endswith(slow) or name in ("tqdm", "ml_dtypes")]
"""
    assert run_python(code, LAYERS) == explanation + "\n"


def test_memory_keeps_only_the_latest_entries(monkeypatch):
    monkeypatch.setattr(cache, "_MOST_REMEMBERED", 25)
    entries = cache.Entries()
    for key in b"a", b"b":
        entries.write(key, [key * 10])
    entries.read(b"a")
    entries.write(b"c", [b"c" * 10])
    entries.write(b"d", [b"d" * 26])
    assert [bool(entries.read(key)) for key in (b"a", b"b", b"c", b"d")] == [1, 0, 1, 0]


def test_a_kernel_that_the_rules_fail_at_runs_unscheduled(builds, monkeypatch, caplog):
    monkeypatch.setattr(rules, "schedule_for_cpu", lambda *given: [][0])
    with caplog.at_level(logging.WARNING, "tirbridge"):
        model = compile_layers().bind([W, B])
    assert_right(model)
    assert "It runs unscheduled, since its schedule failed with IndexError" in model.explain()
    assert "runs unscheduled: IndexError" in caplog.text


def test_a_small_graph_starts_no_worker(builds, monkeypatch):
    monkeypatch.setattr(kernels, "count_host_cores", lambda: 64)
    monkeypatch.delattr(WorkerProcess, "__init__")
    assert_right(compile_layers().bind([W, B]))


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_worker_shares_the_kernels_and_may_die(builds, monkeypatch, is_killed):
    ask, build, has_work = WorkerProcess.ask, KernelBuilder.build, threading.Event()

    def watch(worker, method, *arguments):
        if method == "build":
            has_work.set()
            if is_killed:
                worker.child.kill()
        return ask(worker, method, *arguments)

    monkeypatch.setattr(kernels, "_count_workers", lambda seconds: 1)
    monkeypatch.setattr(WorkerProcess, "ask", watch)
    monkeypatch.setattr(KernelBuilder, "build", lambda *given: has_work.wait(120) and build(*given))
    assert_right(compile_layers().bind([W, B]))
    assert (len(builds) == 3) == is_killed
    assert not list_workers()


SCRIPT = """
import signal, sys, time
from mlir import ir
import tirbridge as tb
from tirbridge.graph import kernels
from tirbridge.graph.driver import compile_graph
from tirbridge.ir.context import create_context
# Tests that a shell starts in the background ignore SIGINT, and so would this.
signal.signal(signal.SIGINT, signal.default_int_handler)
build, count = kernels.KernelBuilder.build, kernels._count_workers
kernels.KernelBuilder.build = lambda *given: print("waiting", flush=True) or time.sleep(300)
kernels._count_workers = lambda seconds: 2
module = ir.Module.parse(sys.argv[1], create_context())
try:
    compile_graph(module, [1, 2], tb.Target())
except KeyboardInterrupt:
    print("interrupted", flush=True)
input()
kernels.KernelBuilder.build, kernels._count_workers = build, count
print(compile_graph(module, [1, 2], tb.Target()).explain())
"""


def test_ctrl_c_ends_the_workers_and_the_next_compile_works():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", SCRIPT, LAYERS], **pipes) as script:
        try:
            assert script.stdout.readline() == "waiting\n"
            assert len(list_workers(script.pid)) == 2
            time.sleep(0.05)
            os.kill(script.pid, signal.SIGINT)
            assert script.stdout.readline() == "interrupted\n"
            assert not psutil.Process(script.pid).children()
            assert script.communicate("\n")[0].startswith("3 calls of 2 kernels")
        finally:
            script.kill()


def test_only_a_long_compile_shows_a_bar(builds, monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    compile_layers()
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(cache, "entries", cache.Entries())
    monkeypatch.setattr(kernels, "_count_workers", lambda seconds: 0)
    monkeypatch.setattr(kernels, "_SECONDS_FOR_A_WORKER", 0)
    monkeypatch.setattr(kernels, "_SECONDS_BEFORE_A_BAR", 0)
    compile_layers()
    assert "compiling kernels" in capsys.readouterr().err


def test_constants_are_folded_on_the_host_for_a_gpu():
    assert_right(compile_layers("gpusim").bind([W, B]))
