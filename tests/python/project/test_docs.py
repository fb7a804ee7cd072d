"""The examples in the docs run, their links lead somewhere, and their tables are the code's."""

import json
import os
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import mlir.ir
import numpy as np
import pytest
from mlir.passmanager import PassManager

import tirbridge as tb
from support.pages import blocks_of, code_in, first_cells, rows_under
from support.paths import ROOT
from tirbridge import script as T

DOCS = ROOT / "docs"
INDEX = DOCS / "reference/README.md"
PAGES = [
    *(ROOT / name for name in ("README.md", "CONTRIBUTING.md", "CHANGELOG.md")),
    *sorted(DOCS.glob("*.md")),
    INDEX,
]
ENDINGS = {
    "matmul.py": "agrees with NumPy",
    "devices.py": "agrees with NumPy",
    "chat.py": "Paris",
}
# CI runs the first as `make demo`.
LONG = DOCS / "examples/matmul.py", DOCS / "examples/chat.py"


def each_page(pages):
    cases = [pytest.param(page, marks=[pytest.mark.long] * (page in LONG)) for page in pages]
    return pytest.mark.parametrize("page", cases, ids=lambda page: str(page.relative_to(ROOT)))


def run(command, folder, **options):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@each_page([page for page in PAGES if blocks_of(page, "python")])
def test_the_blocks_of_a_page_run_in_order(page, tmp_path):
    file = tmp_path / f"{page.stem}_page.py"
    file.write_text("\n".join(blocks_of(page, "python")))
    printed = run([sys.executable, file], tmp_path)
    if page.name == "primitives.md":
        assert printed == "".join(f"{shown}\n" for shown in blocks_of(page, "text"))
    # Text right after code is its output. The later lines of an error name the page's own file.
    for first_line in re.findall(r"^```\n\n```text\n(.*)", page.read_text(), re.M):
        assert first_line in printed


@each_page(sorted(DOCS.glob("examples/*.py")))
def test_an_example(page, tmp_path):
    assert ENDINGS[page.name] in run([sys.executable, page], tmp_path)


KERNEL = """
@T.prim_func
def add(A: T.Buffer((8,)), B: T.Buffer((8,)), alpha: T.float32, C: T.Buffer((8,))):
    for i in range(8):
        with T.block("C"):
            vi = T.axis.spatial(8, i)
            C[vi] = A[vi] + alpha * B[vi]
"""
MODEL = """
func.func @layer(%x: memref<?xf32>, %y: memref<?xf32>) {
  linalg.exp ins(%x : memref<?xf32>) outs(%y : memref<?xf32>)
  return
}
"""
MATMUL = """
!m = memref<32x32xf32>
func.func @matmul(%a: !m, %b: !m, %c: !m) {
  linalg.matmul ins(%a, %b : !m, !m) outs(%c : !m)
  return
}
"""
MAIN = """
@T.prim_func
def main():
    S = T.alloc_buffer((8,))
    for i in range(8):
        S[i] = 1.0
"""


@each_page([DOCS / "command.md", DOCS / "mlir.md", DOCS / "transform.md"])
def test_the_commands_of_a_page_run(page, tmp_path):
    (tmp_path / "kernel.py").write_text(KERNEL)
    (tmp_path / "model.mlir").write_text(MODEL)
    (tmp_path / "kernel.mlir").write_text(str(T.from_source(MAIN)))
    (tmp_path / "matmul.mlir").write_text(MATMUL)
    (tmp_path / "schedule.mlir").write_text("".join(blocks_of(page, "mlir")))
    sch = tb.auto_schedule(T.from_source(KERNEL))
    (tmp_path / "schedule.json").write_text(json.dumps(sch.trace.as_json()))
    for name in "ab":
        np.save(tmp_path / name, np.ones(8, "float32"))
    stock = next(Path(each) for each in mlir.__path__ if Path(each, "bin/mlir-opt").exists())
    path = f"{Path(sys.executable).parent}:{stock / 'bin'}:{os.environ['PATH']}"
    env = os.environ | {"PATH": path, "MLIR": str(stock)}
    run(["bash", "-eo", "pipefail", "-c", "".join(blocks_of(page, "sh"))], tmp_path, env=env)


def links_of(page):
    """The file and the anchor of each link."""
    found = re.findall(r"\]\((?!https?:)([\w./-]*)(?:#([\w-]*))?\)", page.read_text())
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in found]


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {"", *(re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings)}


@each_page(PAGES)
def test_links(page):
    links = links_of(page)
    assert [file for file, _ in links if not file.exists()] == []
    assert [(file.name, anchor) for file, anchor in links if anchor not in anchors_of(file)] == []


@each_page([PAGES[0], INDEX])
def test_an_index_reaches_each_of_its_pages(page):
    wanted = set(INDEX.parent.glob("*.md") if page == INDEX else PAGES) - {page}
    assert wanted - {file for file, _ in links_of(page)} == set()


@pytest.mark.parametrize(
    ("heading", "options"), [("The passes for CPUs", ""), ("The passes for GPUs", "arch=sm_80")]
)
def test_the_passes_are_listed_in_order(heading, options):
    with mlir.ir.Context() as context:
        tb.register(context)
        pipeline = PassManager.parse(f"builtin.module(tir-to-llvm{{fast-math=true {options}}})")
    passes = re.findall(r"\btir-([\w-]+)", str(pipeline).replace("convert-tir", "tir-convert-tir"))
    listed = [name for row in rows_under(DOCS / "lowering.md", heading) for name in code_in(row[1])]
    assert listed == [name for name in passes if name != "simplify-indices"]


def test_every_step_is_listed():
    headings = "Handles and queries", "Primitives", "Sampling"
    cells = [first_cells(DOCS / "schedules.md", each) for each in headings]
    listed = {call.partition("(")[0] for calls in cells for call in calls}
    methods = {name for name in dir(tb.Schedule) if not name.startswith("_")}
    assert listed == methods - {"func", "mod", "trace", "copy", "show", "work_on", "explain"}


def test_the_stored_formats_have_their_versions():
    def version(module, name="FORMAT_VERSION"):
        return str(getattr(import_module(f"tirbridge.{module}"), name))

    assert {row[0]: row[1] for row in rows_under(DOCS / "mlir.md", "Stored formats")} == {
        "MLIR text and bytecode": version("ir.modules"),
        "Script text": "None",
        "Trace": version("schedule.trace", "VERSION"),
        "Exported library": version("runtime.library"),
        "Tuning database": version("tuning.database"),
        "A kit's candidates": version("tuning.kit_files"),
        "A kit's timings": version("tuning.kit_files"),
        "A kit's recording": str(import_module("gpu_kit.runner.probes").VERSION),
        "Cache entry": version("compiler.cache_store"),
    }
