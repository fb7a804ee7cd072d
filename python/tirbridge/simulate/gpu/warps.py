"""PTX's shuffles and votes, which name the lanes that take part."""

import numpy as np
from mlir import ir

from tirbridge.ir.attributes import case_of
from tirbridge.simulate.closures import refuse
from tirbridge.simulate.gpu.code import DeviceFunction, Rules, Step
from tirbridge.simulate.gpu.collectives import read_lanes
from tirbridge.simulate.gpu.threads import WARP, Threads, fail
from tirbridge.simulate.gpu.values import Array, Scalar, first_true, spread

RULES = Rules()


def _vote(holds: Array, threads: Threads) -> Array:
    """For each thread, a bit for each lane of its warp that is here and for which `holds`."""
    lane = threads.numbers % WARP
    first = threads.lanes - lane
    sums = np.bincount(first, spread(holds, threads.count) * 2.0**lane)
    return np.asarray(sums[first], np.int64)


def _read_mask(op: ir.OpView, operand: Scalar, threads: Threads) -> Array:
    mask = spread(threads.use(operand, op), threads.count).astype(np.int64) % 2**WARP
    lane, here = threads.numbers % WARP, _vote(np.ones(1, bool), threads)
    existing = (1 << np.minimum(threads.geometry.block_size - threads.numbers + lane, WARP)) - 1
    if (is_wrong := (mask & existing & ~here != 0) | (mask >> lane & 1 == 0)).any():
        at = first_true(is_wrong)
        fault = f"names the lanes {mask[at]:#010x}, but {here[at]:#010x} arrive"
        fail(f"divergent warp: {threads.spell(at)} {fault}", (op, "here"))
    return np.asarray(mask)


@RULES.add("nvvm.vote.sync")
def _ballot(code: DeviceFunction, op: ir.OpView) -> Step:
    if (kind := case_of(op.attributes["kind"])) != "ballot":
        refuse(op, f"the simulator cannot run the vote `{kind}`")

    def run(threads: Threads, mask: Scalar, test: Scalar) -> Array:
        lanes = _read_mask(op, mask, threads) & _vote(threads.use(test, op), threads)
        return np.asarray(lanes.astype(np.int32))

    return code.simple(op, run)


@RULES.add("nvvm.shfl.sync")
def _shuffle(code: DeviceFunction, op: ir.OpView) -> Step:
    kind = case_of(op.attributes["kind"])

    def run(threads: Threads, mask: Scalar, value: Scalar, *operands: Scalar) -> Scalar:
        offset, packed = (threads.use(each, op).astype(np.int64) for each in operands)
        lane, offset, segment = threads.numbers % WARP, offset % WARP, packed >> 8 & 31
        edge = lane & segment | packed & 31 & ~segment
        source = {
            "up": lane - offset,
            "down": lane + offset,
            "bfly": lane ^ offset,
            "idx": lane & segment | offset & ~segment,
        }[kind]
        source = np.where(source >= edge if kind == "up" else source <= edge, source, lane)
        is_named = _read_mask(op, mask, threads) >> source & 1 == 1
        moved: Scalar = read_lanes(op, value, source, is_named, threads)
        return moved

    return code.simple(op, run)
