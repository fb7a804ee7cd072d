"""Treats many accesses to a buffer as one, so that a single question can clear them all."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any

from tirbridge.analysis.accesses import Access, Site
from tirbridge.analysis.expr import TRUE, ZERO, Expr, all_of, unknown, within
from tirbridge.analysis.footprints import Footprint, new_lane

# A question about so few would cost more than it could save.
_FEWEST = 4


@dataclass(frozen=True, eq=False)
class Hull(Access):
    """It may touch all that a group does, in the innermost body that holds the group."""

    around: Site = field(default=Site(()))

    @cached_property
    def site(self) -> Site:
        return self.around


class AccessGroup:
    """Accesses to one buffer. Those with like indices stay together when it is halved."""

    def __init__(self, accesses: Sequence[Access]) -> None:
        self.accesses = accesses

    @cached_property
    def halves(self) -> list["AccessGroup"]:
        if len(self.accesses) < _FEWEST:
            return []
        forms: dict[object, list[Access]] = {}
        for access in self.accesses:
            form = tuple(_outline(index) for index in access.indices)
            forms.setdefault(form, []).append(access)
        if len(forms) > 1:
            parts, middle = list(forms.values()), len(forms) // 2
            return [AccessGroup([*chain(*side)]) for side in (parts[:middle], parts[middle:])]
        ordered = sorted(self.accesses, key=lambda a: [index.constant for index in a.indices])
        middle = len(ordered) // 2
        return [AccessGroup(ordered[:middle]), AccessGroup(ordered[middle:])]

    @cached_property
    def members(self) -> frozenset[Access]:
        return frozenset(self.accesses)

    @cached_property
    def hull(self) -> Hull:
        first = self.accesses[0]
        site = first.analysis.common_site(*dict.fromkeys(each.site for each in self.accesses))
        is_ambiguous = any(a.footprint and a.footprint.is_ambiguous for a in self.accesses)
        footprint = Footprint(first.buffer, first.effect, first.is_write, is_ambiguous=is_ambiguous)
        tests, indices = [], []
        for axis in range(len(first.indices)):
            parts = [_split(each.indices[axis], each.site, site) for each in self.accesses]
            outers, lows, highs, steps = zip(*parts)
            low, high = min(lows), max(highs)
            if len(set(outers)) > 1 or math.isinf(high - low):
                indices.append(unknown())
                continue
            step, lane = math.gcd(*steps, *(each - low for each in lows)), new_lane().expr
            indices.append(outers[0] + lane * step + low)
            tests.append(within(lane, 0, (high - low) // step + 1) if step else TRUE)
        footprint = replace(footprint, indices=tuple(indices))
        around = replace(site, conditions=(*site.conditions, all_of(tests)))
        return Hull(first.op, first.buffer, first.is_write, first.analysis, footprint, around)

    def search(self, is_suspect: Callable[["AccessGroup"], bool]) -> Iterator[Access]:
        """The accesses that lie only in suspect groups."""
        if not self.halves:
            yield from self.accesses
        elif is_suspect(self):
            for half in self.halves:
                yield from half.search(is_suspect)


def _outline(index: Expr) -> frozenset[tuple[str, int]]:
    """By name, since each of several like nests has loops of its own."""
    return frozenset((str(atom), factor) for atom, factor in index.terms.items())


def _split(index: Expr, site: Site, outer: Site) -> tuple[Expr, Any, Any, int]:
    """What is fixed in `outer`; and the ends, perhaps infinite, and the step of the rest."""
    fixed, step = ZERO, 0
    low: Any = index.constant
    high = low
    for atom, factor in index.terms.items():
        if outer.is_fixed(atom):
            fixed += atom.expr * factor
        else:
            ends = sorted(end * factor for end in site.bounds.of_atom(atom))
            low, high, step = low + ends[0], high + ends[1], math.gcd(step, factor)
    return fixed, low, high, step
