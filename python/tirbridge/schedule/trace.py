"""The record of a schedule's steps: Python to read, JSON to keep, and replay."""

from __future__ import annotations

import json
import keyword
import math
import numbers
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tirbridge.errors import LayoutError, ScheduleError
from tirbridge.ir.display import show
from tirbridge.layout.index_map import IndexMap
from tirbridge.layout.text import from_text, to_text
from tirbridge.schedule.handles import Handle
from tirbridge.schedule.methods import QUERIES, SIGNATURES, Primitives
from tirbridge.schedule.transform_text import write_transform
from tirbridge.target.virtual_device import VirtualDevice

FORMAT = "tirbridge-trace"
VERSION = 1
_DEEPEST = 32
_MOST_BYTES = 16 << 20
_MOST_STEPS = 100_000


def encode(value: object, name: Callable[[Handle], str], depth: int = 0) -> Any:
    """The JSON form of an argument."""
    if depth > _DEEPEST:
        raise ScheduleError("an argument is nested too deeply")
    if isinstance(value, Handle):
        return {"handle": name(value)}
    if isinstance(value, IndexMap):
        return {"index_map": to_text(value)}
    if isinstance(value, VirtualDevice):
        fields = {key: each for key, each in vars(value).items() if each is not None}
        return {"dict": fields | ({"target": str(value.target)} if value.target else {})}
    if value is None or isinstance(value, bool | str):
        return value
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value) if math.isfinite(value) else {"float": str(float(value))}
    if isinstance(value, list | tuple):
        return [encode(item, name, depth + 1) for item in value]
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {"dict": {key: encode(item, name, depth + 1) for key, item in value.items()}}
    raise ScheduleError(
        f"a step takes handles, numbers, strings, lists and dicts, not {value!r:.80}"
    )


def decode(data: Any, handle: Callable[[str], object], depth: int = 0) -> Any:
    match data:
        case str() if re.search("[\ud800-\udfff]", data):
            raise ScheduleError(f"{data!r:.80} is not valid Unicode")
        case dict() if len(data) != 1:
            # A second key would go unchecked here, and might be the one that `_spell` writes.
            pass
        case None | bool() | int() | float() | str():
            return data
        case list() if depth <= _DEEPEST:
            return [decode(item, handle, depth + 1) for item in data]
        case {"handle": str(name)}:
            return handle(name)
        case {"float": "nan" | "inf" | "-inf" as text}:
            return float(text)
        case {"index_map": str(text)}:
            return from_text(text)
        case {"dict": dict(items)} if depth <= _DEEPEST:
            return {key: decode(item, handle, depth + 1) for key, item in items.items()}
    raise ScheduleError("an argument is malformed")


def _rename(data: Any, name: Callable[[str], str]) -> Any:
    """An encoded argument, with other names for its handles."""
    match data:
        case list():
            return [_rename(item, name) for item in data]
        case {"handle": old}:
            return {"handle": name(old)}
        case {"dict": items}:
            return {"dict": {key: _rename(item, name) for key, item in items.items()}}
    return data


def _spell(data: Any) -> str:
    match data:
        case list():
            return f"[{', '.join(map(_spell, data))}]"
        case {"handle": text}:
            return str(text)
        case {"index_map": text}:
            # Stored text may hold more than the map, and someone may run what this gives.
            return to_text(from_text(text))
        case {"float": text}:
            return f'float("{text}")'
        case float() if not math.isfinite(data):
            return f'float("{data}")'
        case {"dict": items}:
            return f"{{{', '.join(f'{_spell(k)}: {_spell(v)}' for k, v in items.items())}}}"
    return json.dumps(data, ensure_ascii=False) if isinstance(data, str) else repr(data)


