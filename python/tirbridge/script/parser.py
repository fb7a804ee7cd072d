"""Reads the statements of a function, and builds its ops."""

import ast
import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial, reduce
from typing import Any

from mlir import ir

import tirbridge.script.forms as forms
from tirbridge.dialects import tir
from tirbridge.errors import ScriptError
from tirbridge.ir.context import create_context
from tirbridge.ir.locations import Place
from tirbridge.script.arithmetic import binary, logical
from tirbridge.script.assignments import Assigner
from tirbridge.script.buffers import Region, Store
from tirbridge.script.conversions import as_index, cast, conform, loosen, read_value_type
from tirbridge.script.devices import OnDevice, placing
from tirbridge.script.diagnostics import at, fail
from tirbridge.script.emitter import Emitter, reporting
from tirbridge.script.evaluator import Evaluator
from tirbridge.script.expressions import (
    INDEX,
    WEAK_FLOAT,
    WEAK_INT,
    Expr,
    describe,
    find_parts,
    read_operand,
)
from tirbridge.script.functions import FUNCTIONS
from tirbridge.script.macros import Expansion, is_macro
from tirbridge.script.ordering import hoist, names_in, value_of
from tirbridge.script.program import PrimFunc
from tirbridge.script.promotion import local_type, merge_types
from tirbridge.script.ranges import find_range, hull
from tirbridge.script.scopes import Binding, Findings, Scope, name_of_target, unpack
from tirbridge.script.signature import Signature
from tirbridge.script.source import Source
from tirbridge.script.tensorized import Tensorized, attach

_REFUSALS: dict[type, str] = {
    ast.Break: "a script has no `break`; guard the body with an `if`",
    ast.Continue: "a script has no `continue`; guard the body with an `if`",
    ast.Return: "a function cannot return early or return a value; it writes to its buffers",
}
_HEADERS = (forms.where, forms.axis.remap, forms.axis.S, forms.axis.R, forms.axis.opaque)
_MOST_READINGS = 20


def parse_function(
    source: Source,
    node: ast.FunctionDef,
    variables: Mapping[str, Any],
    annotations: Mapping[str, Any] | None,
    members: Mapping[str, Any] | None = None,
) -> PrimFunc:
    """`annotations` are those that Python has evaluated. Text has none.

    The others see the `members` of the function's class before its `variables`, as in Python.
    """
    findings = Findings()
    with create_context(), at(source.place_of(node)):
        for _ in range(_MOST_READINGS):
            findings.changed = False
            module = ir.Module.create(Emitter.location())
            evaluator = Evaluator(source, variables, is_text=annotations is None)
            try:
                with ir.InsertionPoint(module.body), reporting():
                    _Parser(evaluator, findings).read_function(
                        node, annotations or {}, members or {}
                    )
                    if not findings.changed:
                        module.operation.verify()
                        return PrimFunc._own(module)
            except ScriptError:
                if not findings.changed:
                    raise
        fail("the types of this function's variables do not settle; annotate them")


def _values_in(argument: object) -> Iterator[Expr]:
    """A slice is left out, since NumPy's is a view."""
    if isinstance(argument, Expr):
        yield argument
    elif isinstance(argument, tuple | list | dict):
        for item in argument.values() if isinstance(argument, dict) else argument:
            yield from _values_in(item)


