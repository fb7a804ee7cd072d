"""The code is laid out as docs/architecture.md and docs/api.md say."""

import ast
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import tirbridge as tb
from support.pages import code_in, first_cells, rows_under
from support.paths import ROOT

PACKAGE = ROOT / "python/tirbridge"
ARCHITECTURE = ROOT / "docs/architecture.md"
RANKS = {
    part.removesuffix(".py").replace("/", "."): rank
    for rank, row in enumerate(rows_under(ARCHITECTURE, "Python packages"))
    for part in code_in(row[0])
}
INCLUDES = {
    path.relative_to(ROOT / "dialect").as_posix(): re.findall(
        r'#include "([A-Z][\w/]+\.h)"', path.read_text()
    )
    for path in (ROOT / "dialect").rglob("*")
    if path.suffix in (".h", ".cpp")
}


def part_of(module):
    """The entry of the table that holds a module, which is named from `tirbridge` down."""
    parts = [part for part in RANKS if f"{module}.".startswith(f"{part}.")]
    assert parts, f"architecture.md has no row for {module}"
    return max(parts, key=len)


def names_used(node, package):
    """The dotted names that `node` imports or looks up, in functions too."""
    match node:
        case ast.If(test=ast.Name("TYPE_CHECKING")):
            return
        case ast.Import():
            yield from (alias.name for alias in node.names)
        case ast.ImportFrom():
            base = package[: len(package) - node.level + 1] if node.level else ()
            for alias in node.names:
                yield ".".join(filter(None, [*base, node.module, alias.name]))
        case ast.Attribute(value=ast.Name("tb" | "tirbridge")):
            yield f"tirbridge.{node.attr}"
        case ast.Call(func=ast.Name("import_module"), args=[ast.Name("unfinished")]):
            # It only waits for an import that another thread has begun.
            return
        case ast.Call(func=ast.Name("import_module"), args=[ast.JoinedStr([text, *_]) | text]):
            yield str(text.value).rstrip(".")
    for child in ast.iter_child_nodes(node):
        yield from names_used(child, package)


def backward_uses(path, text):
    """The names in the file `path` that belong to its own row or to a later one."""
    own = part_of(".".join(path.with_suffix("").parts))
    for name in names_used(ast.parse(text), ("tirbridge", *path.parent.parts)):
        top, _, inner = name.partition(".")
        if top == "tirbridge" and inner and not inner.startswith("__"):
            other = part_of(tb._HOMES.get(inner, "errors" if inner in tb.__all__ else inner))
            if other != own and RANKS[other] >= RANKS[own]:
                yield inner


def test_packages_import_only_from_the_rows_above():
    found = {
        (path.relative_to(PACKAGE).as_posix(), name)
        for path in PACKAGE.rglob("*.py")
        if path != PACKAGE / "__init__.py"
        for name in backward_uses(path.relative_to(PACKAGE), path.read_text())
    }
    stated = {
        (path, name.removeprefix("tb."))
        for row in rows_under(ARCHITECTURE, "Late look-ups")
        for path in code_in(row[0])
        for name in code_in(row[1])
    }
    assert found == stated


@pytest.mark.parametrize(
    "text",
    [
        "import tirbridge.schedule.step",
        "from tirbridge import target",
        "from ..schedule import step",
        "def f():\n    from tirbridge.compiler.driver import compile",
        "tirbridge.Schedule(f)",
        "import_module('tirbridge.auto.rules')",
        "import_module(f'tirbridge.commands.{name}')",
    ],
)
def test_each_way_to_import_backwards_is_seen(text):
    assert list(backward_uses(Path("ir/program.py"), text))


def test_the_tables_name_what_exists():
    entries = {path.stem for path in PACKAGE.iterdir() if path.suffix or any(path.glob("*.py"))}
    assert {part.partition(".")[0] for part in RANKS} == entries - {"__init__", "py"}
    folders = {Path(name).parent.as_posix() for name in INCLUDES}
    assert set(first_cells(ARCHITECTURE, "C++ folders")) == folders


def test_cpp_folders_include_only_from_the_rows_above():
    rank = first_cells(ARCHITECTURE, "C++ folders").index
    backward = [
        (name, header)
        for name, headers in INCLUDES.items()
        for header in headers
        if rank(Path(header).parent.as_posix()) > rank(Path(name).parent.as_posix())
    ]
    assert backward == []


def test_no_cpp_files_include_each_other():
    """A header and its source count as one."""
    graph = TopologicalSorter()
    for name, headers in INCLUDES.items():
        own = Path(name).with_suffix("")
        graph.add(own, *{Path(header).with_suffix("") for header in headers} - {own})
    assert len(list(graph.static_order())) > 100


def test_the_import_loads_nothing_heavy():
    code = "import sys, tirbridge; print(*{name.partition('.')[0] for name in sys.modules})"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "tirbridge" in loaded
    assert {"torch", "tvm", "tvm_ffi", "mlir", "islpy"}.isdisjoint(loaded)


def test_the_public_names_are_the_documented_ones():
    page = ROOT / "docs/api.md"
    documented = first_cells(page, "Public names") + first_cells(page, "Errors")
    assert sorted(documented) == sorted(tb.__all__)
    assert set(tb._HOMES) <= set(tb.__all__)
    assert [name for name in tb.__all__ if not getattr(tb, name).__doc__] == []


def test_the_docs_use_only_public_names():
    text = "".join(page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    assert set(re.findall(r"\btb\.([A-Za-z]\w*)", text)) <= set(tb.__all__)
