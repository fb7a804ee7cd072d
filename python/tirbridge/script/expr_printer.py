"""The script's text for a value."""

import math
from collections.abc import Sequence
from typing import NamedTuple, NoReturn

from mlir import ir

from tirbridge.dialects import tir
from tirbridge.errors import ScriptError
from tirbridge.ir.devices import device_fields
from tirbridge.ir.dtypes import (
    DTYPES,
    FLOATS,
    INTEGERS,
    MOST_LANES,
    PTX_TYPES,
    bits_of,
    join_lanes,
    split_lanes,
    to_dtype,
)
from tirbridge.ir.equality import significant_attributes
from tirbridge.ir.locations import find_place, point_at
from tirbridge.ir.ops import MATRIX_OPS
from tirbridge.ir.signature import ParameterAxis, axis_read_by
from tirbridge.ir.structure import constant_of, is_parameter, name_of, owner_of

# Python's precedences.
OR, AND, NOT, COMPARE, BIT_OR, BIT_XOR, BIT_AND, SHIFT, SUM, PRODUCT, UNARY, ATOM = range(12)

# For each op: its symbol or function, its precedence, and whether it needs unsigned operands.
_BINARY: dict[str, tuple[str, int, bool | None]] = {
    **dict.fromkeys(("arith.addi", "arith.addf"), ("+", SUM, None)),
    **dict.fromkeys(("arith.subi", "arith.subf"), ("-", SUM, None)),
    **dict.fromkeys(("arith.muli", "arith.mulf"), ("*", PRODUCT, None)),
    "arith.divf": ("/", PRODUCT, None),
    "tir.floordiv": ("//", PRODUCT, False),
    "tir.floormod": ("%", PRODUCT, False),
    "arith.andi": ("&", BIT_AND, None),
    "arith.ori": ("|", BIT_OR, None),
    "arith.xori": ("^", BIT_XOR, None),
    "arith.shli": ("<<", SHIFT, None),
    "arith.shrsi": (">>", SHIFT, False),
    "arith.shrui": (">>", SHIFT, True),
    **{f"arith.{name}si": (f"T.{name}", ATOM, False) for name in ("min", "max")},
    **{f"arith.{name}ui": (f"T.{name}", ATOM, True) for name in ("min", "max")},
    **{f"arith.{name}imumf": (f"T.{name}", ATOM, None) for name in ("min", "max")},
}
# In a subscript these widen their operands to indices by themselves.
_WIDENING = ("+", "-", "*", "//", "%", "T.min", "T.max")
_CALLS = {
    "math.absf": "abs",
    "math.powf": "pow",
    "math.roundeven": "round",
    "arith.remf": "fmod",
    "math.ctpop": "popcount",
    "math.ctlz": "clz",
    **{
        f"math.{name}": name
        for name in (
            *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "rsqrt", "cbrt"),
            *("erf", "erfc", "sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh"),
            *("tanh", "asinh", "acosh", "atanh", "floor", "ceil", "trunc", "copysign", "fma"),
        )
    },
}
# For each conversion: whether it needs an unsigned operand, and whether it gives an unsigned one.
_CASTS: dict[str, tuple[bool | None, bool | None]] = {
    **dict.fromkeys(("arith.extsi", "arith.sitofp", "arith.index_cast"), (False, None)),
    **dict.fromkeys(("arith.extui", "arith.uitofp", "arith.index_castui"), (True, None)),
    **dict.fromkeys(("arith.trunci", "arith.extf", "arith.truncf"), (None, None)),
    "arith.fptosi": (None, False),
    "arith.fptoui": (None, True),
}
_INTEGER_RELATIONS = ("==", "!=", "<", "<=", ">", ">=", "<", "<=", ">", ">=")
_FLOAT_RELATIONS = {1: "==", 2: ">", 3: ">=", 4: "<", 5: "<=", 13: "!="}


class ExprText(NamedTuple):
    text: str
    dtype: str
    """The type that the parser will give it."""
    precedence: int = ATOM
    loads: bool = False
    is_literal: bool = False

    def within(self, precedence: int) -> str:
        return self.text if self.precedence >= precedence else f"({self.text})"


def refuse(op: ir.OpView, what: str) -> NoReturn:
    message = f"{what} has no form in the script; str() gives the program as MLIR"
    raise ScriptError(point_at(find_place(op.location), message))


