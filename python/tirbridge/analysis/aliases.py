"""From a view to the buffer that it names, and from its indices to that buffer's."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from mlir import ir

from tirbridge.analysis.expr import ZERO, Expr, perhaps
from tirbridge.analysis.footprints import Footprint, delinearize, linearize
from tirbridge.analysis.reader import Reader
from tirbridge.ir.attributes import axes_of, groups_of, kept_axes
from tirbridge.ir.dtypes import bits_of, bytes_of
from tirbridge.ir.ops import Role
from tirbridge.ir.structure import (
    collect,
    is_argument,
    is_buffer,
    is_dense,
    is_mutable_global,
    is_parameter,
    is_view,
    name_of,
    ops_in,
    origin_of,
    owner_of,
    role_of,
)

_CASTS = ("memref.cast", "memref.memory_space_cast", "memref.assume_alignment")


def buffers_among(values: ir.OpOperandList | ir.OpResultList) -> list[ir.Value]:
    """Those without a rank too."""
    kinds = ir.MemRefType | ir.UnrankedMemRefType
    return [value for value in values if isinstance(value.type, kinds)]


def is_root(buffer: ir.Value) -> bool:
    """Whether no other value of the function names this memory, but for views of `buffer`."""
    if is_argument(buffer):
        return is_parameter(buffer)
    return role_of(owner_of(buffer)) is Role.ALLOCATION and not is_mutable_global(buffer)


def module_of(op: ir.OpView) -> ir.Operation:
    parent = op.operation
    while parent.parent is not None and parent.name != "builtin.module":
        parent = parent.parent
    return parent


class Aliases:
    """The buffers that the values of one function may name."""

    def __init__(self, function: ir.OpView, read: Reader) -> None:
        self._function, self._read = function, read

    @cached_property
    def globals(self) -> dict[str, ir.Value]:
        """One value of the module stands for each global that is not constant."""
        ops = reversed(collect(module_of(self._function), "memref.get_global"))
        found = (op for op in ops if is_mutable_global(op.result))
        return {op.attributes["name"].value: op.result for op in found}

    @cached_property
    def escaped(self) -> list[ir.Value]:
        """The buffers whose address is kept where it cannot be followed."""
        leaked = []
        for op in ops_in(self._function):
            if name_of(op) == "memref.store":
                leaked += buffers_among(op.operands)[:-1]
            elif role_of(op) is Role.UNKNOWN and len(op.results) > len(buffers_among(op.results)):
                leaked += buffers_among(op.operands)
        return list(dict.fromkeys(root for each in leaked for root in self._trace(each)[0]))

    def _trace(self, start: ir.Value) -> tuple[list[ir.Value], bool]:
        """The buffers that may flow to `start`, and whether they do so unchanged."""
        roots, pending, is_unchanged = [], [start], True
        for value in pending:
            op = owner_of(value)
            if is_root(value):
                roots.append(value)
                continue
            if is_mutable_global(value):
                roots.append(self.globals[op.attributes["name"].value])
                continue
            role = role_of(op)
            is_unchanged &= role in (Role.PURE, Role.LOOP, Role.BRANCH)
            if role in (Role.CALL, Role.UNKNOWN, Role.ACCESS):
                roots += [value] * is_buffer(value) + list(self.globals.values())
            ends = [body.operations[-1] for each in op.regions for body in each if body.operations]
            for source in (v for each in (op, *ends) for v in buffers_among(each.operands)):
                if source not in pending:
                    pending.append(source)
        return list(dict.fromkeys(filter(is_buffer, roots))), is_unchanged

    def resolve(self, footprint: Footprint) -> Iterator[Footprint]:
        """The same elements, in each buffer that they may lie in."""
        while is_view(footprint.buffer):
            footprint = self._to_source(footprint, owner_of(footprint.buffer))
        origin = footprint.buffer
        roots, is_unchanged = self._trace(origin)
        if is_root(origin) or is_mutable_global(origin):
            yield from (replace(footprint, buffer=root) for root in roots)
            return
        for root in roots if is_unchanged else dict.fromkeys(roots + self.escaped):
            is_alike = (is_unchanged or root == origin) and root.type == origin.type
            indices = footprint.indices if is_alike else None
            own = replace(footprint, buffer=root, indices=indices, is_ambiguous=True)
            yield own.only_if(perhaps())

    def _to_source(self, footprint: Footprint, op: ir.OpView) -> Footprint:
        name, source, read = name_of(op), op.operands[0], self._read
        if name in ("memref.reinterpret_cast", "memref.extract_strided_metadata"):
            return self._from_base(footprint, op)
        if footprint.indices is None or not is_buffer(source):
            return replace(footprint, buffer=source, indices=None)
        given = list(footprint.indices)
        if name in _CASTS:
            indices = given
        elif name == "memref.subview":
            indices, _, steps = read.window(op)
            for axis, index in zip(kept_axes(op), given):
                indices[axis] += index * steps[axis]
        elif name == "memref.transpose":
            order = axes_of(op.attributes["permutation"])
            indices = [given[order.index(axis)] for axis in range(len(given))]
        elif name == "memref.expand_shape":
            shape = read.shape(op.result)
            indices = [linearize(_pick(given, each), _pick(shape, each)) for each in groups_of(op)]
        elif name == "memref.collapse_shape":
            shape, pairs = read.shape(source), zip(given, groups_of(op))
            indices = [at for index, each in pairs for at in delinearize(index, _pick(shape, each))]
            indices = indices or [ZERO] * len(shape)
        elif name == "memref.reshape":
            indices = delinearize(linearize(given, read.shape(op.result)), read.shape(source))
        elif bits_of(_element(op.result)) in (8, 16, 32, 64):
            width = bytes_of(_element(op.result))
            footprint, (byte,) = footprint.spread([width])
            element = linearize(given, read.shape(op.result))
            indices = [read.expr(op.operands[1]) + element * width + byte]
        else:
            return replace(footprint, buffer=source, indices=None)
        return replace(footprint, buffer=source, indices=tuple(indices))

    def _from_base(self, footprint: Footprint, op: ir.OpView) -> Footprint:
        """These two views count from the start of the allocation, whatever their source is."""
        origin = origin_of(op.operands[0])
        is_flat = is_buffer(origin) and is_dense(origin) and is_root(origin)
        if footprint.indices is None or not is_flat or _element(origin) != _element(op.results[0]):
            return replace(footprint, buffer=origin, indices=None)
        position = ZERO
        if name_of(op) == "memref.reinterpret_cast":
            (offset,), _, strides = self._read.window(op)
            position = sum(map(Expr.__mul__, footprint.indices, strides), offset)
        indices = delinearize(position, self._read.shape(origin))
        return replace(footprint, buffer=origin, indices=tuple(indices))


def _pick(items: list[Expr], positions: list[int]) -> list[Expr]:
    return [items[at] for at in positions]


def _element(buffer: ir.Value) -> ir.Type:
    return buffer.type.element_type
