"""The host's side of a call: the interpreter runs it, with its buffers in device memory."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import cache, cached_property, partial
from typing import Any, NoReturn

import numpy as np
from mlir import ir

from tirbridge.ir.attributes import fill_in
from tirbridge.ir.ops import Role
from tirbridge.ir.signature import signature_of, strided_layout
from tirbridge.ir.structure import body_of, is_argument, is_buffer, name_of, owner_of, role_of
from tirbridge.runtime.calls import Signature
from tirbridge.simulate.arguments import span_of
from tirbridge.simulate.closures import Registers, Step, refuse
from tirbridge.simulate.gpu.kernels import DeviceKernel, kernel_of, may_write
from tirbridge.simulate.gpu.storage import DeviceBuffer, Label, Memory
from tirbridge.simulate.gpu.tensor_maps import TensorMap, encode
from tirbridge.simulate.gpu.threads import CallState, Geometry, Launch
from tirbridge.simulate.gpu.values import Array, numpy_type
from tirbridge.simulate.gpu.views import allocate, retype, view_of_global
from tirbridge.simulate.interpreter import Entry, Program
from tirbridge.simulate.memory import View

_CALL: ContextVar[CallState] = ContextVar("call")
# So few that the blocks of a persistent grid take several tiles each.
_MULTIPROCESSORS = 4


def _values_of(op: ir.OpView) -> list[ir.Value]:
    return [*op.operands, *op.results]


def _is_host_variable(buffer: ir.Value) -> bool:
    return not is_argument(buffer) and "tir.host" in owner_of(buffer).attributes


class _Host(Program):
    _runner = "simulator"

    @cached_property
    def _in_host_memory(self) -> set[Memory]:
        return set()

    def _touch(self, op: ir.OpView) -> NoReturn:
        refuse(op, f"this `{name_of(op)}` runs on the host, which cannot reach device memory")

    _tir_alloc = _memref_alloc = _memref_reshape = _touch

    def _step(self, op: ir.OpView) -> Step | None:
        if name_of(op) == "tir.tensor_map":
            return self._general(op, lambda _, *operands: (encode(op, *operands),))
        needs_memory = role_of(op) is Role.ACCESS or name_of(op) == "memref.alloca"
        if needs_memory and not all(map(_is_host_variable, filter(is_buffer, _values_of(op)))):
            self._touch(op)
        return super()._step(op)

    def _tir_multiprocessors(self, op: ir.OpView) -> Step:
        return self._general(op, lambda _: (_MULTIPROCESSORS,))

    def _memref_view(self, op: ir.OpView) -> Step:
        return self._general(op, lambda _, *operands: (retype(op, *operands),))

    def _gpu_alloc(self, op: ir.OpView) -> Step:
        value = op.results[0]

        def run(registers: Registers, *sizes: int) -> Sequence[View]:
            shape = [max(size, 0) for size in fill_in(value.type.shape, iter(sizes))]
            return (allocate(op, value, op.attributes, "global", shape, 1),)

        return self._general(op, run)

    def _gpu_dealloc(self, op: ir.OpView) -> Step:
        def run(registers: Registers, view: View) -> None:
            if view.data.memory.is_freed:
                refuse(op, f"`{view.name}` is freed twice")
            view.data.memory.is_freed = True

        return self._general(op, run)

    def _memref_get_global(self, op: ir.OpView) -> Step:
        view = view_of_global(op)
        self._in_host_memory.add(view.data.memory)
        return self._general(op, lambda _: (view,))

    def _gpu_memcpy(self, op: ir.OpView) -> Step:
        if op.results or any(strided_layout(each) for each in op.operands):
            refuse(op, "the simulator runs only synchronous copies of dense buffers")

        def run(registers: Registers, target: View, source: View) -> None:
            into, given = target.data.memory, source.data.memory
            if into.size != given.size or into in self._in_host_memory:
                refuse(op, f"`{source.name}` cannot be copied into `{target.name}`")
            into.bytes[: into.size] = given.bytes[: into.size]
            into.states = None if given.states is None else given.states.copy()

        return self._general(op, run)

    def _memref_extract_aligned_pointer_as_index(self, op: ir.OpView) -> Step:
        return self._general(op, lambda _, view: (view.data.address,))

    def _gpu_launch_func(self, op: ir.OpView) -> Step:
        segments = list(op.attributes["operandSegmentSizes"])
        if segments[0] or any(segments[7:10]) or segments[12]:
            refuse(op, "the simulator runs only synchronous launches, with no cluster size")
        # Most kernels come in two variants, of which a call launches one.
        prepare, first = cache(partial(DeviceKernel, kernel_of(op))), 6 + segments[10]

        def run(registers: Registers, *operands: Any) -> None:
            for buffer in (each.data for each in operands if isinstance(each, View | TensorMap)):
                name = buffer.label.name
                if buffer.memory.is_freed:
                    refuse(op, f"this kernel is given `{name}` after it is freed")
                if buffer.memory in self._in_host_memory:
                    refuse(op, f"this kernel is given `{name}`, which is in host memory")
            geometry = Geometry(operands[:3], operands[3:6])
            launch = Launch(geometry, sum(operands[6:first]), _CALL.get())
            prepare().launch(op, launch, operands[first:])

        return self._general(op, run)


class _Simulation(Entry):
    _program_type = _Host

    def __init__(self, op: ir.OpView, signature: Signature, arch: str) -> None:
        super().__init__(op, signature)
        self._arch = arch

    def _run(self, arrays: dict[int, Array], registers: Registers) -> None:
        outputs = []
        for at, array in arrays.items():
            name, _, _, is_written = self._signature.parameters[at]
            view, bits = registers[self._slots[at]], array.view(f"u{array.itemsize}")
            whole, before = bits, view.count_before()
            if at in self._layouts:
                whole = np.zeros(
                    before + span_of(view.shape, view.strides, view.offset), bits.dtype
                )
                _elements(whole, view)[...] = bits
            memory = Memory.of_argument(whole, is_written)
            memory.address = array.ctypes.data - (before + view.offset) * array.itemsize
            dtype = numpy_type(self._values[at].type)
            label = Label(name, "global", whole.shape)
            view.data = DeviceBuffer(label, memory, dtype, whole.size - before, before, before)
            outputs += [(bits, view)] if is_written else []
        token = _CALL.set(CallState(self._arch))
        try:
            self._program.run(registers)
        finally:
            _CALL.reset(token)
        for bits, view in outputs:
            bits[...] = _elements(view.data.memory.bytes.view(bits.dtype), view)


def _elements(memory: Array, view: View) -> Array:
    steps = [stride * memory.itemsize for stride in view.strides]
    first = view.count_before() + view.offset
    return np.lib.stride_tricks.as_strided(memory[first:], tuple(view.shape), steps)


def simulate(
    module: ir.Module, name: str, signature: Signature | None = None, arch: str = "sm_90"
) -> Callable[..., None]:
    """The function `name` of a module from `--tir-to-gpu`, as a callable that takes host arrays.

    `signature` is that of the function before it was lowered, if that is at hand.
    `arch` limits the shared memory of a launch.
    If a call raises `SimulationError`, its arguments are as they were.
    """
    function = ir.SymbolTable(module.operation)[name]
    # A handle to an op does not keep the module around it alive.
    function._owner = module
    if signature is None:
        pairs = zip(signature_of(function).parameters, body_of(function).arguments)
        parameters = [p._replace(is_written=p.is_buffer and may_write(v)) for p, v in pairs]
        signature = Signature(name, parameters)
    return _Simulation(function, signature, arch)
