"""Compiles the kernels of a model one at a time, and loads them together."""

import ast
import ctypes
import hashlib
import threading
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, Self

from mlir import ir

from tirbridge.compiler.cache import signature_from_literal, signature_to_literal
from tirbridge.compiler.machine_code import MachineCode
from tirbridge.compiler.options import Options
from tirbridge.compiler.simulated import SimulatedCode, SimulatedStage
from tirbridge.errors import CompileError, DeviceError
from tirbridge.ir.structure import body_of, is_buffer
from tirbridge.runtime.calls import Entry, Signature, address_of
from tirbridge.runtime.executor import StageCallback
from tirbridge.runtime.loader import shared_runtime
from tirbridge.runtime.programs import KernelCall, ModelProgram, ShapedBuffer
from tirbridge.runtime.stages import STAGE_PREFIX, StageCode
from tirbridge.runtime.tables import Table, build_table
from tirbridge.script.program import Module, to_module
from tirbridge.target.target import Target


class CompiledStage(NamedTuple):
    signature: Signature
    """Its name is a digest of the function, so that the kernels of a model can share a library."""
    shapes: Sequence[Sequence[int] | None]
    """That of each parameter, with -1 for a symbolic size, or `None` for a scalar."""
    code: bytes
    """An object file, or bytecode for the simulator."""
    notes: Sequence[str]
    """The warnings of the lowering."""

    def save(self) -> bytes:
        facts = signature_to_literal(self.signature), self.shapes, self.notes
        return ascii(facts).encode() + b"\n" + self.code

    @classmethod
    def restore(cls, data: bytes) -> Self:
        facts, _, code = data.partition(b"\n")
        signature, shapes, notes = ast.literal_eval(facts.decode())
        return cls(signature_from_literal(*signature), shapes, code, notes)


def compile_stage(function: object, target: Target, options: Options) -> CompiledStage:
    """Compile one `PrimFunc` or `Schedule`, and never through the cache."""
    from tirbridge.compiler.lowering import lay_out_and_link, lower_module

    (own,) = to_module(function, "compile").values()
    name = "kernel_" + hashlib.sha256(own.bytecode()).hexdigest()[:20]
    module, signatures = lay_out_and_link(Module({name: own}))
    laid_out = ir.SymbolTable(module.operation)[name]
    shapes = [
        [max(size, -1) for size in each.type.shape] if is_buffer(each) else None
        for each in body_of(laid_out).arguments
    ]
    # The simulator checks the arguments of any other function, and so the program's sizes too.
    if target.kind != "gpusim":
        laid_out.attributes["tir.stage"] = ir.UnitAttr.get(module.context)
    notes: list[str] = []
    code = lower_module(module, signatures, target, options, notes)
    data = code.object_code if isinstance(code, MachineCode) else code.save()[0]
    return CompiledStage(signatures[name], shapes, data, notes)


def load_stages(stages: Sequence[CompiledStage], target: Target) -> StageCode:
    """`KernelCall.kernel` numbers `stages`. Each is loaded when a model first needs it."""
    return (_SimulatedStages if target.kind == "gpusim" else _CompiledStages)(stages, target)


def _check_call(program: ModelProgram, call: KernelCall, stage: CompiledStage) -> None:
    """A stage trusts its arguments, so a program that does not fit it must never run."""

    def fits(argument: Any, dtype: str, is_written: bool, shape: Sequence[int] | None) -> bool:
        if not isinstance(argument, ShapedBuffer) or shape is None:
            return not isinstance(argument, ShapedBuffer) and shape is None and "float" not in dtype
        sizes = zip(shape, argument.shape)
        return (
            program.buffers[argument.buffer].dtype.lstrip("u") == dtype.lstrip("u")
            and (argument.buffer in call.writes or not is_written)
            and len(shape) == len(argument.shape)
            and all(own in (-1, given) for own, given in sizes if isinstance(given, int))
        )

    parameters, heading = stage.signature.parameters, f"the kernel of `{call.label}`"
    if len(call.arguments) != len(parameters):
        raise ValueError(f"{heading} takes {len(parameters)} arguments, not {len(call.arguments)}")
    for argument, (name, dtype, _, is_written), shape in zip(
        call.arguments, parameters, stage.shapes
    ):
        if name in stage.signature.strides or not fits(argument, dtype, is_written, shape):
            given = (
                program.buffers[argument.buffer] if isinstance(argument, ShapedBuffer) else "a size"
            )
            own = f"{'written ' * is_written}{dtype}{shape or ''}"
            raise ValueError(f"`{name}` of {heading} is {own}, but gets {argument} of {given}")


