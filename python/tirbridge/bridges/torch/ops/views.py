"""Views and copies. A tensor here is a value without strides, so the two are the same."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import sympy
import torch

from tirbridge.bridges.torch.builder import Indices, LinalgBuilder
from tirbridge.bridges.torch.emitter import TensorValue
from tirbridge.bridges.torch.ops.axes import replaced
from tirbridge.bridges.torch.ops.table import borrow, lowers, require
from tirbridge.bridges.torch.scalars import INDEX, guarded, maximum, minimum, scalar, where, width
from tirbridge.bridges.torch.sizes import Shape, Size, is_known, is_static, larger, plain, smaller


@lowers("alias alias_copy clone detach detach_copy lift_fresh lift_fresh_copy prims.view_of")
@lowers("prims.convert_element_type")
def _same(b: LinalgBuilder, x: TensorValue, *_: Any, **__: Any) -> TensorValue:
    return x


@lowers("_to_copy")
def _to_copy(b: LinalgBuilder, x: TensorValue, pin_memory: bool, **_: Any) -> TensorValue:
    require(not pin_memory, "it pins memory")
    return x


@lowers("view view_copy _unsafe_view unsqueeze unsqueeze_copy")
@lowers("prims.squeeze prims.split_dim prims.reshape prims.collapse_view")
def _reshape(b: LinalgBuilder, x: TensorValue, *_: Any) -> TensorValue:
    return b.reshape(x, b.out.shape)


@lowers("squeeze squeeze.dim squeeze.dims squeeze_copy squeeze_copy.dim squeeze_copy.dims")
def _squeeze(b: LinalgBuilder, x: TensorValue, dims: int | list[int] | None = None) -> TensorValue:
    """Tracing takes a symbolic size not to be 1, but an exported program records no such guard."""
    listed = range(x.rank) if dims is None else [dims] if isinstance(dims, int) else dims
    for dim in (dim % x.rank for dim in listed if x.rank):
        if not is_static(x.shape[dim]) and dim not in x.units:
            message = f"`squeeze` was traced to keep dimension {dim}, so its size must not be 1"
            b.check(scalar(x.shape[dim]) != 1, message)
    return b.reshape(x, b.out.shape)


@lowers("view.dtype view_copy.dtype")
def _reinterpret(b: LinalgBuilder, x: TensorValue, dtype: Any) -> Any:
    """The bytes of an element are in little-endian order."""
    if x.dtype is torch.bool:
        x = b.cast(x, torch.uint8)
    wanted = torch.uint8 if dtype is torch.bool else dtype
    old, new = width(x.dtype), width(wanted)
    source, target = getattr(torch, f"uint{old}"), getattr(torch, f"uint{new}")

    def element(*i: Any) -> Any:
        if old == new:
            return x[i].bitcast(wanted)
        if old > new:
            whole = x[replaced(i, -1, i[-1] // (old // new))].bitcast(source)
            return (whole >> (i[-1] % (old // new) * new).to(source)).to(target).bitcast(wanted)
        parts = (x[replaced(i, -1, i[-1] * (new // old) + at)] for at in range(new // old))
        shifted = (part.bitcast(source).to(target) << at * old for at, part in enumerate(parts))
        return scalar(sum(shifted)).bitcast(wanted)

    return b.compute(b.out.shape, element)


@lowers("permute permute_copy prims.transpose")
def _permute(b: LinalgBuilder, x: TensorValue, dims: Sequence[int]) -> Any:
    if (order := [dim % x.rank for dim in dims]) == sorted(order):
        return x
    return b.compute(b.out.shape, lambda *i: x[[i[order.index(dim)] for dim in range(x.rank)]])


@lowers("transpose.int transpose_copy.int t t_copy")
def _transpose(b: LinalgBuilder, x: TensorValue, first: int = 0, second: int = -1) -> Any:
    if x.rank < 2:
        return x
    return _permute(b, x, replaced(replaced(range(x.rank), first, second), second, first))


@lowers("expand expand_copy")
def _expand(b: LinalgBuilder, x: TensorValue, *_: Any, **__: Any) -> Any:
    return x if x.shape == b.out.shape else b.compute(b.out.shape, lambda *i: x.at(i))


lowers("copy fill.Tensor")(lambda b, old, new, *_: _expand(b, new))


@lowers("prims.broadcast_in_dim")
def _broadcast_in_dim(b: LinalgBuilder, x: TensorValue, shape: Shape, dims: list[int]) -> Any:
    return b.compute(b.out.shape, lambda *i: x.at([i[dim] for dim in dims]))


def _wrapped(index: Size, size: Size) -> Size:
    """A negative index counts from the end."""
    if is_known(index >= 0) or is_known(index < 0):
        return index if is_known(index >= 0) else plain(index + size)
    return sympy.Piecewise((index + size, index < 0), (index, True))


def _start_of(start: Size, end: Size, step: Size, size: Size, length: Size) -> Size:
    """Where a slice of that length begins, without a clamp if that can be avoided."""
    if start is None or start == 0:
        return 0
    if step == 1 and (end is None or end == size or is_known(end >= 2**62)):
        return plain(size - length)
    start = _wrapped(start, size)
    start = start if is_known(start >= 0) else larger(start, 0)
    return start if is_known(length > 0) or is_known(start <= size) else smaller(start, size)


def _part(
    b: LinalgBuilder, x: TensorValue, dim: int, start: Size, size: Size, step: Size = 1
) -> TensorValue:
    if start == 0 and size == x.shape[dim]:
        return x
    starts, steps = (
        replaced([0] * x.rank, dim, start),
        replaced([1] * x.rank, dim, 1 if size == 1 else step),
    )
    return b.slice(x, starts, replaced(x.shape, dim, size), steps)


@lowers("slice.Tensor slice_copy.Tensor")
def _slice(
    b: LinalgBuilder, x: TensorValue, dim: int, start: Size, end: Size, step: Size
) -> TensorValue:
    length = b.out.shape[dim]
    return _part(b, x, dim, _start_of(start, end, step, x.shape[dim], length), length, step)


borrow("narrow_copy")


@lowers("select.int select_copy.int")
def _select(b: LinalgBuilder, x: TensorValue, dim: int, index: Size) -> TensorValue:
    return b.reshape(_part(b, x, dim, _wrapped(index, x.shape[dim]), 1), b.out.shape)


@lowers("split_with_sizes split_with_sizes_copy unsafe_split_with_sizes")
@lowers("split.Tensor split_copy.Tensor unsafe_split.Tensor")
def _split(b: LinalgBuilder, x: TensorValue, _: Any, dim: int) -> list[TensorValue]:
    sizes = [each.shape[dim] for each in b.out]
    return [_part(b, x, dim, *each) for each in zip(accumulate(sizes, initial=0), sizes)]


@lowers("unbind.int unbind_copy.int")
def _unbind(b: LinalgBuilder, x: TensorValue, dim: int) -> list[TensorValue]:
    return [b.reshape(_part(b, x, dim, at, 1), each.shape) for at, each in enumerate(b.out)]


@lowers("slice_scatter")
def _slice_scatter(
    b: LinalgBuilder, x: TensorValue, new: TensorValue, dim: int, start: Size, end: Size, step: Size
) -> TensorValue:
    require(new.rank == x.rank, "its source has another rank")
    if new.shape == x.shape:
        return new
    start = _start_of(start, end, step, x.shape[dim], new.shape[dim])
    starts, steps = (
        replaced([0] * x.rank, dim, start),
        replaced([1] * x.rank, dim, 1 if new.shape[dim] == 1 else step),
    )
    return b.with_slice(x, b.cast(new, x.dtype), starts, steps)


@lowers("select_scatter")
def _select_scatter(
    b: LinalgBuilder, x: TensorValue, new: TensorValue, dim: int, index: Size
) -> TensorValue:
    row = b.reshape(b.cast(new, x.dtype), replaced(x.shape, dim, 1))
    return b.with_slice(x, row, replaced([0] * x.rank, dim, _wrapped(index, x.shape[dim])))


@lowers("cat")
def _cat(b: LinalgBuilder, parts: list[TensorValue], dim: int) -> TensorValue:
    if 0 in b.out.shape:
        return b.empty(b.out.shape, b.out.dtype)
    # A part of shape (0,) is allowed beside parts of any rank.
    kept = [b.cast(x, b.out.dtype) for x in parts if 0 not in x.shape and x.rank == b.out.rank]
    kept = [b.with_shape(x, replaced(b.out.shape, dim, x.shape[dim])) for x in kept]
    return b.concat(kept, dim % b.out.rank) if len(kept) > 1 else kept[0]


@lowers("flip prims.rev")
def _flip(b: LinalgBuilder, x: TensorValue, dims: list[int]) -> Any:
    flipped = {dim % max(x.rank, 1) for dim in dims}
    return b.compute(
        x.shape,
        lambda *i: x[[x.shape[dim] - 1 - at if dim in flipped else at for dim, at in enumerate(i)]],
    )


@lowers("repeat")
def _repeat(b: LinalgBuilder, x: TensorValue, counts: Shape) -> Any:
    # With a loop for the copies of each dimension, no index needs a division.
    new = len(counts) - x.rank
    shape = [*counts[:new], *(each for pair in zip(counts[new:], x.shape) for each in pair)]
    return b.reshape(b.compute(shape, lambda *i: x[i[new + 1 :: 2]]), b.out.shape)


@lowers("roll")
def _roll(b: LinalgBuilder, x: TensorValue, shifts: Shape, dims: list[int]) -> Any:
    if 0 in x.shape or not x.rank:
        return x
    if not dims:
        return b.reshape(_roll(b, b.reshape(x, [sympy.prod(x.shape)]), shifts, [0]), x.shape)

    def element(*i: Any) -> Any:
        at = list(i)
        for dim, shift in zip(dims, shifts):
            at[dim] = (at[dim] - shift) % x.shape[dim]
        return x[at]

    return b.compute(x.shape, element)


@lowers("diagonal diagonal_copy")
def _diagonal(b: LinalgBuilder, x: TensorValue, offset: int, row: int, column: int) -> Any:
    def element(*i: Any) -> Any:
        others = iter(i)
        own = {row % x.rank: i[-1] + max(-offset, 0), column % x.rank: i[-1] + max(offset, 0)}
        return x[[own[dim] if dim in own else next(others) for dim in range(x.rank)]]

    return b.compute(b.out.shape, element)


@lowers("diagonal_scatter")
def _diagonal_scatter(
    b: LinalgBuilder, x: TensorValue, new: TensorValue, offset: int, row: int, column: int
) -> Any:
    def element(*i: Any) -> Any:
        others = [at for dim, at in enumerate(i) if dim not in (row % x.rank, column % x.rank)]
        value = new[[*others, i[row if offset >= 0 else column]]].to(x.dtype)
        return guarded(i[column] - i[row] == offset, value, x[i])

    return x if 0 in new.shape else b.compute(x.shape, element)


@lowers("tril")
def _tril(b: LinalgBuilder, x: TensorValue, diagonal: Size) -> Any:
    return b.compute(x.shape, lambda *i: where(i[-1] - i[-2] <= diagonal, x[i], scalar(0, x.dtype)))


@lowers("triu")
def _triu(b: LinalgBuilder, x: TensorValue, diagonal: Size) -> Any:
    return b.compute(x.shape, lambda *i: where(i[-1] - i[-2] >= diagonal, x[i], scalar(0, x.dtype)))


@lowers("unfold unfold_copy")
def _unfold(b: LinalgBuilder, x: TensorValue, dim: int, size: Size, step: Size) -> Any:
    if not x.rank:
        return _expand(b, x)
    return b.compute(b.out.shape, lambda *i: x[replaced(i[:-1], dim, i[:-1][dim] * step + i[-1])])


def _address(storage: TensorValue, i: Indices, strides: Shape, offset: Size) -> Any:
    require(storage.rank == 1 and offset is not None, "it depends on how its input is stored")
    return sum((at * stride for at, stride in zip(i, strides)), scalar(offset, INDEX))


@lowers("as_strided as_strided_copy")
def _as_strided(
    b: LinalgBuilder, x: TensorValue, shape: Shape, strides: Shape, offset: Size
) -> Any:
    """`x` stands for a whole storage."""
    return b.compute(b.out.shape, lambda *i: x[_address(x, i, strides, offset)])


@lowers("as_strided_scatter")
def _as_strided_scatter(
    b: LinalgBuilder, x: TensorValue, new: TensorValue, shape: Shape, strides: Shape, offset: Size
) -> Any:
    if 0 in new.shape:
        return x
    return b.loops(
        new.shape, x, lambda i, y: b.insert(y, [_address(x, i, strides, offset)], new[i])
    )


def _amounts(x: TensorValue, pad: Shape) -> tuple[list[Size], list[Size]]:
    """What is added before and after each dimension. torch lists them from the last."""
    rest = [0] * (x.rank - len(pad) // 2)
    return rest + list(pad[::2])[::-1], rest + list(pad[1::2])[::-1]


@lowers("constant_pad_nd")
def _constant_pad(b: LinalgBuilder, x: TensorValue, pad: Shape, value: Any) -> Any:
    low, high = _amounts(x, pad)
    if 0 in x.shape or 0 in b.out.shape:
        return b.full(b.out.shape, value, x.dtype)
    if all(is_known(amount >= 0) for amount in pad):
        return b.pad(x, low, high, value)

    def element(*i: Any) -> Any:
        at, is_inside = [index - amount for index, amount in zip(i, low)], scalar(True)
        for dim in range(x.rank - len(pad) // 2, x.rank):
            is_inside = is_inside & (at[dim] >= 0) & (at[dim] < x.shape[dim])
        return guarded(is_inside, x[at], scalar(value, x.dtype))

    return b.compute(b.out.shape, element)


def _pad_by(source: Any) -> Any:
    """`source(index, last)` gives the index that stands in for one which may be outside."""

    def lowering(b: LinalgBuilder, x: TensorValue, pad: Shape) -> Any:
        sides = list(zip(*_amounts(x, pad), x.shape))

        def element(*i: Any) -> Any:
            pairs = zip(i, sides)
            return x[
                [
                    at if low == high == 0 else source(at - low, size - 1)
                    for at, (low, high, size) in pairs
                ]
            ]

        return b.compute(b.out.shape, element)

    return lowering


lowers("reflection_pad1d reflection_pad2d reflection_pad3d")(
    _pad_by(lambda at, last: minimum(abs(at), 2 * last - at))
)
lowers("replication_pad1d replication_pad2d replication_pad3d")(
    _pad_by(lambda at, last: minimum(maximum(at, 0), last))
)
