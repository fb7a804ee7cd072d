"""Writes formulas as MLIR text, each value once in the innermost region that needs it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from typing import Any

import torch

from tirbridge.bridges.torch.scalars import INDEX, TYPES, DType, ScalarValue, minimum, scalar
from tirbridge.bridges.torch.sizes import Size
from tirbridge.bridges.torch.symbols import expand


@dataclass(frozen=True, eq=False)
class TensorValue:
    shape: tuple[Size, ...]
    dtype: DType
    name: str = ""
    """It is empty where only the type is known."""
    units: tuple[int, ...] = ()
    """The dimensions whose symbolic size was 1 when torch traced, and so may be broadcast."""

    @property
    def rank(self) -> int:
        return len(self.shape)

    @cached_property
    def type(self) -> str:
        sizes = "".join(f"{size}x" if isinstance(size, int) else "?x" for size in self.shape)
        return f"tensor<{sizes}{TYPES[self.dtype]}>"

    def __getitem__(self, at: Any) -> ScalarValue:
        indices = at if isinstance(at, tuple | list) else (at,)
        assert len(indices) == self.rank, f"{len(indices)} indices into {self.type}"
        return ScalarValue(self.dtype, "read", self, tuple(scalar(each, INDEX) for each in indices))

    def at(self, indices: Sequence[Any]) -> ScalarValue:
        """Its element when it is broadcast to the shape that `indices` range over."""
        own = list(indices[len(indices) - self.rank :])
        for dim in self.units:
            own[dim] = minimum(own[dim], self.shape[dim] - 1)
        return self[[0 if size == 1 else index for size, index in zip(self.shape, own)]]


def type_of(value: TensorValue | ScalarValue) -> str:
    return value.type if isinstance(value, TensorValue) else TYPES[value.dtype]


@dataclass
class TextRegion:
    extents: tuple[Size, ...] | None = None
    """Those of the loops, if it is the body of a `linalg.generic`."""
    lines: list[str] = field(default_factory=list)
    names: dict[Any, str] = field(default_factory=dict)
    """By formula, by size and by the text of an op."""
    ins: dict[tuple[TensorValue, str], str] = field(default_factory=dict)
    """The argument of the body for each tensor and its subscripts."""
    spanned: set[int] = field(default_factory=set)
    """The loops whose extent one of `ins` gives."""

    def __str__(self) -> str:
        return "\n".join(self.lines)


class TextEmitter:
    def __init__(self) -> None:
        self.top = TextRegion()
        self._regions = [self.top]
        self._numbers = count()

    def fresh(self) -> str:
        return f"%v{next(self._numbers)}"

    def write(self, line: str) -> None:
        self._regions[-1].lines.append(line)

    def define(self, text: str, results: int = 1) -> str:
        name = self.fresh()
        self.write(f"{name}:{results} = {text}")
        return name

    @contextmanager
    def region(self, extents: tuple[Size, ...] | None = None) -> Iterator[TextRegion]:
        self._regions.append(TextRegion(extents))
        yield self._regions[-1]
        self._regions.pop()

    def bind(self, size: Size, name: str) -> None:
        self.top.names[size] = name

    def uses(self, values: Iterable[TensorValue | ScalarValue]) -> str:
        return ", ".join(map(self.use, values))

    def index(self, value: Any) -> str:
        return self.use(scalar(value, INDEX))

    def mixed(self, sizes: Iterable[Size]) -> str:
        """A list in which static sizes are written out."""
        return ", ".join(str(size) if isinstance(size, int) else self.index(size) for size in sizes)

    def use(self, value: TensorValue | ScalarValue) -> str:
        """The name of a value, which is computed here if it has not been."""
        if isinstance(value, TensorValue):
            return value.name
        if value.kind == "name":
            return str(value.detail)
        if value.kind in ("constant", "size"):
            return self.top.names.get(value.detail) or self._hoist(value)
        if value.kind == "loop":
            return self._hoist(value)
        if name := self._find(value):
            return name
        if value.kind == "op":
            text = value.detail.format(*map(self.use, value.operands))
            name = text if text.startswith("%") else self.pure(text)
        elif value.kind == "read":
            name = self._read(value.detail, value.operands)
        elif value.kind == "check":
            self.check(value.operands[0], value.detail)
            name = self.use(value.operands[1])
        else:
            name = self._branch(*value.operands)
        self._regions[-1].names[value] = name
        return name

    def check(self, condition: Any, message: str) -> None:
        """The call fails here unless `condition` holds."""
        escaped = "".join(f"\\{byte:02X}" for byte in message.encode(errors="replace"))
        self.write(f'cf.assert {self.use(scalar(condition, torch.bool))}, "{escaped}"')

    def pure(self, text: str) -> str:
        if not (name := self._find(text)):
            name = self._regions[-1].names[text] = self.define(text)
        return name

    def _find(self, key: Any) -> str | None:
        for region in self._regions:
            if name := region.names.get(key):
                return name
        return None

    def _hoist(self, value: ScalarValue) -> str:
        """Define a constant or a size in the function, and a loop's index in its op's own body."""
        regions, self._regions = self._regions, [self.top]
        if value.kind == "loop":
            self._regions += [region for region in regions if region.extents is not None]
            name = self.pure(f"linalg.index {value.detail} : index")
        elif value.kind == "constant":
            name = self.top.names[value.detail] = self.define(f"arith.constant {value.detail}")
        else:
            name = self.top.names[value.detail] = self.use(expand(value.detail).to(value.dtype))
        self._regions = regions
        return name

    def _branch(self, condition: ScalarValue, *values: ScalarValue) -> str:
        test, kind, bodies = self.use(condition), type_of(values[0]), []
        for value in values:
            with self.region() as body:
                self.write(f"scf.yield {self.use(value)} : {kind}")
            bodies.append(f"{{\n{body}\n}}")
        return self.define(f"scf.if {test} -> {kind} {' else '.join(bodies)}")

    def _read(self, tensor: TensorValue, indices: Sequence[ScalarValue]) -> str:
        region = self._regions[-1]
        if region.extents is not None and (found := _subscripts(tensor, indices, region.extents)):
            region.spanned |= found[1]
            return region.ins.setdefault((tensor, found[0]), self.fresh())
        return self.pure(f"tensor.extract {tensor.name}[{self.uses(indices)}] : {tensor.type}")


def _subscripts(
    tensor: TensorValue, indices: Sequence[ScalarValue], extents: Sequence[Size]
) -> tuple[str, set[int]] | None:
    """The results of an indexing map and the loops that it spans, if linalg allows that map."""
    results, spanned = [], set()
    for size, index in zip(tensor.shape, indices):
        if index.affine is None:
            return None
        factors, start = index.affine
        if not start and list(factors.values()) == [1]:
            # linalg takes such a size as the extent of the loop.
            (loop,) = factors
            if size != extents[loop]:
                return None
            spanned.add(loop)
            results.append(f"d{loop}")
            continue
        if start < 0 or any(by < 0 for by in factors.values()):
            return None
        known = [by * (extents[at] - 1) for at, by in factors.items() if type(extents[at]) is int]
        if isinstance(size, int) and start + sum(known) >= size:
            return None
        results.append(" + ".join([*(f"d{at} * {by}" for at, by in factors.items()), str(start)]))
    return ", ".join(results), spanned
