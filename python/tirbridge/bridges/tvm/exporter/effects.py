"""TVM's calls for atomics, collectives, external calls and printing."""

from typing import Any

import tvm
from mlir import ir
from mlir.dialects import arith
from tvm import tirx
from tvm.script import tirx as T

from tirbridge.bridges.tvm.exporter.arithmetic import Node, cast, type_of
from tirbridge.bridges.tvm.exporter.expressions import ExprExporter, dtype_for, index, refuse
from tirbridge.ir.attributes import case_of
from tirbridge.ir.dtypes import range_of
from tirbridge.ir.printing import list_fields, printf_format
from tirbridge.ir.structure import ancestors, declared_access, is_view, name_of, owner_of

_SHUFFLES = {"idx": "", "up": "_up", "down": "_down", "xor": "_xor"}
_MASKS = {"r": 1, "w": 2, "rw": 3}


def _update(op: ir.OpView, expressions: ExprExporter) -> Node:
    is_swap = name_of(op) == "tir.atomic_cas"
    target, *indices = list(op.operands)[1 + is_swap :]
    buffer = expressions.get(target)
    address = tirx.address_of(tirx.BufferLoad(buffer, expressions.indices(indices)))
    dtype = str(buffer.dtype)
    values = [expressions.get(v, dtype.startswith("u")) for v in list(op.operands)[: 1 + is_swap]]
    if is_swap:
        return T.cuda.atomic_cas(address, *values)
    if not (kind := str(arith.AtomicRMWKind(op.attributes["kind"].value))).startswith("add"):
        refuse(op, f"the atomic `{kind}`")
    return tirx.call_intrin(dtype, "tirx.atomic_add", address, *values)


def _pointer(op: ir.OpView, at: int, mode: str, expressions: ExprExporter) -> Node:
    value, offset = op.operands[at], expressions.get(op.operands[at + 1], False)
    if not is_view(value):
        return expressions.get(value).access_ptr(_MASKS[mode], offset=offset)
    view = owner_of(value)
    if name_of(view) != "memref.subview" or len(view.offsets) != view.source.type.rank:
        refuse(op, "a buffer that is computed")
    buffer = expressions.get(view.source)
    (start,) = buffer.offset_of(expressions.indices(list(view.offsets)))
    return buffer.access_ptr(_MASKS[mode], offset=start + offset)


def _call(op: ir.OpView, expressions: ExprExporter) -> Node:
    modes = declared_access(op)
    arguments = [
        _pointer(op, at, modes[at], expressions) if at in modes else expressions.get(value)
        for at, value in enumerate(op.operands)
        if at - 1 not in modes
    ]
    is_pure = "is_pure" in op.attributes and not modes and op.results
    dtype = dtype_for(op, op.result.type) if op.results else "void"
    call = tirx.call_pure_extern if is_pure else tirx.call_extern
    return call(dtype, op.attributes["callee"].value, *arguments)


def _print(op: ir.OpView, expressions: ExprExporter) -> Node:
    unsigned, values = list(op.attributes.get("unsigned_values") or ()), []
    for at, (value, field) in enumerate(zip(op.operands, list_fields(op))):
        dtype = "int32" if field[-1] == "c" else "float64" if field[-1] in "eEfgG" else "int64"
        values.append(cast(expressions.get(value, at in unsigned), dtype))
    if not any("thread" in each.attributes for each in ancestors(op)):
        refuse(op, "printing on a CPU")
    return T.cuda.printf(printf_format(op, "ll"), *values)


def export_effect(op: ir.OpView, expressions: ExprExporter) -> Node:
    name, lanes = name_of(op), T.tvm_warp_activemask()
    if name in ("memref.atomic_rmw", "tir.atomic_cas"):
        return _update(op, expressions)
    if name == "tir.barrier":
        return T.tvm_storage_sync("shared")
    if name == "tir.warp_ballot":
        return T.cuda.ballot_sync(lanes, expressions.get(op.operands[0]))
    if name == "tir.warp_shuffle":
        shuffle = getattr(T, "tvm_warp_shuffle" + _SHUFFLES[case_of(op.attributes["mode"])])
        return shuffle(lanes, *map(expressions.get, op.operands), op.attributes["width"].value, 32)
    if name == "tir.call_extern":
        return _call(op, expressions)
    return _print(op, expressions) if name == "tir.print" else refuse(op, f"`{name}`")


def export_all_reduce(op: ir.OpView, value: Node, cell: Node, expressions: ExprExporter) -> Node:
    """The statement that leaves the total in `cell`, which has one element."""
    kind, dtype = op.attributes["reducer"].value, type_of(value)
    left, right = tirx.Var("x", dtype), tirx.Var("y", dtype)
    is_float = "float" in dtype
    ends = (-float("inf"), float("inf")) if is_float else range_of(dtype)
    reducers: dict[str, tuple[Any, Any]] = {
        "add": (tirx.Add, 0),
        "mul": (tirx.Mul, 1),
        "min": (tirx.Min, ends[-1]),
        "max": (tirx.Max, ends[0]),
        "ori": (tirx.bitwise_or, 0),
        "xor": (tirx.bitwise_xor, 0),
        "and": (tirx.bitwise_and, ends[-1] if ends[0] == 0 else -1),
    }
    combine, identity = reducers[kind[:3]]
    reducer = tirx.CommReducer(
        [left], [right], [combine(left, right)], [tirx.const(identity, dtype)]
    )
    loops = {str(each.attributes.get("thread")): each for each in reversed(list(ancestors(op)))}
    if not all(str(tag) in loops for tag in op.attributes["across"]):
        refuse(op, "a reduction across threads that no loop around it binds")
    threads = [
        expressions.get(loops[str(tag)].induction_variable) for tag in op.attributes["across"]
    ]
    total = tirx.BufferLoad(cell, [index(0)])
    call = tirx.tvm_thread_allreduce(tirx.const(1, "uint32"), value, True, total, *threads)
    return tirx.AttrStmt(reducer, "reduce_scope", tvm.tirx.const(0, "int32"), tirx.Evaluate(call))
