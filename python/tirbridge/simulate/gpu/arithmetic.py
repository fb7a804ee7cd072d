"""What `arith` and `math` compute, on arrays. Rare ops borrow the interpreter's formulas."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from mlir import ir

from tirbridge.dialects import tir
from tirbridge.ir.structure import name_of
from tirbridge.runtime.nibbles import extend_sign
from tirbridge.simulate.closures import Registers, numbers_in, refuse
from tirbridge.simulate.gpu.code import DeviceFunction, Rules, Step
from tirbridge.simulate.gpu.threads import Threads
from tirbridge.simulate.gpu.values import (
    Array,
    DType,
    Scalar,
    Undefined,
    causes_of,
    componentwise,
    compute,
    numbers_of,
    numpy_type,
    spoil,
    uniform,
)
from tirbridge.simulate.scalars import ARRAY_FUNCTIONS, exact_formula, fused_multiply_add, narrower

Formula = Callable[..., Any]

RULES = Rules()


def _signed(x: Array) -> Array:
    return -x.astype(np.int8) if x.dtype == bool else x


def _unsigned(x: Array) -> Array:
    return x.view(f"u{x.itemsize}")


def _on_unsigned(formula: Formula) -> Formula:
    return lambda a, b: formula(_unsigned(a), _unsigned(b)).view(a.dtype)


def _quotient(a: Array, b: Array) -> Any:
    return (a - np.fmod(a, b)) // b


def _extreme(choose: Formula, combine_signs: Formula) -> Formula:
    """NumPy gives either of two zeros, but -0 is the lesser."""

    def formula(a: Array, b: Array) -> Any:
        tie = combine_signs(_unsigned(a), _unsigned(b)).view(a.dtype)
        return np.where(a == b, tie, choose(a, b))

    return formula


def _halves(x: Array) -> tuple[Array, Array]:
    scaled = x * (2.0**27 + 1)
    high = scaled - (scaled - x)
    return high, x - high


def _exact_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """The rounded sum, and what the rounding lost."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def _odd_sum(a: Array, b: Array) -> Any:
    """Rounds to odd, so that rounding again to fewer bits is still correct."""
    total, lost = _exact_sum(a, b)
    moves = (abs(lost) > 0) & (_unsigned(total) & 1 == 0)
    return np.where(moves, np.nextafter(total, lost * np.inf), total) if moves.any() else total


def _fma(a: Array, b: Array, c: Array) -> Any:
    """A double holds the product of narrower floats. That of doubles needs a second one."""
    if a.itemsize < 8:
        return _odd_sum(a.astype(float) * b.astype(float), c.astype(float)).astype(a.dtype)
    product, (a1, a0), (b1, b0) = a * b, _halves(a), _halves(b)
    total, lost = _exact_sum(product, c)
    lost = _odd_sum(lost, a1 * b1 - product + a1 * b0 + a0 * b1 + a0 * b0)
    result = np.where(lost != 0, total + lost, total)
    # The halves and their products can leave the range of a double.
    is_tiny = (abs(product) < 2.0**-900) & (a != 0) & (b != 0)
    for at in np.flatnonzero(is_tiny | ~np.isfinite(result)):
        result[at] = fused_multiply_add("f64", *(x.item(at % len(x)) for x in (a, b, c)))
    return result


# Each of these gives the type of its operands.
BINARY: dict[str, Formula] = {
    "addi": np.add,
    "subi": np.subtract,
    "muli": np.multiply,
    "addf": np.add,
    "subf": np.subtract,
    "mulf": np.multiply,
    "divf": np.divide,
    "andi": operator.and_,
    "ori": operator.or_,
    "xori": operator.xor,
    "minsi": np.minimum,
    "maxsi": np.maximum,
    "divsi": _quotient,
    "remsi": np.fmod,
    "floordivsi": np.floor_divide,
    "shrsi": np.right_shift,
    "shli": np.left_shift,
    "minui": _on_unsigned(np.minimum),
    "maxui": _on_unsigned(np.maximum),
    "divui": _on_unsigned(np.floor_divide),
    "remui": _on_unsigned(np.remainder),
    "shrui": _on_unsigned(np.right_shift),
    "minimumf": _extreme(np.minimum, operator.or_),
    "maximumf": _extreme(np.maximum, operator.and_),
    "minnumf": _extreme(np.fmin, operator.or_),
    "maxnumf": _extreme(np.fmax, operator.and_),
}
_SAME_TYPE: dict[str, Formula] = {
    **{f"arith.{name}": formula for name, formula in BINARY.items()},
    "arith.negf": np.negative,
    "math.absf": np.abs,
    "math.absi": np.abs,
    "math.fma": _fma,
    "vector.fma": _fma,
}
_LOGIC = {"arith.andi": False, "arith.ori": True}
"""The operand that decides the result alone."""
_ORDERS = (np.less, np.less_equal, np.greater, np.greater_equal)
_RELATIONS = (np.equal, np.greater, np.greater_equal, np.less, np.less_equal, np.not_equal)