@dataclass(frozen=True)
class TraceStep:
    primitive: str
    arguments: dict[str, Any]
    """Encoded, by the names of the parameters."""
    results: str | list[str] | None

    def call(self, convert: Callable[[Any], Any]) -> tuple[list[Any], dict[str, Any]]:
        """The positional and the keyword arguments."""
        positional: list[Any] = []
        keywords = {}
        for name, parameter in SIGNATURES[self.primitive].parameters.items():
            if name not in self.arguments:
                continue
            if parameter.kind is parameter.VAR_POSITIONAL:
                positional += map(convert, self.arguments[name])
            elif parameter.default is parameter.empty:
                positional.append(convert(self.arguments[name]))
            else:
                keywords[name] = convert(self.arguments[name])
        return positional, keywords

    @property
    def inputs(self) -> list[str]:
        """The names of the handles that it takes."""
        names: list[str] = []

        def note(name: str) -> str:
            names.append(name)
            return name

        _rename(list(self.arguments.values()), note)
        return names

    def renamed(self, name: Callable[[str], str]) -> TraceStep:
        arguments = {key: _rename(data, name) for key, data in self.arguments.items()}
        old = self.results
        results = list(map(name, old)) if isinstance(old, list) else old and name(old)
        return TraceStep(self.primitive, arguments, results)

    def __str__(self) -> str:
        positional, keywords = self.call(_spell)
        listing = ", ".join([*positional, *(f"{key}={text}" for key, text in keywords.items())])
        call, results = f"sch.{self.primitive}({listing})", self.results
        if isinstance(results, list):
            results = f"({results[0]},)" if len(results) == 1 else ", ".join(results)
        return f"{results} = {call}" if results else call


def _drop_unused_queries(steps: Sequence[TraceStep]) -> list[TraceStep]:
    """A handle that no kept step has given comes from the last query to give it before its use."""
    givers: dict[str, int] = {}
    sources: list[dict[str, int]] = []
    kept: set[int] = set()
    known_from: dict[str, int] = {}
    for at, step in enumerate(steps):
        sources.append({name: givers[name] for name in step.inputs})
        givers |= dict.fromkeys(_listed(step.results), at)
        pending = [] if step.primitive in QUERIES else [at]
        for user in pending:
            kept.add(user)
            for name in _listed(steps[user].results):
                known_from[name] = min(user, known_from.get(name, user))
            pending += {
                giver for name, giver in sources[user].items() if known_from.get(name, user) >= user
            }
    return [
        step
        for at, step in enumerate(steps)
        if at in kept
        and (
            step.primitive not in QUERIES
            or any(known_from[name] == at for name in _listed(step.results))
        )
    ]


def simplify(steps: Sequence[TraceStep]) -> list[TraceStep]:
    """Only the queries that other steps need, and handles numbered in the order they appear.

    So a trace does not depend on how often its author looked at the function.
    """
    while len(fewer := _drop_unused_queries(steps)) < len(steps):
        steps = fewer
    names: dict[str, str] = {}
    return [
        step.renamed(lambda old: names.setdefault(old, f"{old[0]}{len(names)}")) for step in steps
    ]


