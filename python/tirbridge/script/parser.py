"""Reads a function, its blocks and its simple statements, and builds their ops."""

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
from tirbridge.ir.ops import Role, look_up
from tirbridge.ir.structure import collect
from tirbridge.script.arithmetic import logical
from tirbridge.script.buffers import MEMORY, Region, Store
from tirbridge.script.collectives import (
    Reducer,
    ThreadReduction,
    bound_loops_here,
    reduce_across_threads,
)
from tirbridge.script.control_flow import NO_RESULT, ControlFlowParser
from tirbridge.script.conversions import cast, conform, read_value_type
from tirbridge.script.devices import OnDevice, placing
from tirbridge.script.diagnostics import at, fail
from tirbridge.script.effects import Action, Command
from tirbridge.script.emitter import Emitter, reporting
from tirbridge.script.evaluator import Evaluator
from tirbridge.script.expressions import INDEX, Value, find_parts, read_operand
from tirbridge.script.hoisting import hoist, names_in, value_of
from tirbridge.script.macros import Expansion, is_macro
from tirbridge.script.program import PrimFunc
from tirbridge.script.scopes import Findings, Scope, name_of_target, unpack
from tirbridge.script.source import Source
from tirbridge.script.tensorized import Tensorized, attach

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


def _values_in(argument: object) -> Iterator[Value]:
    """A slice is left out, since NumPy's is a view."""
    if isinstance(argument, Value):
        yield argument
    elif isinstance(argument, tuple | list | dict):
        for item in argument.values() if isinstance(argument, dict) else argument:
            yield from _values_in(item)


def _operands_of(effect: object) -> list[Value]:
    if isinstance(effect, Store):
        indices = [run.indices for run in effect.access.runs]
        return list(_values_in([effect.value, indices]))
    fields = ("operands", "values", "condition", "test")
    return list(_values_in([getattr(effect, name, None) for name in fields]))


