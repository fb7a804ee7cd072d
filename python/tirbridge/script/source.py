"""The text of a script, and the Python variables around it."""

import __future__

import ast
import builtins
import inspect
import linecache
import os
import sys
import time
import warnings
import weakref
from collections import ChainMap
from collections.abc import Iterator, Mapping
from functools import lru_cache
from importlib.machinery import SourceFileLoader
from tokenize import TokenError
from types import CodeType, FrameType, FunctionType
from typing import Any

from tirbridge.errors import ScriptError
from tirbridge.ir.locations import Place, remember_source
from tirbridge.runtime.forks import create_lock
from tirbridge.script.diagnostics import fail

_MOST_CHARACTERS = 1_000_000
# No earlier than the start of the process, and close to it. An older file is as Python loaded it.
_STARTED = time.time() - time.thread_time()

_local_types: dict[int, list[str]] = {}
"""By the identity of a function's code: its locals' annotations, as they were first read."""

# Warning filters belong to the process, so two threads would restore each other's.
_filters_lock = create_lock()


class Source:
    """Parsed lines of a file, from the line `first` on."""

    def __init__(self, file: str, lines: list[str], first: int = 1) -> None:
        self._file, self._lines, self._first = file, lines, first
        code = next((line for line in lines if line.strip()[:1] not in ("", "#")), "")
        # Unlike removing the indent, this keeps columns and multi-line strings as they are.
        self._added = int(code[:1] in (" ", "\t"))
        try:
            with _filters_lock, warnings.catch_warnings(action="ignore"):
                tree = ast.parse("if True:\n" * self._added + "".join(lines))
        except SyntaxError as error:
            line = max((error.lineno or 1) - self._added, 1) + first - 1
            fail(error.msg, Place(file, line, error.offset or 1))
        except (RecursionError, MemoryError):
            longest = max(range(len(lines)), key=lambda at: len(lines[at]))
            fail("the script is nested too deeply", Place(file, first + longest, 1))
        except ValueError as error:
            fail(f"the script is not text: {error}", Place(file, first, 1))
        self.body = tree.body
        if self._added and isinstance(wrapper := tree.body[0], ast.If):
            self.body = wrapper.body + tree.body[1:]

    def place_of(self, node: ast.expr | ast.stmt | ast.arg) -> Place:
        at = node.lineno - self._added - 1
        line, column = self._lines[at], node.col_offset
        if not line.isascii():
            column = len(line.encode()[:column].decode())
        return Place(self._file, self._first + at, column + 1)


def read_text(text: str, file: str | None) -> Source:
    if len(text) > _MOST_CHARACTERS:
        raise ScriptError(
            f"the script has {len(text):,} characters; the most is {_MOST_CHARACTERS:,}"
        )
    return Source(*remember_source(text, file, "script"))


def read_function(function: FunctionType) -> tuple[Source, ast.FunctionDef]:
    code = function.__code__
    name, place = code.co_name, Place(code.co_filename, code.co_firstlineno, 1)
    if name == "<lambda>" or code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        fail("a script needs a plain `def`", place)
    try:
        source = Source(code.co_filename, *inspect.getsourcelines(code))
    except (SyntaxError, TokenError):
        fail(f"`{name}` has been edited since Python loaded it; reload its module", place)
    except OSError:
        advice = "put it in a file, or pass its text to T.from_source"
        fail(f"Python has no source for `{name}`; {advice}", place)
    node = next(iter(source.body), None)
    if not isinstance(node, ast.FunctionDef) or node.name != name:
        fail(f"`{name}` is no longer here; the file has changed since Python loaded it", place)
    if _was_edited(code) or _has_other_annotations(function, node):
        fail(f"`{name}` has been edited since Python loaded it; reload its module", place)
    if _may_have_other_local_types(function, node):
        fail(f"`{name}` may have been edited since Python loaded it; reload its module", place)
    return source, node


