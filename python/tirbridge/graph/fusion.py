"""Decides which nodes share a kernel."""

from tirbridge.analysis.terms import Storage
from tirbridge.graph.loops import is_one_to_one
from tirbridge.graph.nodes import Dataflow, Node, Opaque, estimate

Group = list[Node]
"""In order. Only the last node's results are read outside it."""

# Each stage of a kernel makes the next slower to schedule.
_MOST_NODES = 10
# Contractions share a kernel if each element between them takes no more multiply-adds than this.
_MOST_REUSE = 256


class Fuser:
    def __init__(self, flow: Dataflow) -> None:
        self.readers, self.writers, self.outputs = flow.readers(), flow.writers(), set(flow.outputs)
        self.order = {node: at for at, node in enumerate(flow.nodes)}
        self.groups: dict[Node, Group] = {}

    def _users(self, node: Node) -> list[Node] | None:
        """Its readers, if its results could be the scratch of their kernel."""
        users: dict[Node, None] = {}
        for storage in node.outputs:
            if storage in self.outputs or storage.is_gathered or self.writers[storage][1:]:
                return None
            for user in self.readers.get(storage, ()):
                if isinstance(user, Opaque):
                    return None
                users[user] = None
        return list(users) or None

    def _producer(self, storage: Storage) -> Node | None:
        writer, *_ = self.writers.get(storage, [None])
        return writer if isinstance(writer, Node) and writer not in self.groups else None

    def _epilogue(self, node: Node) -> Node | None:
        """The one reader of a reduction, if it takes each result once."""
        users = self._users(node) or []
        if len(users) != 1 or (user := users[0]).reduces or user in self.groups or node.stores[1:]:
            return None
        element, *more = (each for each in user.reads if each.storage is node.outputs[0])
        return user if not more and is_one_to_one(element, user.extents) else None

    def _join(self, node: Node, group: Group) -> None:
        group.append(node)
        self.groups[node] = group

    def _find_chain(self, group: Group) -> list[Node]:
        """The nodes back to an earlier contraction, if they reduce its rows, as in attention."""
        last = group[-1]
        inside, waiting = set(group), {s: None for node in group for s in node.inputs}
        found: list[Node] = []
        while producers := [node for node in map(self._producer, waiting) if node]:
            node = max(producers, key=self.order.__getitem__)
            for storage in node.outputs:
                waiting.pop(storage, None)
            if len(found) < _MOST_NODES and inside.issuperset(self._users(node) or [node]):
                found.append(node)
                inside.add(node)
                if node.is_contraction:
                    break
                waiting |= dict.fromkeys(node.inputs)
        if not found or not found[-1].is_contraction:
            return []
        chain = [found.pop()]
        for node in reversed(found):
            if any(not set(each.outputs).isdisjoint(node.inputs) for each in chain):
                chain.append(node)
        between = estimate(chain[0].extents[: chain[0].rank])
        reuse = max(chain[0].depth, estimate(last.extents) // between)
        has_rows = any(node.reduces for node in chain[1:]) and between <= estimate(last.extents)
        feeds = any(not set(each.outputs).isdisjoint(last.inputs) for each in chain)
        has_maximum = any(n.stores[0].value.op == "arith.maximumf" for n in chain if n.reduces)
        return chain if has_rows and feeds and (has_maximum or reuse <= _MOST_REUSE) else []

    def _may_join(self, node: Node, group: Group, users: list[Node]) -> bool:
        if not any(each.is_contraction for each in group):
            return len(group) < _MOST_NODES
        return node.is_padding and all(user.is_contraction for user in users)

    def fuse(self) -> list[Group | Opaque]:
        nodes = [node for node in reversed(self.order) if isinstance(node, Node)]
        for node in nodes:
            if node.is_contraction and node not in self.groups:
                group: Group = []
                for member in filter(None, [self._epilogue(node), node]):
                    self._join(member, group)
                for member in self._find_chain(group):
                    self._join(member, group)
        for node in (node for node in nodes if node not in self.groups):
            users = self._users(node) or []
            group = self.groups[users[0]] if users else []
            is_private = all(self.groups[user] is group for user in users)
            self._join(node, group if is_private and self._may_join(node, group, users) else [])
        return [
            sorted(self.groups[node], key=self.order.__getitem__)
            if isinstance(node, Node)
            else node
            for node in self.order
            if isinstance(node, Opaque) or self.groups[node][0] is node
        ]


def fuse(flow: Dataflow) -> list[Group | Opaque]:
    """In an order in which they can run."""
    return Fuser(flow).fuse()
