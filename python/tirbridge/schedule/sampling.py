"""Decisions that a schedule function leaves open. `tb.tune` searches them."""

import math
import operator
import random
from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

from tirbridge.errors import ScheduleError
from tirbridge.schedule.handles import Block, Loop, LoopInfo
from tirbridge.schedule.methods import Primitives

T = TypeVar("T")
Chooser = Callable[[str, list[str]], int]
"""From the name of a decision and the text of its options, to the number of one."""

_MOST_PARTS, _LARGEST_FACTOR = 32, 1 << 16
_SYMBOLIC_EXTENT = 64
"""The factors of a loop with no constant extent multiply to a divisor of this."""


def _divisors(number: int, most: int) -> list[int]:
    return [each for each in range(1, min(number, most, _LARGEST_FACTOR) + 1) if not number % each]


class Sampling(Primitives):
    """Each method gives plain numbers or handles, so a trace holds the steps that follow."""

    _random: random.Random
    _chooser: Chooser | None = None
    _decided = 0

    @abstractmethod
    def get(self, handle: Loop) -> LoopInfo: ...

    def seed(self, seed: int | None) -> None:
        """Start the random decisions afresh."""
        self._random = random.Random(seed)

    def _decide(self, what: str, options: Sequence[T], weights: Sequence[float] | None = None) -> T:
        """The first option is the one that a search starts from."""
        if len(options) == 1:
            return options[0]
        self._decided += 1
        if self._chooser is None:
            return self._random.choices(options, weights)[0]
        texts = [f"loop {at}" if isinstance(x, Loop) else str(x) for at, x in enumerate(options)]
        return options[self._chooser(f"{self._decided}: {what}", texts)]

    def sample_categorical(
        self, candidates: Sequence[T], probs: Sequence[float], decision: int | None = None
    ) -> T:
        """One of `candidates`, by their probabilities, or that with the number `decision`."""
        if len(candidates) != len(probs) or not all(p >= 0 for p in probs) or not sum(probs) > 0:
            raise ScheduleError("cannot sample: each candidate needs a probability, not all 0")
        if decision is not None:
            if decision not in range(len(candidates)):
                raise ScheduleError(f"cannot sample: there is no candidate {decision!r:.80}")
            return candidates[decision]
        order = sorted((at for at, p in enumerate(probs) if p), key=lambda at: -probs[at])
        return self._decide(
            "candidate", [candidates[at] for at in order], [probs[at] for at in order]
        )

    def _count(self, loop: Loop, n: int) -> tuple[str, int | None]:
        if not isinstance(loop, Loop) or n not in range(1, _MOST_PARTS + 1):
            raise ScheduleError(
                f"cannot sample a tile: it needs a loop, and 1 to {_MOST_PARTS} parts"
            )
        info = self.get(loop)
        if isinstance(info.extent, int) and isinstance(info.step, int):
            return info.name, max(-(-info.extent // info.step), 1)
        return info.name, None

    def _factor(self, name: str, count: int, parts: int, most: int) -> list[int]:
        """From the inside out. A large innermost factor goes first, and then those near 4."""
        factors: list[int] = []
        for at in range(parts - 1, 0, -1):
            options = _divisors(count, count if factors else most)
            options.sort(key=(lambda n: abs(math.log(n / 4))) if factors else operator.neg)
            factors.insert(0, self._decide(f"factor {at} of `{name}`", options))
            count //= factors[0]
        return [count, *factors]

    def _take_decision(
        self, decision: Sequence[int], count: int | None, n: int
    ) -> list[int | None]:
        if len(decision) != n or count not in (None, math.prod(decision)):
            raise ScheduleError(
                f"cannot sample a tile: {decision!r:.80} are not {n} factors of {count}"
            )
        return [count and decision[0], *decision[1:]]

    def sample_perfect_tile(
        self,
        loop: Loop,
        n: int,
        max_innermost_factor: int = 16,
        decision: Sequence[int] | None = None,
    ) -> list[int | None]:
        """`n` factors of a loop's extent, for `split`. If that is symbolic, the first is None."""
        name, count = self._count(loop, n)
        most = max_innermost_factor if max_innermost_factor > 0 else _LARGEST_FACTOR
        decision = decision or self._factor(name, count or _SYMBOLIC_EXTENT, n, most)
        return self._take_decision(decision, count, n)

    def sample_partitioned_tile(
        self,
        loop: Loop,
        n: int,
        partition_pos: int = 0,
        innerpart_factor: int = 1,
        decision: Sequence[int] | None = None,
    ) -> list[int | None]:
        """As `sample_perfect_tile`. Those from `partition_pos` on hold `innerpart_factor`."""
        name, count = self._count(loop, n)
        whole = count or _SYMBOLIC_EXTENT * innerpart_factor
        if partition_pos not in range(n) or innerpart_factor < 1 or whole % innerpart_factor:
            raise ScheduleError(
                f"cannot sample a tile: no inner part of {whole} has the factor {innerpart_factor}"
            )
        if decision is None:
            sizes = [
                each * innerpart_factor for each in _divisors(whole // innerpart_factor, whole)
            ]
            inner = self._decide(f"inner part of `{name}`", sizes) if partition_pos else whole
            outer = (
                self._factor(name, whole // inner, partition_pos, whole) if partition_pos else []
            )
            decision = [*outer, *self._factor(name, inner, n - partition_pos, inner)]
        return self._take_decision(decision, count, n)

    def sample_compute_location(
        self, block: Block | str, decision: int | None = None
    ) -> Loop | str:
        """A place that `compute_at` takes for a block: `"root"`, `"inline"`, or a consumer's loop.

        As in TVM, the `decision` for those is -1, -2, or the number of the loop.
        """
        consumers = self.get_consumers(block)
        loops = self.get_loops(consumers[0]) if consumers else []
        places: dict[int, Loop | str] = {-1: "root", **dict(enumerate(loops)), -2: "inline"}
        if decision is not None:
            if decision not in places:
                raise ScheduleError(f"cannot sample: there is no location {decision!r:.80}")
            return places[decision]
        legal = []
        for place in places.values():
            with suppress(ScheduleError), self._all_or_nothing(keeps=False):
                self.compute_at(block, place)
                legal.append(place)
        return self._decide("location", legal)