def _may_have_other_local_types(function: FunctionType, node: ast.FunctionDef) -> bool:
    """Python compiles nothing for a local's annotation, so only an earlier reading can tell."""
    code = function.__code__
    found = [ast.dump(each.annotation) for each in ast.walk(node) if type(each) is ast.AnnAssign]
    # Equal code from a reloaded module is another object.
    if id(code) not in _local_types:
        if found and _is_newer_than_module(code.co_filename, function.__globals__):
            return True
        _local_types[id(code)] = found
        weakref.finalize(code, _local_types.pop, id(code), None)
    return _local_types[id(code)] != found


def _is_newer_than_module(file: str, module: Mapping[str, Any]) -> bool:
    """The main script was read at the start, and any other module as its bytecode was cached."""
    if not isinstance(module.get("__loader__"), SourceFileLoader):
        return False
    try:
        if module.get("__name__") == "__main__":
            return _STARTED < os.stat(file).st_mtime <= time.time()
        cached = module.get("__cached__") or ""
        is_current = not sys.dont_write_bytecode and os.access(os.path.dirname(cached), os.W_OK)
        loaded = max(_STARTED, os.stat(cached).st_mtime)
        return is_current and loaded < os.stat(file).st_mtime <= time.time()
    except OSError:
        return False


def _has_other_annotations(function: FunctionType, node: ast.FunctionDef) -> bool:
    """Those that Python has left as text are read from the file."""
    if not function.__code__.co_flags & __future__.annotations.compiler_flag:
        return False
    return any(
        ast.dump(ast.parse(text, mode="eval").body) != ast.dump(each.annotation)
        for each in node.args.posonlyargs + node.args.args
        if each.annotation and isinstance(text := function.__annotations__.get(each.arg), str)
    )


def _was_edited(loaded: CodeType) -> bool:
    """Python keeps no text, so this compiles what the file holds now."""
    file = loaded.co_filename
    # A notebook's cell is in no file, and its entry has no time of modification.
    is_cell = (*linecache.cache.get(file, ()), None, None)[1] is None
    if is_cell or not os.path.isfile(file) or os.stat(file).st_ctime < _STARTED:
        return False
    # pytest compiles its own form of each `assert`.
    if any(name.startswith("@py") for name in loaded.co_varnames):
        return False
    flags = loaded.co_flags & __future__.annotations.compiler_flag
    return loaded not in _compile_functions(file, "".join(linecache.getlines(file)), flags)


@lru_cache(maxsize=4)
def _compile_functions(file: str, text: str, flags: int) -> list[CodeType]:
    try:
        with _filters_lock, warnings.catch_warnings(action="ignore"):
            found = [compile(text, file, "exec", flags, dont_inherit=True)]
    except (SyntaxError, ValueError):
        return []
    for code in found:
        found += [each for each in code.co_consts if isinstance(each, CodeType)]
    return found


def find_variables(function: FunctionType) -> Mapping[str, Any]:
    """The variables around `function`, as Python would resolve them."""
    captured = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        try:
            captured[name] = cell.cell_contents
        except ValueError:
            continue
    # A name that only annotations use is in no closure, so ask the frames that enclose the code.
    frames = list(_enclosing_frames(function))
    functions = [frame.f_locals for frame in frames if _is_function(frame)]
    classes = [frame.f_locals for frame in frames if not _is_function(frame)]
    return ChainMap(captured, *functions, function.__globals__, *classes)


def find_members(function: FunctionType) -> Mapping[str, Any]:
    """What the class whose body is defining `function` has so far."""
    frame = next(_enclosing_frames(function), None)
    if frame is None or _is_function(frame) or frame.f_locals is frame.f_globals:
        return {}
    return frame.f_locals


def _enclosing_frames(function: FunctionType) -> Iterator[FrameType]:
    """Those still running whose code has that of `function` in it, from the inside out."""
    inner, frame = function.__code__, inspect.currentframe()
    while frame is not None:
        if any(constant is inner for constant in frame.f_code.co_consts):
            inner = frame.f_code
            yield frame
        frame = frame.f_back


def _is_function(frame: FrameType) -> bool:
    return bool(frame.f_code.co_flags & inspect.CO_OPTIMIZED)


def find_builtin(name: str) -> Any:
    return getattr(builtins, name, None)
