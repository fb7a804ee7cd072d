"""The rule for a contraction that an instruction of the tensor cores computes."""

from tirbridge.auto.gpu.device import Gpu
from tirbridge.auto.gpu.tile_fusion import Neighbours
from tirbridge.auto.gpu.warp_tiles import tensorize_on_gpu
from tirbridge.schedule.computation import Nest
from tirbridge.schedule.handles import Block
from tirbridge.schedule.intrinsic_matching import MismatchError
from tirbridge.tensorize.matching import choose_instruction


def schedule_on_tensor_cores(device: Gpu, nest: Nest, nests: list[Nest]) -> list[Block]:
    """Returns the stages that have become part of it. Raises MismatchError if none fits."""
    if any(use.width >= nest.outputs[0].width for use in nest.inputs):
        raise MismatchError("its operands are as wide as its sums")
    instruction = choose_instruction(device.read(nest.block), None, device.target)
    neighbours = Neighbours(device, nest, nests)
    tensorize_on_gpu(device, nest.block, instruction.name, neighbours.absorb)
    return neighbours.absorbed
