"""TVM's statements for a body."""

from collections.abc import Collection, Iterator
from functools import reduce
from typing import Any

import tvm
from mlir import ir
from tvm import s_tir, tirx

from tirbridge.bridges.tvm.exporter.arithmetic import (
    SCALAR_CALLS,
    Node,
    cast,
    constant,
    number_in,
    split,
    type_of,
)
from tirbridge.bridges.tvm.exporter.effects import export_all_reduce, export_effect
from tirbridge.bridges.tvm.exporter.expressions import (
    ExprExporter,
    dtype_for,
    index,
    operands_in,
    refuse,
    repeats_operands,
)
from tirbridge.dialects import tir
from tirbridge.ir import structure
from tirbridge.ir.equality import only_reads
from tirbridge.ir.signature import declared_numbers
from tirbridge.ir.structure import ancestors, body_of, collect, name_of, scope_of, value_name
from tirbridge.script.printer_inlining import Inlining

_LOOP_KINDS = {
    "serial": tirx.ForKind.SERIAL,
    "parallel": tirx.ForKind.PARALLEL,
    "vectorized": tirx.ForKind.VECTORIZED,
    "unrolled": tirx.ForKind.UNROLLED,
    "thread_binding": tirx.ForKind.THREAD_BINDING,
}
_ITERATOR_KINDS = {
    "spatial": tirx.IterVar.DataPar,
    "reduce": tirx.IterVar.CommReduce,
    "opaque": tirx.IterVar.Opaque,
}
_LARGEST_INLINED = 64
_BEYOND_VECTORIZER = (
    "cf.assert",
    "scf.while",
    "memref.atomic_rmw",
    "tir.call_extern",
    "vector.load",
    "vector.store",
    "vector.broadcast",
    "math.sinh",
    "math.cosh",
)


def plain(attribute: ir.Attribute | None) -> Any:
    """An annotation in Python's types. One that has none becomes its text."""
    if isinstance(attribute, ir.ArrayAttr):
        return [plain(item) for item in attribute]
    if attribute is None or isinstance(attribute, ir.DictAttr):
        return {entry.name: plain(entry.attr) for entry in attribute or ()}
    value = tir.from_attribute(attribute)
    return str(value) if isinstance(value, ir.Attribute) else value


def sequence(statements: list[Node]) -> Node:
    if len(statements) > 1:
        return tirx.SeqStmt(statements)
    return statements[0] if statements else tirx.Evaluate(tirx.IntImm("int32", 0))


def _span(low: Node, extent: Node) -> Node:
    return tvm.ir.Range.from_min_extent(low, extent)


def _check(test: Node, message: str) -> Node:
    # The test comes first, whatever TVM's Python signature says.
    return tirx.AssertStmt(test, tvm.ir.StringImm("RuntimeError"), [tvm.ir.StringImm(message)])


def _promised(branch: ir.OpView, test: Node) -> Node:
    return tirx.op.tvm_thread_invariant(test) if "tir.uniform" in branch.attributes else test


def _may_need_scalars(loop: ir.OpView) -> bool:
    if any(block.predicate is not None for block in collect(loop, "tir.block")):
        return True
    return bool(collect(loop, "scf.if", "tir.init", "tir.for", *SCALAR_CALLS)[1:])