class _Parser:
    def __init__(self, evaluator: Evaluator, findings: Findings) -> None:
        self._evaluator, self._findings = evaluator, findings
        self._emitter = Emitter()
        self._signature = Signature(evaluator, self._emitter)
        self._assigner = Assigner(evaluator, self._emitter, self._signature, findings)
        self._evaluate = evaluator.evaluate
        self._top = evaluator.scope
        self._name = ""
        self._annotations: list[dict[str, ir.Attribute]] = [{}]
        """Those of the function, and of each open block."""
        self._block_scope: Scope | None = None
        self._blocks: list[ir.OpView] = []
        self._tensorized: list[tuple[ir.OpView, Tensorized]] = []
        self._has_root = False
        self._open = ExitStack()
        """The launches that last to the end of the current suite."""

    def _place_of(self, node: ast.expr | ast.stmt) -> Place:
        return self._evaluator.source.place_of(node)

    def read_function(
        self, node: ast.FunctionDef, evaluated: Mapping[str, Any], members: Mapping[str, Any]
    ) -> None:
        self._name = node.name
        body = node.body
        if isinstance(last := body[-1], ast.Return) and last.value is None:
            body = body[:-1]
        if node.returns and not (isinstance(node.returns, ast.Constant) and not node.returns.value):
            fail(_REFUSALS[ast.Return], self._place_of(node.returns))
        for size in getattr(node, "type_params", ()):
            self._signature.size_named(size.name)
        variables = self._evaluator.variables
        self._evaluator.variables = {**variables, **members} if members else variables
        handles = self._signature.declare(node.args, evaluated, self._assigner.bind)
        self._evaluator.variables = variables
        header, body = hoist(body, partial(self._matches_handle, handles), self._evaluator.source)
        self._suite(header)
        function = self._signature.build(node.name)
        self._assigner.has_function = True
        with self._emitter.inside(function.entry_block):
            for each in self._signature.parameters:
                if (
                    isinstance(each.value, Expr)
                    and self._top.bindings[each.name].value is each.value
                ):
                    self._assigner.bind_number(each.name, (node, each.name), each.value)
            self._suite(body)
            ir.Operation.create("func.return", loc=Emitter.location())
        function.attributes["sym_name"] = ir.StringAttr.get(self._name or node.name)
        if self._annotations[0]:
            function.attributes["tir.attrs"] = ir.DictAttr.get(self._annotations[0])
        attach(function, self._tensorized)

    def _matches_handle(self, handles: set[str], statement: ast.stmt) -> bool:
        call = value_of(statement)
        if not isinstance(call, ast.Call):
            return False
        first = [*call.args, *(keyword.value for keyword in call.keywords), None][0]
        on_handle = isinstance(first, ast.Name) and first.id in handles
        return on_handle and self._evaluator.callee_of(call) is forms.match_buffer

    def _suite(self, statements: Sequence[ast.stmt]) -> None:
        outer, self._open = self._open, ExitStack()
        with self._open:
            self._statements(statements)
        self._open = outer

    def _statements(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            with at(self._place_of(statement)), reporting():
                method = getattr(self, f"_read_{type(statement).__name__.lower()}", None)
                if method is None:
                    kind = type(statement)
                    fail(
                        _REFUSALS.get(
                            kind, f"a script cannot hold this statement ({kind.__name__})"
                        )
                    )
                self._emitter.forget()
                method(statement)

    @contextmanager
    def _scope(self, is_loop: bool = False, retires: bool = True) -> Iterator[Scope]:
        outer = self._evaluator.scope
        scope = self._evaluator.scope = Scope(outer, is_loop)
        yield scope
        self._evaluator.scope = outer
        self._evaluator.ended.update(scope.bindings)
        if retires:
            scope.retire_hidden()

    @contextmanager
    def _iteration(self, node: ast.stmt) -> Iterator[None]:
        with self._scope(is_loop=True) as scope:
            scope.seen = set()
            try:
                yield
            except ScriptError:
                self._assigner.suspect_constants(node, scope)
                raise

    def _read_pass(self, node: ast.Pass) -> None:
        pass

    def _read_assert(self, node: ast.Assert) -> None:
        test = self._evaluator.test(node.test)
        if isinstance(test, Expr):
            message = "an assertion fails" if node.msg is None else self._evaluate(node.msg)
            self._emitter.check(test, forms.read_text(message, "the message of an `assert`"))
        elif not test:
            fail("this assertion fails")

    def _read_expr(self, node: ast.Expr) -> None:
        if isinstance(node.value, ast.Constant):
            return
        form = self._evaluate(node.value)
        if isinstance(form, forms.Attributes):
            entries = ir.DictAttr(self._emitter.attribute(form.values))
            self._annotations[-1 if form.of_block else 0].update({e.name: e.attr for e in entries})
        elif isinstance(form, forms.FunctionName):
            self._name = form.name
        elif isinstance(form, forms.Launch):
            self._open.enter_context(self._launch(form, None))
        elif isinstance(form, Expansion):
            self._expand(node, form)
        elif isinstance(form, Store):
            self._assigner.store(form.access, form.value)
        elif isinstance(form, Tensorized):
            if not self._blocks or any(op == self._blocks[-1] for op, _ in self._tensorized):
                fail("T.tensorized belongs inside a `with T.block(...)`, and only once")
            self._tensorized.append((self._blocks[-1], form))
        elif isinstance(form, forms.Where):
            fail("T.where belongs directly inside a `with T.block(...)`")
        elif not isinstance(form, forms.Nothing):
            fail("this statement has no effect")

    def _expand(self, node: ast.Expr, call: Expansion) -> None:
        """An argument loads where the macro uses it, unless a store could come between."""
        findings, assigner = self._findings, self._assigner
        if node not in findings.expansions:
            findings.expansions[node] = copy.deepcopy(call.macro.node.body)
        call.arguments = {
            name: assigner.hold(value, name, key) if key in findings.overwritten else value
            for name, value in call.arguments.items()
            for key in [(node, name)]
        }
        before = len(assigner.stored)
        with self._evaluator.within(call):
            self._suite(findings.expansions[node])
        stored = set(map(id, assigner.stored[before:]))
        for name, value in call.arguments.items():
            parts = (id(part) for each in _values_in(value) for part in find_parts(each))
            if (node, name) not in findings.overwritten and not stored.isdisjoint(parts):
                findings.overwritten.add((node, name))
                findings.changed = True

    def _read_nonlocal(self, node: ast.Nonlocal) -> None:
        scope = self._evaluator.scope
        for name in node.names:
            if (home := scope.find(name)) is None:
                fail(f"`{name}` is no local of the function around this")
            scope.share(name, home)

    def _read_functiondef(self, node: ast.FunctionDef) -> None:
        if not is_macro(node):
            fail("a function inside a script must be a `@T.inline` macro")
        self._assigner.bind(node.name, self._evaluator.read_macro(node))

    def _read_assign(self, node: ast.Assign) -> None:
        value = self._evaluate(node.value)
        if isinstance(value, forms.Launch) and len(node.targets) == 1:
            self._open.enter_context(self._launch(value, node.targets[0]))
            return
        pairs = [pair for target in node.targets for pair in unpack(target, value)]
        named = any(isinstance(target, ast.Name) for target, _ in pairs)
        self._assigner.assign(pairs, names_in(node.value, ast.Load) if named else set(), None)

    def _read_annassign(self, node: ast.AnnAssign) -> None:
        if node.value is None:
            scalar = forms.local_scalar(self._evaluate(node.annotation))
            self._assigner.assign([(node.target, scalar)], set(), None)
            return
        declared, value = self._evaluate(node.annotation), self._evaluate(node.value)
        dtype = None
        if declared is not forms.let and isinstance(value, Expr | Region | int | float):
            dtype = read_value_type(declared)
            value = conform(cast(value, dtype), dtype)
        self._assigner.assign([(node.target, value)], names_in(node.value, ast.Load), dtype)

    def _read_augassign(self, node: ast.AugAssign) -> None:
        target, apply = node.target, self._evaluator.apply
        if isinstance(target, ast.Subscript):
            access = self._assigner.locate(target)
            self._assigner.store(access, apply(node.op, access.load(), self._evaluate(node.value)))
        else:
            value = apply(node.op, self._evaluate(target), self._evaluate(node.value))
            self._assigner.assign([(target, value)], {name_of_target(target)}, None)

    def _read_if(self, node: ast.If) -> None:
        test = self._evaluator.test(node.test)
        if not isinstance(test, Expr):
            self._statements(node.body if test else node.orelse)
            return
        emitter, location = self._emitter, Emitter.location()
        wanted = dict(self._findings.results.get(node, {}))
        results = {
            name: {WEAK_INT: INDEX, WEAK_FLOAT: self._assigner.weak_type((node, name))}.get(t, t)
            for name, t in wanted.items()
        }
        types = [emitter.type_of(dtype) for dtype in results.values()]
        condition = emitter.emit_as(test, "bool")
        op = ir.Operation.create("scf.if", types, [condition], regions=2, loc=location)
        scopes = []
        for region, body in zip(op.regions, filter(None, (node.body, node.orelse))):
            with (
                emitter.inside(ir.Block.create_at_start(region)),
                self._scope(retires=False) as scope,
            ):
                self._suite(body)
                emitter.forget()
                for name in results.keys() - scope.bindings.keys():
                    # It has become a variable since it was asked for.
                    self._findings.results[node].pop(name, None)
                    self._findings.changed = True
                known = {name: Binding(0) for name in results} | scope.bindings
                values = [emitter.emit_as(known[n].read(), t) for n, t in results.items()]
                ir.Operation.create("scf.yield", operands=values, loc=location)
            scopes.append(scope)
        for scope in scopes:
            scope.retire_hidden()
        for name in scopes[0].bindings if len(scopes) == 2 else ():
            if name not in scopes[1].bindings:
                continue
            branches = [scope.bindings[name] for scope in scopes]
            resolve = partial(self._merge, node, name, branches)
            self._evaluator.scope.bindings[name] = Binding(
                None, resolve=resolve, origin=(node, name)
            )
            if name in results:
                resolve()
                value = emitter.wrap(op.results[list(results).index(name)], results[name])
                sources = [branch.read() for branch in branches]
                if wanted[name] == WEAK_FLOAT:
                    value = self._assigner.keep_weak(value, (node, name), sources)
                elif wanted[name] == self._findings.results[node][name] == WEAK_INT:
                    value.span = hull(*map(find_range, sources))
                    value = loosen(value)
                self._assigner.bind_number(name, (node, name), value)
                if len(results) == 1:
                    op.attributes["tir.name"] = ir.StringAttr.get(name)

    def _merge(self, node: ast.If, name: str, branches: list[Binding]) -> Expr:
        """Ask for `name` as a result of the `if`, and stand in for it during this reading."""
        values = [branch.read() for branch in branches]
        if not all(isinstance(value, Expr | int | float) for value in values):
            fail(f"`{name}` must be a number in both branches to be used after them")
        dtype = reduce(merge_types, map(local_type, values))
        results = self._findings.results.setdefault(node, {})
        if results.get(name) != dtype:
            results[name], self._findings.changed = dtype, True
        if dtype in (WEAK_INT, WEAK_FLOAT):
            return loosen(conform(0, INDEX if dtype == WEAK_INT else "float64"))
        return conform(0, dtype)

    def _read_while(self, node: ast.While) -> None:
        if node.orelse:
            fail("a loop cannot have an `else`")
        emitter, location = self._emitter, Emitter.location()
        op = ir.Operation.create("scf.while", regions=2, loc=location)
        before, after = map(ir.Block.create_at_start, op.regions)
        with self._iteration(node):
            with emitter.inside(before):
                test = self._evaluator.test(node.test)
                operands = [emitter.emit_as(test, "bool")]
                ir.Operation.create("scf.condition", operands=operands, loc=location)
            with emitter.inside(after):
                self._suite(node.body)
                ir.Operation.create("scf.yield", loc=location)
        # Only now, since the body may show that a constant in the test is a variable.
        if test is True:
            fail("this loop never ends, since its condition is always true")

    def _read_for(self, node: ast.For) -> None:
        form = self._evaluate(node.iter)
        if node.orelse:
            fail("a loop cannot have an `else`")
        if not isinstance(form, forms.Loop | forms.Grid):
            fail(f"a loop runs over range, T.grid, T.serial or the like, but got {describe(form)}")
        loops = form.loops if isinstance(form, forms.Grid) else [form]
        positions = 0 if len(loops) == 1 else tuple(range(len(loops)))
        targets = [(name_of_target(name), at) for name, at in unpack(node.target, positions)]
        names: dict[int, str] = {}
        for name, held in targets:
            names |= {held: name} if isinstance(held, int) else {at: f"{name}{at}" for at in held}
        for loop in loops[1:]:
            loop.start, loop.stop = self._assigner.fix(loop.start), self._assigner.fix(loop.stop)
        with self._iteration(node), ExitStack() as nest:
            variables = [nest.enter_context(self._loop(f, names[at])) for at, f in enumerate(loops)]
            for name, held in targets:
                value = variables[held] if isinstance(held, int) else [variables[at] for at in held]
                self._assigner.rebind(name, value if isinstance(value, Expr) else tuple(value))
            self._suite(node.body)

    @contextmanager
    def _loop(self, loop: forms.Loop, name: str) -> Iterator[Expr]:
        emitter, fix, dtype = self._emitter, self._assigner.fix, loop.dtype
        start, step = loop.start, loop.step
        backward = isinstance(step, int) and step < 0
        if backward:
            start = fix(start)
            distance = fix(forms.extent_of(loop.stop, start, dtype))
            stride = binary("-", 0, step)
            count = distance if stride == 1 else FUNCTIONS["ceildiv"](distance, stride)
            bounds = [0, count, 1]
            domain = (binary("+", binary("-", start, distance), 1), distance)
        else:
            extent = forms.extent_of(start, loop.stop, dtype)
            domain = (fix(start), fix(extent))
            bounds = [*domain, step]
        low, extent, increment = (emitter.emit_as(bound, dtype) for bound in bounds)
        op = tir.ForOp(
            low, extent, increment, loop.kind, name, thread=loop.thread, loc=emitter.location()
        )
        if loop.annotations:
            op.attributes["annotations"] = emitter.attribute(loop.annotations)
        variable = emitter.wrap(op.induction_variable, dtype)
        if backward:
            variable = binary(
                "-", start, variable if stride == 1 else binary("*", variable, stride)
            )
        variable.domain = (as_index(domain[0]), as_index(domain[1]))
        with emitter.inside(op.body):
            yield variable

    @contextmanager
    def _launch(self, launch: forms.Launch, target: ast.expr | None) -> Iterator[None]:
        emitter, thread = self._emitter, launch.thread
        name = thread.name if target is None else name_of_target(target)
        extent = self._assigner.fix(launch.extent)
        count = emitter.emit_as(extent, launch.dtype)
        op = tir.LaunchThreadOp(thread.tag, count, name, loc=emitter.location())
        variable = emitter.wrap(op.induction_variable, launch.dtype)
        variable.domain = (0, as_index(extent))
        home = self._evaluator.scope.find(name)
        with self._scope(is_loop=True), emitter.inside(op.body):
            if target is not None or (home and home.bindings[name].value is thread):
                self._assigner.rebind(name, variable)
            yield

    def _read_with(self, node: ast.With) -> None:
        with ExitStack() as nest:
            for item in node.items:
                form = self._evaluate(item.context_expr)
                if isinstance(form, forms.Launch):
                    nest.enter_context(self._launch(form, item.optional_vars))
                elif isinstance(form, OnDevice) and not item.optional_vars:
                    nest.enter_context(placing(form))
                elif not isinstance(form, forms.Block | forms.Init):
                    fail("`with` takes T.block, T.init, T.launch_thread or T.on_device")
                elif item is not node.items[-1] or item.optional_vars:
                    fail("T.block and T.init come last in a `with`, and have no `as`")
                elif isinstance(form, forms.Block):
                    return self._block(form.name, node.body)
                else:
                    nest.enter_context(self._init())
            self._suite(node.body)
        return None

    @contextmanager
    def _init(self) -> Iterator[None]:
        if self._evaluator.scope is not self._block_scope:
            fail("T.init belongs directly inside a `with T.block(...)`, and only once")
        self._block_scope = None
        with self._scope(), self._emitter.inside(tir.InitOp(loc=Emitter.location()).body):
            yield

    def _is_header(self, statement: ast.stmt) -> bool:
        value = value_of(statement)
        calls = value.elts if isinstance(value, ast.Tuple) else [value]
        return any(self._evaluator.callee_of(call) in _HEADERS for call in calls)

    def _is_init(self, statement: ast.stmt) -> bool:
        if not isinstance(statement, ast.With):
            return False
        call = statement.items[-1].context_expr
        return self._evaluator.callee_of(call) is forms.init and bool(self._evaluate(call).hoist)

    def _block(self, name: str, body: Sequence[ast.stmt]) -> None:
        header, body = hoist(body, self._is_header, self._evaluator.source)
        is_outermost = self._evaluator.scope is self._top and not self._has_root
        if name == "root" and is_outermost and not header:
            self._has_root = True
            self._suite(body)
            return
        emitter, outer = self._emitter, self._block_scope
        with self._scope() as scope:
            axes, predicate = self._read_header(header)
            iterators = [
                tir.Iterator(a.kind, n, *map(emitter.emit_as, (a.min, a.extent, a.binding)))
                for n, a in axes
            ]
            guard = None if predicate is True else emitter.emit_as(predicate, "bool")
            op = tir.BlockOp(name, iterators, predicate=guard, loc=emitter.location())
            for (iterator, axis), argument in zip(axes, op.body.arguments):
                variable = emitter.wrap(argument, INDEX)
                variable.domain = (axis.min, axis.extent)
                self._assigner.bind(iterator, variable)
            self._block_scope = scope
            self._annotations.append({})
            self._blocks.append(op)
            with emitter.inside(op.body):
                early, late = hoist(body, self._is_init, self._evaluator.source)
                self._suite(early + late)
        self._block_scope = outer
        self._blocks.pop()
        if annotations := self._annotations.pop():
            op.attributes["annotations"] = ir.DictAttr.get(annotations)

    def _read_header(self, header: list[ast.stmt]) -> tuple[list[tuple[str, forms.Axis]], Any]:
        """The iterators and the predicate. Here, an iterator stands for its binding."""
        axes, predicates, fix = [], [], self._assigner.fix
        for statement in header:
            value = value_of(statement)
            if value is None or not self._is_header(statement):
                self._statements([statement])
                continue
            with at(self._place_of(statement)):
                self._emitter.forget()
                form = self._evaluate(value)
                if isinstance(form, forms.Where):
                    predicates.append(form.predicate)
                    continue
                if not isinstance(statement, ast.Assign | ast.AnnAssign):
                    fail("an iterator needs a name")
                target = (
                    statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
                )
                for name, axis in unpack(target, form):
                    if not isinstance(axis, forms.Axis):
                        fail("each iterator needs a name of its own")
                    axis.min, axis.extent = fix(axis.min), fix(axis.extent)
                    axis.binding = fix(axis.binding)
                    axes.append((name_of_target(name), axis))
                    self._assigner.rebind(axes[-1][0], read_operand(axis.binding), is_declared=True)
        return axes, reduce(partial(logical, "&"), predicates, True)
