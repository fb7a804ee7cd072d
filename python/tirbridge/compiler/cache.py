"""Keeps compiled code on disk: what it is keyed on, and what an entry holds.

A hit imports only this and `driver`, so neither may import the analysis or the schedule.
"""

import ast
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

from mlir import _mlir_libs, ir

from tirbridge import _native
from tirbridge.compiler import cache_store
from tirbridge.compiler.machine_code import CudaCode, MachineCode, stamp
from tirbridge.compiler.options import Options
from tirbridge.compiler.simulated import SimulatedCode
from tirbridge.errors import warn_caller
from tirbridge.ir.constants import with_digests
from tirbridge.ir.locations import find_place, read_line
from tirbridge.runtime.calls import Packing, Parameter, Signature
from tirbridge.target.target import Target

Compiled = tuple[MachineCode | SimulatedCode, Mapping[str, Signature]]

_PACKAGE = os.path.dirname(os.path.dirname(__file__))


def load_or_build(
    modules: Sequence[ir.Module],
    target: Target,
    options: Options,
    build: Callable[[list[str]], Compiled],
    extra: object = None,
) -> Compiled:
    """What `build` gives, which may depend only on the other arguments.

    `build` adds its warnings to the list that it is given, so that a hit can repeat them.
    """
    notes: list[str] = []
    try:
        if options.dump_ir or (folder := cache_store.find_folder()) is None:
            return build(notes)
        key = make_key(modules, (target._in_full(), tuple(options), extra), has_places=True)
        if parts := cache_store.read(folder, key):
            functions, saved_notes, places = ast.literal_eval(parts[0].decode())
            signatures = {each[0]: signature_from_literal(*each) for each in functions}
            is_current = not saved_notes or places == digest_places(modules)
            if is_current and (code := _restore(parts[1:], target, signatures)):
                notes += saved_notes
                return code, signatures
        places = digest_places(modules)
        code, made = build(notes)
        if is_compiler_unchanged():
            # A literal and not JSON, whose import would add a quarter to the time of a hit.
            facts = ascii([list(map(signature_to_literal, made.values())), notes, places])
            cache_store.write(folder, key, [facts.encode(), *code.save()])
        return code, made
    finally:
        for note in notes:
            warn_caller(note)


def make_key(modules: Sequence[ir.Module], facts: object, has_places: bool) -> bytes:
    """For what this build of the compiler makes of `modules`, given `facts`."""
    ours = cache_store.FORMAT_VERSION, os.geteuid(), _first_build()
    digests = [cache_store.digest(ascii((ours, facts)).encode())]
    for module in modules:
        text = with_digests(module.operation).get_asm(
            binary=True,
            print_generic_op_form=True,
            assume_verified=True,
            enable_debug_info=has_places,
        )
        digests.append(cache_store.digest(text))
    return cache_store.digest(b"".join(digests))


def digest_places(modules: Sequence[ir.Module]) -> str:
    """Warnings quote lines, so they last only while the source is the same."""
    lines = []

    def visit(op: ir.Operation) -> ir.WalkResult:
        if place := find_place(op.location):
            lines.append((place, read_line(place.file, place.line)))
        return ir.WalkResult.ADVANCE

    for module in modules:
        module.operation.walk(visit)
    return cache_store.digest(ascii(lines).encode()).hex()


def _list_files(folder: str) -> Iterator[str]:
    for entry in os.scandir(folder):
        if entry.name.endswith((".py", ".so")):
            yield entry.path
        elif entry.name != "__pycache__" and entry.is_dir(follow_symlinks=False):
            yield from _list_files(entry.path)


def _describe_build() -> str:
    """An editable install keeps its version through every change, so files are what counts."""
    folders = {_PACKAGE, os.path.dirname(_native.__file__), os.path.dirname(_mlir_libs.__file__)}
    files = sorted(path for folder in folders for path in _list_files(folder))
    return "\n".join(map(stamp, files))


_first_build = cache(_describe_build)


def is_compiler_unchanged() -> bool:
    """A process that outlives an upgrade must not file its code as the new compiler's."""
    try:
        with open("/proc/self/maps", "rb") as maps:
            is_replaced = b"/libTirbridge.so (deleted)" in maps.read()
        return not is_replaced and _describe_build() == _first_build()
    except OSError:
        return False


def signature_to_literal(signature: Signature) -> object:
    def plain(packing: Packing) -> object:
        # Infinity and NaN have no literal.
        text, shape, pad = packing
        return text, list(shape), [pad.hex()] if isinstance(pad, float) else pad

    packings = {key: list(map(plain, given)) for key, given in signature.packings.items()}
    parameters = list(map(tuple, signature.parameters))
    return signature.name, parameters, packings, signature.shapes, signature.strides


def signature_from_literal(
    name: str, parameters: Any, packings: Any, shapes: Any, strides: Any
) -> Signature:
    def packing(text: str, shape: list[int], pad: Any) -> Packing:
        return Packing(text, shape, float.fromhex(pad[0]) if isinstance(pad, list) else pad)

    stages = {key: [packing(*each) for each in given] for key, given in packings.items()}
    return Signature(name, [Parameter(*each) for each in parameters], stages, shapes, strides)


def _restore(
    parts: list[bytes], target: Target, signatures: Mapping[str, Signature]
) -> MachineCode | SimulatedCode | None:
    if target.kind == "gpusim":
        return SimulatedCode(parts[0], target, signatures)
    if target.kind != "cuda":
        return MachineCode.restore(parts, target)
    code = CudaCode.restore(parts, target)
    return None if code.has_other_libdevice() else code
