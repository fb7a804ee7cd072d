"""Decides which element-wise blocks to compute where they are read."""

from collections.abc import Callable

from tirbridge.auto.protocol import Context, attempt
from tirbridge.schedule.computation import Nest
from tirbridge.schedule.handles import Block

# A round trip through the cache costs about this many instructions.
_STORE_AND_LOAD = 6
# Past this, one expression takes longer to analyse and compile than it saves.
_HEAVIEST = 400
# Subscripts are put inside one another, so their size grows exponentially with this.
_DEEPEST = 6


def saves_work(producer: Nest, consumers: list[Nest]) -> bool:
    (output,) = producer.outputs
    reads = [(c, use) for c in consumers for use in c.inputs if use.name == output.name]
    if not reads or any(not c.is_plain or c.weight + producer.weight > _HEAVIEST for c, _ in reads):
        return False
    repeats = sum(consumer.count() for consumer, _ in reads) / producer.count()
    if any(c.reduced and c.reuse(use) > 1.5 for c, use in reads):
        # A reduction's inner loop has no room for it. A plain copy costs nothing there.
        is_copy = producer.weight <= 1 and not producer.is_conditional
        return is_copy and not any(a.operands for use in producer.inputs for a in use.address.terms)
    return (repeats - 1) * producer.weight <= _STORE_AND_LOAD


def inline_producers(
    context: Context,
    blocks: list[Block],
    pays: Callable[[Nest, list[Nest]], bool] = saves_work,
) -> list[Block]:
    """Returns the blocks that are left."""
    sch, choices = context.sch, context.choices
    nests = {block: context.read(block) for block in blocks}
    for block in blocks:
        nest = nests[block]
        if not nest.is_plain or nest.reduced or nest.outputs[1:] or nest.outputs[0].is_parameter:
            continue
        name = nest.outputs[0].name
        readers = [each for each in nests.values() if any(use.name == name for use in each.inputs)]
        if nest.depth and any(
            each.depth and each.depth + nest.depth > _DEEPEST for each in readers
        ):
            continue
        wanted = pays(nest, readers)
        if choices.pick(f"inline {nest.name}", [wanted, not wanted]) and attempt(
            sch, sch.compute_inline, block
        ):
            into = ", ".join(f"`{each.name}`" for each in readers)
            context.report(nest, "inlining", f"computed where it is read, in {into or 'nothing'}")
            del nests[block]
            nests |= {each.block: context.read(each.block) for each in readers}
    return list(nests)
