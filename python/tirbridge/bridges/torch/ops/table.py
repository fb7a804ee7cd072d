"""The table of the ops that are lowered to linalg."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch

from tirbridge.bridges.torch.scalars import UnsupportedError

_Lowering = TypeVar("_Lowering", bound=Callable[..., Any])

LOWERINGS: dict[Any, Callable[..., Any]] = {}
"""Each takes the builder and all of the op's arguments, with keyword-only ones by name."""


def lowers(names: str) -> Callable[[_Lowering], _Lowering]:
    """Enter a function for overloads such as `relu add.Tensor prims.iota`."""

    def enter(lowering: _Lowering) -> _Lowering:
        for name in names.split():
            space = torch.ops.prims if name.startswith("prims.") else torch.ops.aten
            packet, _, overload = name.removeprefix("prims.").partition(".")
            op = getattr(getattr(space, packet), overload or "default")
            assert op not in LOWERINGS, f"{op} has two lowerings"
            LOWERINGS[op] = lowering
        return lowering

    return enter


def require(condition: object, reason: str) -> None:
    """Leave the op to torch unless `condition` holds."""
    if not condition:
        raise UnsupportedError(reason)
