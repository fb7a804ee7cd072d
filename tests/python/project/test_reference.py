"""The reference is what the sources say, and it leaves out no pass and no attribute."""

import re
import runpy

import pytest

from support.paths import ROOT

REFERENCE = ROOT / "docs/reference"
GENERATE = runpy.run_path(str(REFERENCE / "generate.py"))


def read_all(folder, *patterns):
    paths = (path for pattern in patterns for path in (ROOT / folder).rglob(pattern))
    return {str(path.relative_to(ROOT)): path.read_text() for path in paths}


def test_the_pages_are_current():
    if not (ROOT / "build/reference").exists():
        pytest.skip("needs the folder that `make build` leaves")
    stored = {path.name: path.read_text() for path in REFERENCE.glob("*.md")}
    del stored["README.md"]
    assert stored == GENERATE["pages"](), "run `make reference`"


def test_every_pass_says_whether_it_is_public_and_has_a_lit_file():
    flags = re.findall(r'TirPass<"([\w-]+)"', "".join(read_all("dialect", "Passes.td").values()))
    pages = "".join(read_all("docs/reference", "*.md").values())
    marked = re.findall(r"^### `-([\w-]+)`\n\n_.*_\n\n\*\*(?:Public|Internal)\.\*\*", pages, re.M)
    assert flags and sorted(marked) == sorted(flags)
    for flag in flags:
        assert re.search(rf"// RUN: .*--{flag}\b", GENERATE["lit_file"](flag).read_text()), flag


def documented():
    return set(re.findall(r"^\| `(.*?)` \|", (REFERENCE / "attributes.md").read_text(), re.M))


def test_every_attribute_of_the_header_is_documented():
    header = (ROOT / "dialect/IR/AttrNames.h").read_text()
    assert set(re.findall(r'k\w+(?:Attr|Key) =\s+"(.*)"', header)) == documented()


def test_the_passes_name_no_attribute_outside_the_header():
    sources = read_all("dialect", "*.cpp", "*.h")
    del sources["dialect/IR/AttrNames.h"]
    # A name of the dialect's, a constant for a name, or an undeclared name that is set on an op.
    stray = re.compile(r'"tir\.\w+"|StringLiteral k\w+Attr\b|setAttr\("(?!nvvm\.|loop_annot).*?"')
    assert [(name, each) for name, text in sources.items() for each in stray.findall(text)] == []


def test_python_names_only_ops_and_documented_attributes():
    ops = re.findall(r"^### `(tir\.\w+)`", (REFERENCE / "ops.md").read_text(), re.M)
    used = re.findall(r'"(tir\.\w+)"', "".join(read_all("python", "*.py").values()))
    # `tir.floor` is the prefix of two ops.
    assert used and set(used) - {*ops, *documented(), "tir.floor"} == set()
