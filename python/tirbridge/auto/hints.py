"""What a caller of the rules knows about a function's arguments."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from tirbridge.analysis.reader import Reader
from tirbridge.errors import ScheduleError
from tirbridge.ir.structure import body_of, is_buffer, is_written, value_name
from tirbridge.script.program import Module, PrimFunc, to_laid_out

# A hit in the cache imports this file.
if TYPE_CHECKING:
    from tirbridge.schedule.computation import Nest

Sizes = Mapping[str, int | tuple[int, int]]


class Hints(NamedTuple):
    sizes: tuple[tuple[str, int, int], ...] = ()
    """Each symbolic size that was given, with its least and its greatest value."""
    constants: tuple[str, ...] = ()

    @property
    def ranges(self) -> dict[str, tuple[int, int]]:
        return {name: (least, most) for name, least, most in self.sizes}

    @property
    def typical(self) -> dict[str, int]:
        return {name: max(most, 1) for name, _, most in self.sizes}


def _require_known(what: str, name: object, known: Iterable[str]) -> None:
    if name not in (listed := sorted(known)):
        names = ", ".join(f"`{each}`" for each in listed) or "none"
        raise ScheduleError(f"no {what} is named {name!r:.80}; the program has {names:.200}")


def _read_range(name: str, given: Any) -> tuple[int, int]:
    try:
        least, most = map(operator.index, given if isinstance(given, Sequence) else (given, given))
    except (TypeError, ValueError):
        least, most = -1, -1
    if not 0 <= least <= most:
        raise ScheduleError(
            f"size `{name}` needs a number or (least, most), none negative, but got {given!r:.80}"
        )
    return least, most


def read_hints(func: PrimFunc | Module, sizes: Sizes | None, constants: Iterable[str]) -> Hints:
    if sizes is None and constants == ():
        return Hints()
    if not isinstance(sizes, Mapping | None):
        raise ScheduleError(f"`sizes` is a dict by name, but got {sizes!r:.80}")
    if isinstance(constants, str) or not isinstance(constants, Iterable):
        raise ScheduleError(f"`constants` is a list of names, but got {constants!r:.80}")
    functions = [each.operation for each in to_laid_out(func, "auto_schedule").values()]
    parameters = [each for function in functions for each in body_of(function).arguments]
    symbols = {str(value_name(each)) for each in parameters if not is_buffer(each)}
    extents = (size for each in filter(is_buffer, parameters) for size in Reader().shape(each))
    symbols |= {atom.name for size in extents for atom in size.atoms if atom.kind == "size"}
    for name in sizes or ():
        _require_known("symbolic size", name, symbols)
    names = list(constants)
    for name in names:
        _require_known("parameter", name, {str(value_name(each)) for each in parameters})
    for each in parameters:
        if value_name(each) in names and is_buffer(each) and is_written(each):
            raise ScheduleError(f"`{value_name(each)}` is written, so it cannot be a constant")
    ranges = sorted((name, *_read_range(name, given)) for name, given in (sizes or {}).items())
    return Hints(tuple(ranges), tuple(sorted({*names})))


def find_constants(nests: Sequence[Nest], hints: Hints) -> set[str]:
    """The constants that no stage needs in their own layout, as a lookup in a table would."""
    uses = [use for nest in nests for use in nest.inputs + nest.others]
    found = {
        use.name
        for use in uses
        if use.is_constant or (use.is_parameter and use.name in hints.constants)
    }
    pinned = {use.name for use in uses if not use.is_regular}
    return found - pinned - {use.name for nest in nests if not nest.is_plain for use in nest.inputs}