class StatementExporter:
    def __init__(
        self, function: ir.OpView, pinned: Collection[ir.Value], whole: Collection[ir.Value]
    ) -> None:
        """TVM may not move the scratch that is `pinned`, nor shrink that which stays `whole`."""
        self.expressions = ExprExporter()
        self.origins: dict[Node, ir.OpView] = {}
        """The op of each of TVM's loops and blocks."""
        self._inlining, self._pinned, self._whole = Inlining(function), pinned, whole
        self._scratch: list[list[Node]] = []
        """For each block that is being built."""
        self._locals = 0
        self._spans: dict[ir.OpView, Node] = {}
        self._domains: dict[Node, Node | None] = {}
        """What each variable of the body may be, or None if that is not known."""
        self._buffers: dict[Node, Node] = {}
        self._unaligned: dict[Node, list[int]] = {}
        """The `align` of each buffer, until a block that writes it takes it."""
        loops = collect(function, "tir.for", "tir.launch_thread")
        self._has_threads = any(loop.thread is not None for loop in loops)

    def declare(self, value: ir.Value, shape: list[Node], **options: Any) -> Node:
        op, unsigned = structure.owner_of(value), structure.is_unsigned(value)
        kind, space = value.type.element_type, value.type.memory_space
        if isinstance(kind, ir.VectorType) or not str(space).startswith(("None", "#tir.scope")):
            refuse(op, f"the type {value.type}")
        options = {"scope": scope_of(value), "layout": None, **options}
        buffer = tirx.decl_buffer(
            shape, dtype_for(op, kind, unsigned), value_name(value), **options
        )
        self.expressions.name(value, buffer)
        self._buffers[buffer] = buffer
        return buffer

    def root(self, function: ir.OpView) -> Node:
        self._scratch.append([])
        body = sequence(self._suite(body_of(function)))
        block = s_tir.SBlock([], [], [], "root", body, alloc_buffers=self._scratch.pop())
        self.origins[block] = function
        return s_tir.SBlockRealize([], True, block)

    def _suite(self, block: ir.Block, init: list[Node] | None = None) -> list[Node]:
        """`init` receives the body of an init that nothing comes before."""
        lines, statements = set(self._inlining.lines(block)), list[Node]()
        for op in block:
            if isinstance(op, tir.InitOp) and init is not None and not statements:
                init.append(sequence(self._suite(op.body)))
                continue
            if repeats_operands(op):
                statements += self._bind_large(list(op.operands))
            if op in lines:
                statements += self._statement(op)
        return statements

    def _bind_large(self, values: list[ir.Value]) -> Iterator[Node]:
        """Guards within guards grow exponentially, and TVM would inline a mere local."""
        for value in values:
            expression = self.expressions.get(value, False)
            if self.expressions.size(value) > _LARGEST_INLINED:
                yield from self._keep(value, expression)

    def _statement(self, op: ir.OpView) -> Iterator[Node]:
        if not self._inlining.is_expression(op):
            name = name_of(op)
            yield from (getattr(self, "_" + name.replace(".", "_"), None) or self._unknown)(op)
        elif not self._can_float(op):
            yield self._bind(op.result)

    def _effect(self, op: ir.OpView) -> Iterator[Node]:
        call = export_effect(op, self.expressions)
        if not any(list(result.uses) for result in op.results):
            yield tirx.Evaluate(call)
            return
        yield from self._keep(op.result, call)

    _memref_atomic_rmw = _tir_atomic_cas = _tir_barrier = _tir_call_extern = _tir_print = _effect
    _tir_warp_shuffle = _tir_warp_ballot = _effect

    def _keep(self, value: ir.Value, expression: Node) -> Iterator[Node]:
        """In memory, since TVM may repeat or drop what a mere local stands for."""
        cell = self._cell(type_of(expression))
        yield from (tirx.AllocBuffer(cell), tirx.BufferStore(cell, expression, []))
        self.expressions.name(value, tirx.BufferLoad(cell, []))

    def _tir_all_reduce(self, op: ir.OpView) -> Iterator[Node]:
        kind = op.attributes["reducer"].value
        value = self.expressions.get(op.operands[0], kind in ("minu", "maxu"))
        cell = tirx.decl_buffer([1], type_of(value), "total", scope="local", layout=None)
        yield from (tirx.AllocBuffer(cell), export_all_reduce(op, value, cell, self.expressions))
        self.expressions.name(op.result, tirx.BufferLoad(cell, [index(0)]))

    def _unknown(self, op: ir.OpView) -> Iterator[Node]:
        refuse(op, f"`{name_of(op)}`")

    def _can_float(self, op: ir.OpView) -> bool:
        """A local gets in the way of TVM's schedules, so one that is cheap goes to its uses."""
        if len(op.results) != 1:
            self._unknown(op)
        expressions, value = self.expressions, op.result
        expressions.get(value)
        is_small = expressions.size(value) <= _LARGEST_INLINED
        is_index = str(value.type) in ("index", "i1")
        is_single = len(list(value.uses)) == 1 and "tir.name" not in op.attributes
        if expressions.loaded(value):
            return is_small and is_index and not self._may_change(value)
        return is_small and (is_index or is_single or name_of(op) == "arith.constant")

    def _may_change(self, value: ir.Value) -> bool:
        return any(map(structure.is_written, self.expressions.loaded(value)))

    def _bind(self, value: ir.Value) -> Node:
        expression = self.expressions.get(value)
        variable = tirx.Var(value_name(value) or "v", type_of(expression))
        self.expressions.name(value, variable)
        self._locals, self._domains[variable] = self._locals + 1, None
        return tirx.Bind(variable, expression)

    def _settle(self, op: ir.OpView) -> Iterator[Node]:
        """TVM copies bounds and bindings into the body, which may overwrite what they load."""
        stores = None
        for value in op.operands:
            self.expressions.get(value)
            if loaded := self.expressions.loaded(value):
                stores = stores or collect(op, "memref.store", "vector.store")
                if any(store.operands[1] in loaded for store in stores):
                    yield self._bind(value)

    def _cf_assert(self, op: ir.OpView) -> Iterator[Node]:
        yield _check(self.expressions.get(op.operands[0]), op.attributes["msg"].value)

    def _memref_store(self, op: ir.OpView) -> Iterator[Node]:
        value, target, *indices = op.operands
        buffer = self.expressions.get(target)
        stored = self.expressions.get(value, str(buffer.dtype).startswith("u"))
        yield tirx.BufferStore(buffer, stored, self.expressions.indices(indices))

    def _vector_store(self, op: ir.OpView) -> Iterator[Node]:
        value, target, *first = op.operands
        buffer = self.expressions.get(target)
        places = self.expressions.places(op, target, first, value.type)
        if places[1:]:
            yield self._bind(value)
        stored = self.expressions.get(value, str(buffer.dtype).startswith("u"))
        for part, place in zip(split(stored) if places[1:] else [stored], places):
            yield tirx.BufferStore(buffer, part, place)

    def _largest(self, op: ir.OpView, size: ir.Value) -> Node:
        """TVM hoists an allocation out of its loops, so a size cannot use their variables."""

        def varies(x: Node) -> bool:
            return any(each in self._domains for each in tirx.analysis.undefined_vars(x))

        number = self.expressions.get(size, False)
        if varies(number):
            known = {each: domain for each, domain in self._domains.items() if domain is not None}
            number = tvm.sym.Analyzer().int_set(number, known).max_value
        if type_of(number) != "int64" or varies(number) or self._may_change(size):
            refuse(op, "scratch whose size the parameters do not bound")
        return number

    def _tir_alloc(self, op: ir.OpView) -> Iterator[Node]:
        value, rank = op.result, op.result.type.rank
        numbers = [
            index(size) if isinstance(size, int) else self._largest(op, size)
            for size in declared_numbers(value)
        ]
        # TVM puts the other scopes of a CPU on the stack, which must have a constant size.
        scope = scope_of(value) if self._has_threads or not op.operands else "global"
        buffer = self.declare(value, numbers[:rank], strides=numbers[rank:-1], scope=scope)
        align = list(op.attributes.get("align") or ())
        if value in self._pinned:
            rows = [[-1, *align[at : at + 3]] for at in range(0, len(align), 3)]
            yield tirx.AllocBuffer(buffer, {"buffer_dim_align": rows} if rows else {})
            if value in self._whole:
                yield tirx.Evaluate(buffer.data)
            return
        self._scratch[-1].append(buffer)
        if align:
            self._unaligned[buffer] = align

    def _kind(self, op: tir.ForOp, is_constant: bool, has_locals: bool, allocates: bool) -> str:
        """A kind that TVM cannot honour is only a lost hint, so that loop is serial."""
        kind = op.kind
        around = {each.kind for each in ancestors(op) if isinstance(each, tir.ForOp)}
        if kind == "parallel" and (self._has_threads or "parallel" in around):
            return "serial"
        if kind == "unrolled" and not is_constant:
            return "serial"
        if kind == "vectorized":
            inside = {each.kind for each in collect(op, "tir.for")[1:]}
            is_simple = not allocates and not collect(op, *_BEYOND_VECTORIZER)
            # Where TVM falls back to scalars for one statement, it loses the locals before it.
            is_simple = is_simple and not (has_locals and _may_need_scalars(op))
            if not (is_constant and is_simple and inside <= {"serial", "unrolled"}):
                return "serial"
        return kind

    def _variable(self, value: ir.Value, low: Node, extent: Node) -> Node:
        variable = tirx.Var(value_name(value), type_of(low))
        self.expressions.name(value, variable)
        self._domains[variable] = tvm.sym.IntervalSet(low, low + (extent - 1))
        starts, lengths = self.expressions.bounds(low), self.expressions.bounds(extent)
        self.expressions.limit(variable, range(starts.start, starts.stop + lengths.stop - 2))
        return variable

    def _tir_for(self, op: tir.ForOp) -> Iterator[Node]:
        yield from self._settle(op)
        low, extent, step = self.expressions.indices(list(op.operands))
        self._spans[op], dtype = _span(low, extent), type_of(low)
        if dtype != "int32" or number_in(step) != 1:
            # TVM counts the iterations in the variable's own type, where that may overflow.
            low, extent, step = (cast(each, "int64") for each in (low, extent, step))
        if number_in(step) is None:
            if self.expressions.bounds(step).start < 1:
                yield _check(tirx.GT(step, index(0)), "the step of a loop is not positive")
            # TVM refuses a step that it cannot prove positive.
            step = tirx.Max(step, index(1))
        first = None
        if number_in(low) != 0 and (number_in(low) is None or self._bounds_a_loop(op)):
            # When TVM moves the start to 0, it leaves the bounds of the loops inside as they were.
            first, low = low, constant(0, type_of(low))
        variable = self._variable(op.induction_variable, low, extent)
        value = variable if first is None else variable + first
        self.expressions.name(op.induction_variable, cast(value, dtype))
        thread = op.thread and tirx.IterVar(
            None, tirx.Var(op.thread.value, type_of(low)), tirx.IterVar.ThreadIndex, op.thread.value
        )
        locals_before, buffers_before = self._locals, len(self._buffers)
        body = sequence(self._suite(op.body))
        allocates = len(self._buffers) > buffers_before
        is_constant = all((number_in(each) or 0) > 0 for each in (extent, step))
        kind = self._kind(op, is_constant, self._locals > locals_before, allocates)
        loop = tirx.For(
            variable,
            low,
            extent,
            _LOOP_KINDS[kind],
            body,
            thread,
            plain(op.annotations),
            None if number_in(step) == 1 else step,
        )
        self.origins[loop] = op
        yield loop

    def _bounds_a_loop(self, loop: tir.ForOp) -> bool:
        bounds = [value for each in collect(loop, "tir.for") for value in each.operands]
        return loop.induction_variable in self.expressions.sources(bounds)

    def _tir_launch_thread(self, op: tir.LaunchThreadOp) -> Iterator[Node]:
        yield from self._settle(op)
        tag, extent = op.thread.value, self.expressions.get(op.extent, False)
        zero = constant(0, type_of(extent))
        variable = self._variable(op.induction_variable, zero, extent)
        thread = tirx.IterVar(_span(zero, extent), variable, tirx.IterVar.ThreadIndex, tag)
        key = "virtual_thread" if tag.startswith("vthread") else "thread_extent"
        yield tirx.AttrStmt(thread, key, extent, sequence(self._suite(op.body)))

    def _capture(self, loop: tir.ForOp, bindings: list[Node]) -> Node:
        """An opaque iterator that stands for the variable of `loop` from here on."""
        outer = self.expressions.get(loop.induction_variable)
        bindings.append(outer)
        variable = self._variable(loop.induction_variable, outer, constant(1, type_of(outer)))
        return tirx.IterVar(self._spans[loop], variable, tirx.IterVar.Opaque)

    def _tir_block(self, op: tir.BlockOp) -> Iterator[Node]:
        yield from self._settle(op)
        expressions, iterators = self.expressions, []
        bindings = list(map(expressions.cancel, expressions.indices(list(op.bindings))))
        for iterator, value, binding in zip(op.iterators, op.body.arguments, bindings):
            domain = _span(*expressions.indices([iterator.min, iterator.extent]))
            variable = self._variable(value, binding, index(1))
            iterators.append(tirx.IterVar(domain, variable, _ITERATOR_KINDS[iterator.kind]))
        predicate = True if op.predicate is None else expressions.get(op.predicate)
        self._scratch.append([])
        init, outer = list[Node](), dict(self._buffers)
        used = expressions.sources([v for each in op.body for v in operands_in(each)])
        loops = [each for each in ancestors(op) if isinstance(each, tir.ForOp) and iterators]
        captured = [loop for loop in loops if loop.induction_variable in used]
        with expressions.rebuilding(used if captured else []):
            # A block that has iterators may reach the loops around it only through those.
            for loop in captured:
                iterators.append(self._capture(loop, bindings))
            body = sequence(self._suite(op.body, init))
        parts = (op.block_name.value, body, next(iter(init), None), self._scratch.pop())
        draft = s_tir.SBlock(iterators, [], [], *parts)
        regions = s_tir.analysis.get_sblock_access_region(draft, outer)
        reads, writes = ([each for each in side if each.source in outer] for side in regions[:2])
        annotations = plain(op.annotations)
        for at, region in enumerate(writes):
            align = self._unaligned.pop(region.source, [])
            for first in range(0, len(align), 3):
                row = [at, *align[first : first + 3]]
                annotations.setdefault("buffer_dim_align", []).append(row)
        block = s_tir.SBlock(iterators, reads, writes, *parts, annotations=annotations)
        self.origins[block] = op
        yield s_tir.SBlockRealize(bindings, predicate, block)

    def _tir_init(self, op: tir.InitOp) -> Iterator[Node]:
        """For an init that follows something, since TVM's own runs first."""
        block, get = next(ancestors(op)), self.expressions.get
        pairs = zip(block.iterators, block.body.arguments)
        tests = [tirx.EQ(get(v), get(it.min, False)) for it, v in pairs if it.kind == "reduce"]
        body = sequence(self._suite(op.body))
        yield tirx.IfThenElse(reduce(tirx.And, tests), body, None) if tests else body

    def _cell(self, dtype: str) -> Node:
        """One value in memory."""
        cell = tirx.decl_buffer([], dtype, "cell", scope="local", layout=None)
        self._buffers[cell] = cell
        return cell

    def _scf_if(self, op: ir.OpView) -> Iterator[Node]:
        test = _promised(op, self.expressions.get(op.operands[0]))
        cells = [self._cell(dtype_for(op, result.type)) for result in op.results]
        suites = []
        for block in (block for region in op.regions for block in region):
            suites.append(self._suite(block))
            for cell, value in zip(cells, list(block)[-1].operands):
                suites[-1].append(tirx.BufferStore(cell, self.expressions.get(value, False), []))
        yield from map(tirx.AllocBuffer, cells)
        otherwise = sequence(suites[1]) if suites[1:] and suites[1] else None
        yield tirx.IfThenElse(test, sequence(suites[0]), otherwise)
        for cell, result in zip(cells, op.results):
            self.expressions.name(result, tirx.BufferLoad(cell, []))
            yield self._bind(result)

    def _scf_while(self, op: ir.OpView) -> Iterator[Node]:
        *test, condition = body_of(op)
        if op.operands or op.results or not all(map(only_reads, test)):
            refuse(op, "an `scf.while` that carries values, or writes in its condition,")
        goes_on = self.expressions.get(condition.operands[0])
        body = sequence(self._suite(op.regions[1].blocks[0]))
        if number_in(goes_on) is not None:
            if number_in(goes_on):
                refuse(op, "a loop that never ends")
            return
        yield tirx.While(_promised(op, goes_on), body)
