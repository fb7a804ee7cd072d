"""The one table of ops: what each does to memory and to the flow of control.

The printer, the interpreter, the simulator and the analysis are each tested against it. An op that
is not here may read and write every buffer that it can reach, and may run its bodies in any order.
"""

from enum import Enum, auto
from typing import NamedTuple


class Role(Enum):
    PURE = auto()
    """Computes values from values."""
    ALLOCATION = auto()
    """Gives a buffer that is no view of another."""
    VIEW = auto()
    """Its first result names elements of its first operand."""
    INERT = auto()
    """Touches no element, but has a place: it may ask about a buffer, free it, or fail."""
    ACCESS = auto()
    LOOP = auto()
    BRANCH = auto()
    """Runs at most one of its bodies, once."""
    TERMINATOR = auto()
    CALL = auto()
    FOREIGN = auto()
    """Code outside the program, which declares what it may do to each buffer that it is given."""
    COLLECTIVE = auto()
    """Threads run it together, so it has no serial meaning."""
    EXIT = auto()
    """Skips what follows it. `--tir-lower-exits` turns it into conditions before any analysis."""
    UNKNOWN = auto()


class Effect(Enum):
    READ = "read"
    WRITE = "write"
    ATOMIC = "atomic"
    """A read and then a write of one element, with nothing between them."""


class Op(NamedTuple):
    role: Role
    effects: tuple[tuple[int, Effect], ...] = ()
    """Each operand whose elements it touches, and how."""
    in_script: bool = False
    """Whether the script can say it. The printer refuses the others by name."""


def _rows(op: Op, scripted: str = "", others: str = "") -> dict[str, Op]:
    return dict.fromkeys(scripted.split(), op._replace(in_script=True)) | dict.fromkeys(
        others.split(), op
    )


def _access(*effects: tuple[int, Effect]) -> Op:
    return Op(Role.ACCESS, effects)


OPS: dict[str, Op] = {
    **_rows(
        Op(Role.PURE),
        """tir.floordiv tir.floormod tir.has_ptx memref.dim vector.broadcast vector.bitcast
        vector.shuffle vector.extract vector.insert vector.from_elements vector.reduction
        vector.fma""",
        """affine.apply affine.min affine.max memref.rank vector.step vector.create_mask
        vector.constant_mask""",
    ),
    **_rows(Op(Role.ALLOCATION), "tir.alloc", "memref.alloc memref.alloca memref.get_global"),
    **_rows(
        Op(Role.VIEW),
        others="""memref.subview memref.cast memref.memory_space_cast memref.assume_alignment
        memref.transpose memref.collapse_shape memref.expand_shape memref.reshape memref.view
        memref.reinterpret_cast memref.extract_strided_metadata""",
    ),
    **_rows(
        Op(Role.INERT),
        "tir.match_shape tir.intrinsic tir.mma tir.load_matrix tir.barrier tir.print cf.assert",
        "memref.dealloc memref.prefetch",
    ),
    **_rows(
        _access((0, Effect.READ)),
        "memref.load vector.load tir.tile",
        "affine.load vector.maskedload vector.gather vector.transfer_read",
    ),
    **_rows(
        _access((1, Effect.WRITE)),
        "memref.store vector.store",
        "affine.store vector.transfer_write",
    ),
    **_rows(_access((0, Effect.WRITE)), others="vector.maskedstore vector.scatter"),
    **_rows(_access((0, Effect.READ), (1, Effect.WRITE)), others="memref.copy"),
    **_rows(_access((1, Effect.ATOMIC)), "memref.atomic_rmw"),
    **_rows(_access((2, Effect.ATOMIC)), "tir.atomic_cas"),
    **_rows(Op(Role.FOREIGN), "tir.call_extern tir.inline_ptx"),
    **_rows(Op(Role.COLLECTIVE), "tir.warp_shuffle tir.warp_ballot tir.all_reduce"),
    **_rows(Op(Role.EXIT), "tir.break tir.continue tir.return"),
    **_rows(
        Op(Role.LOOP),
        "tir.for tir.launch_thread scf.while",
        "scf.for scf.parallel scf.forall affine.for affine.parallel",
    ),
    **_rows(
        Op(Role.BRANCH),
        "tir.block tir.init scf.if",
        "affine.if scf.index_switch scf.execute_region memref.alloca_scope",
    ),
    **_rows(
        Op(Role.TERMINATOR),
        "scf.yield scf.condition func.return",
        """scf.reduce scf.reduce.return scf.forall.in_parallel affine.yield
        memref.alloca_scope.return""",
    ),
    **_rows(Op(Role.CALL), others="func.call"),
}
"""Every op of `arith` and `math` is pure and in the script, and has no row."""

MATRIX_OPS = ("tir.tile", "tir.load_matrix", "tir.mma")

_ARITHMETIC, _UNKNOWN = Op(Role.PURE, in_script=True), Op(Role.UNKNOWN)


def look_up(name: str) -> Op:
    return OPS.get(name) or (_ARITHMETIC if name.startswith(("arith.", "math.")) else _UNKNOWN)


def may_write_operand(name: str, operand: int) -> bool:
    """Whether an op that is no view may write this buffer, free it, or hand it on."""
    role, effects, _ = look_up(name)
    if role in (Role.PURE, Role.INERT):
        return name in ("arith.select", "memref.dealloc")
    return (operand, Effect.READ) not in effects


def names_with(*roles: Role) -> tuple[str, ...]:
    return tuple(name for name, op in OPS.items() if op.role in roles)
