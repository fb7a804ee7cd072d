"""Computes element-wise nodes where they are read, and drops what nothing reads."""

from collections.abc import Collection
from dataclasses import replace

from tirbridge.analysis.terms import Element, ScalarTerm, Storage, read, rewrite, walk
from tirbridge.graph.loops import (
    count_divisions,
    is_one_to_one,
    reindex,
    split_for,
    tidy,
)
from tirbridge.graph.nodes import Dataflow, Node, Opaque, Write, estimate

# Past this many terms, one formula takes longer to analyse and compile than it saves.
_LARGEST = 160
# A formula of its indices alone is computed again by each reader, if it is this short.
_TRIVIAL = 6


def _needed_stores(node: Node, needed: Collection[Storage]) -> list[int]:
    kept = [at for at, store in enumerate(node.stores) if store.access.storage in needed]
    for at in kept:
        used = (t.detail for t in walk([node.stores[at].value]) if t.op == "accumulator")
        kept += [each for each in used if each not in kept]
    return sorted(kept)


def _keep_stores(node: Node, kept: list[int]) -> Node:
    def renumber(term: ScalarTerm) -> ScalarTerm:
        is_renumbered = term.op == "accumulator"
        return (
            ScalarTerm(term.op, term.type, detail=kept.index(term.detail))
            if is_renumbered
            else term
        )

    stores = [node.stores[at] for at in kept]
    new = rewrite((store.value for store in stores), on_op=renumber)
    return replace(node, stores=tuple(Write(to, new[value], init) for to, value, init in stores))


def drop_unused(flow: Dataflow) -> None:
    needed, kept = set(flow.outputs), list[Node | Opaque]()
    for node in reversed(flow.nodes):
        if needed.isdisjoint(node.outputs):
            continue
        if isinstance(node, Node) and not needed.issuperset(node.outputs):
            node = _keep_stores(node, _needed_stores(node, needed))
        needed.update(node.inputs)
        kept.append(node)
    flow.nodes = kept[::-1]


def _reads_of(consumer: Node, storage: Storage) -> list[Element]:
    return [each for each in consumer.reads if each.storage is storage]


def substitute_producer(producer: Node, consumer: Node) -> Node:
    """The consumer's loops are split where that cancels a division."""
    ((target, value, _),) = producer.stores

    def reshaped(node: Node) -> list[Element]:
        return [reindex(e, target.shape, node.extents) for e in _reads_of(node, target.storage)]

    def on_read(element: Element) -> ScalarTerm:
        if element.storage is not target.storage:
            return read(element)
        indices = reindex(element, target.shape, split.extents).indices
        loops = {own.atom: at for own, at in zip(target.indices, indices) if own != at}
        if not loops:
            return value
        return rewrite(
            [value], lambda expr: expr.replace(loops.get), lambda e: read(tidy(e, split.extents))
        )[value]

    split = split_for(consumer, reshaped) if any(t.exprs for t in producer.terms) else consumer
    return replace(split.rewritten(on_read=on_read), labels=(*producer.labels, *consumer.labels))


def _substitute(producer: Node, consumer: Node) -> Node | None:
    """None if the indices would be worse than they are."""
    merged = substitute_producer(producer, consumer)
    # A contraction is fastest on one long sum.
    sums = (each.extents[each.rank :] for each in (consumer, merged))
    if consumer.is_contraction and len({*sums}) > 1:
        return None
    allowed = count_divisions(consumer.reads)
    allowed += 0 if consumer.reduces else count_divisions(producer.reads)
    return merged if count_divisions(merged.reads) <= allowed else None


def _is_guarded(consumer: Node, storage: Storage) -> bool:
    branches = (each for term in consumer.terms if term.op == "if" for each in term.operands[1:])
    return any(term.op == "read" and term.detail.storage is storage for term in walk(branches))


def _pays(producer: Node, consumer: Node, may_move: bool) -> bool:
    (storage,) = producer.outputs
    reads = _reads_of(consumer, storage)
    if producer.is_copy or (not producer.reads and len(producer.terms) <= _TRIVIAL):
        return not consumer.is_contraction or producer.is_copy
    if not may_move or len(producer.terms) + len(consumer.terms) > _LARGEST:
        return False
    is_repeated = estimate(consumer.extents) * len(reads) > estimate(producer.extents)
    # Outside a branch, it runs on whole vectors.
    return not is_repeated and not consumer.is_contraction and not _is_guarded(consumer, storage)


def _find_epilogues(flow: Dataflow) -> dict[Storage, Node]:
    """For each result of element-wise work on that of a contraction, the contraction."""

    def takes_each_once(node: Node | Opaque, storage: Storage) -> bool:
        if isinstance(node, Opaque) or node.reduces:
            return False
        return all(is_one_to_one(each, node.extents) for each in _reads_of(node, storage))

    readers = flow.readers()
    found: dict[Storage, Node] = {}
    passed_on: dict[Storage, Node] = {}
    for node in (node for node in flow.nodes if isinstance(node, Node)):
        sources = [passed_on[each] for each in node.inputs if each in passed_on]
        if sources or node.is_contraction:
            result = node.outputs[0]
            found[result] = max(sources, key=lambda each: each.depth, default=node)
            if all(takes_each_once(each, result) for each in readers.get(result, ())):
                passed_on[result] = found[result]
    return found


def inline(flow: Dataflow, constants: Collection[Storage]) -> None:
    """Arithmetic on `constants` stays apart from the rest, so that it can be folded."""
    nodes: dict[int, Node | Opaque] = dict(enumerate(flow.nodes))
    readers: dict[Storage, set[int]] = {}
    for at, node in nodes.items():
        for storage in node.inputs:
            readers.setdefault(storage, set()).add(at)
    writers, outputs, epilogues = flow.writers(), set(flow.outputs), _find_epilogues(flow)
    for at in reversed(range(len(nodes))):
        producer = nodes[at]
        if isinstance(producer, Opaque) or producer.reduces:
            continue
        target = producer.stores[0].access
        storage, users = target.storage, readers.get(target.storage, set())
        if (
            writers[storage][1:]
            or storage.is_gathered
            or not is_one_to_one(target, producer.extents)
        ):
            continue
        is_folded = storage in constants and bool(producer.reads) and not producer.is_copy
        is_single = len(users) == 1 and storage not in outputs
        for user in sorted(users):
            consumer = nodes[user]
            if isinstance(consumer, Opaque) or (is_folded and consumer.outputs[0] not in constants):
                continue
            is_epilogue = epilogues.get(storage) not in (None, epilogues.get(consumer.outputs[0]))
            may_move = is_single and not is_epilogue
            if _pays(producer, consumer, may_move) and (merged := _substitute(producer, consumer)):
                nodes[user] = merged
                users.remove(user)
                for each in producer.inputs:
                    readers[each].add(user)
        if not users and storage not in outputs:
            del nodes[at]
            for each in producer.inputs:
                readers[each].remove(at)
    flow.nodes = list(nodes.values())
