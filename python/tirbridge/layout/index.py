"""The symbolic integers that a mapping function computes with, and how others become them."""

import ast
import numbers
import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeVar

from tirbridge.analysis.expr import Atom, Expr, lift, spell
from tirbridge.errors import LayoutError
from tirbridge.layout.algebra import with_remainders
from tirbridge.layout.bits import bitwise

HIGHEST_RANK = 64
# The first two are the limits of `#tir.index_map`.
MOST_TERMS = 1000
_LARGEST_WEIGHT = 2**48
_DEEPEST = 32
_LONGEST_TEXT = 20_000

_ARITHMETIC: dict[str, Callable[[Expr, Expr], Expr]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
}
_SYNTAX = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.LShift: "<<",
    ast.RShift: ">>",
    ast.BitAnd: "&",
    ast.BitOr: "|",
    ast.BitXor: "^",
}
OP_SYMBOLS = {
    "arith.addi": "+",
    "arith.subi": "-",
    "arith.muli": "*",
    "tir.floordiv": "//",
    "tir.floormod": "%",
    "arith.andi": "&",
    "arith.ori": "|",
    "arith.xori": "^",
    "arith.shli": "<<",
    "arith.shrsi": ">>",
}


def check_size(exprs: Sequence[Expr]) -> None:
    """Refuse expressions that `#tir.index_map` could not hold."""
    terms = 0

    def weigh(expr: Expr, depth: int) -> int:
        nonlocal terms
        parts = len(expr.terms) + bool(expr.constant or not expr.terms)
        terms += 2 * parts - 1 + 2 * sum(factor != 1 for factor in expr.terms.values())
        if terms > MOST_TERMS or depth > _DEEPEST:
            raise LayoutError(
                f"an index map has at most {MOST_TERMS} terms, nested {_DEEPEST} deep"
            )
        return abs(expr.constant) + sum(
            abs(factor) * max((weigh(each, depth + 1) for each in atom.operands), default=1)
            for atom, factor in expr.terms.items()
        )

    if any(weigh(expr, 0) > _LARGEST_WEIGHT for expr in exprs):
        raise LayoutError("the numbers of an index map must stay below 2^48")


def has_index(expr: Expr) -> bool:
    """An `input` is one of `initial_indices`, and a `traced` one is a mapping function's."""
    return any(atom.kind in ("input", "traced") for atom in expr.atoms)


def combine(symbol: str, left: Expr, right: Expr) -> Expr:
    """A binary operator of Python, if its result is quasi-affine in the indices."""

    def refuse(reason: str) -> NoReturn:
        first, second = (
            spell(e) if e.atom or not e.terms else f"({spell(e)})" for e in (left, right)
        )
        raise LayoutError(f"`{first:.80} {symbol} {second:.80}`: {reason}")

    is_symbolic = bool(right.terms) and (symbol != "*" or bool(left.terms))
    if symbol in ("*", "//", "%") and is_symbolic and (has_index(left) or has_index(right)):
        verb = "multiplies" if symbol == "*" else "divides"
        refuse(f"an index map {verb} only by constants, so a tile size cannot be symbolic")
    if symbol in ("//", "%") and not right.terms and right.constant <= 0:
        refuse("a divisor must be positive")
    if symbol in ("<<", ">>"):
        if right.terms or not 0 <= right.constant <= 48:
            refuse("a shift must be a constant from 0 to 48")
        result = left * 2**right.constant if symbol == "<<" else left // 2**right.constant
    elif symbol in _ARITHMETIC:
        result = with_remainders(_ARITHMETIC[symbol](left, right))
    else:
        result = bitwise(symbol, left, right)
    if result.terms:
        check_size([result])
    return _checked(result)


def _checked(expr: Expr) -> Expr:
    if abs(expr.constant) >= 2**63:
        raise LayoutError("an index or a size must fit in 64 bits")
    return expr


def _operator(symbol: str, reflected: bool = False) -> Callable[["Index", object], "Index"]:
    def method(self: "Index", other: object) -> "Index":
        pair = self.expr, IndexReader().read(other)
        return Index(combine(symbol, *(pair[::-1] if reflected else pair)))

    return method


def _refusal(reason: str) -> Callable[..., NoReturn]:
    def method(self: "Index", *others: object) -> NoReturn:
        raise LayoutError(reason.format(f"`{self!s:.80}`"))

    return method


