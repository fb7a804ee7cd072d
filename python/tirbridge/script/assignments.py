"""Reads assignments: stores, local values, variables and buffers."""

import ast
from collections.abc import Hashable
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import tirbridge.script.forms as forms
from tirbridge.ir.dtypes import split_lanes
from tirbridge.script.buffers import Address, Buffer, ElementAccess, Region, find_access
from tirbridge.script.conversions import convert, loosen, weak
from tirbridge.script.diagnostics import at, fail
from tirbridge.script.effects import Action
from tirbridge.script.emitter import Emitter
from tirbridge.script.evaluator import Evaluator
from tirbridge.script.expressions import (
    INDEX,
    SIZE,
    WEAK_FLOAT,
    WEAK_INT,
    Operand,
    Value,
    describe,
    literal_of,
    same,
)
from tirbridge.script.hoisting import assigned_in
from tirbridge.script.pointers import address_of, make_alias
from tirbridge.script.promotion import is_position, local_type, merge_types
from tirbridge.script.scopes import Binding, Findings, Scope
from tirbridge.script.signature import ParsedParameter, SignatureParser, read_scope

_MOST_ITEMS = 10_000
# What a variable of Python's own numbers is held as.
_CELLS = {INDEX: "int64", WEAK_INT: "int64", WEAK_FLOAT: "float64"}


def _is_vector(region: Region) -> bool:
    return sum(isinstance(item, slice) for item in region.items) == 1


