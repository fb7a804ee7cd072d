"""Keeps a rule from making a kernel that the host could not launch."""

from collections.abc import Callable
from typing import TypeVar

from mlir import ir

from tirbridge.analysis.thread_bindings import tag_of
from tirbridge.auto.gpu.device import Gpu
from tirbridge.auto.protocol import attempt
from tirbridge.errors import ScheduleError
from tirbridge.ir.structure import ancestors, collect, is_argument, owner_of
from tirbridge.schedule.handles import Block
from tirbridge.schedule.schedule import look_at

T = TypeVar("T")


def _takes_loaded_values(ops: list[ir.OpView]) -> bool:
    """Whether an operand of one of `ops` depends on the contents of a buffer."""
    pending, seen = [value for op in ops for value in op.operands], set()
    while pending:
        if (value := pending.pop()) not in seen:
            seen.add(value)
            if not is_argument(value) and collect(owner_of(value), "memref.load", "vector.load"):
                return True
            pending += owner_of(value).operands
    return False


def attempt_kernel(
    device: Gpu, block: Block, rule: Callable[..., T], *arguments: object
) -> list[T]:
    """`attempt` a rule that binds loops around `block`.

    The host computes their extents, and runs what lies around them, but it cannot read a buffer.
    """

    def take_steps() -> T:
        outcome = rule(device, *arguments)
        with look_at(device.sch, block) as (_, op):
            bound = list(filter(tag_of, ancestors(op)))
            if bound and _takes_loaded_values([*bound, *ancestors(bound[-1])]):
                raise ScheduleError("the launch would depend on the contents of a buffer")
        return outcome

    return attempt(device.sch, take_steps)
