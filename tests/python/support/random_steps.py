"""Draws schedule steps, and checks that those refused change nothing."""

import math
import re

import tirbridge as tb
from support.scheduling import current_text

MOST_INSTANCES = 8000
THREADS = {"blockIdx.x": 2, "blockIdx.y": 3, "threadIdx.x": 4, "threadIdx.y": 2, "vthread.x": 2}
STEPS = {}


def step(weight, suits=lambda sch, block: True):
    """`suits` says which blocks are worth most of the tries. Weight 0 is for GPUs only."""

    def add(function):
        STEPS[function] = weight, suits
        return function

    return add


def all_blocks(sch, scope="root"):
    children = sch.get_child_blocks(scope)
    return [block for child in children for block in (child, *all_blocks(sch, child))]


def reduces(sch, block):
    return any(iterator.kind == "reduce" for iterator in sch.get(block).iterators)


def a_loop(rng, sch, block):
    return rng.choice(sch.get_loops(block) or [None])


def a_buffer(rng, sch, block, side):
    return rng.randrange(max(len(getattr(sch.get(block), side)), 1))


@step(5)
def split(rng, sch, block):
    size = rng.choice([1, 2, 2, 3, 4, 4, 5])
    factors = rng.choice([[None, size]] * 3 + [[size, None], [None, 2, size], [size, 4]])
    sch.split(a_loop(rng, sch, block), factors)


@step(2)
def fuse(rng, sch, block):
    loops = sch.get_loops(block)
    start = rng.randrange(max(len(loops) - 1, 1))
    sch.fuse(*loops[start : start + rng.choice([2, 2, 3])])


@step(4)
def reorder(rng, sch, block):
    loops = sch.get_loops(block)
    sch.reorder(*rng.sample(loops, min(len(loops), rng.choice([2, 2, 3, 4]))))


@step(2)
def parallel(rng, sch, block):
    sch.parallel(a_loop(rng, sch, block))


@step(2)
def vectorize(rng, sch, block):
    sch.vectorize(rng.choice([a_loop(rng, sch, block), *sch.get_loops(block)[-1:]]))


@step(1)
def unroll(rng, sch, block):
    sch.unroll(rng.choice(sch.get_loops(block)[-2:] or [None]))


def all_or_nothing(sch, steps):
    steps(sch.copy())
    steps(sch)


def split_and_bind(sch, loop, tag):
    """Each tag has one extent here, so that the loops of a kernel agree."""
    outer, inner = sch.split(loop, [None, THREADS[tag]])
    sch.bind(inner, tag)
    return outer


def is_threaded(sch, block):
    return any("threadIdx" in str(sch.get(loop).thread) for loop in sch.get_loops(block))


@step(0)
def bind(rng, sch, block):
    tag, loop = rng.choice([*THREADS, "threadIdx.x", "threadIdx.x"]), a_loop(rng, sch, block)
    if rng.random() < 0.3:
        sch.bind(loop, tag)
    else:
        all_or_nothing(sch, lambda sch: split_and_bind(sch, loop, tag))


@step(0)
def make_kernel(rng, sch, block):
    loop, tag = rng.choice(sch.get_loops(block)[:1] or [None]), rng.choice(list(THREADS)[2:])
    all_or_nothing(sch, lambda sch: sch.bind(split_and_bind(sch, loop, tag), "blockIdx.x"))


@step(0, is_threaded)
def fetch_together(rng, sch, block):
    buffer, loop = a_buffer(rng, sch, block, "reads"), a_loop(rng, sch, block)
    tag, lanes = rng.choice(list(THREADS)[2:4]), rng.choice([1, 2, 4])

    def steps(sch):
        stage = sch.cache_read(block, buffer, "shared")
        sch.compute_at(stage, loop, preserve_unit_loops=True)
        loops = sch.get_loops(stage)
        rest, inner = sch.split(sch.fuse(*loops[loops.index(loop) + 1 :]), [None, lanes])
        sch.vectorize(inner)
        split_and_bind(sch, rest, tag)

    all_or_nothing(sch, steps)


