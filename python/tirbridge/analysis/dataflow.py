"""Compares two orders of the statements that use one buffer, by the write that each read sees."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import count

import islpy as isl
from mlir import ir

from tirbridge.analysis.accesses import Access, describe_element
from tirbridge.analysis.boxes import IN, OUT, SET
from tirbridge.analysis.isl_encoding import ConstraintSystem, remembered, to_map, write_matrix
from tirbridge.analysis.regions import union
from tirbridge.analysis.untile import Dimension
from tirbridge.ir.locations import quote


@dataclass
class Statement:
    """The reads or the writes of one buffer by a loop nest, or by the block."""

    name: str
    time: list[int | None]
    """Its place in the order of the run. Each gap takes the next coordinate of an instance."""
    relation: isl.Map
    is_write: bool
    accesses: Sequence[Access] = ()
    axes: Sequence[Dimension] = ()
    skipped: int | None = None
    """For the block, how many coordinates come before its iterators."""


def effects_of(
    group: Sequence[Access], may: list[isl.Map], must: list[isl.Map]
) -> Iterator[tuple[bool, isl.Map]]:
    """The reads and writes of a statement. To perhaps write is to read and write back."""
    inputs = [relation for access, relation in zip(group, may) if not access.is_write]
    if must:
        outputs = union(relation for access, relation in zip(group, may) if access.is_write)
        inputs.append(outputs - union(must))
        yield True, outputs
    yield False, union(inputs)


def compare_last_writers(
    buffer: ir.Value,
    old: list[Statement],
    new: list[Statement],
    name_instance: Callable[[Statement, list[int], list[int]], str],
) -> str | None:
    """A read that would see another write, in words. An instance is named from its coordinates
    and its element."""
    before, after = _last_writers(old), _last_writers(new)
    changed = after.subtract(before)
    if changed.is_empty() and not before.is_single_valued():
        changed = _ambiguous(before)
    if changed.is_empty():
        return None

    first = min(_maps(changed), key=lambda each: "end" in str(each.get_space()))
    case = smallest(first.wrap()).unwrap()
    read = case.domain().unwrap()
    element, statements = coordinates(read.range()), {each.name: each for each in old}
    marks: list[tuple[ir.Location, str]] = []

    def name(instance: isl.Set) -> str:
        statement = statements[instance.get_tuple_name()]
        verb = "write" if statement.is_write else "read"
        matching = [a for a in statement.accesses if a.is_write == statement.is_write]
        marks.extend((access.op.location, verb) for access in matching[-1:])
        if not statement.accesses:
            return "the value from before" if statement.is_write else "the result"
        text = name_instance(statement, coordinates(instance), element)
        return f"what {text} writes" if statement.is_write else text

    reader, gets = name(read.domain()), name(case.range())
    text = f"{reader} would see in {describe_element(buffer, element)} {gets}"
    for former in _maps(before.intersect_domain(case.domain()).subtract(case))[:1]:
        text += f", instead of {name(former.range())}"
    return text + quote(marks)


@remembered
def _function(inputs: int, results: tuple[int | None, ...], first: int = 0) -> isl.Map:
    """Each gap in `results` takes the next input, starting from `first`."""
    rows, columns = [], count(1 + first)
    for at, result in enumerate(results, 1 + inputs):
        row = [0] * (1 + len(results) + inputs) + [result or 0]
        row[at] = -1
        if result is None:
            row[next(columns)] = 1
        rows.append(row)
    return to_map(ConstraintSystem(write_matrix(rows, inputs + len(results)), ()).to_set(), inputs)


def _last_writers(statements: list[Statement]) -> isl.UnionMap:
    """From each read and its element to the write that it sees."""
    length = max(len(statement.time) for statement in statements)
    times, identities = [], []
    accesses: dict[bool, isl.UnionMap] = {}
    for each in statements:
        rank, skipped = each.relation.dim(IN), each.skipped or 0
        time = _function(rank, (*each.time, *[0] * (length - len(each.time))))
        times.append(time.set_tuple_name(IN, each.name))
        same = _function(rank, (None,) * (rank - skipped), skipped)
        identities.append(same.set_tuple_name(IN, each.name).set_tuple_name(OUT, each.name))
        relation = isl.UnionMap.from_map(each.relation.set_tuple_name(IN, each.name))
        accesses[each.is_write] = accesses.get(each.is_write, relation).union(relation)
    order, identity = (
        reduce(isl.UnionMap.union, map(isl.UnionMap.from_map, maps)) for maps in (times, identities)
    )
    question = isl.UnionAccessInfo.from_sink(accesses[False]).set_must_source(accesses[True])
    flow = question.set_schedule_map(order).compute_flow().get_full_must_dependence()
    elements = accesses[True].range().universe().identity()
    return flow.reverse().apply_domain(identity.product(elements)).apply_range(identity).coalesce()


def _maps(relations: isl.UnionMap) -> list[isl.Map]:
    found: list[isl.Map] = []
    relations.foreach_map(found.append)
    return sorted((each for each in found if not each.is_empty()), key=lambda m: str(m.get_space()))


def _ambiguous(writers: isl.UnionMap) -> isl.UnionMap:
    """The part of `writers` where one read has several."""
    rivals = writers.reverse().apply_range(writers)
    rivals = rivals.subtract(rivals.domain().identity())
    return writers.apply_range(rivals).intersect(writers)


def smallest(points: isl.Set) -> isl.Set:
    """One of `points`, with one value for each parameter."""
    parameters = isl.Set.from_point(points.params().sample_point())
    return points.intersect_params(parameters).lexmin()


def coordinates(points: isl.Set) -> list[int]:
    point = points.sample_point()
    return [point.get_coordinate_val(SET, at).to_python() for at in range(points.dim(SET))]
