"""From the file that a command names to a program, a kernel or a model. No script is executed."""

import ast
import os
import re
import sys
from argparse import Namespace
from collections.abc import Collection, Iterable
from typing import Any

import tirbridge as tb
from tirbridge.commands.hints import check_without_rules, read_options
from tirbridge.commands.models import (
    list_kernel_options,
    read_exported_program,
    refuse_kernel_options,
)

_MOST_BYTES, _MOST_MODEL_BYTES = 256 << 20, 2 << 30
_LIBRARY_MAGIC, _ARCHIVE_MAGIC = b"\x7fELF", b"PK\x03\x04"
_COMPILING_OPTIONS = (
    "trace",
    "auto",
    "database",
    "gpu",
    "target",
    "debug",
    "no-check-bounds",
    "fast-math",
    "remarks",
    "dump-ir",
)


def read_file(path: str, most: int = _MOST_BYTES, advice: str = "") -> bytes:
    with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
        # One large read would reserve that much memory.
        chunks, size = [], os.fstat(file.fileno()).st_size
        while size <= most and (chunk := file.read(1 << 24)):
            chunks.append(chunk)
            size = max(size, sum(map(len, chunks)))
    if size > most:
        raise tb.Error(f"{path} is larger than {most >> 20} MiB{advice}")
    return b"".join(chunks)


def _starts_with(path: str, magic: bytes) -> bool:
    """Only a plain file can be read twice."""
    if path == "-" or not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return file.read(len(magic)) == magic


def find_same_file(path: str, others: Iterable[str | None]) -> str | None:
    """The first of `others` that is the file `path`, under any name."""
    existing = (other for other in others if other and other != "-" and os.path.exists(other))
    return next((e for e in existing if os.path.exists(path) and os.path.samefile(path, e)), None)


def _read_script(data: bytes, name: str, options: Namespace) -> "tb.Module":
    from tirbridge.commands.script_files import select_statements
    from tirbridge.ir.locations import decode
    from tirbridge.script import entry
    from tirbridge.script.program import to_module
    from tirbridge.script.source import read_text

    source = read_text(decode(data, name), name)
    calls = (node for top in source.body for node in ast.walk(top) if isinstance(node, ast.Call))
    callees = {getattr(call.func, "attr", getattr(call.func, "id", "")) for call in calls}
    source.body = select_statements(source, options.function)
    module = to_module(entry.read_program(source, None, name), "compile")
    if "Schedule" in callees and not (options.trace or options.auto or "trials" in options):
        note = f"{name} is not executed, so its schedule is left out; pass that as a --trace"
        print(f"tirbridge: warning: {note}", file=sys.stderr)
    return module


def choose_function(names: Collection[str], wanted: str | None, file: str) -> str:
    if len(names) == 1 and wanted in (None, "main"):
        return next(iter(names))
    if (name := wanted or "main") in names:
        return name
    listed = ", ".join(names)
    if wanted:
        raise tb.Error(f"{file} has no function {wanted!r:.60}; it has {listed:.200}")
    raise tb.Error(f"{file} has the functions {listed:.200}; choose one with --function")


def read_program(options: Namespace, may_guess: bool = False) -> "tb.Module | tb.Graph":
    """A model's graph, or the functions that `--function` leaves, after `--trace` and `--auto`.

    With `may_guess`, linalg that holds weights is a model even without `--model`.
    """
    from tirbridge.bridges import linalg
    from tirbridge.ir.modules import BYTECODE_MAGIC, is_entry, isolate, symbol_of

    path = options.file
    name = "<stdin>" if path == "-" else path
    if path.endswith(".pt2") or _starts_with(path, _ARCHIVE_MAGIC):
        refuse_kernel_options(options)
        return read_exported_program(path)
    if path.endswith(".onnx"):
        raise tb.Error(f"{path}: ONNX is not supported; use a .pt2 file of torch.export, or linalg")
    if options.model:
        data = read_file(path, _MOST_MODEL_BYTES)
    else:
        data = read_file(path, advice="; a model may be larger, with --model")
    if data.startswith(_LIBRARY_MAGIC):
        raise tb.Error(f"{name} is already compiled")
    if data.startswith(_ARCHIVE_MAGIC):
        raise tb.Error("torch reads a .pt2 archive only from a file, so give its path")
    has_def = not path.endswith(".mlir") and re.search(rb"(?:^|[\r\n\xbf])[ \t]*def\s", data)
    if (path.endswith(".py") or has_def) and not data.startswith(BYTECODE_MAGIC):
        if options.model:
            raise tb.Error(f"{name} is a script, and --model is for linalg on tensors")
        return _schedule(_read_script(data, name, options), name, options)

    parsed = linalg.read_program(data, name)
    may_be_model = "trials" not in options and not list_kernel_options(options)
    is_graph = may_be_model and "tirbridge.interface" in parsed.operation.attributes
    looks_whole = may_be_model and linalg.holds_weights(parsed)
    if options.model or is_graph or (looks_whole and may_guess):
        refuse_kernel_options(options)
        if names := [symbol_of(op) for op in parsed.body.operations if is_entry(op)]:
            isolate(parsed, choose_function(names, options.function, name))
        return tb.Graph.from_linalg(parsed, filename=name)
    if looks_whole:
        note = f"{name} holds weights, and is compiled as one kernel; add --model for a model"
        print(f"tirbridge: warning: {note}", file=sys.stderr)
    return _schedule(linalg.to_functions(parsed, name), name, options)


