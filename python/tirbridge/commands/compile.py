"""`tirbridge compile`."""

import os
import sys
from argparse import Namespace

import tirbridge as tb
from tirbridge.commands.hints import read_options
from tirbridge.commands.models import explain
from tirbridge.commands.programs import compile_program, find_same_file, read_program
from tirbridge.runtime.files import write_atomically
from tirbridge.runtime.model_files import weights_path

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


def _export_model(graph: "tb.Graph", form: str, output: str, options: Namespace) -> None:
    if form != "library" and (options.emit or options.output or not options.explain):
        raise tb.Error("a model is written as a library or as linalg; use -o FILE.so or FILE.mlir")
    if options.size and not options.explain:
        raise tb.Error("a model is compiled for every size, so --size needs --explain")
    if form == "library" and find_same_file(weights_path(output), [options.file, options.database]):
        raise tb.Error(f"the weights would replace {options.file}; write to another file")
    model = compile_program(graph, options)
    if options.explain:
        explain(model, read_options(options).numbers)
    if form == "library":
        model.export(output)


def main(options: Namespace) -> None:
    output = options.output or "-"
    form = options.emit or _SUFFIXES.get(os.path.splitext(output)[1])
    if form is None:
        suffixes = ", ".join(filter(None, _SUFFIXES))
        raise tb.Error(f"cannot tell what to write to {output}; use {suffixes} or --emit")
    if form in _BINARIES and output == "-":
        raise tb.Error(f"{_BINARIES[form]} needs a file; name one with -o")
    if output != "-" and (
        same := find_same_file(output, [options.file, options.trace, options.database])
    ):
        raise tb.Error(
            f"{output} is the {'input' if same == options.file else 'trace'}; write to another file"
        )
    options.target = options.target or ("cuda" if form == "ptx" else "cpu")
    options.model |= form == "linalg"
    module = read_program(options)
    if not isinstance(module, tb.Module):
        is_text = form == "linalg" or (form == "mlir" and not options.emit)
        if not is_text:
            _export_model(module, form, output, options)
            return
        text = str(module)
    elif form in ("tir", "script"):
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
