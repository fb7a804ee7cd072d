"""Packs arrays into a layout, and unpacks them."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tirbridge.analysis.expr import ZERO, Expr, lift
from tirbridge.errors import LayoutError
from tirbridge.layout import proofs
from tirbridge.layout.algebra import (
    BaseMap,
    Simplifier,
    bounds,
    division,
    evaluate,
    positions_in,
    spell_tuple,
    variable,
)
from tirbridge.layout.digits import split, value_at
from tirbridge.layout.index import HIGHEST_RANK, count_of, describe
from tirbridge.runtime.arrays import Array, copy_on_threads, empty_aligned, view_as_numpy

Axes = tuple[int, ...]
Allocate = Callable[[Sequence[int], np.dtype[Any]], Array]

# Past this many strided copies, indexing is no slower.
_MOST_PIECES = 1024


class _Piece(NamedTuple):
    """A part of an array that is a strided view in both layouts."""

    start: list[int]
    counts: list[int]
    steps: list[tuple[int, int]]
    """For each count, a logical axis and the step along it."""
    offset: int
    strides: list[int]
    """For each count, the step in the flat physical array."""


class _CopyPlan:
    """How elements move between the logical array and the flat physical one."""

    def __init__(self, index_map: BaseMap, shape: tuple[int, ...], symbolic: Axes = ()) -> None:
        extents = [lift(extent) for extent in shape]
        proofs.check_injective(index_map, extents)
        new_shape = proofs.mapped_shape(index_map, extents, symbolic)
        self.shape, self.new_shape = shape, tuple(each.constant for each in new_shape)
        flat = ZERO
        for output, extent in zip(index_map._outputs, self.new_shape):
            flat = flat * extent + output
        self._flat = Simplifier(proofs.extents_of(extents))(flat)
        self._pieces = _cut(self._flat, shape) if all(shape) else []

    def move(self, logical: Array, physical: Array, packing: bool) -> None:
        logical, physical = _as_bits(logical), _as_bits(physical).reshape(-1)
        if self._pieces is None:
            if packing:
                physical[self._offsets()] = logical
            else:
                np.take(physical, self._offsets(), out=logical, mode="clip")
            return
        for piece in self._pieces:
            onwards: Any = (*(slice(start, None) for start in piece.start), ...)
            steps = [logical.strides[axis] * step for axis, step in piece.steps]
            strides = [stride * physical.strides[0] for stride in piece.strides]
            old = as_strided(logical[onwards], piece.counts, steps)
            new = as_strided(physical[piece.offset :], piece.counts, strides)
            copy_on_threads(*((new, old) if packing else (old, new)))

    def _offsets(self) -> Array:
        """Works out one period along each axis. Each further one adds a constant."""
        flat, inputs = self._flat, [variable(axis) for axis in range(len(self.shape))]
        tile = tuple(min(_period(flat, axis), n) for axis, n in enumerate(self.shape))
        sums = [flat, *(atom.operands[0] for atom in flat.atoms if atom.operands)]
        fits = all(abs(end) < 2**62 for each in sums for end in bounds(each, tile))
        grids = np.indices(tile, np.int64 if fits else object, sparse=True)
        offsets = np.broadcast_to(
            np.asarray(evaluate(flat, dict(zip(inputs, grids))), np.intp), tile
        )
        origin = dict.fromkeys(inputs, 0)
        for axis, period in reversed(list(enumerate(tile))):
            if period < self.shape[axis]:
                step = evaluate(flat, {**origin, inputs[axis]: period}) - evaluate(flat, origin)
                repeats, within = np.divmod(np.arange(self.shape[axis]), period)
                offsets = offsets.take(within, axis)
                offsets += (repeats * step).reshape(-1, *[1] * (len(tile) - axis - 1))
        return offsets


def _period(expr: Expr, axis: int) -> int:
    """A step along `axis` that changes `expr` by the same amount wherever it is taken."""
    divisions = filter(None, map(division, expr.terms))
    return math.lcm(*(_period(e, axis) * c for e, c in divisions if axis in positions_in(e)))


_plan = lru_cache(maxsize=128)(_CopyPlan)


def _cut(flat: Expr, shape: Sequence[int]) -> list[_Piece] | None:
    """Strided pieces that cover `shape`, if `flat` is linear in the digits of the indices."""
    if (axes := split(flat, len(shape))) is None:
        return None
    runs = [list(digits.boxes(extent)) for digits, extent in zip(axes, shape)]
    steps = [(axis, weight) for axis, digits in enumerate(axes) for weight in digits.weights]
    strides = [factor for digits in axes for factor in digits.factors]
    if math.prod(map(len, runs)) > _MOST_PIECES or len(steps) > HIGHEST_RANK:
        return None
    pieces = []
    for boxes in product(*runs):
        start = [first for first, _ in boxes]
        counts = [number for _, numbers in boxes for number in numbers]
        kept = [at for at, number in enumerate(counts) if number > 1]
        pieces.append(
            _Piece(
                start,
                [counts[at] for at in kept],
                [steps[at] for at in kept],
                value_at(flat, start),
                [strides[at] for at in kept],
            )
        )
    return pieces


def _as_bits(array: Array) -> Array:
    """NumPy copies its own types fastest, and cannot make strided views of some others."""
    return array.view(f"{'u' if array.itemsize in (1, 2, 4, 8) else 'V'}{array.itemsize}")


def read_array(value: Any) -> Array:
    torch = sys.modules.get("torch")
    try:
        if torch and isinstance(value, torch.Tensor):
            array = view_as_numpy(value.resolve_conj().resolve_neg())
        elif hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
            array = view_as_numpy(value)
        else:
            array = np.asarray(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        reason = str(error).partition("\n")[0]
        raise LayoutError(f"cannot read {describe(value)} as an array: {reason:.160}") from None
    if array.dtype.hasobject or array.dtype.kind in "SU":
        raise LayoutError(f"expected an array of numbers, but got {describe(value)}")
    return array


def allocate_aligned(shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
    try:
        return empty_aligned(shape, dtype)
    except (MemoryError, ValueError):
        raise LayoutError(
            f"an array of shape {spell_tuple(shape)} does not fit in memory"
        ) from None


def _convert(value: Any, dtype: np.dtype[Any]) -> Array:
    """`value` in `dtype`. Floats may round, but nothing else may be lost."""
    given = np.asarray(value)
    if given.dtype.kind in "biufV" + "c" * (dtype.kind == "c"):
        with np.errstate(all="ignore"):
            converted = given.astype(dtype)
            if "int" in dtype.name or dtype.kind == "b":
                kept = converted == given
            else:
                kept = np.isfinite(converted) | ~np.isfinite(given)
        if np.all(kept):
            return converted
        raise LayoutError(f"the pad_value {given[~kept].flat[0]} does not fit in {dtype}")
    raise LayoutError(f"the pad_value must be a number of type {dtype}, but got {describe(value)}")


def _call_pad(function: Any, places: Sequence[Array]) -> Any:
    if isinstance(function, BaseMap):
        if (function.ndim, len(function._outputs)) != (len(places), 1):
            raise LayoutError(f"the pad_value must map {count_of(len(places))} to one value")
        return evaluate(function._outputs[0], {variable(at): p for at, p in enumerate(places)})

    def call(*indices: Any) -> Any:
        value = function(*indices)
        return value[0] if isinstance(value, list | tuple) and len(value) == 1 else value

    try:
        return call(*places)
    except (TypeError, ValueError):
        # A function that branches, or calls `math`, takes one place at a time.
        try:
            return [call(*place) for place in zip(*(axis.tolist() for axis in places))]
        except TypeError as error:
            cause = f"the pad_value must be a function of {count_of(len(places))}"
            raise LayoutError(f"{cause} ({error!s:.120})") from None


def _pad(plan: _CopyPlan, result: Array, pad_value: Any) -> None:
    if not (callable(pad_value) or isinstance(pad_value, BaseMap)):
        value = _convert(pad_value, result.dtype)
        if value.ndim:
            raise LayoutError(f"the pad_value must be one number, but got {describe(pad_value)}")
        copy_on_threads(result, np.broadcast_to(value, result.shape))
        return
    is_padding = np.ones(plan.new_shape, bool)
    plan.move(np.broadcast_to(False, plan.shape), is_padding, packing=True)
    places = np.nonzero(is_padding) if is_padding.ndim else ()
    values = _convert(_call_pad(pad_value, places), result.dtype)
    if values.shape not in ((), (np.count_nonzero(is_padding),)):
        raise LayoutError("the pad_value must give one number for each place")
    result[places] = values


def pack(
    index_map: BaseMap,
    array: Any,
    pad_value: Any,
    symbolic: Axes = (),
    allocate: Allocate = allocate_aligned,
) -> Array:
    source = read_array(array)
    if source.ndim != index_map.ndim:
        takes = count_of(index_map.ndim)
        raise LayoutError(f"the map takes {takes}, but the array has shape {source.shape}")
    plan = _plan(index_map, source.shape, symbolic)
    result = allocate(plan.new_shape, source.dtype)
    if result.size > source.size:
        _pad(plan, result, pad_value)
    plan.move(source, result, packing=True)
    return result


def unpack(index_map: BaseMap, array: Any, shape: Sequence[int], symbolic: Axes = ()) -> Array:
    source, plan = read_array(array), _plan(index_map, tuple(shape), symbolic)
    if source.shape != plan.new_shape:
        raise LayoutError(
            f"the map takes the shape {plan.shape} to {plan.new_shape}, "
            f"but the array has shape {source.shape}"
        )
    result = allocate_aligned(shape, source.dtype)
    plan.move(result, source, packing=False)
    return result
