"""Hopper's warpgroup products, with the descriptors and the fragments of the PTX manual."""

from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, NoReturn

import ml_dtypes
import numpy as np
from mlir import ir

from tirbridge.simulate.closures import Registers, refuse
from tirbridge.simulate.gpu.addresses import CHUNK, load_chunks, swizzle
from tirbridge.simulate.gpu.clusters import DONE, WARPGROUP, Cluster, Engine, Unit, cluster_of
from tirbridge.simulate.gpu.code import DeviceFunction, Rules, Step
from tirbridge.simulate.gpu.threads import WARP, Threads, fail
from tirbridge.simulate.gpu.values import (
    Array,
    InFlight,
    Scalar,
    Undefined,
    causes_of,
    compute,
    numbers_of,
    numpy_type,
    spoil,
)

RULES = Rules()

_M, _K_BYTES, _MOST_N = 64, 32, 256
_TYPES = {
    "f16": np.dtype("f2"),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "tf32": np.dtype("f4"),
    "s8": np.dtype("i1"),
    "u8": np.dtype("u1"),
    "e4m3": np.dtype(ml_dtypes.float8_e4m3fn),
    "e5m2": np.dtype(ml_dtypes.float8_e5m2),
}
_MIXED = ({"s8", "u8"}, {"e4m3", "e5m2"})
# A descriptor has the start, the leading offset and the stride offset, each in 14 bits that count
# chunks, then a base offset and the code of its swizzle.
_FIELD, _SHIFTS, _BASE_SHIFT, _SWIZZLE_SHIFT = 2**14 - 1, (0, 16, 32), 49, 62
_DEFINED_BITS = sum(_FIELD << shift for shift in _SHIFTS) | 7 << _BASE_SHIFT | 3 << _SWIZZLE_SHIFT
_SPANS = (CHUNK, 128, 64, 32)
_TF32_DROPPED_BITS = 13

Matrix = tuple[Array, Array | None]
"""Numbers, and their causes if any is garbage."""


@cache
def fragment_places(count: int) -> tuple[Array, Array]:
    """The row and the column of each of `count` elements in each thread, for the sums and for A."""
    warp, lane = np.divmod(np.arange(WARPGROUP), WARP)
    at = np.arange(count)[:, None]
    return warp * 16 + lane // 4 + at // 2 % 2 * 8, at // 4 * 8 + lane % 4 * 2 + at % 2


