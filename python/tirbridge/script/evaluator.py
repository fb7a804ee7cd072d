"""Reads expressions. It walks the syntax tree, so no text of a script is ever executed."""

import ast
import difflib
import operator
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import Any, TypeVar

import tirbridge.script.forms as forms
from tirbridge.errors import ScriptError
from tirbridge.ir.locations import Place
from tirbridge.script.arithmetic import binary, either, invert, logical, negate, select, truth
from tirbridge.script.buffers import Buffer, BufferType, Region
from tirbridge.script.collectives import Reducer
from tirbridge.script.diagnostics import at, fail
from tirbridge.script.expressions import Value, describe, full_type, lanes_of, literal_of, plain
from tirbridge.script.foreign import Text
from tirbridge.script.functions import BUILTINS, FUNCTIONS
from tirbridge.script.layouts import Lambda
from tirbridge.script.macros import Expansion, Macro, decorators_of, read_signature
from tirbridge.script.names import CUDA, MISSING, NAMES, find_name
from tirbridge.script.scopes import Binding, Scope, name_of_target, unpack
from tirbridge.script.source import Source, find_builtin
from tirbridge.script.vectors import pick

_SYMBOLS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "**",
    ast.BitAnd: "&",
    ast.BitOr: "|",
    ast.BitXor: "^",
    ast.LShift: "<<",
    ast.RShift: ">>",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
}
_PYTHON_TESTS: dict[type, Any] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda a, b: a in b,
    ast.NotIn: lambda a, b: a not in b,
}
_MEMBERS: dict[type, tuple[str, ...]] = {
    Value: ("astype", "dtype"),
    Buffer: ("shape", "dtype", "name", "vload", "vstore", "data", "ptr_to", "access_ptr"),
    Region: ("astype",),
    BufferType: ("shape", "dtype"),
}
_LONGEST_SEQUENCE = 10_000
_MOST_REPEATS = 20_000
_MOST_ITEMS = 500_000
UNIMPORTED = object()
"""What script text gets for a module that it imports."""


def _is_number(value: object) -> bool:
    return isinstance(value, Value | int | float)


def _suggest(name: str, known: Any) -> str:
    close = difflib.get_close_matches(name, [key for key in known if isinstance(key, str)], 1)
    return f"; did you mean `{close[0]}`?" if close else ""


