"""The table of the ops that are lowered to linalg."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
from torch._decomp import decomposition_table

from tirbridge.bridges.torch.scalars import UnsupportedError

_Lowering = TypeVar("_Lowering", bound=Callable[..., Any])

LOWERINGS: dict[Any, Callable[..., Any]] = {}
"""Each takes the builder and all of the op's arguments, with keyword-only ones by name."""
DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {}
"""Ops in terms of other ops, beside those of core ATen's own table."""


def _overloads(names: str) -> Iterator[Any]:
    for name in names.split():
        space = torch.ops.prims if name.startswith("prims.") else torch.ops.aten
        packet, _, overload = name.removeprefix("prims.").partition(".")
        yield getattr(getattr(space, packet), overload or "default")


def _entering(table: dict[Any, Any], names: str) -> Callable[[_Lowering], _Lowering]:
    def enter(function: _Lowering) -> _Lowering:
        for op in _overloads(names):
            assert op not in LOWERINGS and op not in DECOMPOSITIONS, f"{op} is entered twice"
            table[op] = function
        return function

    return enter


def lowers(names: str) -> Callable[[_Lowering], _Lowering]:
    """Enter a lowering for overloads such as `relu add.Tensor prims.iota`."""
    return _entering(LOWERINGS, names)


def decomposes(names: str) -> Callable[[_Lowering], _Lowering]:
    """Enter a function in torch's ops, which is traced in place of these."""
    return _entering(DECOMPOSITIONS, names)


def borrow(names: str) -> None:
    """Enter the decompositions that torch has for these."""
    for name, op in zip(names.split(), _overloads(names)):
        decomposes(name)(decomposition_table[op])


def require(condition: object, reason: str) -> None:
    """Leave the op to torch unless `condition` holds."""
    if not condition:
        raise UnsupportedError(reason)
