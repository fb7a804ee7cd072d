"""The decisions that the rules leave open to a search."""

from collections.abc import Callable, Iterable
from typing import TypeVar

T = TypeVar("T")
Chooser = Callable[[str, list[str]], int]
"""From the name of a decision and the text of its options, to the number of one."""


class Choices:
    """A rule lists its own option first, and that is taken unless there is a chooser."""

    def __init__(self, chooser: Chooser | None = None) -> None:
        self._chooser = chooser
        self.taken: dict[str, str] = {}
        """The text of each option that was taken where there were several."""

    @property
    def is_searching(self) -> bool:
        """Otherwise only the first option matters, and a rule need not list the others."""
        return self._chooser is not None

    def pick(self, name: str, options: Iterable[T]) -> T:
        by_text = {str(option): option for option in options}
        texts = list(by_text)
        if len(texts) > 1:
            self.taken[name] = texts[self._chooser(name, texts) if self._chooser else 0]
            return by_text[self.taken[name]]
        return by_text[texts[0]]
