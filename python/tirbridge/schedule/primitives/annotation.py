"""Hints on loops and blocks. A pass that does not know one ignores it."""

from collections.abc import Mapping

from mlir import ir

from tirbridge.dialects import tir
from tirbridge.ir.structure import name_of
from tirbridge.schedule.handles import Block, Loop
from tirbridge.schedule.step import Step, label


def _key(op: ir.OpView) -> str:
    return "tir.attrs" if name_of(op) == "func.func" else "annotations"


def read_annotations(op: ir.OpView) -> dict[str, ir.Attribute]:
    entries = op.attributes[_key(op)] if _key(op) in op.attributes else ()  # noqa: SIM401
    return {entry.name: entry.attr for entry in entries}


def write_annotations(op: ir.OpView, entries: Mapping[str, ir.Attribute]) -> None:
    if entries:
        op.attributes[_key(op)] = ir.DictAttr.get(dict(entries))
    elif _key(op) in op.attributes:
        del op.attributes[_key(op)]


def annotate(step: Step, block_or_loop: Block | Loop | str, ann_key: str, ann_val: object) -> None:
    """Set an annotation to a bool, a number or a string, or a list or dict of those."""
    op = step.statement(block_or_loop)
    step.action = f"annotate {label(op)}"
    if not (ann_key and isinstance(ann_key, str)):
        step.refuse(f"the key must be a name, but got {ann_key!r:.80}")
    try:
        write_annotations(op, read_annotations(op) | {ann_key: tir.to_attribute(ann_val)})
    except TypeError as error:
        step.refuse(f"{error!s:.200}")


def unannotate(step: Step, block_or_loop: Block | Loop | str, ann_key: str) -> None:
    """Remove an annotation that is there."""
    op = step.statement(block_or_loop)
    step.action = f"unannotate {label(op)}"
    entries = read_annotations(op)
    if not isinstance(ann_key, str) or entries.pop(ann_key, None) is None:
        step.refuse(f"it has no annotation {ann_key!r:.80}")
    write_annotations(op, entries)