def pipeline_fetches(rng, sch):
    """Last, since a later step could change the number of statements that have a stage."""
    for block in all_blocks(sch):
        loops = [each for each in sch.get_loops(block) if len(sch.get_child_blocks(each)) > 1]
        if "_shared" not in sch.get(block).name or not loops or rng.random() < 0.3:
            continue
        loop = sch.get(loops[-1])
        is_first_of_two = sch.get_child_blocks(loops[-1])[-2::-1] == [block]
        if is_first_of_two and loop.kind == "serial" and not loop.annotations:
            sch.annotate(loops[-1], "software_pipeline_stage", [0, rng.randint(1, 2)])
            sch.annotate(loops[-1], "software_pipeline_async_stages", [0])


def a_nest(rng, sch, block):
    loops = sch.get_loops(block)
    start = rng.randrange(max(len(loops) - 1, 1))
    return loops[start : start + rng.choice([2, 2, 3])]


def shares_a_loop(sch, block):
    return any(len(sch.get_child_blocks(loop)) > 1 for loop in sch.get_loops(block))


@step(0.7)
def loop_partition(rng, sch, block):
    sizes = [rng.randrange(4), None, rng.randrange(3)]
    outer = sch.get(loops[0]).name if (loops := sch.get_loops(block)) else 1
    sch.loop_partition(a_loop(rng, sch, block), rng.choice([sizes, sizes[1:], [outer, 1]]))


@step(0.7)
def skew(rng, sch, block):
    loops = a_nest(rng, sch, block) or [None]
    sch.skew(loops[-1], loops[0], rng.choice([1, 1, 2, -1]))


@step(0.7)
def tile(rng, sch, block):
    loops = a_nest(rng, sch, block)
    sch.tile(loops, [rng.choice([1, 2, 3, 4]) for _ in loops])


@step(0.7)
def transform_loops(rng, sch, block):
    maps = [lambda i, j: (i + j, j), lambda i, j: (-i, j), lambda i, j: (2 * i + j, 1 + i)]
    sch.transform_loops(a_nest(rng, sch, block)[:2], rng.choice(maps))


@step(0.4)
def rectangularize(rng, sch, block):
    loops = a_nest(rng, sch, block) or [None]
    sch.rectangularize(loops[-1], loops[0])


@step(0.7)
def reschedule(rng, sch, block):
    loop, times = a_loop(rng, sch, block), []
    form = rng.choice(["{a} // 2, {b}", "{b}, {c}", "{c}, {a}", "({a} + {b} + {c}) // 3", "-{a}"])
    for at, each in enumerate(sch.get_child_blocks(loop)):
        loops = sch.get_loops(each)
        names = [f"i{n}" for n in range(len(loops) - loops.index(loop))]
        time = form.format(a=names[0], b=names[-1], c=at)
        times.append(f"{sch.get(each).name}[{', '.join(names)}] -> [{time}]")
    sch.reschedule(loop, f"{{ {'; '.join(times)} }}")


@step(1, shares_a_loop)
def fission(rng, sch, block):
    loop = a_loop(rng, sch, block)
    blocks = sch.get_child_blocks(loop)
    others = [each for each in blocks if each != block]
    sch.fission(loop, rng.choice([None, None, [others, [block]], [[block], others]]))


@step(0.7, tb.Schedule.get_consumers)
def merge(rng, sch, block):
    other, at = rng.choice(sch.get_consumers(block) or [block]), rng.choice([0, 0, 1])
    loops = [(sch.get_loops(each)[at:] or [None])[0] for each in (block, other)]
    sch.merge(*loops, shifts=rng.choice([None, [0, 1], [0, 2], [1, 0], [0, 0]]))


@step(0.4, shares_a_loop)
def expand_scratch(rng, sch, block):
    sch.expand_scratch(block, 0, a_loop(rng, sch, block))


@step(1, tb.Schedule.get_consumers)
def rolling_buffer(rng, sch, block):
    loop = a_loop(rng, sch, rng.choice(sch.get_consumers(block) or [block]))

    def steps(sch):
        if not shares_a_loop(sch, block):
            sch.compute_at(block, loop)
        sch.rolling_buffer(block, 0)

    all_or_nothing(sch, steps)


@step(0.3)
def read_at(rng, sch, block):
    sch.read_at(a_loop(rng, sch, block), block, rng.randrange(2), "global")


@step(0.3)
def write_at(rng, sch, block):
    sch.write_at(a_loop(rng, sch, block), block, 0, "global")


@step(0.3)
def cache_inplace(rng, sch, block):
    sch.cache_inplace(block, rng.choice(sch.get(block).writes or [0]), "global")


