"""The calls that make statements. Each only describes its statement, which the parser builds."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from tirbridge.ir.dtypes import INTEGERS
from tirbridge.script.arithmetic import binary, truth
from tirbridge.script.buffers import Buffer, BufferType, Store, find_access
from tirbridge.script.conversions import as_index, convert, read_dtype, read_value_type
from tirbridge.script.devices import OnDevice
from tirbridge.script.diagnostics import fail
from tirbridge.script.effects import Action, Command
from tirbridge.script.expressions import (
    INDEX,
    Hint,
    Index,
    Value,
    describe,
    find_parts,
    literal_of,
    read_operand,
    same,
)

_LONGEST_UNROLLED = 10_000
HINTS = ("pragma_", "extern_scope", "compute_scope", "double_buffer_scope", "hand_threaded")
"""How the keys of TVM's attribute statements start, where they change no result."""


class Form:
    """Not a value."""


@dataclass(eq=False)
class LoopForm(Form):
    start: Index
    stop: Index
    step: Index = 1
    kind: str = "serial"
    thread: str | None = None
    annotations: Mapping[str, Any] | None = None
    dtype: str = INDEX

    def __iter__(self) -> Iterator[int]:
        """For a comprehension, which is unrolled as it is read."""
        start, stop, step = self.start, self.stop, self.step
        if not (isinstance(start, int) and isinstance(stop, int) and isinstance(step, int)):
            fail("only a `for` statement can loop over a range that is not constant")
        if abs((stop - start) // step) > _LONGEST_UNROLLED:
            fail("this range is too long to unroll; write a `for` statement")
        return iter(range(start, stop, step))


@dataclass(eq=False)
class Grid(Form):
    loops: list[LoopForm]


@dataclass(eq=False)
class Thread(Form):
    """The result of `T.env_thread`, which `T.launch_thread` turns into a variable."""

    tag: str
    name: str = "t"


@dataclass(eq=False)
class LaunchForm(Form):
    thread: Thread
    extent: Index
    dtype: str


@dataclass(eq=False)
class BlockForm(Form):
    name: str


@dataclass(eq=False)
class Init(Form):
    hoist: bool


@dataclass(eq=False)
class IteratorForm(Form):
    kind: str
    min: Index
    extent: Index
    binding: Index


@dataclass(eq=False)
class Where(Form):
    predicate: Value | bool


@dataclass(eq=False)
class Attributes(Form):
    of_block: bool
    values: Mapping[str, Any]


@dataclass(eq=False)
class FunctionName(Form):
    name: str


@dataclass(eq=False)
class Allocation(Form):
    type: BufferType


@dataclass(eq=False)
class Scalar(Form):
    """A variable that has a type, but no value yet."""

    dtype: str


@dataclass(eq=False)
class Match(Form):
    source: object
    type: BufferType


@dataclass(eq=False)
class Alias(Form):
    """`T.decl_buffer` with `data`."""

    data: object
    type: BufferType


@dataclass(eq=False)
class Attribute(Form):
    """`T.attr`. It holds for the body of its `with`, or else for the rest of its suite."""

    node: object
    key: str
    value: object


@dataclass(eq=False)
class Check(Action):
    test: Value | bool
    message: str


class Nothing(Form):
    """A statement that has no effect on purpose."""


class _HandleAnnotation(Hint):
    """`T.handle`: a parameter whose shape `T.match_buffer` gives."""

    def __call__(self, dtype: object = None, storage_scope: object = "global") -> Self:
        return self


class _Let:
    """`T.let` and `T.let[dtype]`, the annotations of a local value."""

    def __getitem__(self, dtype: object) -> object:
        is_size = isinstance(dtype, Value) and "dtype" in dtype.attributes
        return dtype.attributes["dtype"] if is_size else dtype  # type: ignore[attr-defined]


handle, let = _HandleAnnotation(), _Let()


def extent_of(start: Index, stop: Index, dtype: str = INDEX) -> Any:
    if isinstance(start, int) and isinstance(stop, int):
        return max(stop - start, 0)
    if isinstance(start, int) and start == 0:
        return stop
    end = convert(stop, dtype)
    if end.op == "arith.addi" and same(end.operands[0], convert(start, dtype)):
        return end.operands[1]
    return binary("-", stop, start)


def read_text(value: object, what: str) -> str:
    if not isinstance(value, str):
        fail(f"{what} must be a string, but got {describe(value)}")
    if re.search("[\ud800-\udfff]", value):
        fail(f"{what} is not valid Unicode")
    return value


def read_tag(thread: object) -> str:
    tag = read_text(thread, "a thread tag")
    tag = "vthread.x" if tag == "vthread" else tag
    if not re.fullmatch(r"(blockIdx|threadIdx|vthread)\.[xyz]", tag):
        fail(
            f"unknown thread tag {describe(tag)}; expected blockIdx, threadIdx or vthread, "
            "followed by .x, .y or .z"
        )
    return tag


def _dictionary(values: object) -> Mapping[str, Any]:
    if not isinstance(values, Mapping):
        fail(f"annotations must be a dict, but got {describe(values)}")
    return values


def _counter_type(dtype: object) -> str:
    name = INDEX if dtype is None else read_dtype(dtype)
    if name != INDEX and (name not in INTEGERS or name.startswith("u")):
        fail(f"a loop variable needs a signed integer type, but got {name}")
    return name


def _bound(value: object, dtype: str) -> Index:
    index, operand = as_index(value), read_operand(value)
    return convert(operand, dtype) if dtype != INDEX and isinstance(operand, Value) else index


def _loop(kind: str) -> Callable[..., LoopForm]:
    def loop(
        start: object,
        stop: object = None,
        *,
        annotations: object = None,
        step: object = None,
        dtype: object = None,
    ) -> LoopForm:
        counter = _counter_type(dtype)
        if stop is None:
            start, stop = 0, start
        stride = literal_of(_bound(1 if step is None else step, counter))
        if isinstance(stride, int) and stride == 0:
            fail("the step of a loop must not be 0")
        hints = None if annotations is None else _dictionary(annotations)
        return LoopForm(
            _bound(start, counter), _bound(stop, counter), stride, kind, None, hints, counter
        )

    return loop


serial = _loop("serial")


def python_range(
    start: object, stop: object = None, step: object = None, **options: Any
) -> LoopForm:
    return serial(start, stop, step=step, **options)


def thread_binding(
    start: object, stop: object = None, thread: object = None, **rest: Any
) -> LoopForm:
    if thread is None and isinstance(stop, str):
        stop, thread = None, stop
    loop = _loop("thread_binding")(start, stop, **rest)
    loop.thread = read_tag(thread)
    return loop


def grid(*extents: Any, dtype: object = None) -> Grid:
    if not extents:
        fail("T.grid needs at least one extent")
    bounds = [each if isinstance(each, tuple | list) else (each,) for each in extents]
    return Grid([serial(*each, dtype=dtype) for each in bounds])


def launch_thread(thread: object, extent: object, *, dtype: object = None) -> LaunchForm:
    counter = _counter_type(dtype)
    variable = thread if isinstance(thread, Thread) else Thread(read_tag(thread))
    return LaunchForm(variable, _bound(extent, counter), counter)


def block(name: object = "", no_realize: bool = False) -> BlockForm:
    return BlockForm(read_text(name, "the name of a block"))


def init(*, hoist: bool = True) -> Init:
    return Init(hoist)


def where(predicate: object) -> Where:
    return Where(truth(predicate))


def _axis(kind: str) -> Any:
    def declare(dom: Any, binding: object, dtype: object = None) -> IteratorForm:
        bounds = dom if isinstance(dom, tuple | list) else (0, dom)
        if len(bounds) != 2:
            fail("the domain of an iterator is an extent, or a start and a stop")
        start, stop = map(as_index, bounds)
        return IteratorForm(kind, start, extent_of(start, stop), as_index(binding))

    return staticmethod(declare)


class axis:
    """Declares the iterators of a block."""

    spatial = S = _axis("spatial")
    reduce = R = _axis("reduce")
    opaque = scan = _axis("opaque")

    @staticmethod
    def remap(kinds: object, bindings: Sequence[object], dtype: object = None) -> object:
        """One iterator for each loop variable, over the same range."""
        letters = read_text(kinds, "the kinds of T.axis.remap")
        if not isinstance(bindings, tuple | list) or len(bindings) != len(letters):
            fail(f"T.axis.remap needs a list of {len(letters)} loop variables for {letters!r:.40}")
        axes = []
        for letter, binding in zip(letters, bindings):
            if letter not in "SR":
                fail(f"the kinds of T.axis.remap are S and R, but got {letter!r}")
            if not isinstance(binding, Value) or binding.domain is None:
                fail("T.axis.remap takes plain loop variables; use T.axis.spatial or .reduce")
            kind = "spatial" if letter == "S" else "reduce"
            axes.append(IteratorForm(kind, *binding.domain, as_index(binding)))
        return axes[0] if len(axes) == 1 else tuple(axes)


def regions(*regions: object) -> Nothing:
    """What a block reads and writes is inferred, so the parser does not even evaluate these."""
    return Nothing()


def evaluate(value: object) -> object:
    """A statement stays one, and a value has no effect."""
    if isinstance(value, Form | Action):
        return value
    for part in find_parts(value) if isinstance(value, Value) else ():
        if part.op == "tir.intrinsic":
            name = describe(part.attributes["callee"])
            fail(f"{name} would be dropped: an intrinsic here only gives a value, so store that")
    return Nothing()


def _allocator(default_scope: str) -> Callable[..., Allocation]:
    def alloc_buffer(
        shape: object, dtype: object = "float32", *, scope: object = default_scope, **options: Any
    ) -> Allocation:
        return Allocation(BufferType(shape, dtype, scope, options))

    return alloc_buffer


def local_scalar(dtype: object = "float32") -> Scalar:
    name = read_value_type(dtype)
    return Scalar("int64" if name == INDEX else name)


def match_buffer(
    param: object,
    shape: object = None,
    dtype: object = None,
    *,
    scope: object = "global",
    **options: Any,
) -> Match:
    return Match(param, BufferType(shape, dtype, scope, options))


def decl_buffer(
    shape: object, dtype: object = "float32", data: object = None, **options: Any
) -> Alias | Allocation:
    declared = BufferType(shape, dtype, options.pop("scope", "global"), options)
    return Allocation(declared) if data is None else Alias(data, declared)


def buffer_store(buffer: object, value: object, indices: object) -> Store:
    if not isinstance(buffer, Buffer):
        fail(f"only a buffer can be stored to, but this is {describe(buffer)}")
    return Store(find_access(buffer, indices), value)


def attr(node: object, attr_key: object = None, value: object = None) -> Attribute:
    if attr_key is None and isinstance(node, Mapping) and len(node) == 1:
        ((attr_key, value),) = node.items()
    return Attribute(node, read_text(attr_key, "the key of T.attr"), value)


def _check(condition: object, message: object, error_kind: object = None) -> Check:
    parts = message if isinstance(message, tuple | list) else [message]
    return Check(truth(condition), "".join(read_text(each, "a message") for each in parts))


FORMS: dict[str, object] = {
    "serial": serial,
    "parallel": _loop("parallel"),
    "vectorized": _loop("vectorized"),
    "unroll": _loop("unrolled"),
    "thread_binding": thread_binding,
    "grid": grid,
    "launch_thread": launch_thread,
    "env_thread": lambda thread_tag, dtype=None: Thread(read_tag(thread_tag)),
    "block": block,
    "sblock": block,
    "axis": axis,
    "Range": lambda begin, end: (begin, end),
    "init": init,
    "on_device": OnDevice,
    "where": where,
    "reads": regions,
    "writes": regions,
    "evaluate": evaluate,
    "assume": lambda cond: Nothing(),
    "Assert": _check,
    "attr": attr,
    "buffer_store": buffer_store,
    "decl_buffer": decl_buffer,
    "break_loop": lambda: Command("tir.break"),
    "continue_loop": lambda: Command("tir.continue"),
    "thread_return": lambda: Command("tir.return"),
    "block_attr": lambda attrs: Attributes(True, _dictionary(attrs)),
    "sblock_attr": lambda attrs: Attributes(True, _dictionary(attrs)),
    "func_attr": lambda attrs: Attributes(False, _dictionary(attrs)),
    "func_name": lambda name: FunctionName(read_text(name, "the name of a function")),
    "alloc_buffer": _allocator("global"),
    "sblock_alloc_buffer": _allocator("global"),
    "alloc_local": _allocator("local"),
    "alloc_shared": _allocator("shared"),
    "local_scalar": local_scalar,
    "match_buffer": match_buffer,
    "handle": handle,
    "let": let,
}
