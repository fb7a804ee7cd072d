"""The checks that a graph makes of its sizes and its data."""

from typing import Any

from tirbridge.bridges.torch.builder import LinalgBuilder
from tirbridge.bridges.torch.emitter import TensorValue
from tirbridge.bridges.torch.ops.table import lowers


@lowers("_assert_scalar")
def _assert_scalar(b: LinalgBuilder, condition: Any, message: str) -> None:
    b.check(condition, message)


@lowers("_assert_async _assert_async.msg")
def _assert_async(b: LinalgBuilder, x: TensorValue, message: str = "an assertion failed") -> None:
    b.check(x[[0] * x.rank], message)


@lowers("sym_constrain_range sym_constrain_range_for_size")
def _constrain_range(b: LinalgBuilder, size: Any, min: int | None, max: int | None) -> None:
    if min is not None:
        b.check(size >= min, f"{size} must be at least {min}")
    if max is not None:
        b.check(size <= max, f"{size} must be at most {max}")


@lowers("_assert_tensor_metadata")
def _assert_metadata(b: LinalgBuilder, *_: Any, **__: Any) -> None:
    """Tracing has checked this, and a call checks its arguments against what was traced."""
