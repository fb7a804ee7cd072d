"""Looks at what the rules have left as it was, and says why."""

from mlir import ir

from tirbridge.analysis.accesses import Analysis
from tirbridge.analysis.thread_bindings import tag_of
from tirbridge.dialects import tir
from tirbridge.ir.locations import find_place, point_at
from tirbridge.ir.structure import ancestors, collect, name_of, value_name
from tirbridge.schedule.block_reader import expected_value
from tirbridge.schedule.computation import Nest
from tirbridge.schedule.report import Verdict
from tirbridge.schedule.schedule import Schedule
from tirbridge.target.target import Target

_LARGE = 1 << 18
"""A nest that stores so many times takes long enough to notice, if nothing makes it faster."""
_LOOPS = ("tir.for", "scf.for", "affine.for")


def _runs(analysis: Analysis, op: ir.OpView) -> int:
    count = 1
    for loop in (each for each in ancestors(op) if name_of(each) in _LOOPS):
        _, extent, stride = analysis.reader.bounds(loop)
        count *= expected_value(extent.ceildiv(stride), {})
    return count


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

    told = {each.stage for each in sch._verdicts if each.function == name}
    for nest in nests:
        if (stage := f"block `{nest.name}`") not in told and (nest.complication or nest.is_nested):
            decline(stage, nest.complication or "it shares its loops with other statements")
    warnings = {}
    with sch._look(name, "review the schedule") as step:
        for store in collect(step.function, "memref.store", "vector.store", "affine.store"):
            around = list(ancestors(store))
            loops = [op for op in around if isinstance(op, tir.ForOp)]
            if any(tag_of(op) or (target.kind == "cpu" and op.kind != "serial") for op in loops):
                continue
            if any("tir.tensorized" in op.attributes for op in around):
                continue
            stage, op = _stage_of(store)
            own = [v for v in sch._verdicts if (v.function, v.stage) == (name, stage)]
            if not own and name_of(op) in _LOOPS:
                decline(stage, "it has no block, and the rules schedule only blocks")
                own = sch._verdicts[-1:]
            runs = _runs(step.analysis, store)
            is_left = bool(own) and not any(each.is_taken for each in own)
            if target.kind != "cpu" and runs > 1 and own:
                message = f"{stage} runs on a single GPU thread"
            elif is_left and runs >= _LARGE:
                message = f"{stage} is left unscheduled"
            else:
                continue
            reason = own[0].detail.partition("\n")[0]
            text = f"{message}: {reason}" if is_left else message
            warnings[stage] = point_at(find_place(op.location), f"in `{name}`, {text}")
    return list(warnings.values())
