"""What a rule is, what it is given, and how it is tried."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Generic, NamedTuple, TypeVar

from tirbridge.auto.choices import Choices
from tirbridge.errors import ScheduleError
from tirbridge.schedule.block_reader import read_nest
from tirbridge.schedule.computation import Nest
from tirbridge.schedule.handles import Block, Loop
from tirbridge.schedule.intrinsic_matching import MismatchError
from tirbridge.schedule.report import Verdict
from tirbridge.schedule.schedule import Schedule
from tirbridge.target.target import Target

T = TypeVar("T")


class DeclinedError(ScheduleError):
    """A rule does not suit a stage. The message says why, and starts with "it" or "its"."""


@dataclass(frozen=True)
class Context:
    """One function being scheduled for one target."""

    sch: Schedule
    target: Target
    choices: Choices = field(default_factory=Choices)
    sizes: Mapping[str, int] = field(default_factory=dict)
    """The values to plan for, of symbolic sizes."""
    constants: set[str] = field(default_factory=set)
    """The parameters and globals whose layout a plan may still choose."""
    ranges: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    """The least and the greatest value that the caller expects, of some symbolic sizes."""
    done: set[Block] = field(default_factory=set)
    """The stages that no further rule may take or fuse."""
    outer: tuple[Loop, ...] = ()
    """The loops around the stages, which stay as they are."""
    is_threaded: bool = False
    """Whether threads will share one of those. Otherwise a stage may have threads of its own."""

    def read(self, block: Block) -> Nest:
        nest = read_nest(self.sch, block, self.sizes, self.outer)
        return replace(nest, is_nested=True) if self.is_threaded else nest

    def read_with_loops(self, block: Block) -> Nest:
        """With all the loops inside `outer` as its axes, even those that it shares."""
        nest = read_nest(self.sch, block, self.sizes, self.outer, takes_shared=True)
        return replace(nest, is_nested=self.is_threaded)

    def report(self, nest: Nest, rule: str, detail: object, is_taken: bool = True) -> None:
        """Add to what `sch.explain` says."""
        stage = f"block `{nest.name}`"
        self.sch._verdicts.append(Verdict(nest.block._function, stage, rule, is_taken, str(detail)))


C = TypeVar("C", bound=Context)


class Subject(NamedTuple):
    """The stage that a rule is tried on."""

    nest: Nest
    others: tuple[Nest, ...] = ()
    """The stages around it, in the program's order, which a rule may fuse with it."""


class Outcome(NamedTuple):
    plan: object
    """What the rule did, as data whose `str` a user can read."""
    absorbed: tuple[Nest, ...] = ()
    """The other stages that it has scheduled with this one."""


@dataclass(frozen=True)
class Rule(Generic[C]):
    """Schedules a stage by public steps, or raises `DeclinedError` or the refusal of a step."""

    name: str
    apply: Callable[[C, Subject], Outcome]


def rule(name: str) -> Callable[[Callable[[C, Subject], Outcome]], Rule[C]]:
    return lambda apply: Rule(name, apply)


def apply_first(context: C, rules: Iterable[Rule[C]], subject: Subject) -> Outcome | None:
    """Try the rules in turn until one takes the stage. One that declines leaves no step behind."""
    for each in rules:
        try:
            with context.sch._all_or_nothing():
                outcome = each.apply(context, subject)
        except (ScheduleError, MismatchError) as reason:
            context.report(subject.nest, each.name, reason, is_taken=False)
            continue
        context.report(subject.nest, each.name, outcome.plan)
        for nest in outcome.absorbed:
            context.report(nest, each.name, f"scheduled with `{subject.nest.name}`")
        return outcome
    return None


def attempt(sch: Schedule, steps: Callable[..., T], *arguments: object) -> list[T]:
    """Take all of `steps` and list their result, or if one is refused take none and list none."""
    try:
        with sch._all_or_nothing():
            return [steps(*arguments)]
    except (ScheduleError, MismatchError):
        return []


def first_accepted(
    sch: Schedule, options: Iterable[Callable[[], T]], reason: str = "it has no plan"
) -> tuple[T, list[Exception]]:
    """Take the steps of the first option that is not refused, and list the refusals before it.

    If there is none, this raises the last refusal, or else declines with `reason`.
    """
    refusals: list[Exception] = []
    for steps in options:
        try:
            with sch._all_or_nothing():
                return steps(), refusals
        except (ScheduleError, MismatchError) as refusal:
            refusals.append(refusal)
    raise refusals[-1] if refusals else DeclinedError(reason)
