"""One step in progress: the function that it rewrites, and how it refuses."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import count
from typing import NoReturn

from mlir import ir

from tirbridge import _native
from tirbridge.analysis.accesses import Analysis
from tirbridge.dialects import tir
from tirbridge.errors import ScheduleError
from tirbridge.ir.constants import unused_name
from tirbridge.ir.locations import quote
from tirbridge.ir.structure import body_of, collect, from_capsule, name_of, value_name
from tirbridge.schedule.handles import Block, Handle, Loop

ID = "tir.id"
_ROOT = 0
# Shared by all schedules, so that a handle never finds an op of another.
_ids = count(_ROOT + 1)


def forget_ids(root: ir.OpView) -> None:
    for op in collect(root, "tir.for", "tir.block"):
        if ID in op.attributes:
            del op.attributes[ID]


def label(op: ir.OpView) -> str:
    """Such as "loop `i`"."""
    if isinstance(op, tir.BlockOp):
        return f"block `{op.block_name.value}`"
    if "var_name" in op.attributes:
        return f"loop `{op.var_name.value}`"
    return "block `root`" if name_of(op) == "func.func" else f"`{name_of(op)}`"


@dataclass
class TidyState:
    """What is known of a function since its last `tidy`, which later steps may use too."""

    fingerprint: int | None = None
    analysis: Analysis | None = None

    def forget(self) -> None:
        self.fingerprint = self.analysis = None


class Step:
    """A primitive may leave the function in any state when it refuses: it is put back.

    Constants and unnamed index arithmetic float. A primitive moves statements without regard for
    them, and `tidy` rebuilds them in front of each use.
    """

    def __init__(
        self, function: ir.OpView, action: str, known: TidyState, before: _native.Snapshot | None
    ) -> None:
        self.function = function
        self._known = known
        self._before = before
        self.action = action
        """What is being tried, as it follows "cannot"."""
        self._name = str(function.attributes["sym_name"].value)
        self.hoisted: list[ir.Value] = []
        """Scratch that iterations had for themselves, and now share."""
        self.settled: dict[str, object] = {}
        """What the trace records for arguments that only the primitive can read, by name."""
        self.takes_atomics = True
        self._discarded: list[ir.OpView] = []

    @property
    def analysis(self) -> Analysis:
        """Valid until the next `tidy`, as is every expression read from it."""
        if self._known.analysis is None:
            self._known.analysis = Analysis(self.function)
        return self._known.analysis

    def refuse(self, reason: object, *culprits: ir.OpView) -> NoReturn:
        marks = quote([(op.location, "here") for op in culprits])
        raise ScheduleError(f"cannot {self.action}: {reason}{marks}")

    def refuse_any(self, reasons: Iterable[object]) -> None:
        for reason in reasons:
            if reason:
                self.refuse(reason)

    def discard(self, op: ir.OpView) -> None:
        """Erase `op` at the next `tidy`."""
        self._discarded.append(op)

    def changed(self) -> list[ir.OpView]:
        """The ops of the function's own body that the step has touched, or else the function."""
        if self._before is None:
            return [self.function]
        discarded = [op.operation for op in self._discarded]
        return list(
            map(from_capsule, self._before.find_changed(self.function.operation, discarded))
        )

    def tidy(self) -> None:
        module = self.function.operation.parent
        if not self._discarded and self._known.fingerprint == _native.fingerprint(module):
            return
        changed = [op.operation for op in self.changed()]
        discarded, self._discarded = [op.operation for op in self._discarded], []
        self._known.forget()
        if not _native.sink_expressions(changed, discarded):
            self.refuse("a value would be used after the statement that defines it is gone")
        self._known.fingerprint = _native.fingerprint(module)

    def _find(self, handle: Handle) -> ir.OpView:
        if handle._function != self._name:
            self.refuse(f"the handles belong to `{self._name}` and to `{handle._function}`")
        capsule = _native.find_by_id(self.function.operation, handle._id)
        if capsule is None:
            self.refuse(f"an earlier step removed this {type(handle).__name__.lower()}")
        return from_capsule(capsule)

    def loop(self, handle: object) -> tir.ForOp:
        if not isinstance(handle, Loop):
            self.refuse(f"expected a loop, but got {handle!r:.80}")
        loop: tir.ForOp = self._find(handle)
        return loop

    def scope(self, handle: object) -> ir.OpView:
        """The block with this handle or name, or for `root` the function."""
        if isinstance(handle, Block):
            return self.function if handle._id == _ROOT else self._find(handle)
        if not isinstance(handle, str):
            self.refuse(f"expected a block or its name, but got {handle!r:.80}")
        blocks = collect(self.function, "tir.block")
        found = [block for block in blocks if block.block_name.value == handle]
        if len(found) > 1:
            self.refuse(f"{len(found)} blocks are named `{handle}`", *found[:2])
        if not found and handle != "root":
            names = ", ".join(f"`{block.block_name.value}`" for block in blocks) or "none"
            loops = collect(self.function, "tir.for", "scf.for", "affine.for")
            is_bare = any(not collect(loop, "tir.block") for loop in loops)
            hint = ". `infer_blocks` gives plain loops their blocks" * is_bare
            self.refuse(f"no block is named `{handle:.80}`; `{self._name}` has {names:.200}{hint}")
        return found[0] if found else self.function

    def block(self, handle: object) -> tir.BlockOp:
        block = self.scope(handle)
        if not isinstance(block, tir.BlockOp):
            self.refuse("block `root` is the whole function")
        return block

    def statement(self, handle: object) -> ir.OpView:
        """A loop, a block or the function."""
        return self.loop(handle) if isinstance(handle, Loop) else self.scope(handle)

    def _identify(self, op: ir.OpView) -> int:
        if op == self.function:
            return _ROOT
        if ID not in op.attributes:
            op.attributes[ID] = tir.to_attribute(next(_ids))
        return int(op.attributes[ID].value)

    def loop_handle(self, op: ir.OpView) -> Loop:
        return Loop(self._name, self._identify(op))

    def block_handle(self, op: ir.OpView) -> Block:
        return Block(self._name, self._identify(op))

    def block_name(self, wanted: str) -> str:
        """`wanted`, or a name like it that no block has."""
        return unused_name(wanted, set(self._names("tir.block", "block_name")))

    def buffer_name(self, wanted: str) -> str:
        parameters = map(value_name, body_of(self.function).arguments)
        scratch = self._names("tir.alloc", "buffer_name")
        constants = self._names("memref.get_global", "tir.name")
        return unused_name(wanted, {*parameters, *scratch, *constants})

    def _names(self, kind: str, key: str) -> list[str]:
        return _native.list_strings(self.function.operation, kind, key)
