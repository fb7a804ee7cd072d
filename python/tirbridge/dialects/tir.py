"""Builders for the `tir` dialect, for use in any context that `register` has seen.

They follow upstream's conventions: each takes `loc` and `ip`, or uses the current ones. Where an
integer operand is expected, a Python `int` becomes a constant.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from mlir import ir
from mlir.dialects import arith

from tirbridge import _native
from tirbridge.dialects import _tir_ops_gen as generated
from tirbridge.dialects._ods_common import _cext
from tirbridge.dialects._tir_ops_gen import FloorDivOp, FloorModOp, IntrinsicOp, MatchShapeOp

__all__ = [
    "AllocOp",
    "BlockOp",
    "FloorDivOp",
    "FloorModOp",
    "ForOp",
    "InitOp",
    "IntrinsicOp",
    "Iterator",
    "LaunchThreadOp",
    "MatchShapeOp",
    "from_attribute",
    "register",
    "scope",
    "to_attribute",
]

# MLIR gives ops their classes only in a dialect whose module it can import.
_cext.globals.append_dialect_search_prefix(__package__)
_extends = _cext.register_operation(generated._Dialect, replace=True)


def register(context: ir.Context | None = None) -> None:
    """Load the dialect into `context`, or into the current one, and register its passes."""
    context = ir.Context.current if context is None else context
    if not isinstance(context, ir.Context):
        raise TypeError(f"register needs an mlir.ir.Context, but got {type(context).__name__}")
    _native.register_dialect(context)


def scope(name: str) -> ir.Attribute | None:
    """The memory space of a `memref` in the scope `name`. Global memory has none."""
    if name == "global":
        return None
    return ir.Attribute.parse(f"#tir.scope<{ir.StringAttr.get(name)}>")


def to_attribute(value: Any) -> ir.Attribute:
    """The attribute for an annotation: a bool, number or string, or a list or dict of those."""
    if isinstance(value, ir.Attribute):
        return value
    if isinstance(value, bool):
        return ir.BoolAttr.get(value)
    if isinstance(value, int) and -(2**63) <= value < 2**63:
        return ir.IntegerAttr.get(ir.IntegerType.get_signless(64), value)
    if isinstance(value, float):
        return ir.FloatAttr.get_f64(value)
    if isinstance(value, str):
        return ir.StringAttr.get(value)
    if isinstance(value, list | tuple):
        return ir.ArrayAttr.get([to_attribute(item) for item in value])
    if isinstance(value, Mapping) and all(key and isinstance(key, str) for key in value):
        return ir.DictAttr.get({key: to_attribute(item) for key, item in value.items()})
    raise TypeError(
        "an annotation is a bool, a 64-bit int, a float, a string, or a list or named dict of "
        f"those, but got {value!r}"
    )


def from_attribute(attribute: ir.Attribute) -> Any:
    """The inverse of `to_attribute`. An attribute with no Python form is returned as it is."""
    if isinstance(attribute, ir.BoolAttr | ir.FloatAttr | ir.StringAttr):
        return attribute.value
    # The bindings abort on a wider integer.
    if isinstance(attribute, ir.IntegerAttr) and getattr(attribute.type, "width", 64) <= 64:
        return attribute.value
    if isinstance(attribute, ir.ArrayAttr):
        return [from_attribute(item) for item in attribute]
    if isinstance(attribute, ir.DictAttr):
        return {entry.name: from_attribute(entry.attr) for entry in attribute}
    return attribute


def parameters_of(attribute: ir.Attribute) -> Any:
    """By name, the parts of an attribute that MLIR's bindings know only by its text."""
    return from_attribute(ir.DictAttr(ir.Attribute._CAPICreate(_native.parameters_of(attribute))))


def _operands(values: Sequence[Any], loc: Any, ip: Any) -> list[ir.Value]:
    """Turn each `int` into a constant of the other values' type, or an `index`."""
    values = [value.result if isinstance(value, ir.OpView) else value for value in values]
    types = [value.type for value in values if isinstance(value, ir.Value)]
    common = types[0] if types else ir.IndexType.get()
    return [
        arith.constant(common, value, loc=loc, ip=ip) if isinstance(value, int) else value
        for value in values
    ]


def _case(enum: str, name: str, cases: Sequence[str]) -> ir.Attribute:
    if name not in cases:
        raise ValueError(f"unknown kind {name!r}; expected one of {', '.join(cases)}")
    return ir.Attribute.parse(f"#tir.{enum}<{name}>")


def _case_names(attribute: ir.Attribute) -> list[str]:
    """Of one kind, or an array of them. Many times as fast as `parameters_of`."""
    return [part.partition(">")[0] for part in str(attribute).split("<")[1:]]


# An op class can have only one base, so the statements share these instead of a mixin.
def _body(op: ir.OpView) -> ir.Block:
    return op.regions[0].blocks[0]


def _add_body(op: ir.OpView, types: Sequence[ir.Type]) -> None:
    ir.Block.create_at_start(op.regions[0], list(types), [op.location] * len(types))