def script_type(op: ir.OpView, kind: ir.Type, is_unsigned: bool | None = False) -> str:
    if isinstance(kind, ir.VectorType) and kind.rank == 1 and not kind.scalable:
        element = script_type(op, kind.element_type, is_unsigned)
        if element != "index" and kind.shape[0] <= MOST_LANES:
            return join_lanes(element, kind.shape[0])
    name = "index" if isinstance(kind, ir.IndexType) else to_dtype(kind, bool(is_unsigned))
    return name if name in DTYPES or name == "index" else refuse(op, f"the type {kind}")


def quoted(text: str) -> str:
    """A string literal, in double quotes where it holds none."""
    literal = repr(text)
    return literal if '"' in text or "'" in text else f'"{literal[1:-1]}"'


def spell_device(attribute: ir.Attribute) -> str:
    """As the script reads it."""
    fields = device_fields(attribute)
    if fields.keys() == {"name"}:
        return quoted(fields["name"])
    texts = (f'"{k}": {quoted(v) if isinstance(v, str) else v}' for k, v in fields.items())
    return f"{{{', '.join(texts)}}}"


def annotation(attribute: ir.Attribute) -> str:
    if isinstance(attribute, ir.ArrayAttr):
        return f"[{', '.join(map(annotation, attribute))}]"
    if isinstance(attribute, ir.DictAttr):
        return f"{{{', '.join(f'{quoted(e.name)}: {annotation(e.attr)}' for e in attribute)}}}"
    try:
        with attribute.context:
            value = tir.from_attribute(attribute)
            is_plain = not isinstance(value, ir.Attribute) and tir.to_attribute(value) == attribute
    except (TypeError, UnicodeError):
        is_plain = False
    if not is_plain:
        return f"T.mlir_attr({quoted(str(attribute))})"
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    return quoted(value) if isinstance(value, str) else repr(value)


def call_text(function: str, dtype: str, parts: Sequence[ExprText], *texts: str) -> ExprText:
    arguments = ", ".join([*texts, *(part.text for part in parts)])
    return ExprText(f"{function}({arguments})", dtype, ATOM, any(part.loads for part in parts))


def infix(a: ExprText, symbol: str, b: ExprText, precedence: int, dtype: str) -> ExprText:
    left = a.within(precedence + (precedence == COMPARE))
    text = f"{left} {symbol} {b.within(precedence + 1)}"
    return ExprText(text, dtype, precedence, a.loads or b.loads)


def with_type(phrase: ExprText) -> ExprText:
    return call_text(f"T.{phrase.dtype}", phrase.dtype, [phrase]) if phrase.is_literal else phrase


def _signedness(phrase: ExprText) -> bool:
    return phrase.dtype.startswith("u")


def _element(dtype: str) -> str:
    return split_lanes(dtype)[0]


