"""The compiled parts of the package."""

import os
from importlib.util import find_spec

from tirbridge.errors import Error


def find_binary(name: str) -> str:
    """They lie beside the extensions, which an editable install keeps apart from the sources."""
    spec = find_spec("tirbridge._calls")
    if spec is None or spec.origin is None:
        raise Error("tirbridge is not built; run `pip install .` or `make build`")
    return os.path.join(os.path.dirname(spec.origin), name)


def runtime_library() -> str:
    return find_binary("libTirRuntime.so")
