"""Reads suites of statements, and the branches and loops among them."""

import ast
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial, reduce
from typing import Any

from mlir import ir

import tirbridge.script.forms as forms
from tirbridge.dialects import tir
from tirbridge.errors import ScriptError
from tirbridge.ir.locations import Place
from tirbridge.ir.structure import collect
from tirbridge.script.arithmetic import binary
from tirbridge.script.assignments import AssignmentParser
from tirbridge.script.conversions import as_index, conform, loosen
from tirbridge.script.diagnostics import at, fail
from tirbridge.script.effects import collecting_effects
from tirbridge.script.emitter import Emitter, mark_uniform, reporting
from tirbridge.script.evaluator import Evaluator
from tirbridge.script.expressions import INDEX, WEAK_FLOAT, WEAK_INT, Value, describe
from tirbridge.script.functions import FUNCTIONS
from tirbridge.script.promotion import local_type, merge_types
from tirbridge.script.ranges import find_range, hull
from tirbridge.script.scopes import Binding, Findings, Scope, name_of_target, unpack
from tirbridge.script.signature import SignatureParser

NO_RESULT = "a function cannot return a value; it writes to its buffers"


class ControlFlowParser:
    """A subclass reads the statement `ast.Assign` by having a method `_read_assign`."""

    def __init__(self, evaluator: Evaluator, findings: Findings) -> None:
        self._evaluator, self._findings = evaluator, findings
        self._emitter = Emitter()
        self._signature = SignatureParser(evaluator, self._emitter)
        self._assigner = AssignmentParser(evaluator, self._emitter, self._signature, findings)
        self._evaluate = evaluator.evaluate
        self._open = ExitStack()
        """The launches and attributes that last to the end of the current suite."""
        self._effects: list[Any] = []
        """Those that the current statement has made, until a nested one starts."""
        self._grids: list[bool] = []
        """For each open loop statement, whether it stands for several loops."""

    def _place_of(self, node: ast.expr | ast.stmt) -> Place:
        return self._evaluator.source.place_of(node)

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
                    fail(f"a script cannot hold this statement ({type(statement).__name__})")
                self._emitter.forget()
                with collecting_effects() as made:
                    self._effects = made
                    method(statement)
                for each in made:
                    if each not in self._emitter.performed:
                        fail("this call has an effect, but nothing would run it", each.place)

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
    def _iteration(self, node: ast.stmt, is_grid: bool = False) -> Iterator[None]:
        self._grids.append(is_grid)
        with self._scope(is_loop=True) as scope:
            scope.seen = set()
            try:
                yield
            except ScriptError:
                self._assigner.suspect_constants(node, scope)
                raise
        self._grids.pop()

    def _exit(self, op: str) -> None:
        if op == "tir.break" and self._grids[-1:] == [True]:
            fail("`break` could leave one loop of this T.grid or all; write them one by one")
        if op != "tir.return" and not self._grids:
            fail(f"`{op[4:]}` must lie in a loop")
        ir.Operation.create(op, loc=Emitter.location())

    def _read_break(self, node: ast.Break) -> None:
        self._exit("tir.break")

    def _read_continue(self, node: ast.Continue) -> None:
        self._exit("tir.continue")

    def _read_return(self, node: ast.Return) -> None:
        if self._evaluator.expansion_depth:
            fail("a macro with statements cannot `return`; T.thread_return() ends the function")
        if node.value is not None and self._evaluate(node.value) is not None:
            fail(NO_RESULT)
        self._exit("tir.return")

    def _read_if(self, node: ast.If) -> None:
        test = self._evaluator.test(node.test)
        if not isinstance(test, Value):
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
        mark_uniform(op, test)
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

    def _merge(self, node: ast.If, name: str, branches: list[Binding]) -> Value:
        """Ask for `name` as a result of the `if`, and stand in for it during this reading."""
        values = [branch.read() for branch in branches]
        if not all(isinstance(value, Value | int | float) for value in values):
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
                mark_uniform(op, test)
            with emitter.inside(after):
                self._suite(node.body)
                ir.Operation.create("scf.yield", loc=location)
        # Only now, since the body may show that a constant in the test is a variable.
        if test is True and not collect(op.opview, "tir.break", "tir.return"):
            fail("this loop never ends, since its condition is always true")

    def _read_for(self, node: ast.For) -> None:
        form = self._evaluate(node.iter)
        if node.orelse:
            fail("a loop cannot have an `else`")
        if not isinstance(form, forms.LoopForm | forms.Grid):
            fail(f"a loop runs over range, T.grid, T.serial or the like, but got {describe(form)}")
        loops = form.loops if isinstance(form, forms.Grid) else [form]
        positions = 0 if len(loops) == 1 else tuple(range(len(loops)))
        targets = [(name_of_target(name), at) for name, at in unpack(node.target, positions)]
        names: dict[int, str] = {}
        for name, held in targets:
            names |= {held: name} if isinstance(held, int) else {at: f"{name}{at}" for at in held}
        for loop in loops[1:]:
            loop.start, loop.stop = self._assigner.fix(loop.start), self._assigner.fix(loop.stop)
        with self._iteration(node, len(loops) > 1), ExitStack() as nest:
            variables = [nest.enter_context(self._loop(f, names[at])) for at, f in enumerate(loops)]
            for name, held in targets:
                value = variables[held] if isinstance(held, int) else [variables[at] for at in held]
                self._assigner.rebind(name, value if isinstance(value, Value) else tuple(value))
            self._suite(node.body)

    @contextmanager
    def _loop(self, loop: forms.LoopForm, name: str) -> Iterator[Value]:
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
    def _launch(self, launch: forms.LaunchForm, target: ast.expr | None) -> Iterator[None]:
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
