"""What the automatic mapping needs to know about a tensor intrinsic."""

from dataclasses import dataclass

from tirbridge.errors import CompileError
from tirbridge.ir.dtypes import bits_of
from tirbridge.ir.structure import body_of, collect, value_name
from tirbridge.schedule.intrinsic import TensorIntrin
from tirbridge.schedule.tensorized import features_of, wanted_strides
from tirbridge.target.target import Target
from tirbridge.tensorize.contraction import Contraction, read_description
from tirbridge.tensorize.tiling import Registers

_ARITHMETIC = ("tir.intrinsic", "math.fma", "arith.muli", "arith.mulf")


@dataclass(frozen=True)
class IntrinsicInfo:
    name: str
    desc: Contraction
    features: tuple[str, ...]
    strides: tuple[dict[int, int], ...]
    """For each operand, the strides that the implementation relies on, by axis."""
    is_single: bool
    """Whether it is one multiplying op, as opposed to a sequence that widens its operands."""

    def missing_from(self, target: Target) -> list[str]:
        return [feature for feature in self.features if not target._offers(feature)]

    def registers(self, target: Target) -> Registers:
        """Those of `target`, or if it lacks the instruction, of the least CPU that has it."""
        for triple in ("x86_64", "aarch64") if self.missing_from(target) else ():
            try:
                target = Target(f"cpu -mtriple={triple}-linux-gnu -mattr={','.join(self.features)}")
            except CompileError:
                continue
            break
        sizes = [-(-e.size * bits_of(e.dtype) // target.vector_bits) for e in self.desc.operands]
        count, operand = target.vector_registers, max(sizes[1:], default=1)
        if self.is_single:
            return Registers(count, sizes[0], operand)
        return Registers(count, sizes[0], 2 * operand, temporaries=3)


def read_instruction(name: str) -> IntrinsicInfo:
    intrinsic = TensorIntrin.get(name)
    desc, impl = read_description(intrinsic.desc), intrinsic.impl.operation
    names = map(value_name, body_of(intrinsic.desc.operation).arguments)
    parameters = dict(zip(names, body_of(impl).arguments))
    strides = tuple(dict(wanted_strides(parameters[operand.name])) for operand in desc.operands)
    is_single = len(collect(impl, *_ARITHMETIC)) <= 1
    return IntrinsicInfo(name, desc, tuple(features_of(impl)), strides, is_single)
