"""Writes the pages of this folder. `make reference` runs it, after a build.

A pass's text comes from TableGen, and its example from the lit file that has its name. There, a
line `// EXAMPLE` marks the top-level op that follows, or all up to a line `// END OF EXAMPLE`.
`// EXAMPLE: --earlier --tir-pass=option --later` gives the flags, of which those before the pass
prepare its input. A next line `// EXCERPT: regex` chooses the lines to show of a long listing.
"""

import re
import subprocess
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path
from textwrap import dedent

FOLDER = Path(__file__).parent
ROOT = FOLDER.parents[1]
NOTICE = "<!-- `make reference` generates this page. -->\n"
MOST_LINES = 22
# An index constant's name says its value.
UNINFORMATIVE = re.compile(r" *(%c-?\d+(_\d+)? = arith.constant -?\d+ : index|(gpu\.)?return|)")
INTRODUCTION = """
# Attributes and annotations

An attribute stands on any op, as in `{tir.name = "A"}`. An annotation is an entry in the
`annotations` of a loop or a block, which `sch.annotate` sets. Annotations that are not listed
here have no effect on the lowering.

Programs may write and read the public names, which keep their meaning from release to release.
The internal ones are notes that the schedule and the passes leave for themselves, and may change.
"""


def lit_file(flag: str) -> Path:
    """The test that is named after a pass, in the folder that mirrors its source."""
    name = flag.removeprefix("tir-")
    sources = (ROOT / "dialect").rglob("*.cpp")
    (source,) = (path for path in sources if path.stem.lower() == name.replace("-", ""))
    return ROOT / "tests/lit" / source.parent.relative_to(ROOT / "dialect") / f"{name}.mlir"


def tir_opt(text: str, flags: list[str], stream: str = "stdout") -> str:
    native = find_spec("tirbridge._native")
    assert native and native.origin, "run `make build` first"
    command = [str(Path(native.origin).with_name("tir-opt")), "--mlir-print-local-scope", *flags]
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    return str(getattr(done, stream))


def indent_of(line: str) -> int:
    return len(line) - len(line.lstrip())


def excerpt(lines: list[str], wanted: str) -> list[str]:
    """The lines that match `wanted`, inside the braces of the ops around them."""
    kept = [bool(re.search(wanted, line)) for line in lines]
    opened: list[int] = []
    for at, line in enumerate(lines):
        if line.lstrip().startswith("}"):
            start = opened.pop()
            kept[start] = kept[at] = kept[at] or any(kept[start:at])
        if line.endswith("{"):
            opened.append(at)
    shown = []
    for is_kept, run in groupby(zip(kept, lines), key=lambda pair: pair[0]):
        texts = [line for _, line in run]
        shown += texts if is_kept else [" " * indent_of(texts[0]) + "// ..."]
    return shown


def abridge(module: str, wanted: str | None) -> str:
    lines = [line.rstrip() for line in module.splitlines() if not UNINFORMATIVE.fullmatch(line)]
    if lines[0] == "module {":
        lines = dedent("\n".join(lines[1:-1])).splitlines()
    if len(lines) > MOST_LINES and wanted:
        lines = excerpt(lines, wanted)
    if len(lines) > MOST_LINES:
        raise SystemExit("This example is too long. Mark a shorter one, or an excerpt:\n" + module)
    return "\n".join(lines)


def example(flag: str) -> str:
    path = lit_file(flag)
    marker = r"^// EXAMPLE(?:: (.*))?\n(?:// EXCERPT: (.*)\n)?((?s:.*))"
    marked = re.search(marker, path.read_text(), re.M)
    if not marked:
        raise SystemExit(f"{path} has no line `// EXAMPLE`")
    flags, wanted = (marked[1] or f"--{flag}").split(), marked[2]
    own = [each.partition("=")[0] for each in flags].index(f"--{flag}")
    text, end, _ = marked[3].partition("\n// END OF EXAMPLE\n")
    before = tir_opt(text if end else text[: text.index("\n}\n") + 3], flags[:own])
    after = tir_opt(before, flags[own:])
    if after == before and (remarks := tir_opt(before, flags[own:], "stderr")):
        after = "\n".join(f"// {each}" for each in re.findall(r"remark: .*", remarks))
    elif after == before:
        raise SystemExit(f"--{flag} does not change the example of {path}")
    return (
        f"#### Example\n\nFrom [{path.name}](../../{path.relative_to(ROOT)}):\n\n"
        f"```mlir\n{abridge(before, wanted)}\n```\n\nAfter `{' '.join(flags[own:])}`:\n\n"
        f"```mlir\n{abridge(after, wanted)}\n```\n"
    )


def pass_page(generated: str) -> str:
    entries = re.findall(r"^(### `-([\w-]+)`\n.*?)(?=^### |\Z)", generated, re.M | re.S)
    return "\n".join([NOTICE, *(f"{text.strip()}\n\n{example(flag)}" for text, flag in entries)])


def attribute_page() -> str:
    header = (ROOT / "dialect/IR/AttrNames.h").read_text().replace("\n/// ", " ")
    lines = [NOTICE + INTRODUCTION]
    for title, body in re.findall(
        r"^// ((?:Public|Internal) \w+)(.*?)(?=^// )", header, re.M | re.S
    ):
        lines += [f"## {title}\n", "| Name | On | Meaning |", "|---|---|---|"]
        for place, meaning, name in re.findall(r' On (.*?): (.*)\n.* =\s+"(.*)";', body):
            lines.append(f"| `{name}` | {place} | {meaning[0].upper()}{meaning[1:]} |")
        lines.append("")
    return "\n".join(lines)


def pages() -> dict[str, str]:
    """The text of each page, by the name of its file."""
    built = ROOT / "build/reference"
    made = {"attributes.md": attribute_page(), "ops.md": (built / "ops.md").read_text()}
    for path in (ROOT / "dialect").rglob("Passes.td"):
        name = f"{path.parent.name.lower()}.md"
        made[name] = pass_page((built / name).read_text())
    return made


if __name__ == "__main__":
    for name, text in pages().items():
        (FOLDER / name).write_text(text)