def _compare_integers(predicate: int) -> Formula:
    if predicate < 2:
        return (np.equal, np.not_equal)[predicate]
    relation, read = _ORDERS[(predicate - 2) % 4], _signed if predicate < 6 else _unsigned
    return lambda a, b: relation(read(a), read(b))


def _compare_floats(predicate: int) -> Formula:
    """Predicates 0 to 7 are false on NaN, and 8 to 15 are true."""

    def formula(a: Array, b: Array) -> Any:
        is_edge = predicate in (0, 7, 14, 15)
        holds = predicate in (7, 15) if is_edge else _RELATIONS[(predicate - 1) % 7](a, b)
        return np.where((a != a) | (b != b), predicate >= 8, holds)

    return formula


def _saturate(x: Array, result: DType, kind: str) -> Any:
    limits, wide = np.iinfo(np.dtype(f"{kind}{result.itemsize}")), x.astype(float)
    inside = np.nan_to_num(wide.clip(limits.min, None), posinf=0).astype(limits.dtype)
    return np.where(wide >= float(limits.max), limits.dtype.type(limits.max), inside).view(result)


def _cast(name: str, result: DType) -> Formula | None:
    if name == "arith.bitcast":
        return lambda x: x.view(result)
    if name in ("arith.extf", "arith.truncf"):
        return lambda x: x.astype(result)
    if name in ("arith.fptosi", "arith.fptoui") and result.kind == "i":
        return partial(_saturate, result=result, kind="i" if name == "arith.fptosi" else "u")
    if name in ("arith.trunci", "arith.index_cast", "arith.index_castui") and result.kind == "b":
        return lambda x: (x & 1).astype(bool)
    if name in ("arith.extsi", "arith.trunci", "arith.index_cast", "arith.sitofp"):
        return lambda x: _signed(x).astype(result)
    if name in ("arith.extui", "arith.index_castui", "arith.uitofp"):
        return lambda x: _unsigned(x).astype(result)
    return None


def _array_formula(op: ir.OpView) -> Formula | None:
    name, source, result = name_of(op), numpy_type(op.operands[0].type), numpy_type(op.result.type)
    takes_nibbles, gives_nibbles = (
        str(getattr(value.type, "element_type", value.type)) == "i4"
        for value in (op.operands[0], op.result)
    )
    if takes_nibbles and name in ("arith.extui", "arith.index_castui", "arith.uitofp"):
        return lambda x: (x & 15).astype(result)
    if gives_nibbles:
        return (lambda x: extend_sign(x.astype(np.uint8))) if name == "arith.trunci" else None
    if name in _SAME_TYPE and (source.kind != "b" or name in (*_LOGIC, "arith.xori")):
        return _SAME_TYPE[name]
    if name in ("arith.cmpi", "arith.cmpf"):
        compare = _compare_integers if name == "arith.cmpi" else _compare_floats
        return compare(op.attributes["predicate"].value)
    if function := ARRAY_FUNCTIONS.get(name):
        return lambda *xs: function(*(x.astype(float) for x in xs)).astype(result)
    return _cast(name, result)


def one_by_one(formula: Formula, kind: ir.Type) -> Formula:
    fit, dtype = narrower(getattr(kind, "element_type", kind)), numpy_type(kind)

    def apply(*operands: Array) -> Array:
        arrays = np.broadcast_arrays(*map(_signed, operands or [uniform(0)]))
        columns = [(x if x.dtype.kind == "i" else x.astype(float)).tolist() for x in arrays]
        return np.array([fit(formula(*row[: len(operands)])) for row in zip(*columns)], dtype)

    return apply