class AssignmentParser:
    def __init__(
        self, evaluator: Evaluator, emitter: Emitter, signature: SignatureParser, findings: Findings
    ) -> None:
        self._evaluator, self._emitter = evaluator, emitter
        self._signature, self._findings = signature, findings
        self.has_function = False
        """Until the function exists there is no place for ops, so locals wait for their uses."""
        self.stored: list[Value] = []
        """The memory of each store so far."""

    def bind(self, name: str, value: Any) -> None:
        """Give `name` to something that is not a local value."""
        self._evaluator.scope.bindings[name] = Binding(value)

    def rebind(self, name: str, value: Any, is_declared: bool = False) -> None:
        """As `bind`, where Python would let the value outlive this scope under an outer name.

        An iterator or a window `is_declared` anew in each iteration, perhaps from the outer one.
        """
        scope = self._evaluator.scope
        home = scope.find(name)
        old = home.bindings[name].value if home else None
        is_same = isinstance(old, Value) and isinstance(value, Value) and same(old, value)
        if is_same or isinstance(old, forms.Thread) or scope.is_own_in_macro(name, home):
            pass
        elif not is_declared and scope.would_carry(name, home):
            fail(f"`{name}` would carry this value into a loop's next iteration; use a new name")
        elif home and home is not scope:
            cause = f"`{name}` was bound again by a loop or block that ended; use a new name there"
            scope.hidden.append((home, name, partial(fail, cause)))
        self.bind(name, value)

    def assign(self, pairs: list[tuple[ast.expr, Any]], reads: set[str], dtype: str | None) -> None:
        """`reads` has the names on the right side, and `dtype` is the annotation."""
        pairs = [(t, value.read() if isinstance(value, Region) else value) for t, value in pairs]
        if len(pairs) > 1 and self.has_function:
            # The whole right side is computed before anything is stored.
            pairs = [(target, self._compute_early(target, value)) for target, value in pairs]
        for target, value in pairs:
            with at(self._evaluator.source.place_of(target)):
                if isinstance(target, ast.Subscript):
                    self.store(self.locate(target), value)
                elif isinstance(target, ast.Name):
                    self._define(target, value, target.id in reads, dtype)
                else:
                    fail("only a name or an element of a buffer can be assigned")

    def _compute_early(self, target: ast.expr, value: Any) -> Any:
        if isinstance(target, ast.Name):
            return self.hold(value, target.id, target)
        if not isinstance(value, Value) or not value.loads or not isinstance(target, ast.Subscript):
            return value
        return self._emitter.pin(convert(value, self._buffer_of(target).dtype))

    def _buffer_of(self, target: ast.Subscript) -> Buffer:
        buffer = self._evaluator.evaluate(target.value)
        if not isinstance(buffer, Buffer):
            fail(f"only a buffer can be stored to, but this is {describe(buffer)}")
        return buffer

    def locate(self, target: ast.Subscript) -> ElementAccess:
        return find_access(self._buffer_of(target), self._evaluator.evaluate(target.slice))

    def store(self, access: ElementAccess, value: Any) -> None:
        if not self.has_function:
            fail("a store cannot come before a T.match_buffer that needs it")
        self._emitter.store(access, value)
        self.stored.append(access.buffer.memory)

    def _create_cell(self, name: str, dtype: str) -> Buffer:
        """The scratch that holds a variable."""
        element, lanes = split_lanes(dtype)
        return self._create(Buffer(name, (lanes,) if lanes else (), element), "local")

    def _set_cell(self, cell: Buffer, value: Operand) -> None:
        self.store(find_access(cell, [slice(None)] * len(cell.shape)), value)

    def hold(self, value: Any, name: str, node: Hashable) -> Any:
        """Compute the values in `value` now, so that later stores do not change them."""
        budget = iter(range(_MOST_ITEMS))

        def hold(item: Any) -> Any:
            if next(budget, None) is None:
                fail("this constant is too large")
            if type(item) in (tuple, list):
                return type(item)(map(hold, item))
            if type(item) is dict:
                return {key: hold(each) for key, each in item.items()}
            item = item.read() if isinstance(item, Region) and _is_vector(item) else item
            if not isinstance(item, Value) or (item.retype and not item.loads):
                return item
            if item.dtype == WEAK_FLOAT:
                held = self._emitter.pin(convert(item, self.weak_type(node)), name)
                return self.keep_weak(held, node, [item])
            held = self._emitter.pin(item, name)
            return loosen(held) if item.retype else held

        return hold(value) if self.has_function else value

    def weak_type(self, node: Hashable) -> str:
        """The type in which a local holds a weak float."""
        return "float64" if node in self._findings.doubles else "float32"

    def keep_weak(self, held: Value, node: Hashable, sources: list[Any]) -> Value:
        """A name must not round a value, so a use in `float64` has the next reading hold that."""
        findings = self._findings

        def build(met: str) -> Value:
            if met == "float64" != held.dtype:
                findings.doubles.add(node)
                findings.changed = True
                # The locals that it is computed from need not wait for readings of their own.
                for source in sources:
                    convert(source, met)
            return convert(held, met)

        result = weak(WEAK_FLOAT, (held,), build)
        result.has_index = any(is_position(s) or getattr(s, "has_index", False) for s in sources)
        return result

    def _define(self, target: ast.Name, value: Any, is_update: bool, dtype: str | None) -> None:
        name = target.id
        if isinstance(value, forms.Allocation):
            self.rebind(name, self._allocate(name, value))
        elif isinstance(value, forms.Scalar):
            self._note_hidden(name, is_update)
            self._findings.variables[target] = value.dtype
            cell = self._create_cell(name, value.dtype)
            self._evaluator.scope.bindings[name] = Binding(cell, target, True, True)
        elif isinstance(value, forms.Match):
            self.rebind(name, self._match(name, value), is_declared=True)
        elif isinstance(value, forms.Alias):
            alias = self._signature.read_buffer(name, value.type)
            self.rebind(name, make_alias(alias, address_of(value.data), self.fix), is_declared=True)
        elif isinstance(value, Address):
            indices, offset = list(map(self.fix, value.indices)), self.fix(value.offset)
            sizes = value.sizes and list(map(self.fix, value.sizes))
            self.rebind(name, replace(value, indices=indices, offset=offset, sizes=sizes), True)
        elif isinstance(value, forms.Thread):
            value.name = name
            self.bind(name, value)
        elif isinstance(value, forms.IteratorForm):
            fail("an iterator is declared directly inside a `with T.block(...)`")
        elif isinstance(value, forms.Form | Action):
            fail("this is not a value, so it cannot be given a name")
        elif isinstance(value, Value) and value.op == SIZE and self._is_new(value):
            self.bind(name, self._signature.size_named(name, value))
        elif isinstance(value, Value | int | float):
            self._set_local(target, value, is_update, dtype)
        else:
            self._note_hidden(name, is_update)
            self.bind(name, self.hold(value, name, target))

    def _is_new(self, size: Value) -> bool:
        return size.place is not None and "name" not in size.attributes

    def _set_local(
        self, target: ast.Name, value: Operand, is_update: bool, dtype: str | None
    ) -> None:
        name, scope, findings = target.id, self._evaluator.scope, self._findings
        home = scope.find(name)
        old = home.bindings[name] if home else None
        if home and old and (old.node or old.origin) and scope.is_own_in_macro(name, home):
            fail(f"`{name}` is also the function's; write `nonlocal {name}`, or use a new name")
        # Beside the old value, rather than in a nested statement, a new one has its own type.
        if old and old.node and (home is not scope or (old.is_variable and old.is_annotated)):
            known = findings.variables.get(old.node) or local_type(old.value)
            wanted = known if old.is_annotated else merge_types(known, local_type(value))
            if findings.variables.get(old.node) != wanted:
                findings.variables[old.node], findings.changed = wanted, True
            if old.is_variable:
                self._set_cell(old.value, value)
                return
            # This reading will be thrown away. It goes on, to find the other variables.
            scope.bindings[name] = replace(old, value=value)
            return
        self._note_hidden(name, is_update, value)
        if target in findings.variables:
            self._bind_variable(name, target, value, dtype is not None)
        else:
            scope.bindings[name] = Binding(
                self.hold(value, name, target), target, False, dtype is not None
            )

    def _bind_variable(self, name: str, node: Hashable, value: Operand, is_annotated: bool) -> None:
        held = self._findings.variables[node]
        cell = self._create_cell(name, _CELLS.get(held, held))
        self._set_cell(cell, value)
        binding = Binding(cell, node, True, is_annotated, is_weak=held == WEAK_FLOAT)
        self._evaluator.scope.bindings[name] = binding

    def bind_number(self, name: str, origin: Hashable, value: Operand) -> None:
        """Give `name` to a parameter or a result of an `if`, which nested statements may assign."""
        if origin in self._findings.variables:
            self._bind_variable(name, origin, value, False)
        else:
            self._evaluator.scope.bindings[name] = Binding(value, origin=origin)

    def _promote(self, node: Hashable, *values: Operand) -> None:
        """Have the next reading make a variable."""
        if node not in self._findings.variables:
            self._findings.variables[node] = reduce(merge_types, map(local_type, values))
            self._findings.changed = True

    def suspect_constants(self, loop: ast.stmt, scope: Scope) -> None:
        """After an error in a loop, which may have taken for a constant what it assigns later."""
        for name in assigned_in(loop) & (scope.seen or set()):
            home = scope.parent and scope.parent.find(name)
            old = home.bindings[name] if home else None
            if old and old.node and isinstance(old.value, int | float):
                self._promote(old.node, old.value)

    def _note_hidden(self, name: str, is_update: bool, number: Operand | None = None) -> None:
        scope = self._evaluator.scope
        home = scope.find(name)
        if home is None and scope.would_carry(name, None):
            fail(f"`{name}` cannot be changed inside a loop; copy it to a new name first")
        if home is None or home is scope:
            return
        old = home.bindings[name]

        def carry(refusal: str) -> Any:
            """Python would go on with the new value, and TVM with the old."""
            if not old.origin or number is None:
                fail(f"`{name}` {refusal}")
            self._promote(old.origin, old.read(), number)
            return old.read()

        if (is_update and scope.repeats_within(home)) or scope.would_carry(name, home):
            carry("cannot be changed inside a loop; copy it to a new name first")
        later = partial(carry, "was assigned in a nested statement; use a new name there")
        scope.hidden.append((home, name, later))

    def _create(self, buffer: Buffer, scope: str, align: list[int] | None = None) -> Buffer:
        emitter = self._emitter
        if not self.has_function:
            fail("an allocation cannot come before a T.match_buffer that needs it")
        buffer.shape = tuple(n if isinstance(n, int) else emitter.pin(n) for n in buffer.shape)
        emitter.allocate(buffer, scope, align)
        return buffer

    def _allocate(self, name: str, allocation: forms.Allocation) -> Buffer:
        declared = allocation.type
        # TVM's `align` is a number of bytes, which scratch always has.
        triples = declared.options.get("align")
        triples = triples if isinstance(triples, tuple | list) else ()
        numbers = [
            literal_of(n) for each in triples if isinstance(each, tuple | list) for n in each
        ]
        valid = all(isinstance(n, int) and 0 <= n < 2**63 for n in numbers)
        if not valid or len(numbers) != 3 * len(triples):
            fail("`align` is a list of triples: an axis, a factor and an offset")
        buffer = self._signature.read_buffer(name, declared)
        placement = buffer.placement
        if placement.strides is not None and not all(
            isinstance(n, int) for n in (*buffer.shape, *placement.strides, placement.offset)
        ):
            fail("scratch with strides or an offset needs constants for those and for its shape")
        if "tir.device" in placement.attributes:
            fail("only a parameter names its device; scratch lives where its stages run")
        if "tir.packed" in placement.attributes:
            fail("only a parameter can be `packed`")
        return self._create(buffer, read_scope(declared), numbers)

    def _match(self, name: str, match: forms.Match) -> Buffer:
        source, declared = match.source, match.type
        if declared.shape is None:
            fail("T.match_buffer needs a shape")
        if isinstance(source, ParsedParameter):
            if source.value is not None:
                fail("this handle already has a buffer")
            declared = replace(declared, dtype=declared.dtype or "float32")
            return self._signature.give_buffer(source, name, declared)
        if isinstance(source, Value) and source.element:
            source = Region(source.element[0].home, tuple(source.element[1]), source.place)
        if not isinstance(source, Region):
            fail(f"T.match_buffer needs a T.handle or a slice, but got {describe(source)}")
        whole = source.buffer
        window = self._signature.read_buffer(
            name, replace(declared, dtype=declared.dtype or whole.dtype, options={})
        )
        if window.dtype != whole.dtype:
            fail(f"`{whole.name}` holds {whole.dtype}, not {window.dtype}")
        (first, sizes), rank = source.bounds(), len(window.shape)
        slices = [at for at, item in enumerate(source.items) if isinstance(item, slice)]
        spanning = [at for at, size in enumerate(sizes) if not same(size, 1)]
        # As in TVM, the window has the last axes, if that drops none that it spans.
        choices = [slices, list(range(max(len(sizes) - rank, 0), len(sizes))), spanning]
        kept = next((c for c in choices if len(c) == rank and set(c) >= set(spanning)), None)
        if kept is None:
            fail(f"`{name}` has {rank} axes, but its part of `{whole.name}` spans {len(spanning)}")
        whole.open_window(window, list(map(self.fix, first)), kept)
        return window

    def fix(self, index: Value | int) -> Value | int:
        """An index that keeps its present value wherever it is used."""
        return self._emitter.pin(index) if isinstance(index, Value) and index.loads else index
