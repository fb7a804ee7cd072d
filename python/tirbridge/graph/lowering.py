"""Takes a graph through its stages, to distinct kernels and the calls of them."""

from collections.abc import Callable, Collection, Mapping
from typing import cast

from mlir import ir

from tirbridge.analysis.expr import Atom, Expr
from tirbridge.analysis.terms import Storage, Tensor
from tirbridge.compiler.signatures import to_size
from tirbridge.graph.broadcasts import separate_broadcasts
from tirbridge.graph.coalescing import coalesce
from tirbridge.graph.folding import find_constants, fold
from tirbridge.graph.fusion import Group, fuse
from tirbridge.graph.halos import pad_in_place
from tirbridge.graph.inlining import drop_unused, inline
from tirbridge.graph.layouts import choose_layouts
from tirbridge.graph.nodes import Dataflow, Opaque
from tirbridge.graph.outlined import KernelSource, Outlined
from tirbridge.graph.outlining import OutlinedGroup, outline
from tirbridge.graph.reader import read_graph
from tirbridge.graph.storage import (
    find_overwritable,
    renamed,
    separate_results,
    start_from,
    update_in_place,
)
from tirbridge.graph.unpacking import join_fields, unpack_in_sums
from tirbridge.ir.dtypes import MODEL_DTYPES
from tirbridge.runtime.programs import (
    KernelCall,
    ModelBuffer,
    ModelProgram,
    ShapedBuffer,
    SizeCheck,
)
from tirbridge.target.target import Target

_DTYPES = {kind: name for name, kind in MODEL_DTYPES.items() if name[0] != "u"} | {"index": "int64"}


class ProgramWriter:
    def __init__(
        self, flow: Dataflow, kernels: dict[KernelSource, int], donors: Mapping[int, int] = {}
    ) -> None:
        """`donors` has, for some results, an input whose memory they may take."""
        self.flow, self.kernels = flow, kernels
        self._offered = {flow.results[at].storage: (at, donor) for at, donor in donors.items()}
        self.donated: dict[int, int] = {}
        self.buffers: list[ModelBuffer] = []
        self.numbers: dict[Storage, int] = {}
        self.weights, self.writers = set(flow.weights), flow.writers()

    def _number(self, storage: Storage, is_unsigned: bool = False) -> int:
        if storage not in self.numbers:
            dtype = _DTYPES[storage.type]
            dtype = "u" * ((is_unsigned or storage.is_unsigned) and dtype[0] == "i") + dtype
            self.numbers[storage] = len(self.buffers)
            self.buffers.append(
                ModelBuffer(storage.name, dtype, tuple(map(to_size, storage.shape)))
            )
        return self.numbers[storage]

    def _view(self, tensor: Tensor, is_unsigned: bool = False) -> ShapedBuffer:
        return ShapedBuffer(
            self._number(tensor.storage, is_unsigned), tuple(map(to_size, tensor.shape))
        )

    def _outline(self, group: Group | Opaque, spent: Collection[Storage]) -> OutlinedGroup:
        """`spent` has the tensors of the arena that no later group reads."""
        if isinstance(group, Opaque):
            return OutlinedGroup(KernelSource(group.text), [*group.arguments, *group.results])
        group = coalesce(group)
        result = group[-1].outputs[0]
        if len(group) == 1 and result not in self.numbers and not self.writers[result][1:]:
            for storage in (each for each in find_overwritable(group[0]) if each in spent):
                self.numbers[result] = self.numbers[storage]
                return outline([renamed(group[0], result, storage)], self.weights)
        return outline(group, self.weights)

    def _donate(self, group: Group | Opaque, is_spent: Callable[[Storage], bool]) -> Group | Opaque:
        """Let a result that starts here start as its donor. A mere copy leaves no group."""
        for result in group.outputs if isinstance(group, Opaque) else group[-1].outputs:
            if result in self._offered:
                at, donor = self._offered.pop(result)
                source = cast(Storage, self.flow.inputs[donor])
                if is_spent(source) and (own := start_from(group, source, result)) is not None:
                    group, self.donated[at] = own, donor
        return group

    def write(self) -> ModelProgram:
        flow, calls = self.flow, []
        inputs = [x.name if isinstance(x, Atom) else self._number(x) for x in flow.inputs]
        weights = list(map(self._number, flow.weights))
        results = [self._view(each, at in flow.unsigned) for at, each in enumerate(flow.results)]
        outside, groups = set(self.numbers), fuse(flow)
        members = [[group] if isinstance(group, Opaque) else group for group in groups]
        last = {s: at for at, nodes in enumerate(members) for node in nodes for s in node.inputs}
        for at, (group, nodes) in enumerate(zip(groups, members)):
            spent = [each for each in nodes[-1].inputs if last[each] == at and each not in outside]
            if not (group := self._donate(group, lambda s, at=at: last.get(s, 0) <= at)):  # type: ignore[misc]
                continue
            source, arguments = self._outline(group, spent)
            given = [to_size(x) if isinstance(x, Expr) else self._view(x) for x in arguments]
            labels = dict.fromkeys(label for node in nodes for label in node.labels)
            writes = tuple(map(self._number, nodes[-1].outputs))
            kernel = self.kernels.setdefault(source, len(self.kernels))
            calls.append(KernelCall(kernel, tuple(given), writes, ", ".join(labels)))
        checks = [SizeCheck(to_size(size), message) for size, message in flow.checks.items()]
        return ModelProgram(
            tuple(self.buffers),
            tuple(inputs),
            tuple(weights),
            tuple(results),
            tuple(calls),
            tuple(checks),
        )


def _inline(flow: Dataflow) -> None:
    inline(flow, find_constants(flow))
    drop_unused(flow)


def lower_graph(
    module: ir.Module, frozen: Collection[int], target: Target, donors: Mapping[int, int] = {}
) -> Outlined:
    """`frozen` has the positions of the arguments that are weights. `module` is not changed."""
    flow = read_graph(module, set(frozen))
    separate_results(flow)
    drop_unused(flow)
    _inline(flow)
    separate_broadcasts(flow)
    # An index that is computed, as by `arange`, makes a plain copy of a gather once it is inlined.
    _inline(flow)
    count = len(flow.nodes)
    join_fields(flow)
    if len(flow.nodes) < count:
        _inline(flow)
    repacked = unpack_in_sums(flow, find_constants(flow))
    drop_unused(flow)
    update_in_place(flow)
    setup = fold(flow, repacked)
    choose_layouts(flow, target)
    pad_in_place(flow)
    kernels: dict[KernelSource, int] = {}
    writer = ProgramWriter(flow, kernels, donors)
    once, main = ProgramWriter(setup, kernels).write(), writer.write()
    bound = [*setup.weights, *(each.storage for each in setup.results)]
    places = {storage: at for at, storage in enumerate(bound)}
    sources = tuple(places[each] for each in flow.weights)
    return Outlined(
        tuple(kernels), tuple(flow.literals.values()), once, main, sources, writer.donated
    )
