"""What `--size` and `--constant` say."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import tirbridge as tb


class CommandHints(NamedTuple):
    numbers: dict[str, int]
    ranges: dict[str, tuple[int, int]]
    constants: list[str]

    @property
    def sizes(self) -> dict[str, int | tuple[int, int]]:
        """For the rules. A size that has both is scheduled for its range, and run at its number."""
        return {**self.numbers, **self.ranges}


def _entries(words: Sequence[str]) -> Iterator[str]:
    return (entry.strip() for word in words for entry in word.split(","))


def read_options(options: Namespace) -> CommandHints:
    hints = CommandHints({}, {}, list(dict.fromkeys(_entries(options.constant))))
    for entry in _entries(options.size):
        name, _, text = (part.strip() for part in entry.partition("="))
        parts = [part.strip() for part in text.split(":", 1)]
        if not all(part.isdecimal() and len(part) <= 18 for part in parts):
            wanted = "a name and a whole number or a range, as in n=64 or n=1:512"
            raise tb.Error(f"--size takes {wanted}, not {entry!r:.60}")
        if parts[1:]:
            hints.ranges[name] = int(parts[0]), int(parts[1])
        else:
            hints.numbers[name] = int(parts[0])
    return hints


def check_without_rules(options: Namespace, is_called: bool) -> None:
    """Refuse what only the rules could use. A call has a use for numbers and constants too."""
    hints = read_options(options)
    if options.gpu and not options.database:
        raise tb.Error("--gpu chooses among the timings of a --database")
    given = {
        "--explain": options.explain,
        "--database": options.database,
        "a range in --size": hints.ranges,
        "--size": hints.numbers and not is_called,
        "--constant": hints.constants and not is_called,
    }
    for what in (what for what, is_given in given.items() if is_given and not options.auto):
        raise tb.Error(f"{what} is for the rules, so it needs --auto")