@step(0.3)
def reindex_cache(rng, sch, block):
    iterators = sch.get(block).iterators
    order = [at for at, each in enumerate(iterators) if each.kind != "reduce" or rng.random() < 0.5]
    rng.shuffle(order)
    stage = rng.choice([sch.reindex_cache_read, sch.reindex_cache_write])
    stage(block, 0, "global", lambda *indices: [indices[at] for at in order])


@step(0.2)
def cache_index(rng, sch, block):
    sch.cache_index(block, "global")


@step(0.2)
def decompose_padding(rng, sch, block):
    sch.decompose_padding(block, a_loop(rng, sch, block))


@step(0.2)
def pad_stages(rng, sch, block):
    sch.pad_stages([a_loop(rng, sch, block)], rng.choice([2, 3, 4]))


@step(0.3)
def add_unit_loop(rng, sch, block):
    sch.add_unit_loop(rng.choice([block, *sch.get_loops(block)]))


@step(0.7)
def version(rng, sch, block):
    blocks = [block, *sch.get_consumers(block)[: rng.randrange(3)]]
    extents = " ".join(str(each.extent) for each in sch.get(block).iterators)
    size = rng.choice(re.findall(r"\b[a-z]\b", extents) or ["n"])
    sch.version(blocks, size, sorted(rng.sample(range(7), rng.choice([1, 1, 2]))))


@step(2)
def cache_read(rng, sch, block):
    consumers = rng.sample(all_blocks(sch), 1) + [block] if rng.random() < 0.15 else None  # noqa: RUF005
    scope = rng.choice(["global", "shared", "shared", "local"])
    sch.cache_read(block, a_buffer(rng, sch, block, "reads"), scope, consumers)


@step(2)
def cache_write(rng, sch, block):
    consumers = sch.get_consumers(block)[:1] if rng.random() < 0.15 else None
    scope = rng.choice(["global", "local"])
    sch.cache_write(block, a_buffer(rng, sch, block, "writes"), scope, consumers)


@step(1)
def reindex(rng, sch, block):
    side = rng.choice(["read", "write"])
    sch.reindex(block, (side, a_buffer(rng, sch, block, side + "s")))


@step(1.5)
def cache_expression(rng, sch, block):
    buffers = [a_buffer(rng, sch, block, "reads") for _ in range(rng.choice([1, 1, 2]))]
    sch.cache_expression(block, buffers, rng.choice(["global", "global", "local"]))


@step(5, tb.Schedule.get_producers)
def compute_at(rng, sch, block):
    producer = rng.choice(sch.get_producers(block) or [block])
    sch.compute_at(producer, a_loop(rng, sch, block), rng.random() < 0.3, rng.choice([-1, -2]))


@step(5, tb.Schedule.get_consumers)
def reverse_compute_at(rng, sch, block):
    consumer, loop = rng.choice(sch.get_consumers(block) or [block]), a_loop(rng, sch, block)
    sch.reverse_compute_at(consumer, loop, rng.random() < 0.3, rng.choice([-1, -2]))


@step(2, tb.Schedule.get_consumers)
def compute_inline(rng, sch, block):
    sch.compute_inline(block)


@step(2, tb.Schedule.get_producers)
def reverse_compute_inline(rng, sch, block):
    sch.reverse_compute_inline(block)


@step(2.5, reduces)
def decompose_reduction(rng, sch, block):
    sch.decompose_reduction(block, a_loop(rng, sch, block))


@step(2.5, reduces)
def rfactor(rng, sch, block):
    sch.rfactor(rng.choice(sch.get_loops(block)[-2:] or [None]), rng.choice([0, 1, -1]))


@step(0.3, reduces)
def shift_operand(rng, sch, block):
    sch.shift_operand(block, a_buffer(rng, sch, block, "reads"))


@step(1.5)
def pad_einsum(rng, sch, block):
    sch.pad_einsum(block, [rng.choice([1, 1, 3, 4]) for _ in sch.get(block).iterators])


@step(1.5)
def blockize(rng, sch, block):
    neighbours = [block, *sch.get_consumers(block)[:1]]
    sch.blockize(neighbours if rng.random() < 0.2 else a_loop(rng, sch, block), rng.random() < 0.5)


@step(1.5)
def set_scope(rng, sch, block):
    sch.set_scope(block, 0, rng.choice(["global", "local", "shared"]))


@step(0.7)
def storage_align(rng, sch, block):
    sch.storage_align(block, 0, 0, rng.choice([2, 8]), rng.randint(0, 3))


