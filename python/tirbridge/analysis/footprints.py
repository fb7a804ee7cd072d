"""The elements that one run of an op touches, in the indices of its own operands."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from mlir import ir

from tirbridge.analysis.expr import (
    TRUE,
    ZERO,
    Atom,
    Condition,
    Expr,
    all_of,
    less,
    perhaps,
    within,
)
from tirbridge.analysis.reader import Reader
from tirbridge.ir.attributes import axes_of, segments_of
from tirbridge.ir.ops import Effect, look_up
from tirbridge.ir.structure import is_buffer, name_of

Lane = tuple[Atom, Expr | None]
"""A variable that ranges within one run of an op, and its extent if it counts up from 0."""


@dataclass(frozen=True)
class Footprint:
    """The elements `indices` of `buffer`, for the values of `lanes` at which `condition` holds."""

    buffer: ir.Value
    effect: Effect
    is_write: bool
    indices: tuple[Expr, ...] | None = None
    """None if it may be anywhere in the allocation."""
    lanes: tuple[Lane, ...] = ()
    condition: Condition = TRUE
    is_ambiguous: bool = False
    """Whether the op is given one of several buffers, perhaps from an earlier iteration."""

    def only_if(self, test: Condition) -> "Footprint":
        return replace(self, condition=all_of([self.condition, test]))

    def spread(self, extents: Sequence[Expr | int]) -> tuple["Footprint", list[Expr]]:
        """This footprint with more lanes, and their variables."""
        lanes = [(new_lane(), ZERO + extent) for extent in extents]
        inside = all_of(within(lane.expr, 0, extent) for lane, extent in lanes)
        wider = replace(self, lanes=(*self.lanes, *lanes)).only_if(inside)
        return wider, [lane.expr for lane, _ in lanes]

    def everywhere(self, read: Reader) -> "Footprint":
        """Every element of the buffer, in place of `indices`."""
        if not is_buffer(self.buffer):
            return replace(self, indices=None)
        wider, point = self.spread(read.shape(self.buffer))
        return replace(wider, indices=tuple(point))


def new_lane() -> Atom:
    return Atom("lane", key=object(), name="lane")


def linearize(indices: Sequence[Expr], shape: Sequence[Expr]) -> Expr:
    total = ZERO
    for index, size in zip(indices, shape):
        total = total * size + index
    return total


def delinearize(position: Expr, shape: Sequence[Expr]) -> list[Expr]:
    """A position past the end leaves the first axis."""
    indices = []
    for size in reversed(shape[1:]):
        position, index = position // size, position % size
        indices.append(index)
    return [position, *reversed(indices)] if shape else []


def any_use(read: Reader, buffer: ir.Value) -> list[Footprint]:
    """What an op that is not known may do to a buffer."""
    effects = (Effect.READ, Effect.WRITE)
    uses = (Footprint(buffer, each, each is Effect.WRITE, condition=perhaps()) for each in effects)
    return [use.everywhere(read) for use in uses]


def footprints_of(read: Reader, op: ir.OpView) -> Iterator[Footprint]:
    """Those of an op that the table lists as an access, reads first."""
    for at, effect in look_up(name_of(op)).effects:
        buffer = op.operands[at]
        if not isinstance(buffer.type, ir.MemRefType | ir.UnrankedMemRefType):
            continue
        footprint = _locate(read, op, at, Footprint(buffer, effect, effect is Effect.WRITE))
        yield footprint
        if effect is Effect.ATOMIC:
            yield replace(footprint, is_write=True)


def _locate(read: Reader, op: ir.OpView, at: int, footprint: Footprint) -> Footprint:
    name, operands, buffer = name_of(op), list(op.operands), footprint.buffer
    if name == "memref.copy":
        return footprint.everywhere(read)
    rest = operands[at + 1 :]
    if name.startswith("affine."):
        return replace(footprint, indices=tuple(read.apply(op.attributes["map"].value, rest)))
    first = list(map(read.expr, rest[: buffer.type.rank]))
    footprint = replace(footprint, indices=tuple(first))
    if name == "tir.tile":
        extents = op.result.type.shape[:: -1 if "transposed" in op.attributes else 1]
        footprint, lanes = footprint.spread(extents)
        steps = [ZERO] * (len(first) - len(lanes)) + lanes
        return replace(footprint, indices=tuple(map(Expr.__add__, first, steps)))
    if name.startswith(("memref.", "tir.")):
        return footprint
    vector = (op.results[0] if op.results else operands[0 if at else -1]).type
    if vector == buffer.type.element_type and name in ("vector.load", "vector.store"):
        return footprint
    if isinstance(buffer.type.element_type, ir.VectorType) or vector.scalable:
        return replace(footprint, indices=None, condition=perhaps())
    footprint, lanes = footprint.spread(vector.shape)
    if name.startswith("vector.transfer"):
        return _transfer(read, op, footprint, lanes)
    if name not in ("vector.load", "vector.store"):
        footprint = footprint.only_if(read.mask(operands[-2], lanes))
    shape = read.shape(buffer)
    if name in ("vector.gather", "vector.scatter"):
        offset = read.lane(operands[-3], lanes)
        # The offsets count elements in memory, so they may run on into other rows.
        indices = delinearize(linearize(first, shape) + offset, shape)
    elif len(lanes) == 1 and first:
        indices = _run_on(first, lanes[0], vector.shape[0], buffer.type.shape)
    elif len(lanes) <= len(first):
        indices = list(map(Expr.__add__, first, [ZERO] * (len(first) - len(lanes)) + lanes))
    else:
        indices = first
    return replace(footprint, indices=tuple(indices))


def _run_on(first: list[Expr], lane: Expr, span: int, sizes: list[int]) -> list[Expr]:
    """A vector that is longer than a row goes on through the following rows."""
    *outer, last = first
    size = sizes[len(outer)]
    if not outer or size < 1 or span <= size:
        return [*outer, last + lane]
    return [*_run_on(outer, (last + lane) // size, -(-span // size), sizes), (last + lane) % size]


def _transfer(read: Reader, op: ir.OpView, footprint: Footprint, lanes: list[Expr]) -> Footprint:
    indices, shape = list(footprint.indices or ()), read.shape(footprint.buffer)
    axes = axes_of(op.attributes["permutation_map"])
    for lane, axis, in_bounds in zip(lanes, axes, op.attributes["in_bounds"]):
        if axis is not None:
            indices[axis] += lane
            if not in_bounds.value:
                footprint = footprint.only_if(less(indices[axis], shape[axis]))
    for mask in segments_of(op)[-1]:
        # A mask has the buffer's order of axes.
        order = sorted((axis, at) for at, axis in enumerate(axes) if axis is not None)
        footprint = footprint.only_if(read.mask(mask, [lanes[at] for _, at in order]))
    return replace(footprint, indices=tuple(indices))
