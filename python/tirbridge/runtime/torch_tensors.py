"""What a torch tensor knows and DLPack does not pass on. Nothing here imports torch."""

import sys
from collections.abc import Callable
from functools import cache
from typing import Any

from tirbridge._calls import OTHER_TYPES, PLAIN_TYPES


def is_tensor(value: object) -> bool:
    return is_tensor_type(type(value))


def is_tensor_type(kind: type) -> bool:
    torch = sys.modules.get("torch")
    if not issubclass(kind, getattr(torch, "Tensor", ())):
        OTHER_TYPES.add(kind)
        return False
    if torch and not PLAIN_TYPES:
        PLAIN_TYPES.update([torch.Tensor, torch.nn.Parameter])
    return True


def find_flaw(tensor: Any, is_written: bool) -> tuple[str, str] | None:
    """What it must be and what it is, if a kernel would go wrong on its memory."""
    if tensor.is_neg():
        return "hold its values in memory", "a lazily negated view; call `resolve_neg()` on it"
    if is_written and tensor.requires_grad and sys.modules["torch"].is_grad_enabled():
        return (
            "not require a gradient, since autograd cannot see a kernel write it",
            "a tensor that does; call it under `torch.no_grad()`",
        )
    if not tensor.numel() or tensor.layout is not sys.modules["torch"].strided or tensor.is_nested:
        return None
    room = _measure_memory(tensor)
    # With no offset the address is null, which the runtime refuses.
    if room is None:
        lack = "have memory", "a tensor with none, such as a fake one"
        return lack if tensor.storage_offset() else None
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride()))
    if (needed := (tensor.storage_offset() + last + 1) * tensor.element_size()) > room:
        return "lie inside its storage", f"a tensor that needs {needed} bytes of one with {room}"
    return None


def _measure_memory(tensor: Any) -> int | None:
    """The bytes of its storage, if that has an address."""
    try:
        storage = tensor.untyped_storage()
        # A fake tensor warns if it is asked for its address.
        is_fake = type(tensor) not in PLAIN_TYPES and storage.device.type == "meta"
        return None if is_fake or not storage.data_ptr() else int(storage.nbytes())
    except RuntimeError:
        return None


@cache
def find_version_bumper() -> Callable[[list[Any]], None]:
    """After it, as after an in-place op, a backward pass that saved the old values raises."""
    return sys.modules["torch"]._C._increment_version  # type: ignore[no-any-return]