class Trace:
    """The steps that a schedule has taken. `str` gives them as Python, for a schedule `sch`."""

    def __init__(self, instructions: Sequence[TraceStep] = ()) -> None:
        self._instructions = tuple(instructions)

    def __len__(self) -> int:
        return len(self._instructions)

    def __eq__(self, other: object) -> bool:
        """A stored trace may hold queries that the trace of its replay leaves out."""
        if not isinstance(other, Trace):
            return False
        return simplify(self._instructions) == simplify(other._instructions)

    def __str__(self) -> str:
        return "\n".join(self.as_python())

    def __repr__(self) -> str:
        return f"<Trace of {len(self)} steps>"

    def as_python(self) -> list[str]:
        """One statement for each step."""
        return list(map(str, self._instructions))

    def show(self) -> None:
        """Print the steps, highlighted in a terminal or a notebook."""
        show(str(self))

    def as_json(self) -> dict[str, Any]:
        """Data for `json.dump`."""
        steps = [vars(instruction) for instruction in self._instructions]
        return {"format": FORMAT, "version": VERSION, "steps": json.loads(json.dumps(steps))}

    def as_transform(self) -> str:
        """A module of the transform dialect, whose `@__transform_main` takes these steps."""
        return write_transform(
            (each.primitive, each.arguments, _listed(each.results))
            for each in self._instructions
            if each.primitive not in QUERIES or each.results
        )

    @staticmethod
    def from_json(data: object) -> Trace:
        """Read what `as_json` gave, or that as JSON text."""
        if isinstance(data, str | bytes) and len(data) > _MOST_BYTES:
            raise ScheduleError(f"the trace is larger than {_MOST_BYTES >> 20} MiB")
        try:
            if isinstance(data, str | bytes):
                data = json.loads(data.encode() if isinstance(data, str) else data)
        except (ValueError, RecursionError) as error:
            raise ScheduleError(f"the trace is not JSON: {error}") from None
        match data:
            case {"format": "tirbridge-trace", "version": 1, "steps": list(steps)}:
                if len(steps) > _MOST_STEPS:
                    raise ScheduleError(f"the trace has more than {_MOST_STEPS:,} steps")
                known: set[str] = set()
                return Trace([_read(at, step, known) for at, step in enumerate(steps, 1)])
            case {"format": "tirbridge-trace", "version": int(version)} if version > VERSION:
                raise ScheduleError(
                    f"the trace has version {version}, but this tirbridge reads up to {VERSION}"
                )
        raise ScheduleError("this is not a trace that `as_json` gave")

    def apply_to_schedule(self, sch: Primitives, remove_postproc: bool = False) -> None:
        """Take every step on `sch`, or none if one is refused. `remove_postproc` is TVM's."""
        handles: dict[str, Handle] = {}
        with sch._all_or_nothing():
            for number, instruction in enumerate(self._instructions, 1):
                # What found nothing may now find the blocks of plain loops.
                if instruction.primitive in QUERIES and instruction.results == []:
                    continue
                positional, keywords = instruction.call(
                    lambda data: decode(data, handles.__getitem__)
                )
                try:
                    given = _listed(getattr(sch, instruction.primitive)(*positional, **keywords))
                    if len(given) != len(names := _listed(instruction.results)):
                        raise ScheduleError(f"it gives {len(given)} handles, not {len(names)}")
                except ScheduleError as error:
                    raise ScheduleError(f"step {number}, `{instruction!s:.200}`: {error}") from None
                handles.update(zip(names, given))


def _listed(results: Any) -> list[Any]:
    return results if isinstance(results, list) else [] if results is None else [results]


def _is_variable(name: object) -> bool:
    is_name = isinstance(name, str) and name.isidentifier() and not keyword.iskeyword(name)
    return is_name and name not in ("sch", "T", "float")


def _read(number: int, step: object, known: set[str]) -> TraceStep:
    """One step of a stored trace, given the names that earlier steps define."""

    def require(name: str) -> None:
        if name not in known:
            raise ScheduleError(f"no earlier step gives the handle {name!r:.80}")

    try:
        match step:
            case {"primitive": str(primitive), "arguments": dict(arguments), "results": results}:
                if primitive not in SIGNATURES:
                    raise ScheduleError(f"there is no primitive {primitive!r:.80}")
                instruction = TraceStep(primitive, arguments, results)
                if unknown := arguments.keys() - SIGNATURES[primitive].parameters.keys():
                    raise ScheduleError(f"`{primitive}` has no argument {min(unknown)!r:.80}")
                positional, keywords = instruction.call(lambda data: decode(data, require))
                SIGNATURES[primitive].bind(*positional, **keywords)
                if all(map(_is_variable, _listed(results))):
                    known.update(_listed(results))
                    return instruction
        raise ScheduleError("it is malformed")
    except (LayoutError, ScheduleError, TypeError) as error:
        raise ScheduleError(f"step {number} of the trace: {error}") from None
