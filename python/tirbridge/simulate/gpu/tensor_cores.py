"""`ldmatrix` and `mma.sync`, with the elements in the lanes that the PTX manual gives them."""

from collections.abc import Sequence

import numpy as np
from mlir import ir

from tirbridge.ir.structure import name_of
from tirbridge.simulate.closures import refuse
from tirbridge.simulate.gpu.accesses import load_row
from tirbridge.simulate.gpu.code import DeviceFunction, Rules, Step
from tirbridge.simulate.gpu.threads import WARP, Threads, fail
from tirbridge.simulate.gpu.values import (
    Array,
    Scalar,
    Undefined,
    causes_of,
    first_true,
    numbers_of,
    numpy_type,
    spoil,
    spread,
    take,
)
from tirbridge.simulate.memory import View

RULES = Rules()

_PRODUCTS = (("f16", "f32"), ("bf16", "f32"), ("f16", "f16"))
_SIDE = 8
_GROUP, _MEMBER = np.divmod(np.arange(WARP)[:, None], 4)
_AT = np.arange(8)
# The row and the column of each element of each lane, in a product of 16 by 8 by 16.
_A = _GROUP + _AT // 2 % 2 * 8, _MEMBER * 2 + _AT % 2 + _AT // 4 * 8
_B = _MEMBER * 2 + _AT[:4] % 2 + _AT[:4] // 2 * 8, _GROUP + 0 * _AT[:4]
_C = _GROUP + _AT[:4] // 2 * 8, _MEMBER * 2 + _AT[:4] % 2

Place = tuple[Array, Array]


def _check_arrivals(op: ir.OpView, threads: Threads) -> None:
    """Threads are in order, so each 32 of those that pass are one warp."""
    first = threads.lanes - threads.numbers % WARP
    arrivals = np.bincount(first)[first]
    if (is_partial := arrivals != WARP).any():
        at, name = first_true(is_partial), name_of(op).removeprefix("nvgpu.")
        fault = f"only {arrivals[at]} of the {WARP} threads of its warp do"
        fail(f"divergent {name}: {threads.spell(at)} arrives here, but {fault}", (op, name))


def _by_warp(columns: Sequence[Array], count: int) -> Array:
    """Indexed by the warp, the lane and the element."""
    table = np.stack([spread(column, count) for column in columns], axis=1)
    return table.reshape(-1, WARP, len(columns))


def _by_element(numbers: Array, causes: Array | None) -> tuple[Scalar, ...]:
    """Undoes `_by_warp`."""
    columns = [numbers[..., at].flatten() for at in range(numbers.shape[-1])]
    if causes is None:
        return tuple(columns)
    return tuple(spoil(column, causes[..., at].flatten()) for at, column in enumerate(columns))


def _has_garbage(*vectors: Sequence[Scalar]) -> bool:
    return any(isinstance(each, Undefined) for vector in vectors for each in vector)


@RULES.add("nvgpu.ldmatrix")
def _load_matrices(code: DeviceFunction, op: ir.OpView) -> Step:
    tiles = op.attributes["numTiles"].value
    if list(op.result.type.shape) != [tiles, 2]:
        refuse(op, "the simulator runs `ldmatrix` only on elements of 16 bits")
    at = np.arange(2 * tiles)
    row, column = _GROUP + 0 * at, _MEMBER * 2 + at % 2
    if op.attributes["transpose"].value:
        row, column = column, row
    row = row + at // 2 * _SIDE

    def run(threads: Threads, view: View, *indices: Scalar) -> tuple[Scalar, ...]:
        _check_arrivals(op, threads)
        # Each of the first lanes gives the address of a row.
        chosen = (threads.numbers % WARP < tiles * _SIDE).nonzero()[0]
        rows = load_row(op, take(view, chosen), take(indices, chosen), _SIDE, threads.only(chosen))

        def deal(columns: Sequence[Array]) -> Array:
            table = np.stack([spread(each, len(chosen)) for each in columns], axis=1)
            return np.asarray(table.reshape(-1, tiles * _SIDE, _SIDE)[:, row, column])

        causes = deal(list(map(causes_of, rows))) if _has_garbage(rows) else None
        return _by_element(deal(list(map(numbers_of, rows))), causes)

    return code.simple(op, run)


def _assemble(columns: Sequence[Array], place: Place, count: int) -> Array:
    """The matrix of each warp."""
    table = _by_warp(columns, count)
    matrix = np.empty((len(table), *(axis.max() + 1 for axis in place)), table.dtype)
    matrix[:, place[0], place[1]] = table
    return matrix


@RULES.add("nvgpu.mma.sync")
def _multiply(code: DeviceFunction, op: ir.OpView) -> Step:
    shape = [size.value for size in op.attributes["mmaShape"]]
    inputs, sums = (str(op.operands[at].type.element_type) for at in (0, 2))
    if shape != [16, 8, 16] or (inputs, sums) not in _PRODUCTS:
        refuse(op, "the simulator runs `mma.sync` only as m16n8k16, on f16 or bf16")
    dtype = numpy_type(op.result.type)

    def run(threads: Threads, *fragments: Sequence[Scalar]) -> tuple[Scalar, ...]:
        _check_arrivals(op, threads)
        pairs = list(zip(fragments, (_A, _B, _C)))
        a, b, c = (
            _assemble(list(map(numbers_of, each)), place, threads.count).astype(np.float64)
            for each, place in pairs
        )
        # PTX leaves the order and the rounding of the sum open. This rounds once.
        numbers = (np.einsum("wik,wkj->wij", a, b) + c).astype(dtype)[:, _C[0], _C[1]]
        if not _has_garbage(*fragments):
            return _by_element(numbers, None)
        a, b, c = (
            _assemble(list(map(causes_of, each)), place, threads.count) for each, place in pairs
        )
        causes = np.maximum(np.maximum(a.max(2, keepdims=True), b.max(1, keepdims=True)), c)
        return _by_element(numbers, causes[:, _C[0], _C[1]])

    return code.simple(op, run)
