"""Finds the instructions whose formula is a block's, and the axes that their loops can take."""

from collections.abc import Iterator, Sequence

from tirbridge.intrinsics import NAMES
from tirbridge.schedule.computation import Computation, Formula, Nest, Role
from tirbridge.schedule.intrinsic_matching import COMMUTING, MismatchError
from tirbridge.target.target import Target
from tirbridge.tensorize.instruction import IntrinsicInfo, read_instruction


def pair_operands(desc: Computation, block: Computation) -> list[tuple[int, ...]]:
    """Each way to make the formulas equal, as the block's operand for each of `desc`."""

    def unify(
        wanted: Sequence[Formula | int], given: Sequence[Formula | int], pairs: dict[int, int]
    ) -> Iterator[dict[int, int]]:
        if not wanted:
            yield pairs
            return
        (left, *lefts), (right, *rights) = wanted, given
        if isinstance(left, int) and isinstance(right, int):
            is_free = left not in pairs and right not in pairs.values()
            is_alike = desc.operands[left].dtype == block.operands[right].dtype
            if is_alike and (is_free or pairs.get(left) == right):
                yield from unify(lefts, rights, pairs | {left: right})
        elif isinstance(left, Formula) and isinstance(right, Formula) and left[:3] == right[:3]:
            for parts in [right.parts, right.parts[::-1]][: 1 + (left.op in COMMUTING)]:
                yield from unify([*left.parts, *lefts], [*parts, *rights], pairs)

    for obstacle in filter(None, (block.obstacle, desc.obstacle)):
        raise MismatchError(obstacle)
    found = unify([0, desc.formula], [0, block.formula], {})
    return list(dict.fromkeys(tuple(pairs[at] for at in sorted(pairs)) for pairs in found))


def library(target: Target) -> Iterator[IntrinsicInfo]:
    """The entries for the target's architecture, which are read only as they are asked for."""
    family = "cuda.mma." if target.kind != "cpu" else "arm." if target.has("neon") else "x86."
    return (read_instruction(name) for name in NAMES if name.startswith(family))


def choose_instruction(nest: Nest, name: str | None, target: Target) -> IntrinsicInfo:
    """The one with this name, or else the first of the library that `target` has and that fits."""
    for each in (each for each in nest.iterators if each.extent is not None and each.extent < 1):
        raise MismatchError(f"the loop of iterator `{each.name}` never runs")
    if name is not None:
        instruction = read_instruction(name)
        if not pair_operands(instruction.desc, nest):
            raise MismatchError(f"it computes {nest.spell()}, not {instruction.desc.spell()}")
        return instruction
    lacking, formulas = [], []
    for instruction in library(target):
        formulas.append(instruction.desc.spell())
        if pair_operands(instruction.desc, nest):
            if not instruction.missing_from(target):
                return instruction
            lacking.append(instruction)
    if lacking:
        missing = " and ".join(lacking[-1].missing_from(target))
        raise MismatchError(f"`{lacking[-1].name}` matches, but `{target}` lacks {missing}")
    known = "; ".join(dict.fromkeys(formulas))
    raise MismatchError(f"it computes {nest.spell()}, and the library has only {known}")


def require_group(nest: Nest, role: Role) -> list[int]:
    """The axes that can stand for a loop of an instruction."""
    if group := nest.group(role):
        return group
    for at, axis in enumerate(nest.axes):
        if nest.role(at) == role:
            raise MismatchError(f"loop `{axis.name}` must be bound to one iterator, so not split")
    names = [f"`{nest.operands[at].name}`" for at in sorted(role[1])]
    kind = "reduce" if role[0] else "spatial"
    raise MismatchError(f"no {kind} iterator indexes just {' and '.join(names)}")