class _Parser(ControlFlowParser):
    def __init__(self, evaluator: Evaluator, findings: Findings) -> None:
        super().__init__(evaluator, findings)
        self._top = evaluator.scope
        self._name = ""
        self._annotations: list[dict[str, ir.Attribute]] = [{}]
        """Those of the function, and of each open block."""
        self._block_scope: Scope | None = None
        self._blocks: list[ir.OpView] = []
        self._tensorized: list[tuple[ir.OpView, Tensorized]] = []
        self._has_root = False
        self._reducer: Reducer | None = None

    def read_function(
        self, node: ast.FunctionDef, evaluated: Mapping[str, Any], members: Mapping[str, Any]
    ) -> None:
        self._name = node.name
        body = node.body
        if isinstance(last := body[-1], ast.Return) and last.value is None:
            body = body[:-1]
        if node.returns and not (isinstance(node.returns, ast.Constant) and not node.returns.value):
            fail(NO_RESULT, self._place_of(node.returns))
        for size in getattr(node, "type_params", ()):
            self._signature.size_named(size.name)
        variables = self._evaluator.variables
        self._evaluator.variables = {**variables, **members} if members else variables
        handles = self._signature.declare(node.args, evaluated, self._assigner.bind)
        self._evaluator.variables = variables
        # Only T.match_buffer takes a handle, though a helper may be the one to call it.
        uses = [(each, names_in(each, ast.Load)) for each in body] if handles else []
        matches = [next((each for each, names in uses if name in names), None) for name in handles]
        header, body = hoist(body, matches.__contains__, self._evaluator.source)
        self._suite(header)
        function = self._signature.build(node.name)
        self._assigner.has_function = True
        with self._emitter.inside(function.entry_block):
            for each in self._signature.parameters:
                if (
                    isinstance(each.value, Value)
                    and self._top.bindings[each.name].value is each.value
                ):
                    self._assigner.bind_number(each.name, (node, each.name), each.value)
            self._suite(body)
            ir.Operation.create("func.return", loc=Emitter.location())
        function.attributes["sym_name"] = ir.StringAttr.get(self._name or node.name)
        if self._annotations[0]:
            function.attributes["tir.attrs"] = ir.DictAttr.get(self._annotations[0])
        attach(function, self._tensorized)

    def _read_pass(self, node: ast.Pass) -> None:
        pass

    def _read_assert(self, node: ast.Assert) -> None:
        test = self._evaluator.test(node.test)
        if isinstance(test, Value):
            message = "an assertion fails" if node.msg is None else self._evaluate(node.msg)
            self._emitter.check(test, forms.read_text(message, "the message of an `assert`"))
        elif not test:
            fail("this assertion fails")

    def _perform(self, effects: list[Any]) -> None:
        """In order, though one that a later one takes as an operand runs as part of that."""
        emitter, taken = self._emitter, set[Value]()
        if effects and not self._assigner.has_function:
            fail("this cannot come before a T.match_buffer that needs it")
        for each in effects:
            taken.update(part for root in _operands_of(each) for part in find_parts(root))
        for each in [each for each in effects if each not in taken]:
            with at(each.place):
                if isinstance(each, Value):
                    emitter.emit(each)
                    emitter.forget()
                else:
                    self._act(each)
            emitter.performed.add(each)

    def _act(self, action: Action) -> None:
        if isinstance(action, Store):
            self._assigner.store(action.access, action.value)
        elif isinstance(action, ThreadReduction):
            reduce_across_threads(self._emitter, action, self._reducer)
            self._assigner.stored += [buffer.memory for buffer, _ in action.targets]
        elif isinstance(action, forms.Check):
            if isinstance(action.test, Value):
                self._emitter.check(action.test, action.message)
            elif not action.test:
                fail(f"this assertion fails: {action.message}")
        elif isinstance(action, Command) and look_up(action.op).role is Role.EXIT:
            self._exit(action.op)
        elif isinstance(action, Command) and (action.op != "tir.barrier" or bound_loops_here()):
            self._emitter.perform(action)

    @contextmanager
    def _attribute(self, form: forms.Attribute) -> Iterator[None]:
        if form.key == "reduce_scope" and isinstance(form.node, Reducer):
            outer, self._reducer = self._reducer, form.node
            yield
            self._reducer = outer
            return
        if not form.key.startswith(forms.HINTS) or form.key.startswith("pragma_import"):
            fail(f"T.attr takes a reduce_scope with its reducer, or a pragma, not {form.key!r:.60}")
        op = tir.ForOp(0, 1, name="once", loc=Emitter.location())
        op.attributes["annotations"] = self._emitter.attribute({form.key: form.value})
        with self._scope(), self._emitter.inside(op.body):
            yield
        if collect(op, "tir.break", "tir.continue"):
            fail("a `break` or a `continue` cannot lie under a T.attr; annotate the loop instead")

    def _read_expr(self, node: ast.Expr) -> None:
        if isinstance(node.value, ast.Constant):
            return
        effects, form = self._effects, self._evaluate(node.value)
        if effects and not isinstance(form, Expansion | forms.LaunchForm):
            if isinstance(form, Value) and not form.is_effect:
                # Such as `c and T.atomic_add(...)`, where the rest decides whether it runs.
                effects = [*effects, form]
            self._perform(effects)
            if not isinstance(form, forms.Form):
                return
        if isinstance(form, forms.Attribute):
            self._open.enter_context(self._attribute(form))
        elif isinstance(form, forms.Attributes):
            entries = ir.DictAttr(self._emitter.attribute(form.values))
            self._annotations[-1 if form.of_block else 0].update({e.name: e.attr for e in entries})
        elif isinstance(form, forms.FunctionName):
            self._name = form.name
        elif isinstance(form, forms.LaunchForm):
            self._open.enter_context(self._launch(form, None))
        elif isinstance(form, Expansion):
            self._expand(node, form)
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
            name: assigner.hold(value, name, key) if self._must_hold(key, value) else value
            for name, value in call.arguments.items()
            for key in [(node, name)]
        }
        before, done = len(assigner.stored), set(self._emitter.performed)
        with self._evaluator.within(call):
            self._suite(findings.expansions[node])
        stored = set(map(id, assigner.stored[before:]))
        # An atomic or a call may write whatever it is given.
        for each in self._emitter.performed - done:
            stored.update(id(part) for part in _operands_of(each) if part.dtype == MEMORY)
        for name, value in call.arguments.items():
            parts = (id(part) for each in _values_in(value) for part in find_parts(each))
            if (node, name) not in findings.overwritten and not stored.isdisjoint(parts):
                findings.overwritten.add((node, name))
                findings.changed = True

    def _must_hold(self, key: tuple[ast.AST, str], argument: object) -> bool:
        parts = (part for each in _values_in(argument) for part in find_parts(each))
        return key in self._findings.overwritten or any(part.is_effect for part in parts)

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
        if isinstance(value, forms.LaunchForm) and len(node.targets) == 1:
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
        if declared is not forms.let and isinstance(value, Value | Region | int | float):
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

    def _read_with(self, node: ast.With) -> None:
        with ExitStack() as nest:
            for item in node.items:
                form = self._evaluate(item.context_expr)
                if isinstance(form, forms.LaunchForm):
                    nest.enter_context(self._launch(form, item.optional_vars))
                elif isinstance(form, forms.Attribute) and not item.optional_vars:
                    nest.enter_context(self._attribute(form))
                elif isinstance(form, forms.Check) and not item.optional_vars:
                    self._perform([form])
                elif isinstance(form, OnDevice) and not item.optional_vars:
                    nest.enter_context(placing(form))
                elif not isinstance(form, forms.BlockForm | forms.Init):
                    fail("`with` takes T.block, T.init, T.launch_thread, T.attr or T.on_device")
                elif item is not node.items[-1] or item.optional_vars:
                    fail("T.block and T.init come last in a `with`, and have no `as`")
                elif isinstance(form, forms.BlockForm):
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

    def _read_header(
        self, header: list[ast.stmt]
    ) -> tuple[list[tuple[str, forms.IteratorForm]], Any]:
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
                    if not isinstance(axis, forms.IteratorForm):
                        fail("each iterator needs a name of its own")
                    axis.min, axis.extent = fix(axis.min), fix(axis.extent)
                    axis.binding = fix(axis.binding)
                    axes.append((name_of_target(name), axis))
                    self._assigner.rebind(axes[-1][0], read_operand(axis.binding), is_declared=True)
        return axes, reduce(partial(logical, "&"), predicates, True)
