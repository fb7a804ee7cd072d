"""The options that say where the elements of a buffer lie."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from mlir import ir

from tirbridge.dialects import tir
from tirbridge.errors import LayoutError
from tirbridge.layout.attributes import to_attribute
from tirbridge.layout.index import HIGHEST_RANK, MOST_TERMS, OP_SYMBOLS
from tirbridge.layout.index_map import IndexMap, as_index_map
from tirbridge.script.arithmetic import dense_strides
from tirbridge.script.conversions import as_index
from tirbridge.script.devices import read_device
from tirbridge.script.diagnostics import fail
from tirbridge.script.expressions import INDEX, SIZE, Index, Value, describe, literal_of, same
from tirbridge.script.functions import AttributeText

OPTIONS = ("strides", "elem_offset", "axis_separators", "index_map", "packed", "device")
_LARGEST_STEP = 2**47
_RULE = "an index map uses only its indices and integers, with the operators of tb.IndexMap"


@dataclass(frozen=True)
class Lambda:
    """A lambda of the script's own text, whose body the evaluator reads."""

    apply: Callable[..., Any]


@dataclass
class Placement:
    strides: tuple[Index, ...] | None = None
    """None for a dense buffer."""
    offset: Index = 0
    attributes: dict[str, ir.Attribute] = field(default_factory=dict)

    def layout(self) -> ir.Attribute | None:
        if self.strides is None:
            return None
        dynamic = ir.ShapedType.get_dynamic_stride_or_offset()
        offset, *strides = (
            step if isinstance(step, int) else dynamic for step in (self.offset, *self.strides)
        )
        return ir.StridedLayoutAttr.get(offset, strides)


def read_placement(
    name: str, shape: Sequence[Index], options: Mapping[str, Any], read: Callable[[Any], Index]
) -> Placement:
    """`read` reads a size, which may be symbolic."""
    given = {key: options[key] for key in OPTIONS if options.get(key) is not None}
    for key in ("strides", "axis_separators", "packed"):
        if not isinstance(given.get(key, ()), tuple | list):
            fail(f"`{key}` must be a list, but got {describe(given[key])}")
    placement = Placement(offset=read(given.get("elem_offset", 0)))
    strides = tuple(map(read, given.get("strides", ())))
    if strides and len(strides) != len(shape):
        fail(f"`{name}` has rank {len(shape)}, but {len(strides)} strides")
    for step in (placement.offset, *strides):
        if isinstance(step, int) and not 0 <= step <= _LARGEST_STEP:
            fail(f"the strides and the offset of `{name}` must be from 0 to 2**47, but got {step}")
    if placement.offset != 0 if isinstance(placement.offset, int) else True:
        placement.strides = strides or tuple(dense_strides(shape))
    elif strides and not all(map(_is_same_number, strides, dense_strides(shape))):
        placement.strides = strides

    attributes = placement.attributes
    if separators := given.get("axis_separators"):
        attributes["tir.separators"] = _integers("axis_separators", separators)
    if "index_map" in given:
        attributes["tir.layout"] = _read_map(given["index_map"], len(shape))
    if attributes and placement.strides is not None:
        fail(f"`{name}` has strides or an offset, so it cannot have an index map or separators")
    if records := given.get("packed"):
        attributes["tir.packed"] = ir.ArrayAttr.get([_read_record(each) for each in records])
    if "device" in given:
        attributes["tir.device"] = read_device(given["device"])
    return placement


def _is_same_number(a: Index, b: Index) -> bool:
    return isinstance(a, int) and same(a, b)


def _integers(what: str, items: object) -> ir.Attribute:
    numbers = [literal_of(item) for item in items] if isinstance(items, tuple | list) else [None]
    if not all(type(number) is int and abs(number) < 2**63 for number in numbers):
        fail(f"`{what}` must be a list of constant integers")
    return ir.DenseI64ArrayAttr.get(numbers)


def _read_record(record: object) -> ir.Attribute:
    if not isinstance(record, Mapping) or record.keys() - {"pad_value"} != {"map", "shape"}:
        fail('each item of `packed` is a dict with "map", "shape" and perhaps "pad_value"')
    entries = {"shape": _integers("shape", record["shape"])}
    if len(record["shape"]) > HIGHEST_RANK:
        fail(f"a packed shape has at most {HIGHEST_RANK} axes")
    entries["map"] = _read_map(record["map"], len(record["shape"]))
    pad = literal_of(record.get("pad_value"))
    if isinstance(pad, AttributeText):
        entries["pad_value"] = pad.parse()
    elif isinstance(pad, float) or (isinstance(pad, int) and abs(pad) < 2**63):
        entries["pad_value"] = tir.to_attribute(pad)
    elif pad is not None:
        fail(f"`pad_value` must be a number, but got {describe(pad)}")
    return ir.DictAttr.get(entries)


def _read_map(function: Any, rank: int) -> ir.Attribute:
    if isinstance(function, AttributeText):
        return function.parse()
    if isinstance(function, Lambda):
        return _read_lambda(function, rank)
    if not callable(function) and not isinstance(function, IndexMap):
        fail(f"an index map is a lambda or a tb.IndexMap, but got {describe(function)}")
    try:
        return to_attribute(as_index_map(function, rank), ir.Context.current)
    except LayoutError as error:
        fail(str(error))


def _read_lambda(function: Lambda, rank: int) -> ir.Attribute:
    """Keeps affine terms as they are written, so that a printed map reads back the same."""
    names = {Value(INDEX, SIZE, attributes={"name": f"d{at}"}): f"d{at}" for at in range(rank)}
    try:
        results = function.apply(*names)
    except TypeError as error:
        fail(f"the index map fails on {rank} indices: {error}")
    budget = iter(range(MOST_TERMS))

    def spell(item: object) -> str:
        index = literal_of(as_index(item))
        if next(budget, None) is None:
            fail(f"an index map has at most {MOST_TERMS} terms")
        if isinstance(index, int):
            return str(index)
        if index in names:
            return names[index]
        symbol = OP_SYMBOLS.get(index.op)
        if symbol is None or index.dtype != INDEX:
            fail(_RULE)
        left, right = index.operands
        factors = (right, left) if symbol == "*" else (right,)
        is_constant = any(isinstance(literal_of(each), int) for each in factors)
        if symbol in ("*", "//", "%") and not is_constant:
            fail("an index map multiplies and divides only by constants")
        return f"({spell(left)} {symbol} {spell(right)})"

    texts: list[str] = []
    separators = []
    items = results if isinstance(results, tuple | list) else (results,)
    for item in items:
        if isinstance(item, str) and item == IndexMap.AXIS_SEPARATOR:
            separators.append(len(texts))
        else:
            texts.append(spell(item))
    inputs, outputs = ", ".join(names.values()), ", ".join(texts)
    # MLIR's affine expressions have no bitwise operators.
    if any(symbol in outputs for symbol in "&|^<>"):
        try:
            finals = [item if isinstance(item, str) else as_index(item) for item in items]
            return to_attribute(IndexMap(list(names), finals), ir.Context.current)
        except LayoutError as error:
            fail(f"{_RULE}: {error}")
    text = f"({inputs}) -> ({outputs})".replace("//", "floordiv").replace("%", "mod")
    suffix = f", separators = {separators}" if separators else ""
    return ir.Attribute.parse(f"#tir.index_map<{text}{suffix}>")
