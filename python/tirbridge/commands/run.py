"""`tirbridge run`."""

import io
import os
from argparse import Namespace
from urllib.parse import quote

import numpy as np

import tirbridge as tb
from tirbridge.commands.arguments import CallArguments, assign
from tirbridge.commands.programs import find_same_file, load_callable
from tirbridge.runtime.arrays import Array
from tirbridge.runtime.calls import Parameter
from tirbridge.runtime.files import is_file_in_folder, write_together
from tirbridge.runtime.model_files import weights_path


def _choose_files(call: CallArguments, options: Namespace) -> dict[str, str]:
    """Where each output goes. Every refusal comes before the first is written."""
    outputs = [Parameter(name, "", True, True) for name in call.output_names]
    is_folder = len(options.output) == 1 and os.path.isdir(options.output[0])
    folder, named = (options.output[0], []) if is_folder else ("", options.output)
    files = {e.name: os.path.join(folder, quote(e.name, safe="") + ".npy") for e in outputs}
    files |= assign(named, outputs, "output")
    weights = None if isinstance(call.compiled, tb.Kernel) else weights_path(options.file)
    places: dict[str, str] = {}
    for name, path in files.items():
        real = os.path.realpath(path)
        if find_same_file(path, [options.file, options.trace, options.database, weights]):
            raise tb.Error(f"{path} holds the program; write `{name}` to another file with -o")
        if find_same_file(path, call.files) and not options.overwrite:
            raise tb.Error(f"{path} is an input; add -o {name}=FILE.npy, or --overwrite")
        if not is_file_in_folder(path):
            raise tb.Error(f"cannot write `{name}` to {path!r}, which is not a file in a folder")
        if (other := places.setdefault(real, name)) != name:
            raise tb.Error(f"`{other}` and `{name}` would both be written to {path}")
    return files


def _to_npy(array: Array) -> bytes:
    stream = io.BytesIO()
    np.save(stream, array, allow_pickle=False)
    return stream.getvalue()


def main(options: Namespace) -> None:
    call = CallArguments(load_callable(options), options, needs_inputs=True)
    files = _choose_files(call, options)
    outputs = dict(zip(call.output_names, call()))
    write_together((files[name], _to_npy(array)) for name, array in outputs.items())
    for name, array in outputs.items():
        print(f"{name}: {array.dtype} {array.shape} -> {files[name]}")
