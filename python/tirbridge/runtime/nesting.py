"""Inputs and results that are nested in tuples, lists and dicts."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, NamedTuple

from tirbridge.runtime.calls import describe

_CONSTANTS = type(None), bool, int, float, str


@dataclass(frozen=True)
class Slot:
    """Stands for the flat input, or the flat result, with this number."""

    number: int


def list_slots(tree: Any) -> Iterator[int]:
    if isinstance(tree, Slot):
        yield tree.number
    elif isinstance(tree, dict | tuple | list):
        for branch in tree.values() if isinstance(tree, dict) else tree:
            yield from list_slots(branch)


def to_json(tree: Any) -> Any:
    if isinstance(tree, Slot):
        return ["slot", tree.number]
    if isinstance(tree, dict):
        return ["dict", *([to_json(key), to_json(branch)] for key, branch in tree.items())]
    if isinstance(tree, tuple | list):
        return ["list" if isinstance(tree, list) else "tuple", *map(to_json, tree)]
    if not isinstance(tree, _CONSTANTS):
        raise TypeError(f"a model's inputs and results cannot hold {describe(tree)}")
    return tree


def from_json(data: Any) -> Any:
    if not isinstance(data, list):
        return data
    kind, *rest = data
    if kind == "slot":
        return Slot(rest[0])
    if kind == "dict":
        return {from_json(key): from_json(branch) for key, branch in rest}
    return {"list": list, "tuple": tuple}[kind](map(from_json, rest))


def _nest(tree: Any, values: Sequence[Any]) -> Any:
    if isinstance(tree, Slot):
        return values[tree.number]
    if isinstance(tree, dict):
        return {key: _nest(branch, values) for key, branch in tree.items()}
    if isinstance(tree, tuple | list):
        return type(tree)([_nest(branch, values) for branch in tree])
    return tree


def _flatten(tree: Any, value: Any, path: str, flat: dict[int, Any]) -> None:
    if isinstance(tree, Slot):
        flat[tree.number] = value
    elif isinstance(tree, dict):
        if is_dataclass(value) and not isinstance(value, Mapping | type):
            held = {field.name: getattr(value, field.name) for field in fields(value)}
            value = {key: each for key, each in held.items() if each is not None or key in tree}
        if not isinstance(value, Mapping) or value.keys() != tree.keys():
            got = f"{list(value)!r:.80}" if isinstance(value, Mapping) else describe(value)
            raise TypeError(f"model: `{path}` must be a dict of {list(tree)}, but got {got}")
        for key, branch in tree.items():
            _flatten(branch, value[key], f"{path}[{key!r}]", flat)
    elif isinstance(tree, tuple | list):
        if not isinstance(value, tuple | list) or len(value) != len(tree):
            got = f"one of {len(value)}" if isinstance(value, tuple | list) else describe(value)
            expected = f"a {type(tree).__name__} of {len(tree)}"
            raise TypeError(f"model: `{path}` must be {expected}, but got {got}")
        for at, branch in enumerate(tree):
            _flatten(branch, value[at], f"{path}[{at}]", flat)
    # NaN is the one constant that differs from itself.
    elif not isinstance(value, _CONSTANTS) or (value != tree and repr(value) != repr(tree)):
        got = f"{value!r:.60}" if isinstance(value, _CONSTANTS) else describe(value)
        raise ValueError(f"model: `{path}` was fixed at {tree!r:.60} in compiling, but got {got}")


class Interface(NamedTuple):
    """Trees whose leaves are slots, or constants that a caller may leave out."""

    parameters: dict[str, Any]
    result: Any

    def flatten(self, positional: Sequence[object], named: Mapping[str, object]) -> list[Any]:
        given = dict(zip(self.parameters, positional))
        if len(positional) > (most := len(self.parameters)):
            takes = f"{most} argument{'s' * (most != 1)}"
            raise TypeError(f"{self.heading} takes {takes}, but got {len(positional)}")
        for name in (name for name in named if name in given or name not in self.parameters):
            cause = "got two values for" if name in given else "has no parameter"
            raise TypeError(f"{self.heading} {cause} {name!r:.60}")
        given.update(named)
        flat: dict[int, Any] = {}
        for name, tree in self.parameters.items():
            if name in given:
                _flatten(tree, given[name], name, flat)
            elif list(list_slots(tree)):
                raise TypeError(f"{self.heading} needs a value for `{name}`")
        return [flat[at] for at in range(len(flat))]

    def nest(self, results: Sequence[Any]) -> Any:
        return _nest(self.result, results)

    @property
    def heading(self) -> str:
        return f"model({', '.join(self.parameters):.200})"
