"""What every TVM object has: a kind, an identity, and perhaps a type."""

from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from tirbridge.ir.dtypes import DTYPES, split_lanes
from tirbridge.script.diagnostics import fail
from tirbridge.script.expressions import check_lanes

Node = Any
"""An object of TVM's. Only the entry point imports TVM, so nodes are told apart by name."""


def kind_of(node: Node) -> str:
    return type(node).__name__


def identity_of(node: Node) -> int:
    """Each read of a field gives a new Python object, and `==` builds an expression."""
    return int(node.__chandle__())


def refuse(what: str) -> NoReturn:
    fail(f"{what} is not supported")


def read_type(kind: Node) -> str:
    """The script's name for a `PrimType`."""
    if kind_of(kind) != "PrimType":
        refuse(f"a value of {kind_of(kind)}")
    name = str(kind.dtype)
    element, lanes = split_lanes(name)
    if element not in DTYPES:
        refuse(f"the type {name or 'void'}")
    if lanes:
        check_lanes(lanes)
    return name


def callee_of(call: Node) -> str:
    """The name of an intrinsic with no prefix. Another function's starts with `@`."""
    op = call.op
    if kind_of(op) == "Op":
        return str(op.name).removeprefix("tirx.").removeprefix("prim.")
    return f"@{getattr(op, 'name_hint', kind_of(op))}"


def refuse_call(call: Node) -> NoReturn:
    name = callee_of(call)
    if name.startswith("@"):
        refuse(f"the call of the function `{name[1:]}`")
    if name.startswith(("call_", "tvm_call_")) and call.args:
        target = call.args[0]
        if kind_of(target) == "StringImm":
            refuse(f"the call of the external function `{target.value}` by `{name}`")
    refuse(f"the intrinsic `{name}`")


def read_annotation(value: Node) -> Any:
    """A value that has no plain form, such as a target, is kept as its text."""
    if kind_of(value) in ("IntImm", "FloatImm", "StringImm"):
        is_flag = kind_of(value) == "IntImm" and str(value.ty) == "bool"
        return bool(value.value) if is_flag else read_annotation(value.value)
    if isinstance(value, bool | int | float):
        return value
    if isinstance(value, Mapping):
        return {str(key): read_annotation(item) for key, item in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        return [read_annotation(item) for item in value]
    return str(value.name if kind_of(value) in ("Var", "Tensor") else value)
