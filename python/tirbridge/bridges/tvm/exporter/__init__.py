"""Gives a program to Apache TVM."""

from typing import Any

from tirbridge.errors import Error
from tirbridge.script.program import Module, to_laid_out


def to_tvm(program: object) -> Any:
    """TVM's `PrimFunc` for a `PrimFunc`, and its `IRModule` for a `Module`.

    A `Schedule` stands for its function, or for its module if it has several functions.
    """
    functions = to_laid_out(program, "to_tvm")
    try:
        import tvm.s_tir
    except ImportError as error:
        raise Error(f'to_tvm needs TVM 0.27: pip install "tirbridge[tvm]" ({error})') from None
    from tirbridge.bridges.tvm.exporter.functions import export_function

    exported = {name: export_function(each.operation) for name, each in functions.items()}
    if isinstance(program, Module) or len(exported) != 1:
        return tvm.IRModule(exported)
    return next(iter(exported.values()))
