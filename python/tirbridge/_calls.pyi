OTHER_TYPES: set[type]
"""Those that are known not to be of torch's tensors."""
PLAIN_TYPES: set[type]
"""Those of tensors that may be asked for their address."""

class Caller:
    """Calls `_entry`, with the help of the other private members of `runtime.calls.Function`."""

    def __call__(self, *arguments: object) -> None: ...
