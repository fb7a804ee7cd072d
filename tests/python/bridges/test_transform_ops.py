"""Schedules in the transform dialect. `assert_equivalent` replays each primitive's tests as one."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from mlir import ir
from mlir.passmanager import PassManager

import tirbridge as tb
from support import operators
from support.paths import LIT, ROOT
from support.running import noise, script
from support.scheduling import apply_transform, assert_replays_as_transform
from tirbridge.runtime.binaries import find_binary
from tirbridge.schedule.methods import SIGNATURES

BIN = Path(sys.executable).parent
STAGES = (LIT / "TransformOps/Inputs/stages.mlir").read_text()
LINALG = """
func.func @f(%A: memref<24x40xf32>, %B: memref<40x32xf32>, %C: memref<24x32xf32>) {
  linalg.matmul ins(%A, %B : memref<24x40xf32>, memref<40x32xf32>) outs(%C : memref<24x32xf32>)
  return
}"""


def sequence(body, others=""):
    head = "transform.named_sequence @__transform_main(%root: !op {transform.readonly})"
    text = f"{others} {head} {{\n{body}\ntransform.yield\n}}"
    return (
        f"!op = !transform.any_op\nmodule attributes {{transform.with_named_sequence}} {{{text}}}"
    )


def match(name, result="%found"):
    return f'{result} = transform.structured.match ops{{["{name}"]}} in %root : (!op) -> !op\n'


def tir_opt(*arguments, text):
    done = subprocess.run([BIN / "tir-opt", *arguments], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def check_stages(module):
    x, y = noise(10, 8), noise(8, 8)
    tb.compile(module)(x, y)
    np.testing.assert_array_equal(y, x[:8] * 2 + x[2:] * 2)


def test_every_step_has_an_op_and_a_lit_test():
    for name in {*SIGNATURES, "auto_schedule", "auto_tensorize"} - {"work_on"}:
        text = (LIT / f"TransformOps/{name}.mlir").read_text()
        assert text.count(f"transform.tir.{name} ") >= 2 and "error:" in text, name


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_a_trace_of_the_rules_replays(target):
    function = operators.matmul(40, 72, 24).function
    assert_replays_as_transform(function, tb.auto_schedule(function, target))


def test_a_trace_of_two_functions_replays():
    module = tb.parse(STAGES + STAGES.replace("@f", '@"g h"'))
    sch = tb.Schedule(module)
    sch.work_on("g h")
    sch.compute_inline("P")
    sch.infer_blocks()
    sch.work_on("f")
    sch.annotate("Y", 'a "key"\n', {"x y": [float("inf"), -(2**63), "\\é"]})
    assert tb.structural_equal(apply_transform(module, sch.trace.as_transform()), sch.mod)


def test_tir_opt_and_a_pass_manager_apply_a_file(tmp_path):
    sch = tb.Schedule(tb.parse(STAGES))
    sch.compute_at("P", sch.get_loops("Y")[0])
    (path := tmp_path / "schedule.mlir").write_text(sch.trace.as_transform())
    flags = f"--transform-preload-library=transform-library-paths={path}", "--transform-interpreter"
    again = tb.parse(tir_opt(*flags, text=STAGES))
    assert tb.structural_equal(again, sch.mod)
    check_stages(again)
    with ir.Context() as context:
        tb.register(context)
        payload = ir.Module.parse(STAGES)
        passes = (
            f"transform-preload-library{{transform-library-paths={path}}},transform-interpreter"
        )
        PassManager.parse(f"builtin.module({passes})").run(payload.operation)
        assert tb.structural_equal(tb.parse(str(payload)), sch.mod)


def test_a_pass_manager_with_threads_schedules_nested_modules():
    with ir.Context() as context:
        tb.register(context)
        payload = ir.Module.parse(f"module {{{STAGES}}}" * 4)
        PassManager.parse("builtin.module(builtin.module(tir-auto-schedule))").run(
            payload.operation
        )
        assert all("vectorized" in str(each) for each in payload.body.operations)


def test_one_command_takes_linalg_to_scheduled_llvm():
    flags = "--convert-linalg-to-tir", "--tir-auto-schedule"
    assert re.search(r"llvm.intr.fm.*vector<", tir_opt(*flags, "--tir-to-llvm", text=LINALG))
    a, b, c = noise(24, 40), noise(40, 32), noise(24, 32)
    expected = c + a.astype("f8") @ b
    tb.compile(tb.parse(tir_opt(*flags, text=LINALG)))(a, b, c)
    np.testing.assert_allclose(c, expected, 1e-4, 1e-5)


@pytest.mark.parametrize(
    ("cpu", "options", "lanes"),
    [("skylake-avx512", "", 16), ("skylake-avx512", "=vector-bits=128", 4)],
)
def test_the_lowering_takes_the_vectors_that_the_rules_planned_for(cpu, options, lanes):
    rules = f"--tir-auto-schedule=target='cpu -mtriple=x86_64-linux-gnu -mcpu={cpu}'"
    text = tir_opt("--convert-linalg-to-tir", rules, f"--tir-to-llvm{options}", text=LINALG)
    assert set(re.findall(r"llvm.intr.fm.*vector<(\d+)xf32>", text)) == {str(lanes)}


def test_a_handle_to_an_upstream_loop_or_to_any_op_follows_it():
    body = match("affine.for") + match("memref.store", "%store")
    body += "%a, %b = transform.tir.split %found {factors = [2, 2]} : (!op) -> (!op, !op)\n"
    body += '%up = transform.get_parent_op %store {op_name = "tir.for"} : (!op) -> !op\n'
    body += "transform.tir.vectorize %up : (!op) -> ()"
    module = apply_transform((LIT / "TransformOps/Inputs/view.mlir").read_text(), sequence(body))
    assert "tir.for vectorized %i_1" in str(module)
    tb.compile(module)(x := noise(8), y := noise(4))
    np.testing.assert_array_equal(y, x[4:])


def test_a_loop_over_ops_that_a_step_removes_reports_them():
    body = match("tir.for") + "%all = transform.tir.get_child_blocks %root : (!op) -> !op\n"
    body += """transform.foreach %found : !op {
      ^bb0(%loop: !op):
        transform.sequence %root : !op failures(suppress) {
        ^bb0(%same: !op):
          %P = transform.tir.get_block %same {name = "P"} : (!op) -> !op
          transform.tir.compute_inline %P : (!op) -> ()
        }
        transform.sequence %loop : !op failures(suppress) {
        ^bb0(%own: !op):
          transform.tir.unroll %own : (!op) -> ()
        }
    }"""
    module = apply_transform(STAGES, sequence(body))
    assert module.script().count("T.unroll") == 2 and '"P"' not in module.script()
    check_stages(module)


SUMS = """func.func @f(%X: memref<8xf32>, %Y: memref<8xf32>) {
  affine.for %i = 0 to 8 {
    %x = affine.load %X[%i] : memref<8xf32>
    affine.store %x, %Y[%i] : memref<8xf32>
  }
  %zero = arith.constant 0.0 : f32
  %sum = affine.for %i = 0 to 8 iter_args(%old = %zero) -> f32 {
    %y = affine.load %Y[%i] : memref<8xf32>
    %new = arith.addf %old, %y : f32
    affine.yield %new : f32
  }
  affine.store %sum, %Y[0] : memref<8xf32>
  return
}"""


def test_a_loop_over_upstream_loops_reaches_each():
    body = "transform.foreach %found : !op {^bb0(%l: !op): transform.tir.unroll %l : (!op) -> ()}"
    module = apply_transform(SUMS, sequence(match("affine.for") + body))
    assert str(module).count("tir.for unrolled") == 2
    tb.compile(module)(x := noise(8), y := noise(8))
    np.testing.assert_allclose(y, [x.sum(), *x[1:]], 1e-5, 1e-6)


def test_a_matcher_of_functions_may_lead_to_steps():
    others = WALK.replace('["tir.for"]', '["func.func"]').replace("unroll", "auto_schedule")
    body = "transform.foreach_match in %root @is_loop -> @act : (!op) -> !op"
    text = sequence(body, others).replace("%root: !op {transform.readonly}", "%root: !op")
    check_stages(module := apply_transform(STAGES, text))
    assert "vectorized" in str(module)
    up = "%up = transform.get_parent_op %op {isolated_from_above} : (!op) -> !op\n"
    up += "transform.yield %up"
    with pytest.raises((ValueError, ir.MLIRError), match="let the matcher test for the name"):
        apply_transform(
            STAGES, text.replace('["func.func"]', '["tir.for"]').replace("transform.yield %op", up)
        )


def test_the_rules_warn_of_linalg():
    done = subprocess.run(
        [BIN / "tir-opt", "--tir-auto-schedule"], input=LINALG, capture_output=True, text=True
    )
    assert "run `--convert-linalg-to-tir` first" in done.stderr


def test_a_constant_global_is_repacked_for_one_function_alone():
    function = """func.func @f(%Y: memref<2x3xf32>) {
      %W = memref.get_global @W : memref<2x3xf32>
      affine.for %i = 0 to 2 { affine.for %j = 0 to 3 {
        %w = affine.load %W[%i, %j] : memref<2x3xf32>
        affine.store %w, %Y[%i, %j] : memref<2x3xf32>
      } }
      return
    }"""
    weights = np.arange(6, dtype="f4").reshape(2, 3) / 4
    payload = f'memref.global "private" constant @W : memref<2x3xf32> = dense<{weights.tolist()}>\n'
    body = """%f = transform.tir.get_block %root {name = "root", func_name = "f"} : (!op) -> !op
    %b = transform.tir.get_child_blocks %f : (!op) -> !op
    transform.tir.transform_layout %b
        {buffer = ["read", 0], index_map = affine_map<(i, j) -> (j, i)>} : (!op) -> ()"""
    module = apply_transform(payload + function + function.replace("@f", "@g"), sequence(body))
    assert "memref<3x2xf32>" in str(module["f"]) and "memref<3x2xf32>" not in str(module["g"])
    for name in "fg":
        tb.compile(module)[name](y := noise(2, 3))
        np.testing.assert_array_equal(y, weights)


def test_an_instruction_of_this_process_is_seen():
    buffers = "A: T.Buffer((4,)), B: T.Buffer((4,))"
    body = (
        "for i in range(4):\n with T.block('B'):\n  v = T.axis.spatial(4, i)\n  B[v] = A[v] * 3.0"
    )
    function = script(buffers, body)
    tb.TensorIntrin.register("transform.triple", function, script(buffers, "B[0:4] = A[0:4] * 3.0"))
    sch = tb.Schedule(function)
    sch.tensorize(*sch.get_loops("B"), "transform.triple")
    assert_replays_as_transform(function, sch)


WALK = """
transform.named_sequence @is_loop(%op: !op {transform.readonly}) -> !op {
  transform.match.operation_name %op ["tir.for"] : !op
  transform.yield %op : !op
}
transform.named_sequence @act(%op: !op {transform.readonly}) {
  transform.tir.unroll %op : (!op) -> ()
  transform.yield
}"""


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (match("scf.while") + "transform.tir.unroll %found : (!op) -> ()", "nothing matched"),
        (match("arith.addf") + "transform.tir.unroll %found : (!op) -> ()", "not `arith.addf`"),
        ("transform.tir.infer_blocks %root {factor = 2} : (!op) -> ()", 'no argument "factor"'),
        ("transform.tir.get_block %root : (!op) -> ()", "requires attribute 'name'"),
        ("transform.tir.get_block %root {name = f32} : (!op) -> ()", "`name` cannot be f32"),
        ("transform.tir.reorder : () -> ()", "needs a handle"),
        (
            "%b = transform.tir.get_child_blocks %root : (!op) -> !op\n" + match("tir.for")
            + "transform.tir.compute_at %b, %found : (!op, !op) -> ()",
            r"different numbers of ops: \[2, 4\]",
        ),
        (
            match("func.func")
            + "transform.foreach_match in %found @is_loop -> @act : (!op) -> !op",
            "use `collect_matching` and `foreach`",
        ),
    ],
    ids=range(8),
)  # fmt: skip
def test_bad_schedules(body, message):
    with pytest.raises((ValueError, ir.MLIRError), match=message):
        apply_transform(STAGES, sequence(body, WALK))


def test_a_pass_is_built_against_the_installed_package(tmp_path):
    env = os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}"}
    found = f"-DTirbridge_DIR={find_binary('cmake')}"
    for command in (
        ["-S", ROOT / "docs/examples/pass", "-B", ".", "-GNinja", found],
        ["--build", "."],
    ):
        done = subprocess.run(["cmake", *command], cwd=tmp_path, env=env, capture_output=True)
        assert done.returncode == 0, (done.stdout + done.stderr).decode()
    plugin = f"--load-pass-plugin={tmp_path}/libUnrollShortLoops.so"
    module = tb.parse(tir_opt(plugin, "-p", "builtin.module(unroll-short-loops)", text=STAGES))
    assert module.script().count("T.unroll(8)") == 3 and "range(10)" in module.script()
    check_stages(module)
