"""The Python script for tensor programs: `from tirbridge import script as T`."""

import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tirbridge.script.entry import from_source, ir_module, prim_func
    from tirbridge.script.macros import macro
    from tirbridge.script.macros import macro as inline

__all__ = ["from_source", "inline", "ir_module", "macro", "prim_func"]


def __getattr__(name: str) -> Any:
    # TVM users write `from tvm.script import tirx as T`, and change only the package.
    if name in ("tir", "tirx", "ir"):
        return sys.modules[__name__]
    # Imported on first use, since a `PrimFunc` that was read from MLIR needs no parser.
    from tirbridge.script.entry import from_source, ir_module, prim_func
    from tirbridge.script.macros import macro
    from tirbridge.script.names import find_name

    entries = {each.__name__: each for each in (from_source, ir_module, macro, prim_func)}
    if (found := entries.get("macro" if name == "inline" else name) or find_name(name)) is None:
        raise AttributeError(f"the script has no T.{name}")
    return found


def __dir__() -> list[str]:
    from tirbridge.script.names import NAMES

    return [*__all__, *NAMES]
