"""What the commands do for a whole model that they do not for a kernel."""

import logging
import re
import sys
import warnings
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from logging.handlers import BufferingHandler
from typing import Any
from zipfile import BadZipFile, ZipFile

import tirbridge as tb
from tirbridge.commands.hints import read_options
from tirbridge.runtime.calls import Signature
from tirbridge.runtime.nesting import Slot


def list_kernel_options(options: Namespace) -> list[str]:
    given = {
        "--trace": options.trace,
        "--auto": options.auto,
        "--database": options.database,
        "--gpu": options.gpu,
        "--constant": options.constant,
        "--remarks": getattr(options, "remarks", None),
        "--dump-ir": getattr(options, "dump_ir", None),
        "a range in --size": read_options(options).ranges,
    }
    return [what for what, is_given in given.items() if is_given]


def refuse_kernel_options(options: Namespace) -> None:
    if "trials" in options:
        raise tb.Error(f"{options.file} is a model, and only a kernel can be tuned")
    for what in list_kernel_options(options):
        raise tb.Error(f"{what} is for a kernel; a model is always scheduled by the rules")


def read_exported_program(path: str) -> "tb.Graph":
    try:
        with ZipFile(path) as archive:
            entries = archive.infolist()
    except BadZipFile:
        entries = []
    # A cut archive may still end with one that it holds.
    if not entries or entries[0].header_offset:
        raise tb.Error(f"{path} is not a .pt2 archive, or is cut short")
    if any(entry.filename.endswith("/data.pkl") for entry in entries):
        raise tb.Error(f"{path} is a checkpoint or TorchScript; save it with `torch.export.save`")
    if not find_spec("torch"):
        raise tb.Error(f"reading {path} needs torch; install it, or run an exported model")
    return tb.Graph.from_torch(_load_program(path))


def _load_program(path: str, imported: tuple[str, ...] = ()) -> Any:
    """A class among its inputs or results is known to torch once its module is imported."""
    import torch

    # It logs a long traceback for each format that it tries, and raises an error with no cause.
    logger, log = logging.getLogger("torch.export"), BufferingHandler(sys.maxsize)
    logger.handlers, logger.propagate = [log], False
    # torch warns of its own use of what it has deprecated.
    warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)
    with open(path, "rb") as file:
        try:
            return torch.export.load(file)
        except Exception as error:
            causes = (each.exc_info[1] for each in log.buffer if each.exc_info)
            cause = str(next(causes, error)).strip().partition("\n")[0]
    missing = re.match(r"Deserializing (transformers\.[\w.]+)\.\w+ in pytree", cause)
    if missing and missing[1] not in imported:
        with suppress(ImportError):
            import_module(missing[1])
            return _load_program(path, (*imported, missing[1]))
    raise tb.Error(f"torch {torch.__version__} cannot load {path}: {cause:.200}")


def signature_of(model: "tb.Model") -> Signature:
    """The flat inputs alone, since a model allocates its results."""
    program = model.program
    buffers = [program.buffers[each] for each in program.inputs if isinstance(each, int)]
    return model._runner.inputs._replace(shapes={each.name: each.shape for each in buffers})


def _list_keys(tree: Any, path: str) -> Iterator[tuple[int, str]]:
    if isinstance(tree, Slot):
        yield tree.number, path
    elif isinstance(tree, dict):
        for key, branch in tree.items():
            yield from _list_keys(branch, f"{path}.{key}" if path else str(key))
    elif isinstance(tree, tuple | list):
        for at, branch in enumerate(tree):
            yield from _list_keys(branch, path and f"{path}.{at}")


def name_results(model: "tb.Model") -> list[str]:
    """A result in a dict is named by its keys, and any other is `out`, `out_1` and so on."""
    keys, names = dict(_list_keys(model._interface.result, "")), list[str]()
    for at in range(len(model.program.results)):
        name = keys.get(at) or (f"out_{at}" if at else "out")
        while name in names:
            name += f"_{at}"
        names.append(name)
    return names


def explain(model: "tb.Model", sizes: Mapping[str, int]) -> None:
    try:
        print(model.explain(sizes), file=sys.stderr)
    except ValueError as error:
        raise tb.Error(str(error)) from None
