"""Which stages may become kernels: those on a GPU, whose launch the host can work out."""

from collections.abc import Callable

from mlir import ir

from tirbridge.analysis.thread_bindings import tag_of
from tirbridge.auto.gpu.device import Gpu
from tirbridge.auto.protocol import DeclinedError, Outcome, Rule, Subject
from tirbridge.ir.structure import ancestors, collect, is_argument, owner_of
from tirbridge.schedule.handles import Block
from tirbridge.schedule.schedule import look_at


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


def check_launch(device: Gpu, block: Block) -> None:
    """The host computes the extents, and runs what lies around them, but cannot read a buffer."""
    with look_at(device.sch, block) as (_, op):
        bound = list(filter(tag_of, ancestors(op)))
        if bound and _takes_loaded_values([*bound, *ancestors(bound[-1])]):
            raise DeclinedError("its launch would depend on the contents of a buffer")


def kernel_rule(name: str) -> Callable[[Callable[[Gpu, Subject], Outcome]], Rule[Gpu]]:
    """`rule`, for one that binds loops around its stage."""

    def declare(steps: Callable[[Gpu, Subject], Outcome]) -> Rule[Gpu]:
        def apply(device: Gpu, subject: Subject) -> Outcome:
            outcome = steps(device, subject)
            check_launch(device, subject.nest.block)
            return outcome

        return Rule(name, apply)

    return declare
