"""Refuses text and bytecode that would crash or stall MLIR, which trusts what it reads."""

import codecs
import os
import re
import resource
import signal
import subprocess
from bisect import bisect_left
from collections.abc import Sequence
from functools import lru_cache
from typing import NoReturn

from tirbridge.errors import ScriptError
from tirbridge.ir.foreign_input import advise_on_bytecode, advise_on_dialect, find_foreign_dialect
from tirbridge.ir.locations import Place, point_at
from tirbridge.runtime.binaries import find_binary

# The parser recurses on brackets and on affine operators, and all that walks an attribute sees its
# aliases written out.
_DEEPEST = 128
_MOST_OPERATORS = 500
_LONGEST_ALIAS = 10_000_000
_MOST_ELEMENTS = {"vector": 4096, "memref": 2**56, "tensor": 2**56}
_MOST_BITS = 256
_READER_BYTES, _READER_SECONDS = 4 << 30, 60
_LAST_WORDS = "<stdin>: error: MLIR cannot read this input\n"
_TOKENS = re.compile(
    r"""(?P<string>"[^"\\]*(?:\\.[^"\\]*)*"?) | //.* | -> | [<>]=
    | (?P<alias>[\#!][\w$.-]+)(?P<defines>\s*=)?
    | (?P<shaped>\b(?:vector|memref|tensor)\s*(?=<(?P<shape>[\s\dx?\[\]]*)))
    | [%@^][\w$.-]+ | (?P<integer>(?:\b|(?<=[\d?]x))[su]?i(?P<bits>\d{3,9})\b)
    | (?P<open>[(\[{<]) | (?P<close>[)\]}>]) | (?P<separator>[,:=])
    | (?P<stray>[^\0\t\n -~])
    | (?P<operator>[-+*] | \b(?:floordiv|ceildiv|mod)\b)""",
    re.VERBOSE,
)
# Printed scripts have many of these, which are not worth a process each.
_SIMPLE_ATTRIBUTE = re.compile(r"(#(tir|arith)\.\w+<)?[^<]*")
_ESCAPES = re.compile(r"\\([0-9A-Fa-f]{2})|\\.")


def _is_text(literal: str) -> bool:
    """Whether the escapes of a string spell UTF-8, since Python cannot hold any other name."""
    spelled = _ESCAPES.sub(lambda match: f"\\x{match[1]}" if match[1] else "?", literal)
    try:
        codecs.decode(spelled.encode(errors="replace"), "unicode_escape").encode("latin1").decode()
    except UnicodeError:
        return False
    return True


def _judge_shape(kind: str, shape: str) -> str | None:
    """Why LLVM could not take such a type, if it could not."""
    if "[" in shape:
        return "scalable vectors are not supported"
    elements, most = 1, _MOST_ELEMENTS[kind]
    for size in re.findall(r"[1-9]\d{0,19}", shape):
        if (elements := elements * int(size)) > most:
            return f"this {kind} has more than {most:,} elements"
    return None


def _is_key(token: re.Match[str]) -> bool:
    """Whether a word names an entry of a dictionary, as in `{i512 = 1}`."""
    before, after = token.string[: token.start()], token.string[token.end() :]
    return before.rstrip().endswith(("{", ",", ".")) and after.lstrip().startswith("=")


def _check_limits(file: str, lines: Sequence[str]) -> None:
    def refuse(cause: str) -> NoReturn:
        raise ScriptError(point_at(Place(file, number, token.start() + 1), cause))

    depths: dict[str, int] = {}
    lengths: dict[str, int] = {}
    depth = operators = 0
    defining = None
    for number, line in enumerate(lines, 1):  # noqa: B007
        for token in _TOKENS.finditer(line):
            kind, alias = token.lastgroup, token["alias"]
            depth += (kind == "open") - (kind == "close" and depth > 0)
            operators = 0 if kind == "separator" else operators + (kind == "operator")
            reach = depth + depths.get(alias, 0)
            if kind == "defines" and not depth:
                defining, depths[alias], lengths[alias] = alias, 0, 0
            elif defining:
                depths[defining] = max(depths[defining], reach)
                lengths[defining] += lengths.get(alias, 1)
            if reach > _DEEPEST:
                refuse(f"the text is nested more than {_DEEPEST} levels deep")
            if operators > _MOST_OPERATORS:
                refuse(f"this expression has more than {_MOST_OPERATORS} operators")
            if defining and lengths[defining] > _LONGEST_ALIAS:
                refuse(f"`{defining:.60}` is too large when its aliases are written out")
            if kind == "shaped" and (cause := _judge_shape(token[0].rstrip(), token["shape"])):
                refuse(cause)
            if kind == "integer" and int(token["bits"]) > _MOST_BITS and not _is_key(token):
                refuse(f"this integer type has more than {_MOST_BITS} bits")
            if kind == "stray":
                refuse(f"the character U+{ord(token[0]):04X} can only be in a string or a comment")
            if kind == "string" and "\\" in token[0] and not _is_text(token[0]):
                refuse("this string is not UTF-8")
        if not depth and not line.rstrip().endswith("="):
            defining = None


