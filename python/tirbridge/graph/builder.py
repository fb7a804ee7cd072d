"""Adds tensors, nodes and checks of sizes to a dataflow."""

from collections.abc import Callable, Sequence

from mlir import ir

from tirbridge.analysis.expr import ZERO, Expr
from tirbridge.analysis.polynomials import multiplied_out
from tirbridge.analysis.terms import ONE, ScalarTerm, Shape, Storage, Tensor, access
from tirbridge.errors import ScriptError
from tirbridge.graph.loops import variables, with_loops
from tirbridge.graph.nodes import Dataflow, Node, Write, loops_in
from tirbridge.graph.scalars import read_element
from tirbridge.graph.sizes import SizeEquations, is_natural, is_size, larger
from tirbridge.ir.locations import find_place, point_at


class DataflowBuilder:
    def __init__(self, equations: SizeEquations, location: ir.Location) -> None:
        self.flow, self.equations = Dataflow(), equations
        self.location, self.label = location, ""
        """Those of the op that is being read."""
        self.fills: dict[Storage, ScalarTerm] = {}
        """The value of each storage whose elements are all the same. These have no writer."""
        self.is_stale = False
        """Whether a symbol that it has used has since been solved for."""

    def refuse(self, message: str) -> ScriptError:
        return ScriptError(point_at(find_place(self.location), message))

    def require(self, size: Expr, message: str) -> None:
        """That `size` is not negative."""
        if size.number is not None and size.number < 0:
            raise self.refuse(message)
        if is_size(size) and not is_natural(size):
            self.flow.checks.setdefault(size, message)

    def require_equal(self, left: Expr, right: Expr, message: str | None = None) -> None:
        if left == right or (difference := self.equations.resolve(left - right)) == ZERO:
            return
        if self.equations.solve(difference):
            self.is_stale = True
        else:
            message = message or f"`{self.label}` needs the sizes {left} and {right} to be equal"
            self.require(difference, message)
            self.require(-difference, message)

    def require_inside(self, first: Expr, last: Expr, size: Expr, counts: Shape) -> None:
        """That these indices are within `size`, unless one of `counts` is 0."""
        positive = {atom: each + 1 for each in counts if (atom := each.atom) and not atom.operands}
        for room in map(multiplied_out, (first, last, size - 1 - first, size - 1 - last)):
            if is_size(room) and not is_natural(multiplied_out(room.replace(positive.get))):
                for count in counts:
                    room = larger(room, -count) if count.terms or count == ZERO else room
                self.require(room, f"`{self.label}` reaches outside a dimension of size {size}")

    def require_sizes(self, shape: Sequence[Expr]) -> None:
        for size in shape:
            if not is_size(size):
                raise self.refuse("the size of a tensor cannot depend on data")
            self.require(size, f"`{self.label}` would have a negative size, {size}")

    def create(self, kind: str, shape: Sequence[Expr]) -> Tensor:
        self.require_sizes(shape)
        return Tensor(Storage(self.label, kind, tuple(shape)), tuple(shape))

    def fill(self, shape: Sequence[Expr], value: ScalarTerm) -> Tensor:
        tensor = self.create(value.type, shape)
        self.fills[tensor.storage] = value
        return tensor

    def element(self, tensor: Tensor, indices: list[Expr]) -> ScalarTerm:
        """`indices` must be within it."""
        return self.fills.get(tensor.storage) or read_element(tensor, indices)

    def add(self, extents: Shape, reduced: Sequence[int], stores: Sequence[Write]) -> None:
        """The accesses of `stores` must have 0 for each loop of extent 1."""
        stored = [at for index in stores[0].access.indices for at in sorted(loops_in([index]))]
        if any(extents[at] == ZERO for at in stored):
            return
        node = Node((self.label,), extents, len(extents), tuple(stores))
        self.flow.nodes.append(with_loops(node, stored, reduced))

    def compute(self, shape: Sequence[Expr], formula: Callable[[list[Expr]], ScalarTerm]) -> Tensor:
        at = counters(shape)
        value = formula(at)
        if not value.children and value.op != "read" and all(map(is_size, value.exprs)):
            return self.fill(shape, value)
        result = self.create(value.type, shape)
        target = access(result, at)
        if value.op == "read" and value.detail[1:] == target[1:]:
            return Tensor(value.detail.storage, result.shape)
        self.add(result.shape, (), [Write(target, value)])
        return result

    def write(
        self,
        target: Tensor,
        shape: Shape,
        place: Callable[[list[Expr]], list[Expr]],
        source: Tensor,
    ) -> None:
        """Copy each element of `source`, which has `shape`, to its `place` in `target`."""
        if ZERO not in shape:
            at = counters(shape)
            value = self.element(Tensor(source.storage, shape), at)
            self.add(shape, (), [Write(access(target, place(at)), value)])

    def finish(self) -> Dataflow:
        """Write the filled tensors that something still needs."""
        nodes, self.flow.nodes = self.flow.nodes, []

        def write(storage: Storage) -> None:
            if (value := self.fills.pop(storage, None)) is not None:
                self.label, at = storage.name, counters(storage.shape)
                stores = [Write(access(Tensor(storage, storage.shape), at), value)]
                self.add(storage.shape, (), stores)

        for node in nodes:
            for storage in node.inputs:
                write(storage)
            self.flow.nodes.append(node)
        for result in self.flow.results:
            write(result.storage)
        return self.flow


def counters(extents: Sequence[Expr]) -> list[Expr]:
    """The variables of loops of these extents."""
    return [ZERO if size == ONE else at for size, at in zip(extents, variables(len(extents)))]
