"""Formulas on scalars of torch's types. Nothing is emitted until an op of the builder uses one."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import sympy
import torch

from tirbridge.bridges.torch.sizes import plain
from tirbridge.ir.dtypes import MODEL_DTYPES
from tirbridge.runtime.arrays import numpy_type

DType = Any
INDEX: DType = "index"
TYPES: dict[DType, str] = {getattr(torch, name): text for name, text in MODEL_DTYPES.items()}
TYPES[INDEX] = "index"
UNSIGNED = (torch.bool, torch.uint8, torch.uint16, torch.uint32, torch.uint64)


class UnsupportedError(Exception):
    """Why an op cannot be lowered, and so is left to torch."""


def is_float(dtype: DType) -> bool:
    return dtype is not INDEX and bool(dtype.is_floating_point)


def width(dtype: DType) -> int:
    return 64 if dtype is INDEX else 1 if dtype is torch.bool else int(dtype.itemsize) * 8


def opmath(dtype: DType) -> DType:
    """The type in which torch computes on `dtype`."""
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


class Affine(NamedTuple):
    """A constant plus a multiple of each loop."""

    factors: dict[int, int]
    constant: int = 0

    def plus(self, other: Affine) -> Affine:
        every = sorted(self.factors | other.factors)
        sums = {at: self.factors.get(at, 0) + other.factors.get(at, 0) for at in every}
        return Affine({at: by for at, by in sums.items() if by}, self.constant + other.constant)

    def times(self, by: int) -> Affine:
        return Affine({at: by * old for at, old in self.factors.items() if by}, by * self.constant)


def _arithmetic(names: str, is_reflected: bool = False) -> Any:
    def method(self: ScalarValue, other: Any) -> ScalarValue:
        return _binary(names, other, self) if is_reflected else _binary(names, self, other)

    return method


def _comparison(name: str) -> Any:
    def method(self: ScalarValue, other: Any) -> ScalarValue:
        a, b = unify(self, other)
        if is_float(a.dtype):
            op = f"cmpf {'u' if name == 'ne' else 'o'}{name}"
        else:
            sign = "" if name in ("eq", "ne") else "u" if a.dtype in UNSIGNED else "s"
            op = f"cmpi {sign}{name}"
        return ScalarValue(torch.bool, "op", f"arith.{op}, {{}}, {{}} : {TYPES[a.dtype]}", (a, b))

    return method


# Each names the op for floats, signed integers, unsigned integers and bools.
_ADD, _SUB, _MUL = "addf addi addi ori", "subf subi subi xori", "mulf muli muli andi"
_DIV, _FLOOR_DIV = "divf divsi divui divui", "- floordivsi divui divui"


class ScalarValue:
    """Operators promote as torch's do, and a Python number or a size takes the other's type.

    On integers `/` truncates, and `//` and `%` round down. None checks the divisor.
    """

    __slots__ = ("affine", "detail", "dtype", "kind", "number", "operands")

    def __init__(
        self,
        dtype: DType,
        kind: str,
        detail: Any = None,
        operands: tuple[ScalarValue, ...] = (),
        affine: Affine | None = None,
    ) -> None:
        self.dtype, self.kind, self.detail, self.operands = dtype, kind, detail, operands
        self.affine = affine
        self.number: Any = None
        """The value of a constant."""

    __add__, __radd__ = _arithmetic(_ADD), _arithmetic(_ADD, True)
    __sub__, __rsub__ = _arithmetic(_SUB), _arithmetic(_SUB, True)
    __mul__, __rmul__ = _arithmetic(_MUL), _arithmetic(_MUL, True)
    __truediv__, __rtruediv__ = _arithmetic(_DIV), _arithmetic(_DIV, True)
    __floordiv__, __rfloordiv__ = _arithmetic(_FLOOR_DIV), _arithmetic(_FLOOR_DIV, True)
    __and__ = __rand__ = _arithmetic("- andi andi andi")
    __or__ = __ror__ = _arithmetic("- ori ori ori")
    __xor__ = __rxor__ = _arithmetic("- xori xori xori")
    __lshift__, __rshift__ = _arithmetic("- shli shli -"), _arithmetic("- shrsi shrui -")
    __eq__, __ne__ = _comparison("eq"), _comparison("ne")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("lt", "le", "gt", "ge"))
    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        raise TypeError("a formula has no truth value; use `where`, `&` and `|`")

    def __mod__(self, other: Any) -> ScalarValue:
        result: ScalarValue = self - self // other * other
        return result

    def __neg__(self) -> ScalarValue:
        return self._apply("arith.negf") if is_float(self.dtype) else _binary(_SUB, 0, self)

    def __invert__(self) -> ScalarValue:
        return _binary("- xori xori xori", self, constant(-1, self.dtype))

    def __abs__(self) -> ScalarValue:
        if is_float(self.dtype):
            return self.math("absf")
        return self if self.dtype in UNSIGNED else maximum(self, -self)

    def _apply(self, op: str, *others: ScalarValue) -> ScalarValue:
        text = f"{op} {{}}{', {}' * len(others)} : {TYPES[self.dtype]}"
        return ScalarValue(self.dtype, "op", text, (self, *others))

    def _convert(self, op: str, dtype: DType) -> ScalarValue:
        text = f"arith.{op} {{}} : {TYPES[self.dtype]} to {TYPES[dtype]}"
        return ScalarValue(dtype, "op", text, (self,))

    def math(self, name: str, *others: Any) -> ScalarValue:
        """The op of that name in the `math` dialect."""
        return self._apply(f"math.{name}", *(scalar(each, self.dtype) for each in others))

    def bitcast(self, dtype: DType) -> ScalarValue:
        if TYPES[dtype] == TYPES[self.dtype]:
            return ScalarValue(dtype, "op", "{}", (self,))
        return self._convert("bitcast", dtype)

    def widened(self) -> ScalarValue:
        return self.to(opmath(self.dtype))

    def to(self, dtype: DType) -> ScalarValue:
        """Convert as `Tensor.to` does."""
        old = self.dtype
        if dtype is old:
            return self
        if self.number is not None:
            return constant(self.number, dtype)
        if dtype is torch.bool:
            result: ScalarValue = self != 0
            return result
        if INDEX in (old, dtype):
            if torch.int64 in (old, dtype):
                return self._convert("index_cast", dtype)
            return self.to(torch.int64).to(dtype)
        if is_float(old):
            return self._from_float(dtype)
        if is_float(dtype):
            return self._convert("uitofp" if old in UNSIGNED else "sitofp", opmath(dtype)).to(dtype)
        if width(dtype) == width(old):
            return self.bitcast(dtype)
        widens = "extui" if old in UNSIGNED else "extsi"
        return self._convert("trunci" if width(dtype) < width(old) else widens, dtype)

    def _from_float(self, dtype: DType) -> ScalarValue:
        if is_float(dtype):
            if torch.float32 not in (self.dtype, dtype):
                return self.to(torch.float32).to(dtype)
            return self._convert("extf" if width(dtype) > width(self.dtype) else "truncf", dtype)
        x = self.widened()
        if dtype is torch.uint64:
            is_huge = (x >= 2.0**63) & (x < 2.0**64)
            return where(is_huge, x._convert("fptoui", dtype), x.to(torch.int64).to(dtype))
        # LLVM gives poison out of range. This gives what x86's instruction does.
        wide = torch.int32 if dtype in (torch.int8, torch.int16, torch.int32) else torch.int64
        limit = 2 ** (width(wide) - 1)
        return where(abs(x) < float(limit), x._convert("fptosi", wide), -limit).to(dtype)


def constant(value: float, dtype: DType) -> ScalarValue:
    result, kind = ScalarValue(dtype, "constant"), TYPES[dtype]
    if dtype is torch.bool:
        result.number, result.detail = bool(value), "true" if value else "false"
    elif is_float(dtype):
        bits, result.number = _round(float(value).hex(), dtype)
        result.detail = f"0x{bits:X} : {kind}"
    else:
        half = 1 << width(dtype) - 1
        signed = ((int(value) if math.isfinite(value) else -half) + half) % (2 * half) - half
        result.number = signed % (2 * half) if dtype in UNSIGNED else signed
        result.detail, result.affine = f"{signed} : {kind}", Affine({}, signed)
    return result


@lru_cache(1024)
def _round(value: str, dtype: DType) -> tuple[int, float]:
    """The bits and the value of the nearest float. As text, 0 and -0 are different keys."""
    name = numpy_type(str(dtype).removeprefix("torch."))
    with np.errstate(over="ignore"):
        rounded = np.array(float.fromhex(value)).astype(name)
    return int(rounded.view(f"uint{width(dtype)}")), float(rounded)


def scalar(value: Any, dtype: DType = None) -> ScalarValue:
    """A formula, a Python number or a symbolic one, as a `dtype`."""
    if not isinstance(value, ScalarValue):
        value = plain(value)
        if isinstance(value, int | float):
            return constant(value, dtype or _natural_type(value))
        if not isinstance(value, sympy.Basic):
            raise UnsupportedError(f"it takes a {type(value).__name__}")
        value = ScalarValue(_natural_type(value), "size", value)
    result: ScalarValue = value.to(dtype or value.dtype)
    return result


def _natural_type(value: Any) -> DType:
    if isinstance(value, sympy.Expr):
        return INDEX if value.is_integer else torch.float64
    return {int: INDEX, float: torch.float64}.get(type(value), torch.bool)


def unify(a: Any, b: Any) -> tuple[ScalarValue, ScalarValue]:
    """Both in their common type."""
    typed = [each.dtype for each in (a, b) if isinstance(each, ScalarValue)]
    weak = [_natural_type(plain(each)) for each in (a, b) if not isinstance(each, ScalarValue)]
    if len(typed) == 2 and typed[0] is typed[1]:
        return a, b
    kinds = [each for each in typed or weak if each not in (INDEX, torch.bool)]
    if len(kinds) == 2:
        dtype = torch.promote_types(*kinds)
    else:
        dtype = kinds[0] if kinds else INDEX if INDEX in typed + weak else torch.bool
    if torch.float64 in weak and not is_float(dtype):
        dtype = torch.float32
    return scalar(a, dtype), scalar(b, dtype)


def _binary(names: str, left: Any, right: Any) -> ScalarValue:
    a, b = unify(left, right)
    column = 0 if is_float(a.dtype) else 3 if a.dtype is torch.bool else 1 + (a.dtype in UNSIGNED)
    if (name := names.split()[column]) == "-":
        raise UnsupportedError(f"it does not take {a.dtype}")
    neutral = Affine({}, 0 if names in (_ADD, _SUB) else 1)
    if names in (_ADD, _SUB, _MUL, _DIV, _FLOOR_DIV) and b.affine == neutral:
        return a
    if names in (_ADD, _MUL) and a.affine == neutral:
        return b
    result = a._apply(f"arith.{name}", b)
    if a.dtype is INDEX and a.affine and b.affine:
        if names in (_ADD, _SUB):
            result.affine = a.affine.plus(b.affine.times(1 if names == _ADD else -1))
        elif names == _MUL and not (a.affine.factors and b.affine.factors):
            by, term = (b.affine, a.affine) if a.affine.factors else (a.affine, b.affine)
            result.affine = term.times(by.constant)
    return result


def maximum(a: Any, b: Any) -> ScalarValue:
    """It is NaN if either is."""
    return _binary("maximumf maxsi maxui ori", a, b)


def minimum(a: Any, b: Any) -> ScalarValue:
    return _binary("minimumf minsi minui andi", a, b)


def truncated_remainder(a: Any, b: Any) -> ScalarValue:
    """It has the sign of `a`."""
    return _binary("remf remsi remui remui", a, b)


def where(condition: Any, a: Any, b: Any) -> ScalarValue:
    """Both `a` and `b` are evaluated."""
    a, b = unify(a, b)
    text = f"arith.select {{}}, {{}}, {{}} : {TYPES[a.dtype]}"
    return ScalarValue(a.dtype, "op", text, (scalar(condition, torch.bool), a, b))


def guarded(condition: Any, a: Any, b: Any) -> ScalarValue:
    """Only one of `a` and `b` is evaluated, so the other may read out of bounds."""
    a, b = unify(a, b)
    if isinstance(condition := plain(condition), bool):
        return scalar(a if condition else b)
    return ScalarValue(a.dtype, "if", None, (scalar(condition, torch.bool), a, b))


def checked(condition: Any, message: str, value: ScalarValue) -> ScalarValue:
    """`value`, which is evaluated after the call has failed unless `condition` holds."""
    return ScalarValue(value.dtype, "check", message, (scalar(condition, torch.bool), value))
