"""What each scalar op computes, on Python numbers.

An integer is held as its signed value, so true is -1. A float is held as the double that equals it,
and a NaN as the double whose sign and fraction start with its own bits.
"""

import math
import operator
import struct
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np
from mlir import ir

from tirbridge.ir.attributes import read_affine_map
from tirbridge.ir.dtypes import bits_of
from tirbridge.ir.structure import name_of

Formula = Callable[..., Any]

_CODES = {"f16": "e", "f32": "f", "f64": "d"}
_FIELDS = {
    "f16": (5, 10),
    "bf16": (8, 7),
    "f32": (8, 23),
    "f64": (11, 52),
    "f8E4M3FN": (4, 3),
    "f8E5M2": (5, 2),
}
"""The bits of the exponent and of the fraction."""
_SMALLEST_NORMAL = {name: 2.0 ** (2 - 2 ** (bits - 1)) for name, (bits, _) in _FIELDS.items()}
# The first pattern past the finite ones. `f8E4M3FN` has no infinity, so that is its NaN.
_PAST_FINITE = {"f8E4M3FN": 0x7F, "f8E5M2": 0x7C}


def is_scalar(kind: ir.Type) -> bool:
    if isinstance(kind, ir.IntegerType):
        return bool(1 <= kind.width <= 64)
    return isinstance(kind, ir.IndexType) or str(kind) in _SMALLEST_NORMAL


def _move_nan(bits: int, source: str, target: str) -> int:
    """A processor's conversion would make the NaN quiet, and `struct` may drop its fraction."""
    (exponent, fraction), (new_exponent, new_fraction) = _FIELDS[source], _FIELDS[target]
    sign = bits >> (exponent + fraction) & 1
    payload = (bits % 2**fraction) << new_fraction >> fraction or 1 << (new_fraction - 1)
    return (sign << new_exponent | (1 << new_exponent) - 1) << new_fraction | payload


def _encode_byte(name: str, x: float) -> int:
    fraction, least = _FIELDS[name][1], _SMALLEST_NORMAL[name]
    bits = _PAST_FINITE[name]
    if math.isfinite(x):
        binade = math.frexp(max(abs(x), least))[1] - math.frexp(least)[1]
        bits = min((binade << fraction) + round(abs(x) / least * 2.0 ** (fraction - binade)), bits)
    return bits | (math.copysign(1, x) < 0) << 7


def _decode_byte(name: str, bits: int) -> float:
    if name == "f8E5M2":
        return decode("f16", bits << 8)
    binade, steps = divmod(bits & 0x7F, 8)
    size = (
        math.nan
        if bits & 0x7F == 0x7F
        else (steps + 8 * (binade > 0)) * 2.0 ** (max(binade, 1) - 10)
    )
    return math.copysign(size, -(bits & 0x80) or 1)


def encode(name: str, x: float) -> int:
    """The bits of the float nearest to `x`."""
    if name in _PAST_FINITE and (x == x or name == "f8E4M3FN"):
        return _encode_byte(name, x)
    if x != x and name != "f64":
        return _move_nan(encode("f64", x), "f64", name)
    if name == "bf16":
        single = encode("f32", x)
        return (single + 0x7FFF + (single >> 16 & 1)) >> 16
    try:
        return int.from_bytes(struct.pack("<" + _CODES[name], x), "little")
    except OverflowError:
        return encode(name, math.copysign(math.inf, x))


def decode(name: str, bits: int) -> float:
    if name in _PAST_FINITE:
        return _decode_byte(name, bits)
    if name == "bf16":
        return decode("f32", (bits & 0xFFFF) << 16)
    size = struct.calcsize(_CODES[name])
    x = float(struct.unpack("<" + _CODES[name], (bits % 256**size).to_bytes(size, "little"))[0])
    return x if x == x or name == "f64" else decode("f64", _move_nan(bits, name, "f64"))


def narrower(kind: ir.Type) -> Formula:
    """Rounds or wraps an exact result to `kind`."""
    name = str(kind)
    if name == "f64":
        return float
    if name == "bf16" or name in _PAST_FINITE:
        return lambda x: decode(name, encode(name, x))
    if name in _CODES:
        layout = struct.Struct("<" + _CODES[name])
        pack, unpack = layout.pack, layout.unpack

        def round_float(x: float) -> Any:
            try:
                return unpack(pack(x))[0] if x == x else decode(name, encode(name, x))
            except OverflowError:
                return math.copysign(math.inf, x)

        return round_float
    half = 1 << (bits_of(kind) - 1)
    mask = 2 * half - 1
    return lambda x: ((x + half) & mask) - half


def to_bits(kind: ir.Type) -> Formula:
    name, mask = str(kind), (1 << bits_of(kind)) - 1
    return (lambda x: encode(name, x)) if name in _SMALLEST_NORMAL else lambda x: x & mask


