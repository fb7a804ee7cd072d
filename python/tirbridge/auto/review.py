"""Looks at what the rules have left as it was, and says why."""

from collections.abc import Iterable
from functools import cache
from itertools import takewhile

from mlir import ir

from tirbridge.analysis.accesses import Analysis
from tirbridge.analysis.thread_bindings import bound_loops, tag_of
from tirbridge.dialects import tir
from tirbridge.ir.devices import is_on_gpu
from tirbridge.ir.locations import find_place, point_at
from tirbridge.ir.structure import ancestors, collect, name_of, value_name
from tirbridge.schedule.block_reader import TYPICAL_EXTENT, expected_value
from tirbridge.schedule.computation import Nest
from tirbridge.schedule.report import Verdict
from tirbridge.schedule.schedule import Schedule
from tirbridge.target.target import Target

_LARGE = 1 << 18
"""A nest that stores so many times takes long enough to notice, if nothing makes it faster."""
_LOOPS = ("tir.for", "scf.for", "affine.for")
_STORES = ("memref.store", "vector.store", "affine.store", "memref.atomic_rmw")
_LOADS = ("memref.load", "vector.load", "affine.load")


def _runs(analysis: Analysis, around: Iterable[ir.OpView]) -> int:
    """How often these ops run what they hold."""
    count = 1
    for op in around:
        if name_of(op) in ("tir.for", "tir.launch_thread", "scf.for"):
            _, extent, stride = analysis.reader.bounds(op)
            count *= expected_value(extent.ceildiv(stride), {})
        elif name_of(op) in ("scf.while", "affine.for"):
            count *= TYPICAL_EXTENT
    return count


def _runs_on_one_thread(analysis: Analysis, access: ir.OpView) -> int:
    """How often a kernel of one GPU thread makes an access. It is 0 in any other kernel."""
    around = [op for op in ancestors(access) if name_of(op) != "builtin.module"]
    if is_on_gpu(access) is False:
        return 0
    if not (bound := [at for at, op in enumerate(around) if tag_of(op)]):
        # The host runs the loops that hold a kernel.
        return _runs(analysis, takewhile(lambda op: not bound_loops(op), around))
    for loop in bound_loops(around[bound[-1]]):
        if not tag_of(loop).startswith("vthread") and analysis.reader.bounds(loop)[1].number != 1:
            return 0
    inside = around[: bound[-1] + 1]
    return _runs(
        analysis, (op for op in inside if name_of(op) != "tir.for" or op.kind != "vectorized")
    )


def _stage_of(store: ir.OpView) -> tuple[str, ir.OpView]:
    """The outermost block around a store, or else the outermost loop, and what to call it."""
    around = list(ancestors(store))[::-1]
    for op in (op for op in around if isinstance(op, tir.BlockOp)):
        return f"block `{op.block_name.value}`", op
    for op in (op for op in around if name_of(op) in _LOOPS):
        return f"loop `{value_name(op.regions[0].blocks[0].arguments[0]) or '?'}`", op
    return "a statement outside loops", store


def review(sch: Schedule, name: str, target: Target, nests: list[Nest]) -> list[str]:
    """Report the stages of `name` that no rule looked at. Returns the warnings for the function.

    `nests` are its stages as they were before the rules.
    """

    def decline(stage: str, reason: str) -> None:
        sch._verdicts.append(Verdict(name, stage, "every rule", False, reason))

    @cache
    def is_scheduled(loop: tir.ForOp) -> bool:
        """The light statements of a nest may stay as they are, beside its heavy one."""
        return any(each.kind != "serial" for each in collect(loop, "tir.for"))

    told = {each.stage for each in sch._verdicts if each.function == name}
    for nest in nests:
        if (stage := f"block `{nest.name}`") not in told and (nest.complication or nest.is_nested):
            decline(stage, nest.complication or "it shares its loops with other statements")
    warnings = {}
    with sch._look(name, "review the schedule") as step:
        is_gpu = target.kind != "cpu"
        # A sum that a loop carries in a value is stored only once.
        for access in collect(step.function, *_STORES, *_LOADS * is_gpu):
            around = list(ancestors(access))
            if is_gpu:
                runs = _runs_on_one_thread(step.analysis, access)
            elif any(is_scheduled(op) for op in around if isinstance(op, tir.ForOp)):
                continue
            else:
                runs = _runs(step.analysis, around)
            if not runs or any("tir.tensorized" in op.attributes for op in around):
                continue
            stage, op = _stage_of(access)
            own = [v for v in sch._verdicts if (v.function, v.stage) == (name, stage)]
            if not own and name_of(op) in _LOOPS:
                decline(stage, "it has no block, and none can be inferred")
                own = sch._verdicts[-1:]
            is_left = bool(own) and not any(each.is_taken for each in own)
            if is_gpu and runs > 1:
                message = f"{stage} runs on a single GPU thread"
            elif is_left and runs >= _LARGE:
                message = f"{stage} is left unscheduled"
            else:
                continue
            # The last rule for a GPU asks the least.
            reason = own[-1 if is_gpu else 0].detail.partition("\n")[0] if is_left else None
            text = f"{message}: {reason}" if reason else message
            warnings[stage] = point_at(find_place(op.location), f"in `{name}`, {text}")
    return list(warnings.values())