def a_map(rng, rank):
    """Injective, though some leave gaps."""
    order, at, size = rng.sample(range(rank), rank), rng.randrange(rank), rng.choice([2, 3, 4])
    other, kind = order[0], rng.randrange(7)

    def mapping(*indices):
        if not indices:
            return [0]
        x, y = indices[at], indices[other] if other != at else 0
        parts = [
            (x,),
            (x // size, x % size),
            (x % size, x // size),
            ((x + 1) // size, (x + 1) % size),
            (x + y,),
            (x // size, (x + y) % size),
            (x // size, size - 1 - x % size),
        ][kind]
        return [parts[0] if axis == at else indices[axis] for axis in order] + [*parts[1:]]

    return mapping


def a_layout_target(rng, sch, block):
    """The name of a buffer of the block, and its rank."""
    info = sch.get(block)
    name = rng.choice([*info.reads, *info.writes] or ["none"])
    access = re.search(rf"\b{name}\[.*", sch.func.script().partition("):\n")[2])
    depth, commas = 0, 0
    for letter in access[0][len(name) :] if access else "":
        depth += (letter in "[(") - (letter in "])")
        commas += letter == "," and depth == 1
        if depth == 0:
            break
    return name, commas + 1


@step(2)
def transform_layout(rng, sch, block):
    name, rank = a_layout_target(rng, sch, block)
    pad_value = rng.choice([None, 0, -2, -2, lambda *indices: indices[0] - indices[-1]])
    sch.transform_layout(block, name, a_map(rng, rank), pad_value)


@step(0.5)
def set_axis_separator(rng, sch, block):
    name, rank = a_layout_target(rng, sch, block)
    sch.set_axis_separator(block, name, [at for at in range(1, rank) if rng.random() < 0.6])


@step(2)
def transform_block_layout(rng, sch, block):
    extents = [iterator.extent for iterator in sch.get(block).iterators]
    if not extents or not isinstance(size := extents[-1], int) or rng.random() < 0.5:
        sch.transform_block_layout(block, a_map(rng, max(len(extents), 1)))
        return
    choices = [
        lambda *rest, last: (size - 1 - last, *rest),
        lambda *rest, last: (*rest, (last + 1) % size),
        lambda *rest, last: (*rest[:-1], sum(rest[-1:]) * size + last),
    ]
    sch.transform_block_layout(block, rng.choice(choices))


@step(0.3)
def fold_views(rng, sch, block):
    sch.fold_views(rng.choice([block, "root"]))


@step(0.3)
def unflatten(rng, sch, block):
    sch.unflatten(rng.choice([block, "root", "root"]))


OF_CLASSIC_LOOPS = (
    *(loop_partition, skew, tile, transform_loops, rectangularize, reschedule),
    *(fission, merge, expand_scratch, rolling_buffer, reorder, rfactor),
)
AROUND_INITS = (split, fuse, rfactor, cache_read, compute_at, reverse_compute_at)
"""The steps that together change which loops count as those of a reduction."""


def count_instances(sch, scope):
    """Roughly, since recomputing can make a program too slow to interpret."""
    total = 1
    for block in sch.get_child_blocks(scope):
        extents = [sch.get(loop).extent for loop in sch.get_loops(block)]
        count = math.prod(each if isinstance(each, int) else 3 for each in extents)
        total += count * count_instances(sch, block)
    return total


def take_steps(rng, sch, tally, target="cpu", favourites=()):
    for _ in take_each_step(rng, sch, tally, target, favourites):
        pass


def take_each_step(rng, sch, tally, target, favourites):
    """Yields after each step that is accepted."""
    weights = [
        10 if take in favourites else weight or 6 * (target != "cpu")
        for take, (weight, _) in STEPS.items()
    ]
    for _ in range(rng.randint(4, 16)):
        (take,) = rng.choices(list(STEPS), weights)
        blocks, text = all_blocks(sch), current_text(sch)
        if not blocks or count_instances(sch, "root") > MOST_INSTANCES:
            return
        suitable = [block for block in blocks if STEPS[take][1](sch, block)]
        try:
            take(rng, sch, rng.choice(suitable * 5 + blocks))
        except tb.ScheduleError as error:
            assert current_text(sch) == text
            assert "would not be valid" not in str(error) and "is gone" not in str(error), error
            tally[take.__name__, "refused"] += 1
        else:
            tally[take.__name__, "accepted"] += 1
            yield