def from_bits(kind: ir.Type) -> Formula:
    """Takes the lowest bits of an integer."""
    name = str(kind)
    return (lambda bits: decode(name, bits)) if name in _SMALLEST_NORMAL else narrower(kind)


def _truncating_quotient(a: int, b: int) -> int:
    return 0 if b == 0 else abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def _integer_power(a: int, b: int) -> int:
    return pow(a, b, 2**64) if b >= 0 else a ** (b % 2) if abs(a) == 1 else 0


def fused_multiply_add(name: str, a: float, b: float, c: float) -> float:
    """For a narrower type it rounds to odd, so that rounding again is still correct."""
    if not all(map(math.isfinite, (a, b, c))):
        return c if math.isfinite(a) and math.isfinite(b) else a * b + c
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    try:
        near = float(exact) if exact else a * b + c
    except OverflowError:
        return math.inf if exact > 0 else -math.inf
    if name == "f64" or near == exact or encode("f64", near) & 1:
        return near
    return math.nextafter(near, math.inf if exact > near else -math.inf)


def _extreme(choose: Formula, keeps_nan: bool) -> Formula:
    def formula(a: float, b: float) -> Any:
        if a != a or b != b:
            return math.nan if keeps_nan else b if a != a else a
        return choose(a, b) if a != b else choose(a, b, key=lambda x: math.copysign(1, x))

    return formula


def _round_away(x: float) -> Any:
    whole = np.trunc(x)
    return whole + math.copysign(1, x) if abs(x - whole) >= 0.5 else whole


def _power(x: Any, y: Any) -> Any:
    """NumPy takes the square root for an exponent of 0.5, which is wrong for -0 and -inf."""
    return np.power(np.where((y == 0.5) & (np.isinf(x) | (x == 0)), abs(x), x), y)


def _to_float(name: str, number: int) -> float:
    """Keeps a sticky bit, so that rounding again to a narrower float is still correct."""
    extra = max(abs(number).bit_length() - 53, 0)
    if name == "f64" or not extra:
        return float(number)
    kept, lost = divmod(abs(number), 1 << extra)
    return math.copysign((kept | bool(lost)) << extra, number)


_SIGNED: dict[str, Formula] = {
    "arith.addi": operator.add,
    "arith.subi": operator.sub,
    "arith.muli": operator.mul,
    "arith.andi": operator.and_,
    "arith.ori": operator.or_,
    "arith.xori": operator.xor,
    "arith.minsi": min,
    "arith.maxsi": max,
    "arith.divsi": _truncating_quotient,
    "arith.remsi": lambda a, b: b and a - _truncating_quotient(a, b) * b,
    "arith.floordivsi": lambda a, b: b and a // b,
    "arith.ceildivsi": lambda a, b: b and -(-a // b),
    "tir.floordiv": lambda a, b: b and a // b,
    "tir.floormod": lambda a, b: b and a % b,
    "math.absi": abs,
    "math.ipowi": _integer_power,
    **dict.fromkeys(("arith.extsi", "arith.trunci", "arith.index_cast"), int),
}
# These read their operands as unsigned, and then as one of the above does.
_UNSIGNED = {
    **{f"arith.{name}ui": f"arith.{name}si" for name in ("min", "max", "div", "rem", "ceildiv")},
    "arith.extui": "arith.extsi",
    "arith.index_castui": "arith.index_cast",
}
# These take doubles, or whole arrays of them.
ARRAY_FUNCTIONS: dict[str, Formula] = {
    "arith.remf": np.fmod,
    "math.powf": _power,
    "math.rsqrt": lambda x: 1 / np.sqrt(x),
    "math.roundeven": np.rint,
    "math.clampf": np.clip,
    **{
        f"math.{name}": getattr(np, name)
        for name in (
            *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "cbrt", "floor"),
            *("ceil", "trunc", "copysign", "sin", "cos", "tan", "sinh", "cosh", "tanh", "asin"),
            *("acos", "atan", "atan2", "asinh", "acosh", "atanh"),
        )
    },
}
_FLOATING: dict[str, Formula] = {
    **ARRAY_FUNCTIONS,
    "math.isnan": math.isnan,
    "math.isinf": math.isinf,
    "math.isfinite": math.isfinite,
    "arith.addf": operator.add,
    "arith.subf": operator.sub,
    "arith.mulf": operator.mul,
    "arith.divf": lambda a, b: a / b if b else np.divide(a, b),
    "arith.negf": operator.neg,
    "arith.extf": float,
    "arith.truncf": float,
    "arith.minimumf": _extreme(min, keeps_nan=True),
    "arith.maximumf": _extreme(max, keeps_nan=True),
    "arith.minnumf": _extreme(min, keeps_nan=False),
    "arith.maxnumf": _extreme(max, keeps_nan=False),
    "math.absf": abs,
    "math.fpowi": lambda a, b: np.power(a, float(b)),
    "math.erf": math.erf,
    "math.erfc": math.erfc,
    "math.round": _round_away,
    "math.sincos": lambda x: (np.sin(x), np.cos(x)),
}
_ORDERS = (operator.lt, operator.le, operator.gt, operator.ge)
_FLOAT_RELATIONS = (operator.eq, operator.gt, operator.ge, operator.lt, operator.le, operator.ne)


