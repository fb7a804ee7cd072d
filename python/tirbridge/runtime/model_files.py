"""An exported model: a library, and its weights in a safetensors file beside it.

The library's manifest holds the program. The weights' metadata holds what may differ between models
of one program, and the checksum of the library that they belong to.
"""

import ctypes
import json
import os
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

from tirbridge.errors import CompileError, Error
from tirbridge.runtime.arrays import Array, numpy_type
from tirbridge.runtime.calls import address_of
from tirbridge.runtime.files import write_together
from tirbridge.runtime.library import LibraryFile, load_library, read_manifest, write_model_manifest
from tirbridge.runtime.loader import OpenLibrary
from tirbridge.runtime.programs import (
    KernelCall,
    ModelBuffer,
    ModelProgram,
    ShapedBuffer,
    SizeCheck,
)
from tirbridge.runtime.slabs import Slab
from tirbridge.runtime.stages import STAGE_PREFIX, StageCode
from tirbridge.runtime.tables import Table
from tirbridge.runtime.threads import size_pool

_KEY = "tirbridge model"


def describe_model(target: str, program: ModelProgram, table: Table, symbols: Sequence[str]) -> str:
    """The manifest. It keeps the table, since that is read by the runtime in the library."""
    calls = [
        [kernel, [{"view": a} if isinstance(a, ShapedBuffer) else a for a in arguments], *rest]
        for kernel, arguments, *rest in program.calls
    ]
    fields = program._asdict() | {"calls": calls}
    return write_model_manifest(target, {"program": fields, "table": table, "symbols": symbols})


def _read_program(fields: Any) -> ModelProgram:
    def view(buffer: int, shape: Any) -> ShapedBuffer:
        return ShapedBuffer(buffer, tuple(shape))

    def call(kernel: int, arguments: Any, writes: Any, label: str) -> KernelCall:
        read = (view(*each["view"]) if isinstance(each, dict) else each for each in arguments)
        return KernelCall(kernel, tuple(read), tuple(writes), label)

    return ModelProgram(
        tuple(ModelBuffer(name, dtype, tuple(shape)) for name, dtype, shape in fields["buffers"]),
        tuple(fields["inputs"]),
        tuple(fields["weights"]),
        tuple(view(*each) for each in fields["results"]),
        tuple(call(*each) for each in fields["calls"]),
        tuple(SizeCheck(*each) for each in fields["checks"]),
    )


class _ModelLibrary(StageCode):
    def __init__(self, library: OpenLibrary, target: str, fields: Any) -> None:
        self._library, self.target, self._table = library, target, Table(*fields["table"])
        self._symbols = dict(zip(self._table.kernels, fields["symbols"]))

    @property
    def runtime(self) -> ctypes.CDLL:
        return self._library.runtime

    def tabulate(self, program: ModelProgram) -> Table:
        return self._table

    def link(self, kernels: Sequence[int]) -> list[int]:
        size_pool(self.runtime)
        return [address_of(self.runtime[STAGE_PREFIX + self._symbols[each]]) for each in kernels]

    def library(self, program: ModelProgram) -> bytes:
        return self._library.data


def weights_path(library: str) -> str:
    return library.removesuffix(".so") + ".safetensors"


def _name_weights(program: ModelProgram) -> list[str]:
    names = {"__metadata__": None}
    for at in program.weights:
        name = program.buffers[at].name.encode(errors="replace").decode()
        while name in names:
            name += f".{at}"
        names[name] = None
    return list(names)[1:]


def _checksum(notes: str, arrays: Sequence[Array]) -> str:
    checksum = zlib.crc32(notes.encode())
    for array in arrays:
        checksum = zlib.crc32(f"{array.dtype.name}{array.shape}".encode(), checksum)
        checksum = zlib.crc32(array.reshape(-1).view("uint8").data, checksum)
    return f"{checksum:08x}"


def _may_replace(path: str) -> bool:
    """A checkpoint is often called `model.safetensors` too, and its owner has not named it here."""
    if not os.path.isfile(path):
        return True
    with open(path, "rb") as file:
        size = int.from_bytes(file.read(8), "little")
        return not size or f'"{_KEY}":'.encode() in file.read(min(size, 2**27))


def write_model(
    path: str,
    program: ModelProgram,
    code: StageCode,
    arrays: Sequence[Array],
    notes: Mapping[str, Any],
) -> None:
    from safetensors.numpy import save_file

    if path.endswith((".o", ".safetensors")):
        raise CompileError(f"a model is exported as a library, such as model.so, and not as {path}")
    if not _may_replace(beside := weights_path(path)):
        raise FileExistsError(
            f"the weights would replace {beside}, which tirbridge did not write; "
            "export under another name"
        )
    library = code.library(program)
    text = json.dumps({"library": read_manifest(path, library)["checksum"], **notes})
    metadata = {_KEY: text, "checksum": _checksum(text, arrays)}
    tensors = dict(zip(_name_weights(program), arrays))

    def save(draft: str) -> None:
        from safetensors import SafetensorError

        try:
            save_file(tensors, draft, metadata)
        except SafetensorError as error:
            raise Error(f"cannot write {beside}: {error}") from None

    write_together([(path, library), (beside, save)])


def _read_weights(file: LibraryFile, program: ModelProgram) -> tuple[list[Array], dict[str, Any]]:
    from safetensors import SafetensorError, safe_open

    path = weights_path(file.name)
    if not os.path.isfile(path):
        raise Error(f"{file.name} needs its weights, and there is no {path}")
    try:
        with safe_open(path, "numpy", backend="pread") as stored:
            metadata = stored.metadata() or {}
            notes = json.loads(text := metadata.get(_KEY, "{}"))
            if notes.get("library") != file.manifest["checksum"]:
                raise Error(f"{path} holds the weights of another model than {file.name}")
            slab = Slab(buffers := [program.buffers[at] for at in program.weights])
            # safetensors asks NumPy for each type by its name.
            for buffer in buffers:
                numpy_type(buffer.dtype)
            arrays = [slab.copy(stored.get_tensor(name)) for name in _name_weights(program)]
    except (SafetensorError, AttributeError, TypeError, ValueError) as error:
        raise Error(f"{path} is damaged or cut short: {error!s:.200}") from None
    if _checksum(text, arrays) != metadata.get("checksum"):
        raise Error(f"{path} is damaged: its contents do not match their checksum")
    return arrays, notes


def open_model(file: LibraryFile) -> tuple[ModelProgram, StageCode, list[Array], dict[str, Any]]:
    fields = file.manifest["model"]
    program = _read_program(fields["program"])
    arrays, notes = _read_weights(file, program)
    code = _ModelLibrary(load_library(file), file.manifest["target"], fields)
    return program, code, arrays, notes