@lru_cache(maxsize=1024)
def chunk_addresses(descriptor: int, rows: int, is_transposed: bool) -> Array:
    """Where an operand with `rows` along M or N lies: by row and then K, or by K and then row."""
    start, leading, stride = ((descriptor >> shift & _FIELD) * CHUNK for shift in _SHIFTS)
    span = _SPANS[descriptor >> _SWIZZLE_SHIFT]
    if not is_transposed:
        row, k = np.ogrid[:rows, : _K_BYTES // CHUNK]
        offsets = row % 8 * span + row // 8 * stride + k * (leading if span == CHUNK else CHUNK)
    else:
        k, chunk = np.ogrid[: _K_BYTES // 2, : rows // 8]
        along_rows, along_k = (stride, leading) if span == CHUNK else (leading, stride)
        atom, within = np.divmod(chunk, span // CHUNK)
        offsets = k % 8 * span + k // 8 * along_k + atom * along_rows + within * CHUNK
    return swizzle(start + offsets.ravel(), span)


def _read_descriptor(op: ir.OpView, operand: Scalar, threads: Threads) -> int:
    numbers = threads.use(operand, op)
    descriptor = int(numbers[0]) % 2**64
    start, span = (descriptor & _FIELD) * CHUNK, _SPANS[descriptor >> _SWIZZLE_SHIFT]
    if (numbers != numbers[0]).any():
        fault = "but others of its warpgroup give another"
    elif descriptor & ~_DEFINED_BITS:
        fault = "which sets bits that have no meaning"
    elif descriptor >> _BASE_SHIFT & 7:
        fault = "but the simulator has no base offsets"
    elif start % (8 * span) >= 128:
        fault = f"which starts {start % (8 * span)} bytes into its swizzle with no base offset"
    else:
        return descriptor
    fail(f"bad descriptor: {threads.spell(0)} gives {descriptor:#018x}, {fault}", (op, "wgmma"))


@dataclass
class _FlyingSums(InFlight):
    op: ir.OpView
    warpgroup: "_Warpgroup"
    group: int
    matrix: Matrix
    is_taken: bool = False
    """Whether a later product accumulates in the same registers."""

    @property
    def is_complete(self) -> bool:
        return self.group < self.warpgroup.completed

    def reject(self, user: ir.OpView, threads: Threads) -> NoReturn:
        when = "before a wait covers their group"
        if self.is_complete:
            when = "with no `tir.pin` after their wait"
        if self.is_taken:
            when = "after another has taken their registers"
        fault = f"{threads.spell(0)} uses the sums of a wgmma {when}"
        fail(f"sums in flight: {fault}", (self.op, "wgmma"), (user, "use"))


class _Warpgroup(Unit):
    def __init__(self, threads: Threads) -> None:
        self.threads, self.agent = threads, cluster_of(threads).add_agent("wgmma")
        self.committed = self.completed = 0
        """These count groups."""
        self.flying: list[tuple[int, int, ir.OpView]] = []
        """The group, the time and the op of each product."""
        self.fenced: Registers | None = None
        """The registers as they were at the last fence."""

    def check_fenced(self, op: ir.OpView, vector: tuple[Scalar, ...], what: str) -> None:
        fault = "issues its first wgmma with no `wgmma.fence` before it"
        if self.fenced is not None:
            vectors = [each for each in self.fenced if type(each) is tuple]
            if any(each is vector for each in vectors):
                return
            # Regrouping the elements of vectors moves no register.
            older = {id(each) for group in (self.fenced, *vectors) for each in group}
            if older.issuperset(map(id, vector)):
                return
            fault = f"sets {what} of a wgmma after its last `wgmma.fence`"
        fail(f"missing fence: {self.threads.spell(0)} {fault}", (op, "wgmma"))

    def check_end(self) -> None:
        for _, _, op in self.flying:
            fail(f"early exit: {self.threads.spell(0)} ends with a wgmma in flight", (op, "wgmma"))


def agent_of_warpgroup(cluster: Cluster, first_lane: int) -> int | None:
    unit = cluster.units.get(("warpgroup", first_lane))
    return unit.agent if isinstance(unit, _Warpgroup) else None


def _warpgroup_of(op: ir.OpView, threads: Threads) -> _Warpgroup:
    """No task has the threads of two warpgroups."""
    if threads.count != WARPGROUP:
        fault = f"only {threads.count} of the {WARPGROUP} threads of its warpgroup do"
        fail(f"divergent wgmma: {threads.spell(0)} arrives here, but {fault}", (op, "here"))
    key = "warpgroup", int(threads.lanes[0])
    return cluster_of(threads).unit(key, lambda: _Warpgroup(threads))


def _assemble(vector: tuple[Scalar, ...]) -> Matrix:
    def place(columns: list[Array]) -> Array:
        matrix = np.empty((_M, 2 * len(vector)), columns[0].dtype)
        table = np.empty((len(vector), WARPGROUP), matrix.dtype)
        for at, column in enumerate(columns):
            table[at] = column
        matrix[fragment_places(len(vector))] = table
        return matrix

    has_garbage = any(isinstance(each, Undefined) for each in vector)
    causes = place(list(map(causes_of, vector))) if has_garbage else None
    return place(list(map(numbers_of, vector))), causes


def _deal(matrix: Matrix) -> tuple[Scalar, ...]:
    numbers, causes = matrix
    places = fragment_places(numbers.shape[1] // 2)
    if causes is None:
        return tuple(numbers[places])
    return tuple(map(spoil, numbers[places], causes[places]))


def _load(op: ir.OpView, side: str, descriptor: int, rows: int, engine: Engine) -> Matrix:
    """Indexed by M or N, and then by K."""
    kind, is_transposed = op.attributes[f"{side}_type"].value, f"transposes_{side}" in op.attributes
    value = load_chunks(op, chunk_addresses(descriptor, rows, is_transposed), _TYPES[kind], engine)

    def arrange(flat: Array) -> Array:
        return flat.reshape(-1, rows).T if is_transposed else flat.reshape(rows, -1)

    numbers = numbers_of(value)
    if kind == "tf32":
        numbers = (numbers.view("i4") >> _TF32_DROPPED_BITS << _TF32_DROPPED_BITS).view("f4")
    return arrange(numbers), arrange(value.causes) if isinstance(value, Undefined) else None


def _accumulate(a: Matrix, b: Matrix, c: Matrix) -> Matrix:
    """PTX leaves the order and the rounding of the sum open. This rounds once."""
    total = a[0].astype(np.float64) @ b[0].astype(np.float64).T + c[0]
    numbers = (total.astype(np.int64) if c[0].dtype.kind == "i" else total).astype(c[0].dtype)
    if a[1] is None and b[1] is None:
        return numbers, c[1]
    causes = np.zeros(numbers.shape, np.int64) if c[1] is None else c[1]
    if a[1] is not None:
        causes = np.maximum(causes, a[1].max(1, keepdims=True))
    return numbers, causes if b[1] is None else np.maximum(causes, b[1].max(1))


def _check_form(op: ir.OpView, columns: int) -> None:
    kinds = [op.attributes[key].value for key in ("a_type", "b_type")]
    if not _TYPES.keys() >= set(kinds) or (kinds[0] != kinds[1] and set(kinds) not in _MIXED):
        refuse(op, f"no wgmma multiplies {kinds[0]} by {kinds[1]}")
    dtype, sums = _TYPES[kinds[0]], op.result.type.element_type
    is_integer, has_registers = dtype.kind in "iu", isinstance(op.operands[0].type, ir.VectorType)
    if str(sums) != ("i32" if is_integer else "f32"):
        refuse(op, f"the simulator has no wgmma that sums {kinds[0]} in {sums}")
    if columns > _MOST_N or columns % (16 if is_integer and columns > 32 else 8):
        refuse(op, f"no wgmma of {kinds[0]} has {columns} columns")
    transposes = [f"transposes_{side}" in op.attributes for side in "ab"]
    if (any(transposes) and dtype.itemsize != 2) or (transposes[0] and has_registers):
        refuse(op, "a wgmma transposes only f16 and bf16, and only in shared memory")
    if has_registers and str(op.operands[0].type) != f"vector<8x{kinds[0]}>":
        refuse(op, "the simulator takes A from registers only as 8 elements of f16 or bf16")


@RULES.add("tir.wgmma")
def _multiply(code: DeviceFunction, op: ir.OpView) -> Step:
    columns, overwrites = 2 * op.result.type.shape[0], "overwrites" in op.attributes
    _check_form(op, columns)
    zeros: Matrix = np.zeros((_M, columns), numpy_type(op.result.type)), None

    def run(threads: Threads, a: Any, b: Scalar, c: Any) -> _FlyingSums:
        cluster, warpgroup = cluster_of(threads), _warpgroup_of(op, threads)
        if not isinstance(c, _FlyingSums):
            warpgroup.check_fenced(op, c, "the sums")
        elif c.is_taken:
            c.reject(op, threads)
        else:
            c.is_taken = True
        engine = Engine(threads, warpgroup.agent, cluster.common_clock(threads.lanes), 1)
        if type(a) is tuple:
            warpgroup.check_fenced(op, a, "the operand A")
            left = _assemble(a)
        else:
            left = _load(op, "a", _read_descriptor(op, a, threads), _M, engine)
        right = _load(op, "b", _read_descriptor(op, b, threads), columns, engine)
        sums = zeros if overwrites else c.matrix if isinstance(c, _FlyingSums) else _assemble(c)
        warpgroup.flying.append((warpgroup.committed, cluster.now, op))
        return _FlyingSums(op, warpgroup, warpgroup.committed, _accumulate(left, right, sums))

    return code.simple(op, run)


@RULES.add("tir.pin")
def _pin(code: DeviceFunction, op: ir.OpView) -> Step:
    def run(threads: Threads, vector: Any) -> tuple[Scalar, ...]:
        if not isinstance(vector, _FlyingSums):
            # It counts as a write of the registers, which a fence must follow.
            return tuple(compute(np.ndarray.view, each) for each in vector)
        if vector.is_taken or not vector.is_complete:
            vector.reject(op, threads)
        return _deal(vector.matrix)

    return code.simple(op, run)


@RULES.add("nvvm.wgmma.fence.aligned")
def _fence(code: DeviceFunction, op: ir.OpView) -> Step:
    def step(registers: Registers, threads: Threads) -> None:
        _warpgroup_of(op, threads).fenced = registers.copy()

    return step


@RULES.add("nvvm.wgmma.commit.group.sync.aligned")
def _commit(code: DeviceFunction, op: ir.OpView) -> Step:
    def run(threads: Threads) -> None:
        _warpgroup_of(op, threads).committed += 1

    return code.simple(op, run)


@RULES.add("nvvm.wgmma.wait.group.sync.aligned")
def _wait(code: DeviceFunction, op: ir.OpView) -> Step:
    allowed = op.attributes["group"].value

    def run(threads: Threads) -> None:
        cluster, warpgroup = cluster_of(threads), _warpgroup_of(op, threads)
        warpgroup.completed = max(warpgroup.completed, warpgroup.committed - allowed)
        while warpgroup.flying and warpgroup.flying[0][0] < warpgroup.completed:
            cluster.clocks[threads.lanes, DONE, warpgroup.agent] = warpgroup.flying.pop(0)[1]

    return code.simple(op, run)