class _CompiledStages(StageCode):
    def __init__(self, stages: Sequence[CompiledStage], target: Target) -> None:
        self._stages, self._machine, self.target = tuple(stages), target, target._in_full()
        self._loaded: dict[str, tuple[int, object]] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self._stages, self._machine)

    @property
    def runtime(self) -> ctypes.CDLL:
        return shared_runtime()

    def tabulate(self, program: ModelProgram) -> Table:
        for call in program.calls:
            _check_call(program, call, self._stages[call.kernel])
        return build_table(program, self.target)

    def link(self, kernels: Sequence[int]) -> list[int]:
        if reason := self._machine.missing_here():
            raise DeviceError(f"cannot run a model compiled for {str(self._machine)!r}: {reason}")
        stages = [self._stages[each] for each in kernels]
        for stage in stages:
            if stage.signature.name not in self._loaded:
                self._loaded.setdefault(stage.signature.name, self._load(stage))
        return [self._loaded[stage.signature.name][0] for stage in stages]

    def _load(self, stage: CompiledStage) -> tuple[int, object]:
        """Its address, and what keeps that valid."""
        code = MachineCode.restore([b"", stage.code], self._machine)
        return code.address_of(STAGE_PREFIX + stage.signature.name), code

    def library(self, program: ModelProgram) -> bytes:
        from tirbridge.compiler.linker import MODEL_EXPORTS, link_library
        from tirbridge.compiler.machine_code import emit_manifest
        from tirbridge.runtime.model_files import describe_model

        if reason := self._machine._foreign_here():
            raise CompileError(f"a library needs the runtime of the model's architecture: {reason}")
        table = build_table(program, self.target)
        stages = [self._stages[each] for each in table.kernels]
        manifest = describe_model(self.target, program, table, [s.signature.name for s in stages])
        objects = {stage.signature.name: stage.code for stage in stages}
        symbols = [*MODEL_EXPORTS, *(STAGE_PREFIX + name for name in objects)]
        return link_library([*objects.values(), emit_manifest(manifest, [self._machine])], symbols)


class _SimulatedStages(_CompiledStages):
    def __init__(self, stages: Sequence[CompiledStage], target: Target) -> None:
        super().__init__(stages, target)
        # An exception cannot pass through the executor, so each thread keeps its own aside.
        self._failure = threading.local()

    def _load(self, stage: CompiledStage) -> tuple[int, object]:
        code = SimulatedCode(stage.code, self._machine, {stage.signature.name: stage.signature})
        simulated, failure = SimulatedStage(code, stage.signature.name), self._failure

        def run(slots: Any) -> bool:
            try:
                simulated(slots)
            except BaseException as error:
                failure.error = error
                return False
            return True

        callback = StageCallback(run)
        return address_of(callback), callback

    def wrap(self, entry: Entry) -> Entry:
        return partial(self._call, entry)

    def _call(self, entry: Entry, *arguments: object) -> None:
        try:
            entry(*arguments)
        except RuntimeError as error:
            raise vars(self._failure).pop("error", error) from None

    def library(self, program: ModelProgram) -> bytes:
        raise CompileError('a model for "gpusim" cannot be exported; compile it for "cuda"')
