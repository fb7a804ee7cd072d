"""Steps as ops of the transform dialect, and their arguments as attributes."""

import inspect
import re
from collections.abc import Iterable, Mapping
from itertools import count
from typing import Any

from mlir import ir

from tirbridge.dialects import tir
from tirbridge.errors import ScheduleError
from tirbridge.ir.context import create_context
from tirbridge.ir.devices import device_fields
from tirbridge.layout.attributes import from_attribute
from tirbridge.layout.text import from_text, to_text
from tirbridge.schedule import operands
from tirbridge.schedule.methods import SIGNATURES

_ANY, _ROOT, _DEEPEST = "!transform.any_op", "%root", 32


def kind_of(parameter: inspect.Parameter) -> str | None:
    annotation = str(parameter.annotation).removesuffix("'>")
    return operands.classify(annotation, parameter.kind is parameter.VAR_POSITIONAL)


def from_argument(name: str, attribute: ir.Attribute, depth: int = 0) -> Any:
    """The Python value of a step's argument."""
    if depth > _DEEPEST:
        raise ScheduleError(f"`{name}` is nested too deeply")
    match attribute:
        case ir.UnitAttr():
            return None
        case ir.StringAttr() if name in ("index_map", "pad_value"):
            return from_text(attribute.value)
        case ir.ArrayAttr():
            return [from_argument(name, each, depth + 1) for each in attribute]
        case ir.DenseI64ArrayAttr() | ir.DenseI32ArrayAttr():
            return list(attribute)
        case ir.DictAttr():
            return {each.name: from_argument(name, each.attr, depth + 1) for each in attribute}
        case ir.IntegerAttr() if getattr(attribute.type, "width", 64) > 64:
            return int(str(attribute).split()[0])
    if not isinstance(value := tir.from_attribute(attribute), ir.Attribute):
        return value
    if str(attribute).startswith(("affine_map", "#tir.index_map")):
        return from_attribute(attribute)
    if str(attribute).startswith("#tir.virtual_device"):
        return device_fields(attribute)
    raise ScheduleError(f"`{name}` cannot be {attribute!s:.80}")


def _spell(data: Any) -> str:
    """The attribute of an encoded argument."""
    match data:
        case None:
            return "unit"
        case list():
            return f"[{', '.join(map(_spell, data))}]"
        case {"index_map": text}:
            return _spell(to_text(from_text(text)))
        case {"float": text}:
            return _spell(float(text))
        case {"dict": items}:
            return f"{{{', '.join(f'{_spell(k)} = {_spell(v)}' for k, v in items.items())}}}"
        case int() if not isinstance(data, bool):
            return str(data) + f" : i{data.bit_length() + 2}" * (data.bit_length() > 63)
    return str(tir.to_attribute(data))


class TransformWriter:
    """Writes steps as the body of a named sequence."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._numbers, self._taken = count(), set[str]()
        self._values: dict[str, str] = {}
        self._function: dict[str, str] = {}

    def _name(self, hint: str) -> str:
        """That of the trace, which may give a handle twice."""
        is_free = re.fullmatch("[bl][0-9]+", hint) and hint not in self._taken
        self._taken.add(hint)
        return f"%{hint if is_free else next(self._numbers)}"

    def _emit(
        self, op: str, given: list[str], attributes: Mapping[str, Any], hints: list[str]
    ) -> list[str]:
        results = list(map(self._name, hints))
        listing = ", ".join(f"{name} = {_spell(data)}" for name, data in attributes.items())
        inputs, outputs = (", ".join([_ANY] * len(each)) for each in (given, results))
        kinds = f"({inputs}) -> {outputs if len(results) == 1 else f'({outputs})'}"
        dialect = "transform" if op == "merge_handles" else "transform.tir"
        line = f"{dialect}.{op} {', '.join(given)}{f' {{{listing}}}' * bool(listing)}"
        line += f" : {_ANY if op == 'merge_handles' else kinds}"
        self._lines.append(f"{', '.join(results)} = " * bool(results) + line)
        return results

    def _handle(self, data: Any) -> str:
        if isinstance(data, str):
            return self._emit("get_block", [_ROOT], {"name": data, **self._function}, [""])[0]
        if isinstance(data, list):
            return self._emit("merge_handles", list(map(self._handle, data)), {}, [""])[0]
        if not isinstance(data, dict) or "handle" not in data:
            raise ScheduleError(f"expected a loop or a block, but got {data!r:.80}")
        return self._values[data["handle"]]

    def add(self, primitive: str, arguments: Mapping[str, Any], results: list[str]) -> None:
        if primitive == "work_on":
            self._function = dict(arguments)
            return
        if primitive == "compute_at" and arguments["loop"] == "inline":
            primitive = "compute_inline"
        given = list[str]()
        attributes: dict[str, Any] = dict(self._function if primitive == "get_block" else {})
        for name, parameter in SIGNATURES[primitive].parameters.items():
            if (data := arguments.get(name)) is None and parameter.default is None:
                continue
            if kind_of(parameter) and name in arguments:
                given += map(self._handle, data if isinstance(data, list) else [data])
            elif name in arguments:
                attributes[name] = data
        if not given and primitive in ("reorder", "merge", "fuse"):
            return
        if not given:
            is_named = self._function and primitive != "get_block"
            given = [self._handle("root") if is_named else _ROOT]
        self._values.update(zip(results, self._emit(primitive, given, attributes, results)))

    def finish(self) -> str:
        body = "".join(f"    {line}\n" for line in [*self._lines, "transform.yield"])
        return (
            "module attributes {transform.with_named_sequence} {\n"
            f"  transform.named_sequence @__transform_main"
            f"({_ROOT}: {_ANY} {{transform.readonly}}) {{\n"
            f"{body}  }}\n}}\n"
        )


def write_transform(steps: Iterable[tuple[str, Mapping[str, Any], list[str]]]) -> str:
    writer = TransformWriter()
    with create_context(), ir.Location.unknown():
        for step in steps:
            writer.add(*step)
    return writer.finish()
