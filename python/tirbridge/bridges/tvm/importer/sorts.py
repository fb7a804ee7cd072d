"""On a CPU, `topi`'s sorts call TVM's runtime. They are imported as loops that need none."""

from collections.abc import Sequence
from typing import Any

from mlir import ir

from tirbridge.bridges.tvm.importer.expressions import ExprImporter
from tirbridge.bridges.tvm.importer.nodes import Node, callee_of, kind_of, refuse
from tirbridge.ir.structure import body_of, is_dense
from tirbridge.script.buffers import Buffer
from tirbridge.script.emitter import Emitter
from tirbridge.script.entry import from_source
from tirbridge.script.expressions import literal_of, same

_PREFIX = "tvm.contrib.sort."
_SORTS = ("sort", "argsort", "argsort_nms", "topk")

# A stable merge sort of each row. Its two halves of scratch take turns as the source.
_MERGE_SORT = """
def merge_sort({parameters}):
    for {counters} in T.grid({extents}):
        size = T.int64(data.shape[{axis}])
        count = {count}
        keys = T.alloc_buffer((2, data.shape[{axis}]), data.dtype)
        order = T.alloc_buffer((2, data.shape[{axis}]), "int64")
        for at in range(count):
            keys[0, at] = data[{element}]
            order[0, at] = at
        side = T.int64(0)
        width = T.int64(1)
        while width < count:
            for pair in range(T.ceildiv(count, 2 * width)):
                first = pair * 2 * width
                middle = T.min(first + width, count)
                end = T.min(middle + width, count)
                left = first
                right = middle
                while left < middle and right < end:
                    is_right = keys[side, right] {precedes} keys[side, left]
                    taken = T.Select(is_right, right, left)
                    keys[1 - side, left + right - middle] = keys[side, taken]
                    order[1 - side, left + right - middle] = order[side, taken]
                    right += T.int64(is_right)
                    left += T.int64(not is_right)
                rest = T.Select(left < middle, left, right)
                for at in range(left + right - middle, end):
                    keys[1 - side, at] = keys[side, rest + at - (left + right - middle)]
                    order[1 - side, at] = order[side, rest + at - (left + right - middle)]
            side = 1 - side
            width = 2 * width
"""
_WRITE_OUT = """\
        for at in range({name}.shape[{axis}]):
            {name}[{element}] = {source}[side, at] if at < count else T.Cast({source}.dtype, at)
"""


def is_sort(call: Node) -> bool:
    if callee_of(call) != "tvm_call_packed" or kind_of(call.args[0]) != "StringImm":
        return False
    return call.args[0].value in (_PREFIX + name for name in _SORTS)


def _read_array(node: Node, expressions: ExprImporter, emitter: Emitter) -> Buffer:
    start = expressions.pointer(node.args[0])
    buffer, rank = start.buffer, len(node.args[1].args)
    is_whole = same(start.position, 0) and rank == len(buffer.shape)
    if not is_whole or not is_dense(emitter.known[buffer.memory]):
        refuse(f"a sort of part of `{buffer.name}`")
    return buffer


def _write_sort(name: str, arrays: Sequence[Buffer], options: list[Any]) -> str:
    axis, is_ascending = options[1 if name == "topk" else 0], options[-1]
    outputs = {"sort": ["values"], "topk": ["values", "indices"]}.get(name, ["indices"])
    if name == "topk" and options[2] != "both":
        outputs = [options[2]]
    names = ["data", *["counts"] * (name == "argsort_nms"), *outputs]
    rank = len(arrays[0].shape)
    axis %= rank
    others = [at for at in range(rank) if at != axis]
    element = ", ".join("at" if at == axis else f"i{at}" for at in range(rank))
    parameters = []
    for own, array in zip(names, arrays):
        shape = [n if isinstance(n, int) else f"{own}{at}" for at, n in enumerate(array.shape)]
        parameters.append(f"{own}: T.Buffer({shape}, {array.dtype!r})")
    row = "0"
    for at in others:
        row = f"({row}) * data.shape[{at}] + i{at}"
    text = _MERGE_SORT.format(
        parameters=", ".join(parameters),
        counters=", ".join(f"i{at}" for at in others) or "row",
        extents=", ".join(f"data.shape[{at}]" for at in others) or "1",
        count=f"T.min(T.int64(counts[{row}]), size)" if "counts" in names else "size",
        precedes="<" if is_ascending else ">",
        axis=axis,
        element=element,
    )
    for own in outputs:
        source = "keys" if own == "values" else "order"
        text += _WRITE_OUT.format(name=own, source=source, axis=axis, element=element)
    return text


def import_sort(call: Node, expressions: ExprImporter, emitter: Emitter) -> None:
    name, arrays, options = str(call.args[0].value).removeprefix(_PREFIX), [], []
    for node in call.args[1:]:
        if kind_of(node) == "Call" and callee_of(node) == "tvm_stack_make_array":
            arrays.append(_read_array(node, expressions, emitter))
        elif kind_of(node) in ("IntImm", "StringImm"):
            options.append(literal_of(node.value))
        else:
            refuse(f"a call of `{_PREFIX}{name}` whose options are not constants")
    module = ir.Module.parse(from_source(_write_sort(name, arrays, options)).bytecode())
    body = body_of(module.body.operations[0])
    for parameter, array in zip(body.arguments, arrays):
        parameter.replace_all_uses_with(emitter.known[array.memory])
    for op in list(body.operations)[:-1]:
        if op.operation.name != "tir.match_shape":
            ir.InsertionPoint.current.block.append(op)
