"""From the file that a command names to a module or a kernel. No file is ever executed."""

import ast
import os
import re
import sys
from argparse import Namespace
from collections.abc import Collection, Iterable

import tirbridge as tb
from tirbridge.commands.hints import check_without_rules, read_options

_MOST_BYTES = 256 << 20


def read_file(path: str) -> bytes:
    with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
        data = file.read(_MOST_BYTES + 1)
    if len(data) > _MOST_BYTES:
        raise tb.Error(f"{path} is larger than {_MOST_BYTES >> 20} MiB")
    return data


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
    if "Schedule" in callees and not (options.trace or options.auto or "database" in options):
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


def read_program(data: bytes, options: Namespace) -> "tb.Module":
    """The functions that `--function` leaves, after the `--trace` and then `--auto`."""
    from tirbridge.bridges.linalg import parse_any
    from tirbridge.ir.modules import BYTECODE_MAGIC

    path = options.file
    name = "<stdin>" if path == "-" else path
    if data.startswith(b"\x7fELF"):
        raise tb.Error(f"{name} is already compiled")
    has_def = not path.endswith(".mlir") and re.search(rb"(?:^|[\r\n\xbf])[ \t]*def\s", data)
    if (path.endswith(".py") or has_def) and not data.startswith(BYTECODE_MAGIC):
        module = _read_script(data, name, options)
    else:
        module = parse_any(data, name)
    if not module:
        raise tb.Error(f"{path} has no function")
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
    sch = tb.auto_schedule(
        module, options.target or "cpu", sizes=hints.sizes or None, constants=tuple(hints.constants)
    )
    if options.explain:
        print(sch.explain(), file=sys.stderr)
    return sch.mod


def compile_program(program: "tb.Module | tb.PrimFunc", options: Namespace) -> "tb.Kernel":
    return tb.compile(
        program,
        options.target or "cpu",
        debug=options.debug,
        check_bounds=not options.no_check_bounds,
        fast_math=options.fast_math,
    )


def load_kernel(options: Namespace) -> "tb.Kernel":
    """One function, of a program or of an exported library."""
    check_without_rules(options, is_called=True)
    data = read_file(options.file)
    if data.startswith(b"\x7fELF") or options.file.endswith(".so"):
        for option in ("trace", "auto", "target", "debug", "no-check-bounds", "fast-math"):
            if getattr(options, option.replace("-", "_")):
                raise tb.Error(f"{options.file} is already compiled, so --{option} cannot apply")
        kernel = tb.load(options.file)
        kernel = kernel[choose_function(kernel._signatures, options.function, options.file)]
    else:
        module = read_program(data, options)
        function = module[choose_function(module, options.function, options.file)]
        kernel = compile_program(function, options)
    set_threads(options)
    return kernel


def set_threads(options: Namespace) -> None:
    if options.threads is not None:
        try:
            tb.set_num_threads(options.threads)
        except ValueError as error:
            raise tb.Error(str(error)) from None