class Evaluator:
    def __init__(self, source: Source, variables: Mapping[str, Any], is_text: bool) -> None:
        """Text reaches only the script's names. A Python function may use any Python object."""
        self.source, self.variables, self.is_text = source, variables, is_text
        self.scope = Scope()
        self.ended: set[str] = set()
        """The names of the scopes that have been left."""
        self.size_named: Callable[[str], Value] | None = None
        """Inside a function, a `TypeVar` is the size of its name."""
        self.expansion_depth = 0
        self._fixed_place: Place | None = None
        self._takes_lambdas = False
        self._repeats = iter(range(_MOST_REPEATS))
        self._items_left = _MOST_ITEMS

    def _count_repeat(self) -> None:
        if next(self._repeats, None) is None:
            fail(f"macros and comprehensions are repeated more than {_MOST_REPEATS:,} times")

    def read_macro(self, node: ast.FunctionDef) -> Macro:
        options = [option for each in decorators_of(node).values() for option in each]
        hygienic = all(self.evaluate(o.value) for o in options if o.arg == "hygienic")
        signature = read_signature(node.args, self.evaluate)
        return Macro(
            self.source, node, signature, self.variables, self.is_text, self.scope, hygienic
        )

    @contextmanager
    def within(self, expansion: Expansion) -> Iterator[None]:
        """See the names that the body of a macro sees."""
        self._count_repeat()
        macro = expansion.macro
        outer = self.source, self.variables, self.is_text, self.scope, self.ended
        self.source, self.is_text, self.ended = macro.source, macro.is_text, set()
        self.variables = macro.variables if macro.is_hygienic else self.variables
        bindings = {name: Binding(value) for name, value in expansion.arguments.items()}
        # A call may lie in a loop that its definition does not.
        self.scope = Scope(macro.scope if macro.is_hygienic else self.scope, True, bindings)
        self.scope.shared = set() if macro.is_hygienic else None
        self.expansion_depth += 1
        try:
            yield
        finally:
            self.expansion_depth -= 1
            self.source, self.variables, self.is_text, self.scope, self.ended = outer

    def evaluate_text(self, node: ast.expr, names: Mapping[str, Any], place: Place | None) -> Any:
        """An expression that was parsed from a string at `place`."""
        inner = Evaluator(self.source, {"T": sys.modules[str(__package__)], **names}, is_text=True)
        inner._fixed_place = place
        return inner.evaluate(node)

    def _place_of(self, node: ast.expr) -> Place:
        return self._fixed_place or self.source.place_of(node)

    def evaluate(self, node: ast.expr) -> Any:
        with at(self._place_of(node)):
            method = getattr(self, f"_{type(node).__name__.lower()}", None)
            if method is None:
                fail(f"a script cannot hold this kind of expression ({type(node).__name__})")
            try:
                value = plain(method(node))
                is_size = isinstance(value, TypeVar)
                return self.size_named(value.__name__) if is_size and self.size_named else value
            except (ScriptError, RecursionError):
                raise
            except Exception as error:
                # The constants and functions around a script can fail in any way.
                if "__array_ufunc__=None" in str(error):
                    fail(
                        "NumPy's functions do not take a script's values; use `T.exp` and its like"
                    )
                fail(f"{type(error).__name__}: {error!s:.200}")

    def callee_of(self, node: ast.expr | None) -> Any:
        """What a call such as `T.axis.remap(...)` calls, found ahead of its turn."""
        if not isinstance(node, ast.Call):
            return None
        root = node.func
        while isinstance(root, ast.Attribute):
            root = root.value
        if not isinstance(root, ast.Name) or root.id not in self.variables:
            return None
        try:
            return None if self.scope.find(root.id) else self.evaluate(node.func)
        except ScriptError:
            return None

    def apply(self, op: ast.operator, a: Any, b: Any) -> Any:
        if type(op) not in _SYMBOLS:
            fail("a script has no `@`; write the loops")
        sequences = [side for side in (a, b) if isinstance(side, tuple | list | str)]
        if sequences and isinstance(op, ast.Add | ast.Mult):
            count = next((side for side in (a, b) if isinstance(side, int)), 1)
            if sum(map(len, sequences)) * count > _LONGEST_SEQUENCE:
                fail("this constant is too large")
            return a + b if isinstance(op, ast.Add) else a * b
        if isinstance(a, str) and isinstance(op, ast.Mod) and not self.is_text:
            return a % b
        return binary(_SYMBOLS[type(op)], a, b)

    def test(self, node: ast.expr) -> Value | bool:
        with at(self._place_of(node)):
            return self._truth(self.evaluate(node))

    @staticmethod
    def _truth(value: Any) -> Value | bool:
        return truth(value) if isinstance(value, Value | Buffer | Region) else bool(value)

    def _constant(self, node: ast.Constant) -> Any:
        return node.value

    def _name(self, node: ast.Name) -> Any:
        name = node.id
        if scope := self.scope.find(name):
            return self.scope.read(name, scope)
        if name in self.ended:
            fail(f"`{name}` is not defined here: it belongs to a loop, block or branch that ended")
        if self.variables.get(name) is UNIMPORTED:
            fail(
                f"`{name}` cannot be used, since script text is never executed and imports nothing"
            )
        if name in self.variables:
            self.scope.note_read(name, None)
            return self.variables[name]
        if name == "range":
            return forms.python_range
        found = BUILTINS.get(name) or (None if self.is_text else find_builtin(name))
        if found is None:
            fail(f"`{name}` is not defined")
        return found

    def _attribute(self, node: ast.Attribute) -> Any:
        owner, name = self.evaluate(node.value), node.attr
        if isinstance(owner, ModuleType) and owner.__name__ == __package__:
            if name in MISSING:
                fail(f"the script has no `T.{name}`: {MISSING[name]}")
            if (found := find_name(name)) is None:
                fail(f"the script has no `T.{name}`{_suggest(name, NAMES)}")
            return found
        if lanes_of(owner) and name in ("dtype", "lanes"):
            return full_type(owner) if name == "dtype" else owner.lanes
        if type(owner) in _MEMBERS:
            allowed = name in _MEMBERS[type(owner)]
        else:
            allowed = not self.is_text or (owner is forms.axis and not name.startswith("_"))
            allowed |= owner is CUDA and name in vars(CUDA)
        if not allowed or not hasattr(owner, name):
            fail(f"`{ast.unparse(node.value):.60}` has no attribute `{name}` in a script")
        return getattr(owner, name)

    def _items(self, nodes: Sequence[ast.expr]) -> list[Any]:
        items: list[Any] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                items.extend(map(plain, self.evaluate(node.value)))
            else:
                items.append(self.evaluate(node))
            if len(items) > _LONGEST_SEQUENCE:
                fail("this list is too long")
        return items

    def _tuple(self, node: ast.Tuple) -> Any:
        return tuple(self._items(node.elts))

    def _list(self, node: ast.List) -> Any:
        return self._items(node.elts)

    def _listcomp(self, node: ast.ListComp | ast.GeneratorExp) -> Any:
        outer = self.scope
        self.scope = Scope(outer)
        try:
            return list(self._comprehend(node.elt, node.generators))
        finally:
            self.scope = outer

    _generatorexp = _listcomp

    def _comprehend(self, element: ast.expr, loops: Sequence[ast.comprehension]) -> Iterator[Any]:
        if not loops:
            yield self.evaluate(element)
            return
        for item in self.evaluate(loops[0].iter):
            self._count_repeat()
            for target, value in unpack(loops[0].target, item):
                self.scope.bindings[name_of_target(target)] = Binding(value)
            if all(self.test(condition) for condition in loops[0].ifs):
                yield from self._comprehend(element, loops[1:])

    def _dict(self, node: ast.Dict) -> Any:
        entries = {}
        for key, value in zip(node.keys, node.values):
            if key is None:
                entries.update(self.evaluate(value))
            else:
                entries[self.evaluate(key)] = self.evaluate(value)
        return entries

    def _joinedstr(self, node: ast.JoinedStr) -> Any:
        parts = tuple(self.evaluate(part) for part in node.values)
        if not all(isinstance(part, str) for part in parts):
            return Text(parts)
        text = "".join(parts)
        return text if len(text) <= _LONGEST_SEQUENCE else fail("this constant is too large")

    def _formattedvalue(self, node: ast.FormattedValue) -> Any:
        value = self.evaluate(node.value)
        if isinstance(value, Value | Region | Text):
            return fail("a value of the kernel takes no format") if node.format_spec else value
        if not isinstance(value, int | float | str) or (node.format_spec and self.is_text):
            fail("an f-string can hold only plain constants, and values for T.print")
        return format(value, self.evaluate(node.format_spec) if node.format_spec else "")

    def _slice(self, node: ast.Slice) -> Any:
        parts = (node.lower, node.upper, node.step)
        return slice(*(part and self.evaluate(part) for part in parts))

    def _subscript(self, node: ast.Subscript) -> Any:
        owner, key = self.evaluate(node.value), self.evaluate(node.slice)
        if isinstance(owner, Buffer) or owner is forms.let:
            return owner[key]
        if isinstance(owner, Region) or lanes_of(owner):
            return pick(owner, key)
        if _is_number(owner):
            fail(f"{describe(owner)} cannot be subscripted; write A[i, j] rather than A[i][j]")
        key = literal_of(key)
        if any(isinstance(item, Value) for item in (key if isinstance(key, tuple) else (key,))):
            fail(f"{describe(owner)} is a constant, so its subscript must be one; pass a buffer")
        return owner[key]

    def _call(self, node: ast.Call) -> Any:
        function = self.evaluate(node.func)
        if function is forms.regions:
            return forms.Nothing()
        if not callable(function):
            fail(f"{describe(function)} cannot be called")
        if function is forms.python_range or function is forms.serial:
            self._refuse_negated_step(node)
        outer, self._takes_lambdas = self._takes_lambdas, self._takes_lambdas or function is Reducer
        try:
            arguments = self._items(node.args)
        finally:
            self._takes_lambdas = outer
        keywords: dict[str, Any] = {}
        for keyword in node.keywords:
            self._takes_lambdas = keyword.arg in ("index_map", "packed") or function is Reducer
            try:
                value = self.evaluate(keyword.value)
            finally:
                self._takes_lambdas = outer
            keywords.update(value if keyword.arg is None else {keyword.arg: value})
        self._items_left -= sum(
            len(each) if type(each) in (tuple, list) else 1 for each in arguments
        )
        if self._items_left < 0:
            fail(f"the calls of this function take more than {_MOST_ITEMS:,} values in all")
        try:
            value = function(*arguments, **keywords)
        except TypeError as error:
            cause = str(error).rpartition("() ")[2]
            fail(f"bad call of `{ast.unparse(node.func):.60}`: {cause:.200}")
        if isinstance(value, Expansion) and (result := value.macro.result):
            with self.within(value):
                return self.evaluate(result)
        return value

    def _lambda(self, node: ast.Lambda) -> Lambda:
        if not self._takes_lambdas:
            fail("a script holds this kind of expression (Lambda) only as an index map or reducer")
        signature = read_signature(node.args, self.evaluate)
        context = self.source, self.variables, self.is_text
        home = self.scope

        def apply(*indices: object) -> Any:
            bound = signature.bind(*indices)
            bound.apply_defaults()
            inner = Evaluator(*context)
            bindings = {name: Binding(value) for name, value in bound.arguments.items()}
            inner.scope = Scope(home, bindings=bindings)
            return inner.evaluate(node.body)

        return Lambda(apply)

    def _refuse_negated_step(self, node: ast.Call) -> None:
        for step in node.args[2:] + [each.value for each in node.keywords if each.arg == "step"]:
            negated = isinstance(step, ast.UnaryOp) and isinstance(step.op, ast.USub)
            if negated and isinstance(literal_of(self.evaluate(step)), Value):
                fail("a negative step must be a constant")

    def _binop(self, node: ast.BinOp) -> Any:
        # A long sum leans left, and would overflow Python's stack.
        chain = [node]
        while isinstance(chain[-1].left, ast.BinOp):
            chain.append(chain[-1].left)
        result = self.evaluate(chain[-1].left)
        for link in reversed(chain):
            result = self.apply(link.op, result, self.evaluate(link.right))
        return result

    def _unaryop(self, node: ast.UnaryOp) -> Any:
        value = self.evaluate(node.operand)
        if isinstance(node.op, ast.Not):
            return invert(self._truth(value))
        if isinstance(node.op, ast.UAdd):
            return value
        return negate(value) if isinstance(node.op, ast.USub) else invert(value)

    def _boolop(self, node: ast.BoolOp) -> Any:
        is_and = isinstance(node.op, ast.And)
        result = self.evaluate(node.values[0])
        for operand in node.values[1:]:
            if isinstance(result, Value | Buffer | Region):
                right = self.evaluate(operand)
                if not _is_number(right) and not isinstance(right, Region):
                    right = self._truth(right)
                result = either("&" if is_and else "|", result, right)
            elif bool(result) == is_and:
                result = self.evaluate(operand)
        return result

    def _compare(self, node: ast.Compare) -> Any:
        result: Any = True
        left = self.evaluate(node.left)
        for op, operand in zip(node.ops, node.comparators):
            right = self.evaluate(operand)
            result = logical("&", result, self._relate(op, left, right))
            if result is False:
                break
            left = right
        return result

    def _relate(self, op: ast.cmpop, a: Any, b: Any) -> Any:
        if isinstance(a, Value | Region) and isinstance(op, ast.In | ast.NotIn):
            found = FUNCTIONS["any"](*(binary("==", a, item) for item in b))
            return found if isinstance(op, ast.In) else invert(found)
        numeric = any(isinstance(side, Value | Buffer | Region) for side in (a, b))
        if type(op) in _SYMBOLS and (numeric or type(op) not in _PYTHON_TESTS):
            return binary(_SYMBOLS[type(op)], a, b)
        return bool(_PYTHON_TESTS[type(op)](a, b))

    def _ifexp(self, node: ast.IfExp) -> Any:
        test = self.test(node.test)
        if not isinstance(test, Value):
            return self.evaluate(node.body if test else node.orelse)
        return select(test, self.evaluate(node.body), self.evaluate(node.orelse), "scf.if")
