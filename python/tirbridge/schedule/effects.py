"""Keeps in place the ops whose effects no buffer shows: impure calls, and collectives."""

from collections.abc import Hashable

from mlir import ir

from tirbridge.ir.ops import Role, names_with
from tirbridge.ir.structure import ancestors, collect, name_of
from tirbridge.schedule.step import Step

KEEPING_ORDER = (
    *("split", "fuse", "add_unit_loop", "unroll", "annotate", "unannotate", "blockize", "version"),
    *("cache_read", "cache_write", "cache_inplace", "reindex", "place", "transform_layout"),
    *("infer_blocks", "loop_partition", "skew", "rectangularize", "expand_scratch"),
)
"""The primitives that run every statement as often as before, and in the same order."""


def _find_ordered(function: ir.OpView) -> list[ir.OpView]:
    ops = collect(function, *names_with(Role.FOREIGN, Role.COLLECTIVE))
    return [op for op in ops if "is_pure" not in op.attributes]


def describe_order(function: ir.OpView) -> list[tuple[str, Hashable]]:
    """For each such op, its name and all that decides when it runs."""

    def describe(op: ir.OpView) -> Hashable:
        is_at_once = getattr(op, "kind", "serial") not in ("serial", "unrolled")
        return hash(op.operation), is_at_once and str(op.attributes["kind"])

    return [
        (
            op.attributes["callee"].value if "callee" in op.attributes else name_of(op),
            (hash(op.operation), *map(describe, ancestors(op))),
        )
        for op in _find_ordered(function)
    ]


def check_order(step: Step, before: list[tuple[str, Hashable]]) -> None:
    if (now := describe_order(step.function)) != before:
        name = next((own[0] for own in before if own not in now), before[0][0])
        cause = "is run by threads together" if name.startswith("tir.") else "is not declared pure"
        step.refuse(f"`{name:.60}` {cause}, so it must run as often and in the order that it does")
