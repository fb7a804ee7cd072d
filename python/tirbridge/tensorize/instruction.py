"""What a planner needs to know about a tensor intrinsic."""

from dataclasses import dataclass
from functools import lru_cache

from mlir import ir

from tirbridge.ir.ops import Role
from tirbridge.ir.structure import body_of, name_of, ops_in, role_of, value_name
from tirbridge.schedule.block_reader import read_description
from tirbridge.schedule.computation import Computation
from tirbridge.schedule.intrinsic import TensorIntrin
from tirbridge.schedule.tensorized import features_of, wanted_strides
from tirbridge.target.target import Target

# These take no instruction, or are part of a load.
_FREE = ("bitcast", "shape_cast", "broadcast", "extract", "constant", "from_elements")


@dataclass(frozen=True)
class IntrinsicInfo:
    name: str
    desc: Computation
    features: tuple[str, ...]
    strides: tuple[dict[int, int], ...]
    """For each operand, the strides that the implementation relies on, by axis."""
    ops: tuple[int, ...]
    """For each input, the ops of the implementation that depend on it alone, as widening does.

    A register tile shares those. The output's number counts all the other ops.
    """

    def missing_from(self, target: Target) -> list[str]:
        return [feature for feature in self.features if not target._offers(feature)]


def _count_ops(impl: ir.OpView, operands: list[ir.Value]) -> tuple[int, ...]:
    sources = {value: {at} for at, value in enumerate(operands)}
    counts = [0] * len(operands)
    for op in (op for op in ops_in(impl) if op.results):
        own = {at for value in op.operands for at in sources.get(value, ())}
        sources.update(dict.fromkeys(op.results, own))
        if own and role_of(op) is Role.PURE and not name_of(op).endswith(_FREE):
            counts[0 if len(own) > 1 else min(own)] += 1
    return tuple(counts)


@lru_cache(maxsize=64)
def _read(name: str, intrinsic: TensorIntrin) -> IntrinsicInfo:
    desc, impl = read_description(intrinsic.desc), intrinsic.impl.operation
    names = map(value_name, body_of(intrinsic.desc.operation).arguments)
    parameters = dict(zip(names, body_of(impl).arguments))
    operands = [parameters[use.name] for use in desc.operands]
    strides = tuple(dict(wanted_strides(each)) for each in operands)
    return IntrinsicInfo(name, desc, tuple(features_of(impl)), strides, _count_ops(impl, operands))


def read_instruction(name: str) -> IntrinsicInfo:
    return _read(name, TensorIntrin.get(name))