def _schedule(module: "tb.Module", name: str, options: Namespace) -> "tb.Module":
    if "trials" not in options:
        check_without_rules(options, is_called="arguments" in options)
    if not module:
        raise tb.Error(f"{name} has no function")
    if options.function:
        chosen = choose_function(module, options.function, name)
        module = tb.Module({chosen: module[chosen]})
    if options.trace:
        schedule = tb.Schedule(module)
        try:
            tb.Trace.from_json(read_file(options.trace)).apply_to_schedule(schedule)
        except tb.ScheduleError as error:
            raise tb.Error(f"{options.trace}: {error}") from None
        module = schedule.mod
    if not options.auto:
        return module
    hints = read_options(options)
    target = options.target or "cpu"
    given: dict[str, Any] = {"sizes": hints.sizes or None, "constants": tuple(hints.constants)}
    if options.database is None:
        sch = tb.auto_schedule(module, target, **given)
    elif os.path.exists(options.database):
        given |= {"fast_math": options.fast_math, "gpu": options.gpu}
        sch = tb.tune(module, target, 0, options.database, **given)
    else:
        raise tb.Error(f"there is no tuning database {options.database}")
    if options.explain:
        print(sch.explain(), file=sys.stderr)
    return sch.mod


def compile_program(program: "tb.Module | tb.PrimFunc | tb.Graph", options: Namespace) -> Any:
    """A kernel, or a model for a graph."""
    target = options.target or "cpu"
    flags = {"check_bounds": not options.no_check_bounds, "fast_math": options.fast_math}
    for remark in tb.remarks(program, target, **flags) if options.remarks else ():
        print(f"tirbridge: remark: {remark}", file=sys.stderr)
    return tb.compile(
        program,
        target,
        debug=options.debug,
        profile=options.profile,
        dump_ir=options.dump_ir,
        **flags,
    )


def _load_library(options: Namespace) -> "tb.Kernel | tb.Model":
    for option in _COMPILING_OPTIONS:
        if getattr(options, option.replace("-", "_")):
            raise tb.Error(f"{options.file} is already compiled, so --{option} cannot apply")
    if options.profile:
        raise tb.Error(f"{options.file} is already compiled, and a profile needs its source")
    loaded = tb.load(options.file)
    if not isinstance(loaded, tb.Kernel):
        refuse_kernel_options(options)
        return loaded
    if options.model:
        raise tb.Error(f"{options.file} is a kernel, so --model cannot apply")
    check_without_rules(options, is_called=True)
    return loaded[choose_function(loaded._signatures, options.function, options.file)]


def load_callable(options: Namespace) -> "tb.Kernel | tb.Model":
    """A model, or one function, of a program or of an exported library."""
    if options.file.endswith(".so") or _starts_with(options.file, _LIBRARY_MAGIC):
        compiled = _load_library(options)
    else:
        program: tb.Module | tb.PrimFunc | tb.Graph = read_program(options, may_guess=True)
        if isinstance(program, tb.Module):
            program = program[choose_function(program, options.function, options.file)]
        compiled = compile_program(program, options)
    set_threads(options)
    return compiled


def set_threads(options: Namespace) -> None:
    if options.threads is not None:
        try:
            tb.set_num_threads(options.threads)
        except ValueError as error:
            raise tb.Error(str(error)) from None
