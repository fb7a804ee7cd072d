"""Reads back the timings that a kit wrote."""

from pathlib import Path
from typing import NamedTuple

from tirbridge.errors import Error
from tirbridge.tuning import kit_files
from tirbridge.tuning.trials import Trial

_STATUSES = "timed", "confirmed", "repeat", "failed"


class Measured(NamedTuple):
    """The trials of one function on one GPU."""

    name: str
    function: str
    target: str
    """Without the GPU."""
    arguments: str
    baseline: str
    gpu: str
    trials: list[Trial]


def _read_measured(fields: kit_files.Fields) -> Measured:
    texts = [fields[name] for name in Measured._fields[:-1]]
    trials = list(map(kit_files.load_trial, fields["trials"]))
    if not all(isinstance(each, str) for each in texts):
        raise ValueError("a function is malformed")
    if any(each.status not in _STATUSES for each in trials):
        raise ValueError("a trial is malformed")
    return Measured._make([*texts, trials])


class TimingsFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        with kit_files.reading(path):
            stored = kit_files.read_sealed(path, kit_files.TIMINGS)["functions"]
            self._entries = list(map(_read_measured, stored))

    def select(self, name: str, function: str, target: str, arguments: str) -> list[Measured]:
        """Those of one function, by GPU. If there are none, the error says what differs."""
        start = f"{self._path} has no timings of `{name}`"
        if not (found := [each for each in self._entries if each.function == function]):
            names = dict.fromkeys(f"`{each.name:.40}`" for each in self._entries)
            if f"`{name:.40}`" in names:
                raise Error(f"{start} as it is now; if it has changed, export it again")
            raise Error(f"{start}, only of {', '.join(names) or 'nothing':.200}")
        if not (alike := [each for each in found if each.target == target]):
            raise Error(f"{start} for {target!r}, only for {found[0].target!r:.80}")
        if not (same := [each for each in alike if each.arguments == arguments]):
            raise Error(
                f"{start} with these sizes, constants, inputs and schedule function; "
                "give those of the export"
            )
        return same

    def check_baseline(self, measured: Measured, baseline: str) -> None:
        if measured.baseline != baseline:
            raise Error(
                f"{self._path} is stale: the candidates of `{measured.name:.40}` were timed "
                "against a schedule that is no longer the baseline; export them again"
            )
