"""Pairs of accesses that touch one element, and how to tell a user about them."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count

from mlir import ir

from tirbridge.analysis.accesses import (
    Access,
    Analysis,
    Site,
    describe_element,
    home_of,
    name_buffer,
)
from tirbridge.analysis.expr import (
    FALSE,
    TRUE,
    Atom,
    Condition,
    Expr,
    all_equal,
    all_of,
    any_of,
    equal,
    precedes,
)
from tirbridge.analysis.hulls import AccessGroup, Hull
from tirbridge.analysis.intervals import find_determined
from tirbridge.analysis.reader import LOOPS
from tirbridge.analysis.reductions import commute, find_updates
from tirbridge.analysis.solver import Solution, find_example, is_possible
from tirbridge.analysis.thread_bindings import tag_of
from tirbridge.ir.locations import quote
from tirbridge.ir.structure import collect

_tags = count()


class Instance:
    """One run of an access during one run of `frame`, with variables of its own."""

    def __init__(self, access: Access, frame: Site, tag: int | None = None) -> None:
        """Instances with one `tag` run in the same iterations of the loops that they share."""
        self.access = access
        self.frame = frame
        self._tag = next(_tags) if tag is None else tag
        self._copies: dict[Atom, Expr | None] = {}

    def _copy(self, atom: Atom) -> Expr | None:
        if atom not in self._copies:
            varies = atom.kind in ("loop", "lane", "data") and not self.frame.is_fixed(atom)
            own = Atom(atom.kind, (), (atom.key, self._tag), atom.source, atom.name)
            self._copies[atom] = own.expr if varies else None
        return self._copies[atom]

    def meeting(self, other: "Instance") -> "Instance":
        """This run, with the variables of `other` for the loops that must agree if the two meet.

        Most relations between the two are then false by their form.
        """
        a, b = self.access, other.access
        if a.indices != b.indices:
            return self
        twin = Instance(a, self.frame, self._tag)
        for atom in find_determined(a.indices, (a.site.bounds, b.site.bounds), self._is_fixed):
            if not atom.operands:
                twin._copies[atom] = other._copy(atom)
        return twin if twin._copies else self

    def _is_fixed(self, atom: Atom) -> bool:
        return not any(map(self._copy, atom.atoms))

    def at(self, exprs: Sequence[Expr]) -> list[Expr]:
        """The values that `exprs` have in this run."""
        return [expr.replace(self._copy) for expr in exprs]

    def counters(self, loops: Sequence[ir.OpView]) -> list[Expr]:
        return self.at(self.access.analysis.variables(loops))

    @cached_property
    def indices(self) -> list[Expr]:
        return self.at(self.access.indices)

    @cached_property
    def runs(self) -> Condition:
        conditions, depth = self.access.site.conditions, len(self.frame.bodies)
        depth *= self.access.site.lies_in(self.frame)
        return all_of([*conditions[:depth], all_of(conditions[depth:]).replace(self._copy)])

    def meets(self, other: "Instance") -> Condition:
        """Both touch the same element of the same allocation."""
        analysis = self.access.analysis
        home, pair = analysis.site(home_of(self.access.buffer)), (self.access, other.access)
        is_fresh = not any(each.footprint and each.footprint.is_ambiguous for each in pair)
        around = home.loops if is_fresh and all(each.site.lies_in(home) for each in pair) else ()
        return all_equal(
            self.indices + self.counters(around), other.indices + other.counters(around)
        )

    def precedes(self, other: "Instance") -> Condition:
        a, b = self.access, other.access
        loops = a.site.shared_loops(b.site)
        mine, theirs = self.counters(loops), other.counters(loops)
        may_tie = isinstance(a, Hull) or isinstance(b, Hull) or a.position < b.position
        ties = [all_equal(mine, theirs)] if may_tie else []
        return any_of([*ties, precedes(mine, theirs)])

    def describe(self, solution: Solution) -> str:
        site = self.access.site
        loops = site.loops[len(self.frame.loops) :] or site.loops
        text = ", ".join(f"{each}={solution[each]}" for each in self.counters(loops))
        block = f"block `{site.block.block_name.value}`" if site.block else "the statement"
        return f"iteration {text}" if loops else block


def _verb(access: Access) -> str:
    return "write" if access.is_write else "read"


@dataclass
class Conflict:
    """`later` may touch an element that `earlier` touched, and one of them writes it."""

    earlier: Instance
    later: Instance
    conditions: list[Condition]

    @cached_property
    def example(self) -> Solution | None:
        return find_example(self.conditions, self.later.access.analysis.facts)

    def __str__(self) -> str:
        example, later, earlier = self.example, self.later, self.earlier
        if example is None:
            return f"two accesses to `{name_buffer(later.access.buffer)}` were not proved apart"
        element = describe_element(later.access.buffer, [example[i] for i in later.indices])
        first, second = earlier.describe(example), later.describe(example)
        blocks = later.access.site.block, earlier.access.site.block
        if all(blocks) and blocks[0] != blocks[1]:
            second, first = (
                text if text.startswith("block") else f"{text} of `{block.block_name.value}`"
                for text, block in zip((second, first), blocks)
                if block
            )
        verb = f"{_verb(later.access)}s" if example.is_real else f"may {_verb(later.access)}"
        text = f"{second} {verb} {element}, which {first} {_verb(earlier.access)}s"
        text += describe_inputs(example)
        if not example.is_real:
            text += "; if the data rules that out, pass unchecked=True"
        marks = [(each.access.op.location, _verb(each.access)) for each in (earlier, later)]
        return text + quote(marks)


def describe_inputs(solution: Solution) -> str:
    inputs = [f"{a}={n}" for a, n in solution.values.items() if a.kind in ("size", "scalar")]
    return f" (with {', '.join(inputs)})" if inputs else ""


Relation = Callable[[Instance, Instance], Condition]


class _Suspects:
    """Narrows down the pairs to ask about, which would otherwise grow as a square."""

    def __init__(
        self, earlier: list[Access], later: list[Access], frame: Site, relation: Relation
    ) -> None:
        self._frame, self._relation = frame, relation
        self._order = {access: at for at, access in enumerate(earlier)}
        sources: dict[tuple[ir.Value, bool], list[Access]] = defaultdict(list)
        sinks: dict[tuple[ir.Value, bool], list[Access]] = defaultdict(list)
        for groups, accesses in ((sources, earlier), (sinks, later)):
            for access in accesses:
                groups[access.buffer, access.is_write].append(access)
        self._sources = {key: AccessGroup(each) for key, each in sources.items()}
        self._sinks = {key: AccessGroup(each) for key, each in sinks.items()}
        self._answers: dict[tuple[AccessGroup, AccessGroup], bool] = {}

    def _may_conflict(self, first: Access, second: Access) -> bool:
        source, sink = Instance(first, self._frame), Instance(second, self._frame)
        conditions = [source.meets(sink), source.runs, sink.runs, self._relation(source, sink)]
        return is_possible(conditions, first.analysis.facts)

    def _is_cleared(self, sources: AccessGroup, sink: Access) -> bool:
        """Whether a group that holds `sink` has no conflict with any of `sources`."""
        group = self._sinks[sink.buffer, sink.is_write]
        while group.halves:
            if (sources, group) not in self._answers:
                self._answers[sources, group] = self._may_conflict(sources.hull, group.hull)
            if not self._answers[sources, group]:
                return True
            group = next(half for half in group.halves if sink in half.members)
        return False

    def find(self, sink: Access) -> list[Access]:
        """The earlier accesses that may conflict with `sink`, in their order."""
        found: list[Access] = []
        for is_write in (True, False) if sink.is_write else (True,):
            sources = self._sources.get((sink.buffer, is_write))
            if sources is not None and not self._is_cleared(sources, sink):
                found += sources.search(lambda group: self._may_conflict(group.hull, sink))
        return sorted(found, key=self._order.__getitem__)


def find_conflicts(
    earlier: list[Access],
    later: list[Access],
    frame: Site,
    relation: Relation = Instance.precedes,
    reducers: Mapping[ir.OpView, str] | None = None,
    necessary: Relation | None = None,
) -> Iterator[Conflict]:
    """The conflicts, in one run of `frame`, between instances that stand in `relation`.

    Accesses of one block with equal `reducers` do not conflict over its reduce iterators.
    `necessary` holds wherever `relation` does, and looks only at loops around all the accesses.
    With it, whole groups of accesses are cleared at once.
    """
    reducers = reducers or {}
    tags = next(_tags), next(_tags)
    sources = {access: Instance(access, frame, tags[0]) for access in earlier}
    if relation is Instance.precedes:
        necessary = relation
    suspects = _Suspects(list(sources), later, frame, necessary or (lambda *_: TRUE))
    cleared: set[object] = set()
    # Reads first: "reads what another writes" explains more than "writes what another writes".
    for b in sorted(later, key=lambda access: access.is_write):
        sink = Instance(b, frame, tags[1])
        for a in suspects.find(b):
            source = sources[a]
            licensed = a.op in reducers and reducers[a.op] == reducers.get(b.op)
            twin = sink.meeting(source)
            if licensed and _in_other_reductions(source, twin) == FALSE:
                continue
            related = relation(source, twin)
            question = (a.buffer, a.site, a.indices, b.site, b.indices, licensed, related)
            if related == FALSE or question in cleared:
                continue
            # An example needs the variables of both.
            for run in dict.fromkeys([twin, sink]):
                conditions = [source.meets(run), source.runs, run.runs]
                conditions.append(related if run is twin else relation(source, run))
                if licensed:
                    conditions.append(_in_other_reductions(source, run))
                if not is_possible(conditions, a.analysis.facts):
                    cleared.add(question)
                    break
            else:
                yield Conflict(source, sink, conditions)


def _in_other_reductions(source: Instance, sink: Instance) -> Condition:
    block, other = source.access.site.block, sink.access.site.block
    if block is None or other is None or block != other:
        return TRUE
    spatial = source.access.analysis.iterators(block, "spatial", "opaque")
    return ~all_equal(source.at(spatial), sink.at(spatial))


def find_races(analysis: Analysis, loop: ir.OpView, accesses: list[Access]) -> Iterator[Conflict]:
    """The conflicts among `accesses` between different iterations of `loop`."""
    body = analysis.inside(loop)
    shared = [a for a in accesses if not analysis.site(home_of(a.buffer)).lies_in(body)]

    def is_earlier(source: Instance, sink: Instance) -> Condition:
        return precedes(source.counters([loop]), sink.counters([loop]))

    def is_race(source: Instance, sink: Instance) -> Condition:
        return FALSE if commute(source.access, sink.access) else is_earlier(source, sink)

    sums = find_shared_sums(analysis, loop)
    return find_conflicts(shared, shared, analysis.site_of(loop), is_race, sums, is_earlier)


def find_shared_sums(analysis: Analysis, loop: ir.OpView) -> dict[ir.OpView, str]:
    """The accesses to the results of reductions that the threads of `loop` do together."""
    if not tag_of(loop).startswith("threadIdx"):
        return {}
    (counter,), start = analysis.variable(loop).terms, analysis.reader.bounds(loop)[0]
    kernel = next(filter(tag_of, analysis.inside(loop).loops))
    found: dict[ir.OpView, str] = {}
    for block in collect(loop, "tir.block"):
        if not any(counter in each.atoms for each in analysis.iterators(block, "reduce")):
            continue
        updates, body = find_updates(analysis, block), analysis.inside(block)
        if not isinstance(updates, list) or collect(block, "tir.block", *LOOPS) != [block]:
            continue
        stores = [analysis.accesses_in(update.store)[0] for update in updates]
        spatial = analysis.iterators(block, "spatial", "opaque")
        spatial += [index for store in stores for index in store.indices]
        starts = analysis.accesses_in(block.init) if block.init else []
        # The total is stored even if no term passes its test, so the element must be the block's.
        owned = [
            start.buffer
            for start in starts
            if start.is_write and start.site.bodies[-2] == body.body
        ]
        if any(store.site is not body and store.buffer not in owned for store in stores):
            continue
        # Nor may a thread choose the range of a loop that picks the element.
        varying = {counter}
        for each in (r for inner in body.loops for r in analysis.ranges(inner)):
            if not varying.isdisjoint(each.condition.atoms):
                varying.update(each.variable.atoms)
        if any(not varying.isdisjoint(each.atoms) for each in spatial):
            continue
        is_late = [*body.conditions, analysis.init_condition(block), ~equal(counter.expr, start)]
        if starts and is_possible(is_late, analysis.facts):
            continue
        if not any(find_conflicts(stores, starts, analysis.site_of(kernel))):
            found |= {access.op: "sum" for access in analysis.accesses_in(block)}
    return found


def find_interference(
    source: Access, sink: Access, moved: list[Access], towards_sink: bool, frame: Site
) -> Conflict | None:
    """What stops `moved` going from a write to a read of that element, or the other way.

    `moved` runs with `source` if `towards_sink`, and otherwise with `sink`. It is stopped by any
    other access that runs between the two and conflicts with it.
    """
    analysis = source.analysis
    write, read = Instance(source, frame), Instance(sink, frame)
    pair = [write.meets(read), write.runs, read.runs]
    carrier = write if towards_sink else read
    for access in moved:
        passenger = Instance(access, frame, carrier._tag)
        for other in analysis.accesses_to(access.buffer):
            if not (access.is_write or other.is_write) or not other.site.lies_in(frame):
                continue
            between = Instance(other, frame)
            conditions = [passenger.meets(between), *pair, passenger.runs, between.runs]
            conditions += [write.precedes(between), between.precedes(read)]
            if other in moved and not towards_sink:
                loops = sink.site.loops
                conditions.append(~all_equal(between.counters(loops), read.counters(loops)))
            if is_possible(conditions, analysis.facts):
                order = (passenger, between) if towards_sink else (between, passenger)
                return Conflict(*order, conditions)
    return None
