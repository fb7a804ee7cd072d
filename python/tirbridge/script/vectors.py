"""Making vectors, rearranging their lanes, and passing them to machine instructions."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from typing import Any

from mlir import ir

from tirbridge.ir.dtypes import bits_of, split_lanes
from tirbridge.script.arithmetic import binary
from tirbridge.script.conversions import as_index, convert, read_value_type
from tirbridge.script.diagnostics import fail
from tirbridge.script.expressions import (
    INDEX,
    SAME_BITS,
    Readable,
    Value,
    check_lanes,
    describe,
    full_type,
    is_float,
    literal_of,
    read_operand,
    settle,
    spread,
)
from tirbridge.script.promotion import common_type, is_position


def _lane_type(dtype: str) -> str:
    """Literals and loop variables become what they are in TVM."""
    return "int32" if dtype == INDEX else settle(dtype)


def _typed(value: object) -> Value:
    operand = read_operand(value)
    return convert(operand, _lane_type(common_type([operand])))


def _read_vector(value: object) -> Value:
    vector = _typed(value)
    if not vector.lanes:
        fail(f"expected a vector, but got {describe(read_operand(value))}")
    return vector


def _read_count(lanes: object) -> int:
    count = literal_of(lanes)
    if not isinstance(count, int):
        fail(f"the number of lanes must be a constant integer, but got {describe(lanes)}")
    return check_lanes(count)


def _stated(value: Value, dtype: object) -> Value:
    """TVM's calls state the type of their result."""
    if dtype is not None and read_value_type(dtype) != full_type(value):
        fail(f"this gives {full_type(value)}, not {read_value_type(dtype)}")
    return value


def broadcast(value: object, lanes: object) -> Value:
    scalar = _typed(value)
    if scalar.lanes:
        fail(f"T.broadcast needs a scalar, but got {describe(scalar)}")
    return spread(scalar, _read_count(lanes))


def vector(*elements: object) -> Value:
    values = [read_operand(element) for element in elements]
    lanes = check_lanes(len(values))
    if any(isinstance(value, Value) and value.lanes for value in values):
        fail("T.vector takes scalars; T.vectorcombine joins vectors")
    values = [_typed(value) if is_position(value) else value for value in values]
    dtype = _lane_type(common_type(values))
    operands = tuple(convert(value, dtype) for value in values)
    return Value(dtype, "vector.from_elements", operands, lanes=lanes)


def ramp(base: object, stride: object, lanes: object) -> Value:
    start, step, count = as_index(base), as_index(stride), _read_count(lanes)
    steps = vector(*range(count))
    base, stride = (_typed(each) if is_position(each) else each for each in (base, stride))
    steps = steps if isinstance(step, int) and step == 1 else binary("*", steps, stride)
    result: Value = steps if isinstance(start, int) and start == 0 else binary("+", base, steps)
    result.ramp = start, step
    return result


def shuffle(vectors: object, indices: object) -> Value:
    """The lanes `indices` of all the `vectors` in a row. As in TVM, one index gives a scalar."""
    if not isinstance(vectors, tuple | list) or not vectors:
        fail("T.Shuffle needs a list of vectors, and a list of lanes")
    parts = [_typed(each) for each in vectors]
    parts = [spread(part, part.lanes or 1) for part in parts]
    for part in parts:
        if part.dtype != parts[0].dtype:
            fail(f"cannot join {full_type(parts[0])} and {full_type(part)}; cast one of them")
    if not isinstance(indices, Iterable):
        fail(f"T.Shuffle needs a list of lanes, but got {describe(indices)}")
    indices = indices if isinstance(indices, Sequence) else list(indices)
    check_lanes(len(indices))
    order = tuple(_read_lane(index, sum(part.lanes for part in parts)) for index in indices)
    if len(order) == 1:
        return _extract(join(parts), order[0])
    operands = join(parts[:-1] or parts), parts[-1]
    return Value(parts[0].dtype, "vector.shuffle", operands, {"mask": order}, lanes=len(order))


def _read_lane(index: object, lanes: int) -> int:
    lane = literal_of(index)
    if not isinstance(lane, int) or not 0 <= lane < lanes:
        fail(f"expected a constant lane from 0 to {lanes - 1}, but got {describe(lane)}")
    return int(lane)


