"""The code is laid out as docs/architecture.md and docs/api.md say."""

import ast
import re
import subprocess
import sys
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import tirbridge as tb
from support.pages import code_in, first_cells, rows_under
from support.paths import ROOT

PACKAGE = ROOT / "python/tirbridge"
ARCHITECTURE = ROOT / "docs/architecture.md"
RANKS = {
    part.removesuffix(".py"): int(row[1])
    for row in rows_under(ARCHITECTURE, "Python packages")
    for part in code_in(row[0])
}
INCLUDES = {
    path.relative_to(ROOT / "dialect").as_posix(): re.findall(
        r'#include "([A-Z][\w/]+\.h)"', path.read_text()
    )
    for path in (ROOT / "dialect").rglob("*")
    if path.suffix in (".h", ".cpp")
}


def module_of(path):
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(
        ".__init__"
    )


FILES = {module_of(path): path for path in PACKAGE.rglob("*.py*") if path.suffix != ".pyc"}


def part_of(module):
    """The entry of the table that holds a module."""
    part = [*module.split("."), "__init__"][1]
    assert part in RANKS, f"architecture.md has no row for {module}"
    return part


def names_imported(text, package):
    """Imports count wherever they stand: in functions and under `TYPE_CHECKING` too."""
    for node in ast.walk(ast.parse(text)):
        match node:
            case ast.Import():
                yield from (alias.name for alias in node.names)
            case ast.ImportFrom():
                base = package[: len(package) - node.level + 1] if node.level else ()
                for alias in node.names:
                    yield ".".join(filter(None, [*base, node.module, alias.name]))
            case ast.Call(ast.Name("import_module"), [ast.Constant(name)]):
                yield name
            case ast.Call(ast.Name("import_module"), [ast.JoinedStr([ast.Constant(start), *_])]):
                yield from (name for name in FILES if name.startswith(start))


def imports_of(module, text=None):
    """The other files of the package that a file imports."""
    path, found = FILES[module], set()
    package = path.parent.relative_to(PACKAGE.parent).parts
    for name in names_imported(text or path.read_text(), package):
        while name and name not in FILES:
            name = name.rpartition(".")[0]
        found.add(name)
    return found - {"", module}


def backward_imports(module, text=None):
    own = part_of(module)
    others = (each for each in imports_of(module, text) if part_of(each) != own)
    return [(module, each) for each in others if RANKS[part_of(each)] >= RANKS[own]]


def test_packages_import_only_from_lower_layers():
    assert [pair for module in FILES for pair in backward_imports(module)] == []


def test_no_python_files_import_each_other():
    graph = {module: imports_of(module) for module in FILES}
    assert len(list(TopologicalSorter(graph).static_order())) > 200


@pytest.mark.parametrize(
    "text",
    [
        "import tirbridge",
        "import tirbridge.schedule.step",
        "from tirbridge import target",
        "from tirbridge import Schedule",
        "from ..schedule import step",
        "def f():\n    from tirbridge.compiler.driver import compile",
        "if TYPE_CHECKING:\n    from tirbridge.script.program import PrimFunc",
        "import_module('tirbridge.auto.rules')",
        "import_module(f'tirbridge.commands.{name}')",
    ],
)
def test_each_way_to_import_backwards_is_seen(text):
    assert backward_imports("tirbridge.ir.modules", text)


def test_no_two_classes_share_a_name():
    texts = (path.read_text() for path in FILES.values())
    names = Counter(name for text in texts for name in re.findall(r"^class _?(\w+)", text, re.M))
    assert [name for name, count in names.items() if count > 1] == []


def test_the_tables_name_what_exists():
    entries = {path.stem for path in PACKAGE.iterdir() if path.suffix or any(path.glob("*.py"))}
    assert set(RANKS) == entries - {"py"}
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


def test_cpp_classes_have_distinct_names():
    texts = [(ROOT / "dialect" / name).read_text() for name in INCLUDES]
    names = [
        name for text in texts for name in re.findall(r"^(?:class|struct) (\w+) [:{]", text, re.M)
    ]
    assert len(names) > 100
    assert sorted(name for name in set(names) if names.count(name) > 1) == []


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


def test_a_program_from_mlir_needs_neither_the_parser_nor_the_printer():
    code = "import sys, tirbridge as tb; tb.parse('func.func @f() { return }'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert [name for name in loaded if ".script." in name] == ["tirbridge.script.program"]


def test_the_public_names_are_the_documented_ones():
    page = ROOT / "docs/api.md"
    documented = first_cells(page, "Public names") + first_cells(page, "Errors")
    assert sorted(documented) == sorted(tb.__all__)
    assert set(tb._HOMES) <= set(tb.__all__)
    assert [name for name in tb.__all__ if not getattr(tb, name).__doc__] == []


def test_the_docs_use_only_public_names():
    text = "".join(page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    assert set(re.findall(r"\btb\.([A-Za-z]\w*)", text)) <= set(tb.__all__)