def _read_apart(data: bytes, *options: str) -> tuple[int, str, str]:
    """The status, output and errors of a process that reads and prints `data`, and may die."""
    pipe = subprocess.PIPE
    with subprocess.Popen(
        [
            find_binary("tir-opt"),
            *options,
            "--mlir-disable-threading",
            "--mlir-elide-elementsattrs-if-larger=16",
            "--mlir-elide-resource-strings-if-larger=16",
        ],
        stdin=pipe,
        stdout=pipe,
        stderr=pipe,
        env=os.environ | {"LLVM_DISABLE_SYMBOLIZATION": "1"},
    ) as reader:
        # It holds the input, and the constants in it twice.
        memory = _READER_BYTES + 3 * len(data)
        caps = {resource.RLIMIT_AS: memory, resource.RLIMIT_CPU: _READER_SECONDS}
        for kind, cap in (caps | {resource.RLIMIT_CORE: 0}).items():
            if not 0 <= resource.getrlimit(kind)[0] <= cap:
                resource.prlimit(reader.pid, kind, (cap, cap))
        text, errors = (each.decode(errors="replace") for each in reader.communicate(data))
    return reader.returncode, text, errors


def _has_died(status: int, errors: str) -> bool:
    return status < 0 or errors.endswith(_LAST_WORDS)


def _refuse_foreign_text(file: str, lines: Sequence[str], errors: str) -> None:
    if found := re.search(r"^<stdin>:(\d+):(\d+): error: (.*)", errors, re.M):
        number, column = int(found[1]), int(found[2])
        before = "".join(lines[number - 1 : number])[:column]
        if dialect := find_foreign_dialect(found[3], before):
            raise ScriptError(point_at(Place(file, number, column), advise_on_dialect(dialect)))


def _refuse_if_fatal(file: str, lines: Sequence[str]) -> None:
    """Upstream's parsers and verifiers assert on some bad text. Other errors are left to them."""

    def read(count: int) -> tuple[int, str]:
        status, _, errors = _read_apart("".join(lines[:count]).encode(errors="replace"))
        return status, errors

    status, errors = read(len(lines))
    if not _has_died(status, errors):
        _refuse_foreign_text(file, lines, errors)
        return
    if status in (-signal.SIGKILL, -signal.SIGXCPU):
        raise ScriptError(f"{file}: MLIR cannot read it in {_READER_SECONDS} seconds")
    found = re.search(r'&& "([ -~]{1,200})"\'|LLVM ERROR: ([ -~]{1,200})', errors)
    cause = f"MLIR cannot read this: {found[1] or found[2] if found else 'it is malformed'}"
    # A verifier runs only on the whole text, so it has no line to blame.
    count = bisect_left(range(len(lines)), True, key=lambda count: _has_died(*read(count)))
    if count > 1 and not "".join(lines[count:]).strip():
        raise ScriptError(f"{file}: {cause}")
    raise ScriptError(point_at(Place(file, count, 1), cause))


def screen(file: str, lines: Sequence[str]) -> None:
    """`lines` keep their ends."""
    _check_limits(file, lines)
    _refuse_if_fatal(file, lines)


@lru_cache(256)
def screen_attribute(text: str) -> None:
    _check_limits("its attribute", text.split("\n"))
    if not _SIMPLE_ATTRIBUTE.fullmatch(text):
        _refuse_if_fatal("its attribute", [f"module attributes {{a.b = {text}\n}} {{}}"])


def screen_bytecode(file: str, data: bytes) -> None:
    """Only MLIR can read bytecode, so it is turned into text to check."""
    status, text, errors = _read_apart(data, "--mlir-print-op-generic", "--mlir-print-debuginfo")
    if status:
        found = not _has_died(status, errors) and re.search(r"error: ([ -~]{1,200})", errors)
        cause = found[1] if found else "it is damaged, or nested too deeply"
        if dialect := find_foreign_dialect(cause):
            raise ScriptError(f"{file}: {advise_on_dialect(dialect)}")
        raise ScriptError(f"{file}: cannot read the bytecode: {advise_on_bytecode(data, cause)}")
    _check_limits(f"{file} as text", text.split("\n"))
