"""Enters element-wise formulas in the table, with torch's broadcasting and type promotion."""

from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any

import torch

from tirbridge.bridges.torch.builder import LinalgBuilder
from tirbridge.bridges.torch.emitter import TensorValue
from tirbridge.bridges.torch.ops.table import lowers
from tirbridge.bridges.torch.scalars import INDEX, DType, is_float, opmath, scalar

Formulas = dict[str, Callable[..., Any]]


def _category(dtype: DType) -> int:
    return 2 if is_float(dtype) else int(dtype is not torch.bool)


def result_type(operands: Iterable[Any]) -> DType:
    """A tensor of rank 0, and then a number, only counts if it is of a higher category."""
    tiers: tuple[list[DType], ...] = ([], [], [])
    for each in operands:
        if isinstance(each, TensorValue):
            tiers[each.rank == 0].append(each.dtype)
        else:
            dtype = scalar(each).dtype
            default = torch.int64 if dtype is INDEX else dtype
            tiers[2].append(torch.get_default_dtype() if is_float(dtype) else default)
    return max((reduce(torch.promote_types, tier) for tier in tiers if tier), key=_category)


def elementwise(formulas: Formulas, is_predicate: bool = False, rounds: bool = True) -> None:
    """Each formula takes the op's arguments in the type that torch computes in.

    They are first rounded to the result's type, or a predicate's to their common type. Without
    `rounds`, numbers and tensors of rank 0 are not, so a float16 can be multiplied by 1e-9.
    """
    for names, formula in formulas.items():
        lowers(names)(lowering_of(formula, is_predicate, rounds))


def lowering_of(
    formula: Callable[..., Any], is_predicate: bool, rounds: bool
) -> Callable[..., Any]:
    def lowering(b: LinalgBuilder, *operands: Any, **named: Any) -> Any:
        common = result_type(operands) if is_predicate else b.out.dtype

        def convert(value: Any, operand: Any) -> Any:
            if value is None or isinstance(value, str):
                return value
            is_rounded = rounds or (isinstance(operand, TensorValue) and operand.rank > 0)
            return scalar(value, common if is_rounded else opmath(common)).widened()

        def element(*values: Any) -> Any:
            others = {name: convert(value, None) for name, value in named.items()}
            return formula(*map(convert, values, operands), **others)

        return b.map(element, *operands, dtype=b.out.dtype)

    return lowering
