"""Imports the live programs of Apache TVM."""

from typing import Any

from tirbridge.bridges.tvm.importer.statements import import_function
from tirbridge.errors import Error, ScriptError
from tirbridge.script.program import Module


def from_tvm(program: object) -> Any:
    """A `PrimFunc` for TVM's `PrimFunc`, and a `Module` for its `IRModule` or `Schedule`.

    Whatever has no counterpart here is a `ScriptError` that names it.
    """
    try:
        import tvm
        from tvm import s_tir, tirx
    except ImportError as error:
        raise Error(f"from_tvm needs TVM 0.27 ({error}): pip install 'tirbridge[tvm]'") from None
    if isinstance(program, tirx.PrimFunc):
        return import_function(program, str((program.attrs or {}).get("global_symbol", "main")))
    module = program.mod if isinstance(program, s_tir.Schedule) else program
    if not isinstance(module, tvm.IRModule):
        kind = f"{type(program).__module__}.{type(program).__name__}"
        raise TypeError(f"from_tvm needs TVM's PrimFunc, IRModule or Schedule, but got {kind}")
    functions = {str(symbol.name_hint): function for symbol, function in module.functions_items()}
    for name, function in functions.items():
        if not isinstance(function, tirx.PrimFunc):
            raise ScriptError(
                f"cannot import `{name}`: it is a {type(function).__name__}, not a PrimFunc; "
                "import the module's PrimFuncs one by one"
            )
    return Module({name: import_function(function, name) for name, function in functions.items()})
