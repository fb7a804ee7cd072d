"""Reads from a function how its callers must shape and pack their arrays."""

from contextlib import suppress
from functools import reduce

from mlir import ir

from tirbridge.analysis.expr import Atom, Expr
from tirbridge.analysis.reader import Reader
from tirbridge.dialects import tir
from tirbridge.ir.layouts import PACKED
from tirbridge.ir.signature import declared_numbers, signature_of, strided_layout
from tirbridge.ir.structure import body_of, buffer_attributes, dtype_of, is_buffer, value_name
from tirbridge.layout.attributes import from_attribute
from tirbridge.layout.text import to_text
from tirbridge.runtime.calls import Packing, Signature, Size


def signature_with_packings(function: ir.OpView) -> Signature:
    packings = {
        str(value_name(parameter)): [_read(record, dtype_of(parameter)) for record in records]
        for parameter in body_of(function).arguments
        if (records := buffer_attributes(parameter).get(PACKED)) is not None
    }
    reader, shapes, strides = Reader(), {}, {}
    for buffer in filter(is_buffer, body_of(function).arguments):
        name = str(value_name(buffer))
        with suppress(_UnknownSizeError, RecursionError):
            shapes[name] = list(map(to_size, reader.shape(buffer)))
        if strided_layout(buffer):
            declared = declared_numbers(buffer)[buffer.type.rank : -1]
            strides[name] = [_to_stride(reader, each) for each in declared]
    return signature_of(function)._replace(packings=packings, shapes=shapes, strides=strides)


class _UnknownSizeError(Exception):
    pass


def _to_stride(reader: Reader, stride: int | ir.Value | None) -> Size | None:
    if isinstance(stride, int):
        return stride if stride >= 0 else None
    with suppress(_UnknownSizeError, RecursionError):
        return None if stride is None else to_size(reader.expr(stride))
    return None


def to_size(expr: Expr) -> Size:
    def of_atom(atom: Atom) -> Size:
        if atom.kind in ("size", "scalar"):
            return atom.name
        if atom.kind not in ("mul", "div", "mod", "min", "max"):
            raise _UnknownSizeError
        return reduce(lambda a, b: [atom.kind, a, b], map(to_size, atom.operands))

    terms = [of_atom(a) if by == 1 else ["mul", by, of_atom(a)] for a, by in expr.terms.items()]
    if expr.constant or not terms:
        terms.append(expr.constant)
    return reduce(lambda a, b: ["add", a, b], terms)


def _read(record: ir.DictAttr, dtype: str) -> Packing:
    pad = tir.from_attribute(record["pad_value"]) if "pad_value" in record else 0
    if isinstance(pad, ir.Attribute):
        pad = to_text(from_attribute(pad))
    elif dtype == "uint64" and isinstance(pad, int):
        pad %= 1 << 64
    return Packing(to_text(from_attribute(record["map"])), list(record["shape"]), pad)
