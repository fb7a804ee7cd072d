"""Which choices to try next.

The space is a tree that only running the rules reveals, and they run in a worker. A library's
sampler needs the options beforehand or a call at each decision, and draws points that it has drawn
before. Here each proposal leaves a measured path by a branch that nobody took, so none repeats, and
the search knows when the tree is spent.

A branch is expected to cost what its parent did, plus what the rules' model says of the change,
plus what the measurements have shown of the model's error. That error is a sum over the traits of
an option. A trait that has not been measured counts in a branch's favour, so other forms go early.
"""

import heapq
import math
import random
import re
from collections import Counter, defaultdict
from functools import cache, lru_cache
from typing import NamedTuple

from tirbridge.auto.choices import form_of
from tirbridge.tuning.trials import Decision, Proposal, Trial

# Costs are logarithms of time, so these are shares of the rules' time.
_FAILURE, _LARGEST_SURPRISE, _RANK, _LUCK, _NOISE = 1.0, 0.3, 0.02, 0.015, 0.02
# How far the model may be off about an option's form, about all its parts, and about it alone.
_FORM, _PARTS, _ALONE = 0.08, 0.05, 0.03
# Plans that the model sets apart are commonly closer than it says.
_TRUST = 0.35
# So that a decision with many forms does not keep the others waiting.
_FATIGUE = 0.04
_MOST_COMPARED = 1500

Path = tuple[int, ...]
Trait = tuple[str, str, str]
Change = tuple[str, str, str]
"""A decision's name, the option that was taken, and another."""


class _Branch(NamedTuple):
    parent: Trial
    """The best that has passed by."""
    cost: float
    """The parent's."""
    change: Change
    estimate: float
    """Of what the change adds to the cost, before any measurement."""
    luck: float


@lru_cache(4096)
def _traits(name: str, option: str) -> dict[Trait, float]:
    parts = dict.fromkeys(re.split(r"\n|, | by (?=\d+ along)", option))
    traits = {(name, "part", part): _PARTS / math.sqrt(len(parts)) for part in parts}
    return traits | {(name, "form", form_of(option)): _FORM, (name, "alone", option): _ALONE}


def _difference(change: Change) -> dict[Trait, float]:
    name, old, new = change
    before, after = _traits(name, old), _traits(name, new)
    gained = {trait: scale for trait, scale in after.items() if trait not in before}
    return gained | {trait: -scale for trait, scale in before.items() if trait not in after}


def _estimate(decision: Decision, option: int) -> float:
    if decision.estimates:
        return _TRUST * math.log(decision.estimates[option])
    # The order of the options is then all that is known.
    return _RANK * math.log1p(option)


class Search:
    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed)
        self._taken: set[Path] = set()
        self._open: dict[Path, _Branch] = {}
        self._asked: dict[Path, _Branch] = {}
        self._effects: dict[Trait, float] = defaultdict(float)
        self._doubts: dict[Trait, float] = {}
        """The variance of each effect, which starts at 1."""
        self._spent: Counter[str] = Counter()
        """The proposals for each decision."""

    def _predict(self, change: Change) -> tuple[float, float]:
        """The model's error, and the deviation of the part that the new option brings."""
        error = variance = 0.0
        for trait, scale in _difference(change).items():
            error += scale * self._effects.get(trait, 0.0)
            variance += max(scale, 0) ** 2 * self._doubts.get(trait, 1.0)
        return error, math.sqrt(variance)

    def _learn(self, branch: _Branch, cost: float) -> None:
        """A Kalman filter's step, which takes the effects to be independent."""
        surprise = cost - branch.cost - branch.estimate - self._predict(branch.change)[0]
        surprise = max(-_LARGEST_SURPRISE, min(surprise, _LARGEST_SURPRISE))
        # The parent was measured, so the surprise is the new option's.
        scales = {t: scale for t, scale in _difference(branch.change).items() if scale > 0}
        total = _NOISE**2 + sum(s * s * self._doubts.get(t, 1.0) for t, s in scales.items())
        for trait, scale in scales.items():
            doubt = self._doubts.get(trait, 1.0)
            self._effects[trait] += doubt * scale * surprise / total
            self._doubts[trait] = doubt * (1 - doubt * scale * scale / total)

    def guess(self, proposal: Proposal) -> float:
        """The ratio that is expected of a proposal, for a search that cannot wait to measure it."""
        if (branch := self._asked.get(proposal.prefix)) is None:
            return 1.0
        return math.exp(branch.cost + branch.estimate + self._predict(branch.change)[0])

    def tell(self, trial: Trial, proposal: Proposal | None = None) -> None:
        cost, path = math.log(trial.ratio) if trial.ratio else _FAILURE, trial.path
        if proposal and proposal.prefix in self._asked:
            self._learn(self._asked.pop(proposal.prefix), cost)
        for at, decision in enumerate(trial.decisions):
            self._taken.add(path[: at + 1])
            if (own := self._open.pop(path[: at + 1], None)) and proposal is None:
                self._learn(own, cost)
            name, options, taken, _ = decision
            for other, option in enumerate(options):
                place = (*path[:at], other)
                known = self._open.get(place)
                if place not in self._taken and (not known or cost < known.cost):
                    luck = known.luck if known else self._random.gauss(0, _LUCK)
                    estimate = _estimate(decision, other) - _estimate(decision, taken)
                    change = name, options[taken], option
                    self._open[place] = _Branch(trial, cost, change, estimate, luck)

    def ask(self) -> Proposal | None:
        """Nothing if no branch is open, though a trial that is under way may open more."""
        if not self._open:
            return None
        predict = cache(self._predict)

        def expected(place: Path) -> float:
            branch = self._open[place]
            return branch.cost + branch.estimate + branch.luck

        def promise(place: Path) -> float:
            error, deviation = predict(change := self._open[place].change)
            fatigue = _FATIGUE * math.log1p(self._spent[change[0]])
            return expected(place) + error - deviation + fatigue

        place = min(heapq.nsmallest(_MOST_COMPARED, self._open, key=expected), key=promise)
        self._asked[place] = branch = self._open.pop(place)
        self._taken.add(place)
        self._spent[branch.change[0]] += 1
        return Proposal(place, branch.parent.options)