@_extends
class ForOp(generated.ForOp):  # type: ignore[misc]
    """`for name in range(min, min + extent, step)`, with a kind and annotations."""

    body = property(_body)
    KINDS = ("serial", "parallel", "vectorized", "unrolled", "thread_binding")

    def __init__(
        self,
        min: ir.Value | int,
        extent: ir.Value | int,
        step: ir.Value | int = 1,
        kind: str = "serial",
        name: str = "i",
        *,
        thread: str | None = None,
        annotations: Mapping[str, Any] | None = None,
        loc: ir.Location | None = None,
        ip: ir.InsertionPoint | None = None,
    ) -> None:
        bounds = _operands([min, extent, step], loc, ip)
        super().__init__(
            *bounds,
            _case("for_kind", kind, self.KINDS),
            name,
            thread=thread,
            annotations=to_attribute(annotations) if annotations else None,
            loc=loc,
            ip=ip,
        )
        _add_body(self, [bounds[0].type])

    @property
    def induction_variable(self) -> ir.Value:
        return self.body.arguments[0]

    @property
    def kind(self) -> str:
        return _case_names(self.attributes["kind"])[0]

    @kind.setter
    def kind(self, name: str) -> None:
        self.attributes["kind"] = _case("for_kind", name, self.KINDS)


@_extends
class LaunchThreadOp(generated.LaunchThreadOp):  # type: ignore[misc]
    """Runs its body on `extent` threads of the tag `thread`."""

    body = property(_body)

    def __init__(
        self,
        thread: str,
        extent: ir.Value | int,
        name: str = "t",
        *,
        loc: ir.Location | None = None,
        ip: ir.InsertionPoint | None = None,
    ) -> None:
        (count,) = _operands([extent], loc, ip)
        super().__init__(count, thread, name, loc=loc, ip=ip)
        _add_body(self, [count.type])

    @property
    def induction_variable(self) -> ir.Value:
        return self.body.arguments[0]


class Iterator(NamedTuple):
    """An iterator of a block. The kind is `spatial`, `reduce` or `opaque`."""

    kind: str
    name: str
    min: ir.Value | int
    extent: ir.Value | int
    binding: ir.Value | int


@_extends
class BlockOp(generated.BlockOp):  # type: ignore[misc]
    """A named unit of computation. Its body has one argument for each iterator."""

    body = property(_body)
    KINDS = ("spatial", "reduce", "opaque")

    def __init__(
        self,
        name: str,
        iterators: Sequence[Iterator] = (),
        *,
        predicate: ir.Value | None = None,
        annotations: Mapping[str, Any] | None = None,
        loc: ir.Location | None = None,
        ip: ir.InsertionPoint | None = None,
    ) -> None:
        super().__init__(
            _operands([iterator.min for iterator in iterators], loc, ip),
            _operands([iterator.extent for iterator in iterators], loc, ip),
            _operands([iterator.binding for iterator in iterators], loc, ip),
            name,
            ir.ArrayAttr.get([_case("iter_kind", it.kind, self.KINDS) for it in iterators]),
            ir.ArrayAttr.get([ir.StringAttr.get(iterator.name) for iterator in iterators]),
            predicate=predicate,
            annotations=to_attribute(annotations) if annotations else None,
            loc=loc,
            ip=ip,
        )
        _add_body(self, [ir.IndexType.get()] * len(iterators))

    @property
    def kinds(self) -> list[str]:
        """Those of its iterators."""
        return _case_names(self.iter_kinds)

    @property
    def iterators(self) -> list[Iterator]:
        names = (name.value for name in self.iter_names)
        return list(map(Iterator, self.kinds, names, self.mins, self.extents, self.bindings))

    @property
    def init(self) -> "InitOp | None":
        return next((op for op in self.body.operations if isinstance(op, InitOp)), None)


@_extends
class InitOp(generated.InitOp):  # type: ignore[misc]
    """Runs when all the reduce iterators of its block are at their minimum."""

    body = property(_body)

    def __init__(
        self, *, loc: ir.Location | None = None, ip: ir.InsertionPoint | None = None
    ) -> None:
        super().__init__(loc=loc, ip=ip)
        _add_body(self, [])


@_extends
class AllocOp(generated.AllocOp):  # type: ignore[misc]
    """Scratch memory. Each size of `shape` is an `int` or an `index` value.

    `layout` is an `ir.StridedLayoutAttr` of constants.
    """

    def __init__(
        self,
        shape: Sequence[ir.Value | int],
        element_type: ir.Type,
        name: str = "buffer",
        *,
        memory_scope: str = "global",
        is_unsigned: bool = False,
        align: Sequence[int] | None = None,
        layout: ir.Attribute | None = None,
        loc: ir.Location | None = None,
        ip: ir.InsertionPoint | None = None,
    ) -> None:
        if any(isinstance(size, int) and size < 0 for size in shape):
            raise ValueError(f"the sizes of `{name}` must not be negative")
        dynamic = ir.ShapedType.get_dynamic_size()
        static = [size if isinstance(size, int) else dynamic for size in shape]
        super().__init__(
            ir.MemRefType.get(static, element_type, layout, scope(memory_scope), loc=loc),
            [size for size in shape if not isinstance(size, int)],
            name,
            is_unsigned=is_unsigned,
            align=align or None,
            loc=loc,
            ip=ip,
        )
