from collections.abc import Callable

OTHER_TYPES: set[type]
"""Those that are known not to be of torch's tensors."""
PLAIN_TYPES: set[type]
"""Those of tensors that may be asked for their address."""

def call_packed(packed: object, address: int, kinds: dict[type, int], /, *values: object) -> object:
    """Calls `address` if `kinds` has the type of each value, and otherwise `packed.function`."""

def call_bound(entry: Callable[..., object], bound: tuple[object, ...], /, *rest: object) -> object:
    """Calls `entry` with `bound`, in which `rest` takes the places of `None`."""

def stop_other_threads() -> int:
    """From now on, a call on another thread waits forever. Gives the number still under way."""

class Caller:
    """Calls `_entry`, with the help of the other private members of `runtime.calls.Function`."""

    def __call__(self, /, *arguments: object, **named: object) -> None: ...
