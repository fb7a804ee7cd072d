"""Calls a mapping function on symbolic indices."""

import inspect
import numbers
from collections.abc import Iterable
from typing import Any

from tirbridge.analysis.expr import Atom
from tirbridge.errors import LayoutError, ScriptError
from tirbridge.layout.index import HIGHEST_RANK, Index, count_of, describe, is_script_value

_Parameter = inspect.Parameter


def fresh_index(name: str) -> Index:
    return Index(Atom("traced", key=object(), name=name).expr)


def fresh_indices(rank: int) -> list[Index]:
    """Inputs for `IndexMap(inputs, results)`."""
    return [Index(Atom("input", key=f"i{at}", name=f"i{at}").expr) for at in range(rank)]


def trace(function: Any, ndim: int | None) -> tuple[list[Index], list[Any]]:
    """The inputs of `function` and its results.

    Keyword-only parameters are the last inputs. One with a default is an input only if `ndim`
    leaves no other way, so that `lambda i, tile=tile: ...` has one.
    """
    if ndim is not None and not (isinstance(ndim, numbers.Integral) and 0 <= ndim <= HIGHEST_RANK):
        raise LayoutError(f"ndim must be an integer from 0 to {HIGHEST_RANK}")
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        raise LayoutError(f"expected a function of indices, but got {describe(function)}") from None
    leading = [p for p in parameters if p.kind < _Parameter.VAR_POSITIONAL]
    names = [p.name for p in leading if p.default is p.empty]
    spare = [p.name for p in leading if p.default is not p.empty]
    last = [p.name for p in parameters if p.kind == p.KEYWORD_ONLY and p.default is p.empty]
    rest = next((p.name for p in parameters if p.kind == p.VAR_POSITIONAL), None)
    fewest = len(names) + len(last)
    if rest is not None:
        if ndim is None:
            raise LayoutError(f"a function with `*{rest}` needs `ndim`, the number of its indices")
        spare += [f"{rest}{at}" for at in range(ndim)]
    if ndim is not None:
        if not fewest <= ndim <= fewest + len(spare):
            takes = f"{'at least ' * (rest is not None)}{count_of(fewest)}"
            raise LayoutError(f"the map takes {takes}, but the rank is {ndim}")
        names += spare[: ndim - fewest]
    inputs = [fresh_index(name) for name in names + last]
    try:
        results = function(*inputs[: len(names)], **dict(zip(last, inputs[len(names) :])))
    except ScriptError:
        raise LayoutError(
            "an index map computes with Python's operators and constants, not with the script's "
            "functions or symbolic sizes"
        ) from None
    is_one = isinstance(results, str | set | dict) or is_script_value(results)
    return inputs, list(results) if isinstance(results, Iterable) and not is_one else [results]