class Index:
    """An integer that depends on the inputs of a map, or on symbolic sizes. It prints as Python."""

    __slots__ = ("expr",)
    # Makes NumPy's scalars leave an operator to the reflected method.
    __array_ufunc__ = None

    def __init__(self, expr: Expr) -> None:
        self.expr = expr

    __add__, __radd__ = _operator("+"), _operator("+", True)
    __sub__, __rsub__ = _operator("-"), _operator("-", True)
    __mul__, __rmul__ = _operator("*"), _operator("*", True)
    __floordiv__, __rfloordiv__ = _operator("//"), _operator("//", True)
    __mod__, __rmod__ = _operator("%"), _operator("%", True)
    __lshift__, __rlshift__ = _operator("<<"), _operator("<<", True)
    __rshift__, __rrshift__ = _operator(">>"), _operator(">>", True)
    __and__, __rand__ = _operator("&"), _operator("&", True)
    __or__, __ror__ = _operator("|"), _operator("|", True)
    __xor__, __rxor__ = _operator("^"), _operator("^", True)

    __bool__ = __lt__ = __le__ = __gt__ = __ge__ = __abs__ = _refusal(
        "an index map cannot branch on {} or compare it"
    )
    __index__ = __float__ = _refusal("{} is symbolic, so Python cannot use it as a number")
    __truediv__ = __rtruediv__ = _refusal("`/` on {} would give a float; write `//`")
    __pow__ = __rpow__ = _refusal("an index map cannot take a power with {}")

    def __divmod__(self, other: object) -> tuple["Index", "Index"]:
        return self // other, self % other

    def __neg__(self) -> "Index":
        return Index(-self.expr)

    def __pos__(self) -> "Index":
        return self

    def __invert__(self) -> "Index":
        return Index(-self.expr - 1)

    def _settled(self) -> Expr:
        """Inside a mapping function, `i == 0` must not quietly be false."""
        if any(atom.kind == "traced" for atom in self.expr.atoms):
            self.__bool__()
        return self.expr

    def __eq__(self, other: object) -> bool:
        return self._settled() == (other._settled() if isinstance(other, Index) else None)

    def __hash__(self) -> int:
        return hash(self._settled())

    def __repr__(self) -> str:
        return spell(self.expr)


def present(expr: Expr) -> Index | int:
    return Index(expr) if expr.terms else expr.constant


def describe(value: object) -> str:
    if value is None or isinstance(value, float | str | bool):
        return f"{value!r:.60}"
    name = type(value).__name__
    return f"a{'n' * (name[0] in 'aeiouAEIOU')} {name}"


def parse(text: str) -> ast.expr:
    if len(text) > _LONGEST_TEXT:
        raise LayoutError(f"the text of an index map has at most {_LONGEST_TEXT:,} characters")
    try:
        return ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError, MemoryError, RecursionError):
        raise LayoutError(f"{describe(text)} is not a Python expression") from None


def read_syntax(node: ast.expr, depth: int = 0) -> Expr:
    """The value of integer arithmetic on names. Nothing is executed."""
    if depth > MOST_TERMS // 2:
        raise LayoutError(f"an index map has at most {MOST_TERMS} terms")
    if isinstance(node, ast.Name):
        return _size(node.id)
    if isinstance(node, ast.Constant) and type(node.value) is int:
        return _checked(lift(node.value))
    if isinstance(node, ast.UnaryOp) and not isinstance(node.op, ast.Not):
        value = read_syntax(node.operand, depth + 1)
        return value if isinstance(node.op, ast.UAdd) else -value - isinstance(node.op, ast.Invert)
    if isinstance(node, ast.BinOp) and type(node.op) in _SYNTAX:
        left = read_syntax(node.left, depth + 1)
        return combine(_SYNTAX[type(node.op)], left, read_syntax(node.right, depth + 1))
    raise LayoutError(f"expected integer arithmetic at column {node.col_offset + 1}")


def _size(name: str) -> Expr:
    return Atom("size", key=name, name=name).expr


def is_script_value(value: object) -> bool:
    """Told by its parts, since importing the script needs MLIR."""
    return all(hasattr(value, name) for name in ("op", "operands", "attributes", "wide"))


class IndexReader:
    """Reads ints, indices, strings such as "n + 1", and the script's sizes."""

    def __init__(self) -> None:
        self._unnamed: dict[int, Expr] = {}

    def read(self, value: Any) -> Expr:
        if isinstance(value, Index):
            return value.expr
        if isinstance(value, numbers.Integral) and not isinstance(value, bool):
            return _checked(lift(int(value)))
        if isinstance(value, str):
            return read_syntax(parse(value))
        if isinstance(value, TypeVar):
            return _size(value.__name__)
        if is_script_value(value):
            return self._read_script(value)
        raise LayoutError(f"expected an integer, but got {describe(value)}")

    def read_all(self, values: Any, what: str, count: int) -> list[Expr]:
        if isinstance(values, numbers.Integral | Index | str):
            values = [values]
        if not isinstance(values, Sequence) and getattr(values, "ndim", None) != 1:
            raise LayoutError(f"{what} must be a list or a tuple, but got {describe(values)}")
        if len(values) != count:
            raise LayoutError(f"the map takes {count_of(count)}, but {what} has {len(values)}")
        return [self.read(value) for value in values]

    def _read_script(self, value: Any) -> Expr:
        if value.wide is not None:
            return self.read(value.wide)
        if "value" in value.attributes:
            return self.read(value.attributes["value"])
        if value.op in OP_SYMBOLS:
            return combine(OP_SYMBOLS[value.op], *map(self.read, value.operands))
        if value.op != "size":
            raise LayoutError("a symbolic size may use only the operators of an index map")
        if "name" in value.attributes:
            return _size(value.attributes["name"])
        fresh = Atom("size", key=id(value), source=value, name=f"n{len(self._unnamed) or ''}")
        return self._unnamed.setdefault(id(value), fresh.expr)


def count_of(indices: int) -> str:
    return "1 index" if indices == 1 else f"{indices} indices"