def _logic(formula: Formula, decisive: bool, a: Scalar, b: Scalar) -> Scalar:
    """`False and x` is false even if `x` is garbage."""
    result = compute(formula, a, b)
    if not isinstance(result, Undefined) or result.numbers.dtype != bool:
        return result
    first, second = ((numbers_of(x) == decisive) & (causes_of(x) == 0) for x in (a, b))
    return spoil(result.numbers, result.causes * ~(first | second))


def _pick(formula: Formula, at: int, *operands: Any) -> Any:
    return formula(*operands)[at]


def elementwise(code: DeviceFunction, op: ir.OpView) -> Step:
    """The rule for every op that has no other."""
    name = name_of(op)
    formula = _array_formula(op) if len(op.results) == 1 and _takes_numbers(op) else None
    if formula is None:
        exact = exact_formula(op)
        if exact is None:
            refuse(op, f"the simulator cannot run this `{name}`")
        if len(op.results) > 1:
            parts = [
                partial(compute, one_by_one(partial(_pick, exact, at), result.type))
                for at, result in enumerate(op.results)
            ]
            return code.step(op, lambda _, __, *xs: [componentwise(f, *xs) for f in parts])
        formula = one_by_one(exact, op.result.type)
    plain = formula
    careful = partial(_logic, plain, _LOGIC[name]) if name in _LOGIC else partial(compute, plain)
    if len(op.operands) != 2:
        return code.simple(op, lambda _, *operands: componentwise(careful, *operands))
    (left, right), out = code.slots(op.operands), code.slot(op.result)

    def step(registers: Registers, _: Threads) -> None:
        a, b = registers[left], registers[right]
        is_plain = type(a) is np.ndarray and type(b) is np.ndarray
        registers[out] = plain(a, b) if is_plain else componentwise(careful, a, b)

    return step


def _takes_numbers(op: ir.OpView) -> bool:
    return bool(op.operands) and name_of(op).startswith(("arith.", "math.", "vector.fma"))


@RULES.add("arith.constant")
def _constant(code: DeviceFunction, op: ir.OpView) -> None:
    value, kind = op.attributes["value"], op.result.type
    dtype, slot = numpy_type(kind), code.slot(op.result)
    if isinstance(kind, ir.VectorType):
        code.initial[slot] = tuple(uniform(number, dtype) for number in numbers_in(op, value))
    elif isinstance(number := tir.from_attribute(value), int | float):
        code.initial[slot] = uniform(number, dtype)
    else:
        refuse(op, f"the simulator cannot run a constant of type {kind}")


def _explain_poison(thread: str, element: int) -> str:
    return f"use of poison in {thread}"


@RULES.add("ub.poison")
def _poison(code: DeviceFunction, op: ir.OpView) -> Step:
    kind = op.result.type
    zero = np.zeros(1, numpy_type(kind))

    def run(threads: Threads) -> Any:
        value = spoil(zero, threads.blame(op, "poison", _explain_poison))
        return (value,) * kind.shape[0] if isinstance(kind, ir.VectorType) else value

    return code.simple(op, run)


def select(condition: Scalar, yes: Scalar, no: Scalar) -> Scalar:
    test = numbers_of(condition)
    numbers = np.where(test, numbers_of(yes), numbers_of(no))
    if not any(isinstance(each, Undefined) for each in (condition, yes, no)):
        return numbers
    causes = np.where(test, causes_of(yes), causes_of(no))
    return spoil(numbers, np.maximum(causes, causes_of(condition)))


@RULES.add("arith.select")
def _select(code: DeviceFunction, op: ir.OpView) -> Step:
    if not isinstance(op.result.type, ir.MemRefType):
        return code.simple(op, lambda _, *operands: componentwise(select, *operands))

    def run(threads: Threads, condition: Scalar, yes: Any, no: Any) -> Any:
        test = threads.use(condition, op)
        if test.any() != test.all():
            refuse(op, "the simulator cannot give each thread a different buffer")
        return yes if test[0] else no

    return code.simple(op, run)
