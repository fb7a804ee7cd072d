"""`tirbridge compile`."""

import os
import sys
from argparse import Namespace

import tirbridge as tb
from tirbridge.commands.hints import check_without_rules
from tirbridge.commands.programs import compile_program, find_same_file, read_file, read_program
from tirbridge.runtime.files import write_atomically

_SUFFIXES = {
    ".py": "script",
    ".mlir": "mlir",
    ".ll": "llvm",
    ".s": "asm",
    "": "asm",
    ".ptx": "ptx",
    ".o": "object",
    ".so": "library",
}
_BINARIES = {"object": "an object", "library": "a library"}


def main(options: Namespace) -> None:
    output = options.output or "-"
    form = options.emit or _SUFFIXES.get(os.path.splitext(output)[1])
    if form is None:
        suffixes = ", ".join(filter(None, _SUFFIXES))
        raise tb.Error(f"cannot tell what to write to {output}; use {suffixes} or --emit")
    if form in _BINARIES and output == "-":
        raise tb.Error(f"{_BINARIES[form]} needs a file; name one with -o")
    if output != "-" and (same := find_same_file(output, [options.file, options.trace])):
        raise tb.Error(
            f"{output} is the {'input' if same == options.file else 'trace'}; write to another file"
        )
    check_without_rules(options, is_called=False)
    options.target = options.target or ("cuda" if form == "ptx" else "cpu")
    module = read_program(read_file(options.file), options)
    if form in ("tir", "script"):
        text = str(module) if form == "tir" else module.script()
    else:
        kernel = compile_program(module, options)
        if form in _BINARIES:
            kernel._export(output, is_object=form == "object")
            return
        try:
            text = kernel.source(form)
        except ValueError as error:
            raise tb.Error(str(error)) from None
    if output == "-":
        sys.stdout.buffer.write(text.encode())
        sys.stdout.flush()
    else:
        write_atomically(output, text.encode())
