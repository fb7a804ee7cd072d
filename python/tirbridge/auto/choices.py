"""The decisions that the rules leave open to a search."""

import copy
import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, Self, TypeVar, cast

from tirbridge.schedule.sampling import Chooser

T = TypeVar("T")

_MOST_OFFERED = 32
HOPELESS = 2.5
"""An option that a model finds this many times slower than the best is not worth a trial."""


def form_of(option: str) -> str:
    """What options have in common if they differ only in their numbers."""
    return re.sub(r"\b\d+\b", "#", option)


class Choices:
    """A rule lists its own option first, and that is taken unless there is a chooser."""

    def __init__(
        self,
        chooser: Chooser | None = None,
        timed: Sequence[Mapping[str, int]] = ({},),
        memory: dict[Hashable, Any] | None = None,
    ) -> None:
        """`timed` has the symbolic sizes of each call that a search times.

        `memory` may be shared by the searches of one function for one target.
        """
        self._chooser, self._timed, self._memory = chooser, timed, memory
        self.taken: dict[str, str] = {}
        """The text of each option that was taken where there were several."""
        self.estimates: dict[str, list[float]] = {}
        """For a decision that a model has costed, each option's time over that of the first."""

    @property
    def is_searching(self) -> bool:
        """Otherwise only the first option matters, and a rule need not list the others."""
        return self._chooser is not None

    def within(self, symbol: str, least: float, most: float) -> Self:
        """For code that runs only at these sizes. It is searched if a timed call reaches it."""
        own = copy.copy(self)
        own._timed = [each for each in self._timed if least <= each.get(symbol, least) <= most]
        own._chooser = self._chooser if own._timed else None
        return own

    def recall(self, key: Callable[[], Hashable], compute: Callable[[], T]) -> T:
        """What `compute` gives, which is plain data that depends only on the key."""
        if self._memory is None:
            return compute()
        if (own := key()) not in self._memory:
            self._memory[own] = compute()
        return cast(T, self._memory[own])

    def pick(self, name: str, options: Iterable[T]) -> T:
        by_text = {str(option): option for option in options}
        texts = list(by_text)
        if len(texts) > 1:
            self.taken[name] = texts[self._chooser(name, texts) if self._chooser else 0]
            return by_text[self.taken[name]]
        return by_text[texts[0]]

    def pick_by_cost(self, name: str, options: Sequence[tuple[str, float, T]]) -> T:
        """Each option has its text and its cost. The cheapest of each form is offered first."""
        first, *others = options
        by_text = {first[0]: first}
        for option in sorted(others, key=lambda each: each[1]):
            if option[1] <= HOPELESS * first[1]:
                by_text.setdefault(option[0], option)
        leaders: dict[str, str] = {}
        for text in by_text:
            leaders.setdefault(form_of(text), text)
        texts = [*dict.fromkeys([*[*leaders.values()][: _MOST_OFFERED // 2], *by_text])]
        del texts[_MOST_OFFERED:]
        self.estimates[name] = [by_text[text][1] / first[1] for text in texts]
        return by_text[self.pick(name, texts)][2]