def _compare_floats(predicate: int) -> Formula:
    """Predicates 1 to 7 are false on NaN, and 8 to 14 are their counterparts that are true."""
    on_nan = predicate >= 8
    if predicate in (0, 7, 14, 15):
        return lambda a, b: on_nan if a != a or b != b else predicate in (7, 15)
    relation = _FLOAT_RELATIONS[(predicate - 1) % 7]
    return lambda a, b: on_nan if a != a or b != b else relation(a, b)


def _saturating(low: int, high: int) -> Formula:
    return lambda x: 0 if x != x else low if x <= low else high if x >= high else int(x)


def combiner(kind: str, element: ir.Type) -> Formula:
    """The step of a reduction, for a kind such as `add` or `maxui`."""
    name, bits = f"arith.{kind}", to_bits(element)
    if str(element) in _SMALLEST_NORMAL:
        return _FLOATING.get(name) or _FLOATING[name + "f"]
    if name in _UNSIGNED:
        return lambda a, b: _SIGNED[_UNSIGNED[name]](bits(a), bits(b))
    return _SIGNED.get(name) or _SIGNED[name + "i"]


def affine_formula(affine_map: ir.AffineMap) -> Formula:
    """Takes the map's dimensions and then its symbols, and gives a list of its results."""

    def combine(name: str, left: Any, right: Any) -> Formula:
        apply = _SIGNED[name]
        return lambda operands: apply(left(operands), right(operands))

    results: list[Any] = read_affine_map(
        affine_map, lambda n: lambda _: n, operator.itemgetter, combine
    )
    return lambda *operands: [result(operands) for result in results]


def exact_formula(op: ir.OpView) -> Formula | None:
    """What `op` computes before its results are rounded or wrapped. None for an unknown op."""
    name = name_of(op)
    if name in ("affine.apply", "affine.min", "affine.max"):
        apply = affine_formula(op.attributes["map"].value)
        return lambda *operands: (max if name == "affine.max" else min)(apply(*operands))
    if not op.operands or not op.results:
        return None
    kinds = op.operands[0].type, op.results[0].type
    source, result = (k.element_type if isinstance(k, ir.VectorType) else k for k in kinds)
    if not is_scalar(source) or not is_scalar(result):
        return None
    if name in _FLOATING:
        return _FLOATING[name]
    bits = bits_of(source)
    mask = (1 << bits) - 1
    if name in _UNSIGNED or (name.startswith("tir.floor") and "is_unsigned" in op.attributes):
        signed = _SIGNED[_UNSIGNED.get(name, name)]
        return lambda *values: signed(*(value & mask for value in values))
    if name in _SIGNED:
        return _SIGNED[name]
    if name == "arith.cmpf":
        return _compare_floats(op.attributes["predicate"].value)
    if name == "arith.cmpi":
        predicate = int(op.attributes["predicate"].value)
        relation = (operator.eq, operator.ne, *_ORDERS, *_ORDERS)[predicate]
        return relation if predicate < 6 else lambda a, b: relation(a & mask, b & mask)
    before, after, count = str(source), str(result), 1 << bits_of(result)

    def bitcast(x: Any) -> Any:
        raw = encode(before, x) if before in _SMALLEST_NORMAL else x
        return decode(after, raw) if after in _SMALLEST_NORMAL else raw

    formulas: dict[str, Formula] = {
        "arith.shli": lambda a, b: a << min(b & mask, bits),
        "arith.shrsi": lambda a, b: a >> min(b & mask, bits),
        "arith.shrui": lambda a, b: (a & mask) >> min(b & mask, bits),
        "arith.sitofp": lambda x: _to_float(after, x),
        "arith.uitofp": lambda x: _to_float(after, x & mask),
        "arith.fptosi": _saturating(-count // 2, count // 2 - 1),
        "arith.fptoui": _saturating(0, count - 1),
        "arith.bitcast": bitcast,
        "arith.addui_extended": lambda a, b: (a + b, ((a & mask) + (b & mask)) >> bits),
        "arith.mului_extended": lambda a, b: (a * b, (a & mask) * (b & mask) >> bits),
        "arith.mulsi_extended": lambda a, b: (a * b, a * b >> bits),
        **dict.fromkeys(("math.fma", "vector.fma"), partial(fused_multiply_add, after)),
        "math.ctpop": lambda x: (x & mask).bit_count(),
        "math.ctlz": lambda x: bits - (x & mask).bit_length(),
        "math.cttz": lambda x: (x & -x).bit_length() - 1 if x else bits,
        "math.isnormal": lambda x: _SMALLEST_NORMAL[before] <= abs(x) < math.inf,
    }
    return formulas.get(name)
