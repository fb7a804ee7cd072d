"""Finds integers that satisfy conditions, or proves that there are none.

isl solves the conjunctions. A disjunction is split only once a trial solution breaks it, and a
product is refined only once a trial solution gets it wrong. That keeps the many alternatives of
a loop order from multiplying, and settles what fusing and splitting symbolic loops produces.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import islpy as isl

from tirbridge.analysis.expr import (
    FALSE,
    TRUE,
    Atom,
    Condition,
    Expr,
    all_of,
    any_of,
    at_most,
    equal,
    less,
    lift,
    lower_bound,
)
from tirbridge.analysis.isl_encoding import Space, close, isl_context, relevant
from tirbridge.analysis.presolve import presolve

# How often one question may pin a product down at a trial value.
_REFINEMENTS = 60


@dataclass
class Solution:
    values: dict[Atom, int]

    def __getitem__(self, expr: Expr) -> int:
        known = expr.replace(lambda atom: lift(self.values[atom]) if atom in self.values else None)
        return known.replace(lambda atom: None if atom.operands else lift(0)).constant

    def satisfies(self, condition: Condition) -> bool:
        if condition.kind in ("all", "any"):
            return (all if condition.kind == "all" else any)(map(self.satisfies, condition.parts))
        expr = condition.expr
        total = expr.constant + sum(self.values[atom] * k for atom, k in expr.terms.items())
        return total >= 0 if condition.kind == "ge" else total == 0

    @property
    def is_real(self) -> bool:
        """Whether a run can reach this solution, whatever its arrays hold."""
        inputs = {atom: lift(value) for atom, value in self.values.items() if not atom.operands}
        return all(
            atom.kind not in ("data", "load") and atom.replace(inputs.get).number == value
            for atom, value in self.values.items()
        )


def _ordered_alike(a: Expr, b: Expr, factor: Expr, a_times: Expr, b_times: Expr) -> Condition:
    """Multiplying by a positive factor keeps `a` and `b` in order, and a factor apart."""
    return any_of(
        [
            all_of([equal(a, b), equal(a_times, b_times)]),
            all_of([less(a, b), at_most(a_times + factor, b_times)]),
            all_of([less(b, a), at_most(b_times + factor, a_times)]),
            at_most(factor, 0),
        ]
    )


def _sides(atoms: Iterable[Atom]) -> list[tuple[Expr, Expr, Expr]]:
    """Each product as a multiplier, a factor and itself, both ways round."""
    products = [atom for atom in atoms if atom.kind == "mul"]
    return [(a.operands[at], a.operands[1 - at], a.expr) for a in products for at in (0, 1)]


class _CaseSplitter:
    def __init__(self, conditions: Sequence[Condition], facts: Sequence[Condition]) -> None:
        whole = all_of(conditions)
        whole = all_of([whole, *relevant(facts, whole.atoms)])
        definitions = close(whole.atoms)
        self.atoms = list(definitions)
        self.sides = _sides(self.atoms)
        laws = (
            _ordered_alike(a, b, factor, a_times, b_times)
            for (a, factor, a_times), (b, other, b_times) in combinations(self.sides, 2)
            if factor == other
        )
        # A size may be 0, and refining would find that out for one other factor at a time.
        zeros = (
            any_of([less(0, factor), equal(product, 0)])
            for _, factor, product in self.sides
            if lower_bound(factor) == 0
        )
        self.goal = all_of([whole, *zeros, *definitions.values(), *laws])
        self.space = Space(self.atoms)
        self.refinements = _REFINEMENTS
        self.parsed: dict[Condition, isl.BasicSet] = {}

    def solve(
        self, known: isl.BasicSet | None, goal: Condition, choices: list[Condition]
    ) -> tuple[isl.BasicSet, Solution] | None:
        if goal == FALSE:
            return None
        choices = [part for part in goal.conjuncts if part.kind == "any"] + choices
        plain = all_of(part for part in goal.conjuncts if part.kind != "any")
        if plain not in self.parsed:
            self.parsed[plain] = isl.BasicSet(self.space.encode(plain).matrix, isl_context())
        known = self.parsed[plain] if known is None else known.intersect(self.parsed[plain])
        if known.is_empty():
            return None
        trial = self.read(known.sample_point())
        broken = next((choice for choice in choices if not trial.satisfies(choice)), None)
        broken = broken or next(self.refine(trial), None)
        if broken is None:
            return known, trial
        rest = [choice for choice in choices if choice is not broken]
        options = broken.parts if broken.kind == "any" else [broken]
        return next(filter(None, (self.solve(known, option, rest) for option in options)), None)

    def read(self, point: isl.Point) -> Solution:
        coordinates = (
            point.get_coordinate_val(isl.dim_type.set, at) for at in range(len(self.atoms))
        )
        return Solution({atom: value.to_python() for atom, value in zip(self.atoms, coordinates)})

    def refine(self, trial: Solution) -> Iterator[Condition]:
        """True laws that rule out the wrong products of `trial`."""
        for multiplier, factor, product in self.sides:
            number = trial[multiplier]
            if self.refinements and trial[product] != number * trial[factor]:
                exact = all_of([equal(multiplier, number), equal(product, factor * number)])
                law = _ordered_alike(multiplier, lift(number), factor, product, factor * number)
                if trial.satisfies(law):
                    law = any_of([exact, less(multiplier, number), less(number, multiplier)])
                self.refinements -= 1
                yield law


def is_possible(conditions: Sequence[Condition], facts: Sequence[Condition]) -> bool:
    """False only if the conditions provably cannot hold together."""
    whole = all_of(conditions)
    goal = presolve(all_of([whole, *relevant(facts, whole.atoms)]))
    if goal in (TRUE, FALSE):
        return goal == TRUE
    search = _CaseSplitter([goal], facts)
    return search.solve(None, search.goal, []) is not None


def find_example(conditions: Sequence[Condition], facts: Sequence[Condition]) -> Solution | None:
    """One with numbers as small as is cheap to get. It may rule out what `is_possible` did not."""
    search = _CaseSplitter(conditions, facts)
    found = search.solve(None, search.goal, [])
    if found is None:
        return None
    goal, best = search.goal, found[1]
    leaves = [atom for atom in search.atoms if atom.kind in ("size", "scalar", "loop", "lane")]
    for atom in sorted(leaves, key=lambda atom: atom.kind in ("loop", "lane")):
        for limit in (0, 1, 2, 4, 8, 64):
            tighter = all_of([goal, at_most(atom.expr, limit), at_most(-limit, atom.expr)])
            search.refinements = _REFINEMENTS
            if found := search.solve(None, tighter, []):
                goal, best = tighter, found[1]
                break
    return best