class ExprPrinter:
    def __init__(self) -> None:
        self.names: dict[ir.Value, ExprText] = {}
        """The values that the text so far has named. For a buffer, `dtype` is its elements'."""
        self.symbols: dict[ParameterAxis, str] = {}

    def typed(self, value: ir.Value, is_unsigned: bool | None = None) -> ExprText:
        """A phrase that has the type of `value` by itself."""
        return with_type(self.loose(value, is_unsigned))

    def loose(
        self, value: ir.Value, is_unsigned: bool | None = None, wide: bool = False
    ) -> ExprText:
        """It may be a bare literal. With `wide`, integer data stands for its cast to an index."""
        phrase = self.names.get(value) or self.spell(owner_of(value), is_unsigned, wide)
        if (
            is_unsigned is None
            or _element(phrase.dtype) not in INTEGERS
            or _signedness(phrase) == is_unsigned
        ):
            return phrase
        dtype = "u" + phrase.dtype if is_unsigned else phrase.dtype[1:]
        return call_text(f"T.{dtype}", dtype, [phrase])

    def _locate(self, buffer: ir.Value, indices: Sequence[ir.Value]) -> tuple[ExprText, str]:
        if buffer not in self.names:
            what = "a shape that loads" if is_parameter(buffer) else "a buffer that is computed"
            refuse(owner_of(buffer), what)
        texts = [self.loose(index, wide=True).text for index in indices]
        return self.names[buffer], ", ".join(texts)

    def subscript(self, buffer: ir.Value, indices: Sequence[ir.Value]) -> ExprText:
        name, key = self._locate(buffer, indices)
        return ExprText(f"{name.text}[{key or '()'}]", name.dtype, loads=True)

    def vector_access(self, op: ir.OpView) -> ExprText:
        """A `vector.load` or a `vector.store`."""
        buffer, *indices = list(op.operands)[not op.results :]
        name, key = self._locate(buffer, indices)
        if name.dtype == "bool" or not indices:
            refuse(op, f"a vector in {buffer.type}")
        if not op.results:
            return ExprText(f"{name.text}.vstore([{key}], {self.typed(op.operands[0]).text})", "")
        dtype = script_type(op, op.result.type, _signedness(name))
        return ExprText(f"{name.text}.vload([{key}], {quoted(dtype)})", dtype, loads=True)

    def _is_constant(self, value: ir.Value) -> bool:
        if value in self.names:
            return False
        if name_of(op := owner_of(value)) == "vector.broadcast":
            return self._is_constant(op.operands[0])
        return constant_of(value) is not None

    def _pair(
        self, values: Sequence[ir.Value], is_unsigned: bool | None, wide: bool = False
    ) -> tuple[ExprText, ExprText]:
        """Two operands that agree in sign, of which at most one is a literal."""
        lead = int(self._is_constant(values[0]))
        first = self.loose(values[lead], is_unsigned, wide)
        second = self.loose(values[1 - lead], _signedness(first), wide)
        a, b = (second, first) if lead else (first, second)
        return (with_type(a), b) if a.is_literal and b.is_literal else (a, b)

    def spell(self, op: ir.OpView, is_unsigned: bool | None = None, wide: bool = False) -> ExprText:
        """What `op` computes. `is_unsigned` is a preference, for where the op leaves it open."""
        name = name_of(op)
        if len(op.results) != 1:
            refuse(op, f"`{name}`")
        if name in MATRIX_OPS:
            return self._matrix_op(op)
        dtype = script_type(op, op.result.type, is_unsigned)
        attributes = significant_attributes(op)
        phrase = None
        if name == "tir.has_ptx":
            return ExprText("T.has_ptx()", dtype)
        if name == "memref.dim":
            return self._size(op)
        if name in ("memref.load", "vector.load", "scf.if", "tir.intrinsic"):
            for key in sorted(attributes.keys() - {"callee"}):
                refuse(op, f"the attribute `{key}`")
        if name == "vector.load":
            return self.vector_access(op)
        if name == "tir.intrinsic":
            return self._intrinsic(op, dtype)
        if name == "memref.load":
            return self.subscript(op.operands[0], list(op.operands)[1:])
        if name.startswith("vector."):
            is_plain = attributes.keys() <= {"mask", "static_position"}
            phrase = self._rearrangement(op, dtype) if is_plain else None
        elif attributes.keys() <= {"value", "predicate", "is_unsigned"}:
            if name == "arith.constant":
                phrase = _constant(op, dtype)
            elif name in _BINARY:
                phrase = self._binary(op, dtype, wide)
            elif name in _CASTS:
                phrase = self._cast(op, dtype, wide)
            elif name in ("arith.cmpi", "arith.cmpf"):
                phrase = self._comparison(op)
            elif name in ("arith.select", "scf.if"):
                phrase = self._choice(op)
            else:
                phrase = self._function(op, dtype)
        if phrase is not None:
            return phrase
        call = call_text(
            "T.mlir_op", dtype, [self.typed(v) for v in op.operands], quoted(name), quoted(dtype)
        )
        entries = ", ".join(f"{quoted(key)}: {quoted(text)}" for key, text in attributes.items())
        return call._replace(text=f"{call.text[:-1]}, **{{{entries}}})") if entries else call

    def _intrinsic(self, op: ir.OpView, dtype: str) -> ExprText:
        callee, operands = op.attributes["callee"].value, [self.typed(v) for v in op.operands]
        # TVM's function would take a first operand of this type for the number of the others.
        is_llvm = callee.startswith("llvm.") and not (operands and operands[0].dtype == "uint32")
        function = "T.call_llvm_pure_intrin" if is_llvm else "T.intrinsic"
        return call_text(function, dtype, operands, quoted(dtype), quoted(callee))._replace(
            loads=True
        )

    def _matrix_op(self, op: ir.OpView) -> ExprText:
        name, attributes, kind = name_of(op), significant_attributes(op), op.result.type
        for key in sorted(attributes.keys() - {"transposed", "a_type", "b_type"}):
            refuse(op, f"the attribute `{key}`")
        options = [ExprText("transposed=True", "")] * ("transposed" in attributes)
        if name == "tir.tile":
            first = self.subscript(op.operands[0], list(op.operands)[1:])
            shape = ExprText(str(tuple(kind.shape) if kind.rank > 1 else kind.shape[0]), "")
            return call_text("T.tile", f"{first.dtype}x{kind.shape[-1]}", [first, shape, *options])
        parts = [self.typed(each) for each in op.operands]
        if name == "tir.load_matrix":
            parts += [ExprText(str(kind.shape[0] // 2), ""), *options]
        for part, key in zip(parts, ("a_type", "b_type")):
            if key in attributes and PTX_TYPES[_element(part.dtype)] != op.attributes[key].value:
                refuse(op, f"a product that reads {_element(part.dtype)} as {attributes[key]}")
        dtype = f"{_element(parts[-1 if name == 'tir.mma' else 0].dtype)}x{kind.shape[0]}"
        return call_text(f"T.{name[4:]}", dtype, parts)._replace(loads=True)

    def _rearrangement(self, op: ir.OpView, dtype: str) -> ExprText | None:
        name, source = name_of(op), op.operands[0]
        (element, lanes), sign = split_lanes(dtype), dtype.startswith("u") or None
        if name == "vector.broadcast" and not isinstance(source.type, ir.VectorType):
            scalar = self.loose(source, sign)
            dtype = join_lanes(scalar.dtype, lanes)
            if scalar.is_literal:
                return call_text(f"T.{dtype}", dtype, [scalar])
            return call_text("T.broadcast", dtype, [scalar, ExprText(str(lanes), "index")])
        if name == "vector.from_elements":
            first = self.typed(source, sign)
            rest = [self.loose(value, _signedness(first)) for value in list(op.operands)[1:]]
            return call_text("T.vector", join_lanes(first.dtype, lanes), [first, *rest])
        if name == "vector.bitcast" and source.type != op.result.type:
            inner = self.typed(source)
            has_bytes = "bool" not in (element, _element(inner.dtype))
            return call_text("T.reinterpret", dtype, [inner], quoted(dtype)) if has_bytes else None
        if name == "vector.shuffle" and lanes > 1 and min(mask := list(op.attributes["mask"])) >= 0:
            a, b = self._pair(op.operands, None)
            parts = [a] if source == op.operands[1] and max(mask) < source.type.shape[0] else [a, b]
            text = f"T.Shuffle([{', '.join(part.text for part in parts)}], {mask})"
            return ExprText(text, join_lanes(_element(a.dtype), lanes), loads=a.loads or b.loads)
        return self._lane(op) if name == "vector.extract" and not lanes else None

    def _lane(self, op: ir.OpView) -> ExprText | None:
        source, *positions = op.operands
        vector, static = self.typed(source), op.attributes["static_position"][0]
        dtype, lanes = split_lanes(vector.dtype)
        if positions:
            if constant_of(positions[0]) is not None:
                return None
            at = self.loose(positions[0], wide=True)
            return ExprText(
                f"{vector.within(ATOM)}[{at.text}]", dtype, ATOM, vector.loads or at.loads
            )
        opening = f"T.reinterpret({quoted(vector.dtype)}"
        if (
            lanes == 1
            and source not in self.names
            and name_of(owner_of(source)) == "vector.bitcast"
        ):
            text = vector.text.replace(opening, f"T.reinterpret({quoted(dtype)}", 1)
            if vector.text.startswith(opening):
                return vector._replace(text=text, dtype=dtype)
        text = f"{vector.within(ATOM)}[{static}]"
        return ExprText(text, dtype, ATOM, vector.loads) if static >= 0 else None

    def _size(self, op: ir.OpView) -> ExprText:
        axis = axis_read_by(op.result)
        if axis in self.symbols:
            return ExprText(self.symbols[axis], "index")
        if op.operands[0] not in self.names:
            refuse(op, "a shape that depends on a size that is not a symbol")
        position = self.typed(op.operands[1])
        return call_text("T.dim", "index", [position], self.names[op.operands[0]].text)

    def _binary(self, op: ir.OpView, dtype: str, wide: bool) -> ExprText | None:
        symbol, precedence, is_unsigned = _BINARY[name_of(op)]
        is_unsigned = True if "is_unsigned" in op.attributes else is_unsigned
        if (_element(dtype) == "bool" and symbol not in "&|^") or (
            dtype == "index" and is_unsigned
        ):
            return None
        a, b = self._pair(op.operands, is_unsigned, wide and symbol in _WIDENING)
        if dtype == "bool" and symbol == "^" and b.text == "True":
            return ExprText(f"not {a.within(NOT)}", dtype, NOT, a.loads)
        if dtype == "bool" and symbol != "^" and not (b.loads or a.is_literal or b.is_literal):
            symbol, precedence = ("and", AND) if symbol == "&" else ("or", OR)
        if precedence == ATOM:
            return call_text(symbol, a.dtype, [a, b])
        return infix(a, symbol, b, precedence, a.dtype)

    def _comparison(self, op: ir.OpView) -> ExprText | None:
        predicate = op.attributes["predicate"].value
        dtype, lanes = split_lanes(script_type(op, op.operands[0].type))
        if dtype in FLOATS:
            symbol, is_unsigned = _FLOAT_RELATIONS.get(predicate), None
        else:
            symbol, is_unsigned = _INTEGER_RELATIONS[predicate], predicate >= 6
            is_unsigned = None if predicate < 2 else is_unsigned
        if symbol is None or (dtype, is_unsigned) in (("index", True), ("bool", False)):
            return None
        a, b = self._pair(op.operands, is_unsigned)
        if dtype == "index" and not a.is_literal:
            b = self.loose(op.operands[1], wide=True)
        return infix(a, symbol, b, COMPARE, join_lanes("bool", lanes))

    def _choice(self, op: ir.OpView) -> ExprText:
        test, is_lazy = self.typed(op.operands[0]), name_of(op) == "scf.if"
        sides = [list(region.blocks[0])[-1].operands[0] for region in op.regions]
        yes, no = self._pair(sides or list(op.operands)[1:], None)
        if is_lazy and no.text == "False" and yes.loads:
            return infix(test, "and", yes, AND, "bool")
        if is_lazy and yes.text == "True" and no.loads:
            return infix(test, "or", no, OR, "bool")
        return call_text("T.if_then_else" if is_lazy else "T.Select", yes.dtype, [test, yes, no])

    def _cast(self, op: ir.OpView, dtype: str, wide: bool) -> ExprText | None:
        value = op.operands[0]
        takes, gives = _CASTS[name_of(op)]
        source = _element(script_type(op, value.type, takes))
        if _element(dtype) == "bool" or (source, takes) in (("bool", False), ("index", True)):
            return None
        inner = self.typed(value, takes)
        owner = owner_of(value)
        is_leaf = is_parameter(value) or name_of(owner) == "memref.load"
        if wide and is_leaf and source in ("int32", "int64") and dtype == "index":
            return inner._replace(dtype=dtype)
        from_index = value not in self.names and name_of(owner) == "arith.index_cast"
        if from_index and source == "int64" and dtype in FLOATS:
            inner = self.typed(owner.operands[0])
        dtype = dtype if gives is None else script_type(op, op.result.type, gives)
        return call_text(f"T.{dtype}", dtype, [inner])

    def _function(self, op: ir.OpView, dtype: str) -> ExprText | None:
        name = name_of(op)
        if name not in ("arith.negf", "arith.bitcast", *_CALLS) or _element(dtype) in (
            "bool",
            "index",
        ):
            return None
        operands = [self.typed(value) for value in op.operands]
        first = operands[0]
        if name == "arith.negf":
            return ExprText("-" + first.within(ATOM), dtype, UNARY, first.loads)
        if name in _CALLS:
            return call_text(f"T.{_CALLS[name]}", first.dtype, operands)
        moves = op.operands[0].type != op.result.type and dtype in DTYPES
        return call_text("T.reinterpret", dtype, operands, quoted(dtype)) if moves else None


def _constant(op: ir.OpView, dtype: str) -> ExprText | None:
    number = constant_of(op.result)
    if number is None:
        return None
    if dtype == "bool":
        text = str(bool(number))
    elif dtype not in FLOATS:
        text = str(number % 2 ** bits_of(dtype) if dtype.startswith("u") else number)
    else:
        # The fewest digits that give the same bits. A NaN with a payload has none.
        spellings = (float(f"{number:.{digits}g}") for digits in range(1, 18))
        kind, wanted = op.result.type, op.attributes["value"]
        same = (x for x in spellings if ir.FloatAttr.get(kind, x, loc=op.location) == wanted)
        shortest = next(same, None)
        if shortest is None:
            return None
        if not math.isfinite(number):
            return ExprText(f'T.{dtype}("{number}")', dtype)
        text = repr(shortest)
    return ExprText(text, dtype, UNARY if text.startswith("-") else ATOM, is_literal=True)