def join(parts: Sequence[Value]) -> Value:
    def both(a: Value, b: Value) -> Value:
        return shuffle([a, b], range(max(a.lanes, 1) + max(b.lanes, 1)))

    if len(parts) <= 2:
        return reduce(both, parts)
    return both(join(parts[: len(parts) // 2]), join(parts[len(parts) // 2 :]))


def _extract(source: Value, index: Value | int) -> Value:
    if isinstance(index, Value):
        operands, position = [source, index], ir.ShapedType.get_dynamic_size()
    else:
        operands, position = [source], _read_lane(index, source.lanes)
    attributes = {"static_position": (position,)}
    return Value(source.dtype, "vector.extract", tuple(operands), attributes, lanes=0)


def pick(value: object, key: object) -> Value:
    """`v[3]`, or `v[0:8]`."""
    source = _read_vector(value)
    if not isinstance(key, slice):
        return _extract(source, as_index(key))
    start, stop, step = (literal_of(part) for part in (key.start, key.stop, key.step))
    if not all(part is None or isinstance(part, int) for part in (start, stop, step)):
        fail("a slice of a vector needs constant bounds")
    if any(abs(end or 0) > source.lanes for end in (start, stop)):
        fail(f"this slice reaches outside {describe(source)}")
    order = range(source.lanes)[start:stop:step]
    return spread(shuffle([source], order), len(order))


def _lanes_of(value: object) -> Iterator[Value]:
    source = _read_vector(value)
    return (_extract(source, lane) for lane in range(source.lanes))


def _half(which: int) -> Callable[..., Value]:
    def function(*both: object, dtype: object = None) -> Value:
        if len(both) not in (1, 2):
            fail("this function takes a vector, and perhaps the type of its half before it")
        source = _read_vector(both[-1])
        half, odd = divmod(source.lanes, 2)
        if odd:
            fail(f"{describe(source)} has no halves")
        result = pick(source, slice(which * half, (which + 1) * half))
        return _stated(result, both[0] if len(both) == 2 else dtype)

    return function


def _combine(*parts: object, dtype: object = None) -> Value:
    if parts and not isinstance(parts[0], Value | Readable):
        dtype, parts = parts[0], parts[1:]
    if len(parts) < 2:
        fail("T.vectorcombine needs at least two vectors")
    return _stated(join([_read_vector(part) for part in parts]), dtype)


def reinterpret_lanes(name: str, value: object) -> Value:
    """`T.reinterpret`, where either side is a vector. Lane 0 has the lowest bits."""
    source, (dtype, lanes) = _typed(value), split_lanes(name)
    cause = f"cannot reinterpret {full_type(source)} as {name}"
    if {"bool", INDEX} & {dtype, source.dtype}:
        fail(f"{cause}; use integers or floats of a stated width")
    if bits_of(dtype) * (lanes or 1) != bits_of(source.dtype) * (source.lanes or 1):
        fail(f"{cause}, since their widths differ")
    source = spread(source, source.lanes or 1)
    changes_kind = dtype != source.dtype and (is_float(dtype) or is_float(source.dtype))
    op = "vector.bitcast" if changes_kind or (lanes or 1) != source.lanes else SAME_BITS
    result = Value(dtype, op, (source,), lanes=lanes or 1)
    return result if lanes else _extract(result, 0)


def intrinsic(dtype: object, name: object, *arguments: object) -> Value:
    if not isinstance(name, str):
        fail(f"an intrinsic is given by its name, but got {describe(name)}")
    element, lanes = split_lanes(read_value_type(dtype))
    operands = tuple(map(_typed, arguments))
    # Like a load, it runs only where the script says: a whole warp may have to run it together.
    return Value(element, "tir.intrinsic", operands, {"callee": name}, loads=True, lanes=lanes)


def _call_llvm(*arguments: object, dtype: object = None) -> Value:
    items = arguments if dtype is None else (dtype, *arguments)
    if len(items) < 2 or not (isinstance(items[1], str) and items[1].startswith("llvm.")):
        fail('expected a type, a name that starts with "llvm.", and the operands')
    operands = [_typed(item) for item in items[2:]]
    if len(operands) > 1 and full_type(operands[0]) == "uint32":
        # Old TVM scripts first count the operands, or just those that overload the name.
        count, rest = literal_of(operands[0]), operands[1:]
        if isinstance(count, int) and (
            count <= len(rest) if any(each.lanes for each in rest) else dtype and count == len(rest)
        ):
            operands = rest
    return intrinsic(items[0], items[1], *operands)


VECTOR_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "broadcast": broadcast,
    "Broadcast": broadcast,
    "ramp": ramp,
    "Ramp": ramp,
    "vector": vector,
    "Shuffle": shuffle,
    "vectorlow": _half(0),
    "vectorhigh": _half(1),
    "vectorcombine": _combine,
    "intrinsic": intrinsic,
    "call_llvm_intrin": _call_llvm,
    "call_llvm_pure_intrin": _call_llvm,
    "llvm_lookup_intrinsic_id": lambda name: name,
}

for _kind in (Value, Readable):
    for _name, _method in (("__getitem__", pick), ("__iter__", _lanes_of)):
        setattr(_kind, _name, _method)
