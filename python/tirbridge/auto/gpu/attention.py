"""The rule for attention on tensor cores: one kernel, whose scores stay in registers.

A thread block takes a tile of queries, and each of its warps some rows of that. Tiles of the keys
and the values go by in shared memory. The four lanes that hold a row reduce it between them.
"""

from collections.abc import Sequence
from typing import NamedTuple

from tirbridge.auto.chains import Chain, find_chain, is_product, move_last
from tirbridge.auto.gpu.device import VECTOR_BYTES, Gpu
from tirbridge.auto.gpu.fragments import lay_out, split_load, split_over_lanes
from tirbridge.auto.gpu.launches import kernel_rule
from tirbridge.auto.gpu.planner import find_wgmma
from tirbridge.auto.groups import FusionGroup
from tirbridge.auto.normalize import find_fillers, stage
from tirbridge.auto.protocol import DeclinedError, Outcome, Subject
from tirbridge.intrinsics.cuda import LANES, TILE, name_of_load
from tirbridge.intrinsics.hopper import WARPS, Wgmma
from tirbridge.layout.algebra import positions_in
from tirbridge.schedule.computation import Nest, Use
from tirbridge.schedule.handles import Block, Loop
from tirbridge.tensorize.matching import choose_instruction

_QUAD, _LEAST_QUERIES = 4, 4
# The sums of more features would not fit in the registers of a thread.
_MOST_FEATURES = 256


class AttentionPlan(NamedTuple):
    rows: int
    """The queries of a warp."""
    keys: int
    stages: int
    holds_queries: bool
    """Whether the queries stay in registers, or else are loaded again for each tile."""
    warps: int = WARPS
    uses_wgmma: bool = False

    def __str__(self) -> str:
        return (
            f"{self.warps} warps with {self.rows} queries each, an online softmax over "
            f"{self.keys} keys, and {self.stages} stages in shared memory"
            + ", for wgmma"
            * self.uses_wgmma
        )


def _only(nest: Nest, axes: Sequence[int], taken: Sequence[int] = ()) -> int:
    left = [at for at in axes if at not in taken and nest.axes[at].size > 1]
    if len(left) != 1:
        raise DeclinedError("its products are not plain matmuls for each head")
    return left[0]


def _matrix_axes(chain: Chain, nest: Nest) -> list[int]:
    """The axis of the queries, and then that of the keys or the features if it has one."""
    own = next(axes for each, axes in chain.group.members if each is nest)
    assert chain.query is not None
    shared = [own[at] for at in chain.group.shared]
    has_columns = nest.count(nest.spatial) > nest.count(shared)
    return [own[chain.query], *([_only(nest, nest.spatial, shared)] if has_columns else [])]


def _in_layout_order(nest: Nest, uses: Sequence[Use]) -> list[int]:
    """The axes that have several steps, as the dimensions of `uses` first name them."""
    named = (at for use in uses for each in use.indices for at in positions_in(each))
    return [at for at in dict.fromkeys(named) if nest.axes[at].size > 1]


def _is_flag(nest: Nest) -> bool:
    return not nest.outputs[0].shape


class _AttentionEmitter:
    def __init__(self, device: Gpu, chain: Chain, plan: AttentionPlan, mma: Sequence[str]) -> None:
        self._device, self._sch, self._chain, self._plan = device, device.sch, chain, plan
        self._products = dict(zip((chain.nests[0].block, chain.second.block), mma))
        self._threads = {"threadIdx.y": plan.warps, "threadIdx.x": LANES}
        self._bindings: list[tuple[Loop, str]] = []
        self._loads: dict[Block, tuple[str, bool, str]] = {}

    def _reread(self, *added: Block) -> None:
        blocks = [*(nest.block for nest in self._chain.nests), *added]
        chain = find_chain(list(map(self._device.read, blocks)))
        if chain is None or chain.query is None:
            raise DeclinedError("its stages do not keep their queries apart")
        self._chain = chain

    def _stage_operand(self, block: Block, name: str, axes: Sequence[int]) -> Block:
        """Returns the copy that fills it."""
        nest = self._device.read(block)
        move_last(self._sch, block, next(use for use in nest.inputs if use.name == name), axes)
        self._sch.set_scope(copy := find_fillers(self._sch, block)[name], 0, "shared")
        return copy

    def _stage_queries_and_keys(self) -> list[Block]:
        first = self._chain.nests[0]
        (i, j), k = _matrix_axes(self._chain, first), _only(first, first.reduced)
        padded = []
        if first.axes[k].size % TILE:
            multiples = [TILE if each.axis == k else 1 for each in first.iterators]
            self._sch.pad_einsum(first.block, multiples)
            names, first = {use.name for use in first.inputs}, self._device.read(first.block)
            fillers = find_fillers(self._sch, first.block)
            padded = [fillers[use.name] for use in first.inputs if use.name not in names]
        inputs = stage(self._device, first, (1, 2), {}).operands[1:]
        for copy in padded:
            self._sch.compute_inline(copy)
        queries, keys = sorted(inputs, key=lambda use: j in use.axes)
        return [
            self._stage_operand(first.block, queries.name, [i, k]),
            self._stage_operand(first.block, keys.name, [j, k]),
        ]

    def _stage_values(self) -> Block:
        second = self._device.read(self._chain.second.block)
        (v,), j = second.outputs[0].axes_in(slice(-1, None)), _only(second, second.reduced)
        at = next(at for at, use in enumerate(second.operands) if {j, v} <= use.axes)
        name = stage(self._device, second, (at,), {}).operands[at].name
        copy = self._stage_operand(second.block, name, [j, v])
        self._sch.pad_stages([self._loop_of(each, -1) for each in (copy, second.block)], TILE)
        return copy

    def _loop_of(self, block: Block, dimension: int) -> Loop:
        nest = self._device.read(block)
        (axis,) = nest.outputs[0].axes_in(slice(dimension, dimension + 1 or None))
        return nest.axes[axis].loop

    def _make_tasks(self) -> list[Loop]:
        """Returns the loops over thread blocks."""
        sch, step = self._sch, self._plan.rows * self._plan.warps
        if is_product(last := self._chain.group.root):
            self._reread(sch.cache_write(last.block, last.outputs[0].name, "global"))
        chain, ranks = self._chain, {}
        for nest in chain.nests[:-1]:
            axes, (output,) = _matrix_axes(chain, nest), nest.outputs
            move_last(self._sch, nest.block, output, axes)
            sch.set_scope(nest.block, 0, "warp")
            ranks[nest.block] = len(axes)
        self._reread()
        copies = self._stage_queries_and_keys()
        sch.pad_stages([self._loop_of(b, -n) for b, n in {copies[0]: 2, **ranks}.items()], step)
        assert chain.query is not None
        order = [*(at for at in chain.group.shared if at != chain.query), chain.query]
        members = [(self._device.read(n.block), axes) for n, axes in chain.group.members]
        group = FusionGroup(members[0][0], chain.group.shared, members)
        grid = chain._replace(group=group).share_loops(sch, order, {chain.query: step})
        for copy in (*copies, self._stage_values()):
            sch.compute_at(copy, grid[-1])
        if self._plan.holds_queries:
            self._hold_queries(copies[0], grid[-1])
        return grid

    def _split_rows(self, nest: Nest) -> tuple[Loop, list[Loop]]:
        """Returns the loop over the rows of a warp, and those over the columns and the depth."""
        held = [use for use in nest.outputs + nest.inputs if use.scope in ("warp", "shared")]
        axes = _in_layout_order(nest, held)
        if not axes or len(axes) > 2 + (nest.block in self._products):
            raise DeclinedError(f"its stage `{nest.name}` does not work on a matrix or its rows")
        i, *others = nest.loops(axes)
        warp, rows = self._sch.split(i, [self._plan.warps, self._plan.rows])
        units = [at for at in range(len(nest.axes)) if at not in axes]
        self._sch.reorder(*nest.loops(units), warp, rows, *others)
        self._bindings.append((warp, "threadIdx.y"))
        return rows, others

    def _give_rows_to_quads(self, rows: Loop, inner: Loop | Block) -> None:
        """The first lane of the four that hold a row works on it."""
        sch = self._sch
        group = sch.split(rows, [None, 8])[1]
        member = sch.split(sch.add_unit_loop(inner), [None, _QUAD])
        self._bindings.append((sch.fuse(group, *member), "threadIdx.x"))

    def _reduce_rows(self, nest: Nest) -> None:
        """Each lane reduces its own elements of a row, and then those of the other three."""
        sch, use = self._sch, nest.outputs[0]
        j = nest.axes[_only(nest, nest.reduced)].loop
        parts = sch.rfactor(sch.split(j, [None, _QUAD, 2])[1], len(use.shape))
        own = self._device.read(parts)
        i, member = (own.axes[at].loop for at in own.spatial if own.axes[at].size > 1)
        warp, rows, group = sch.split(i, [self._plan.warps, None, 8])
        sch.reorder(warp, rows, group, member, *own.loops(own.reduced))
        self._bindings += [(warp, "threadIdx.y"), (sch.fuse(group, member), "threadIdx.x")]
        sch.transform_layout(
            parts, ("write", 0), lambda *at: (*at[:-2], at[-2] // 8, at[-2] % 8 * _QUAD + at[-1])
        )
        rows, (member,) = self._split_rows(self._device.read(nest.block))
        self._give_rows_to_quads(rows, member)

    def _load_fragments(self, block: Block, use: Use, operand: str, is_transposed: bool) -> Block:
        copy = self._sch.cache_read(block, use.name, "warp")
        self._loads[copy] = operand, is_transposed, use.dtype
        return copy

    def _hold_queries(self, queries: Block, task: Loop) -> None:
        sch, use = self._sch, self._device.read(queries).outputs[0]
        copy = self._load_fragments(self._chain.nests[0].block, use, "a", False)
        sch.compute_at(copy, task, preserve_unit_loops=True)
        warp, _ = sch.split(sch.get_loops(copy)[-2], [self._plan.warps, None])
        self._bindings.append((warp, "threadIdx.y"))

    def _choose_wgmma(self, nest: Nest) -> None:
        """One instruction takes all of a warp's rows, from tiles that stay in shared memory."""
        is_second = nest.block == self._chain.second.block
        _, (j, k) = self._split_rows(nest)
        _, a, b = nest.operands
        columns, depth = (self._device.extent(loop) or 0 for loop in (j, k))
        entry = Wgmma((a.dtype, b.dtype), columns, depth, "warp" * is_second, is_second)
        self._products[nest.block] = entry._replace(has_init=nest.has_init).name

    def _tile_product(self, nest: Nest) -> None:
        sch, block, is_second = self._sch, nest.block, nest.block == self._chain.second.block
        i, (j, k) = self._split_rows(nest)
        (i0, i1), (j0, j1), (k0, k1) = (sch.split(each, [None, TILE]) for each in (i, j, k))
        sch.reorder(k0, j0, i0, i1, j1, k1)
        row = _in_layout_order(nest, nest.outputs)[0]
        for use in (use for use in nest.inputs if use.scope == "shared"):
            is_queries = row in use.axes
            copy = self._load_fragments(block, use, "a" if is_queries else "b", is_second)
            sch.compute_at(copy, k0 if is_queries else j0, preserve_unit_loops=True)
        if nest.has_init:
            start = sch.get_loops(sch.decompose_reduction(block, k0))
            self._bindings.append((split_over_lanes(sch, *start[-2:])[0], "threadIdx.x"))

    def _schedule_stage(self, nest: Nest) -> None:
        if nest.reduced and not _is_flag(nest):
            self._reduce_rows(nest)
            return
        rows, columns = self._split_rows(nest)
        if not columns:
            self._give_rows_to_quads(rows, nest.block)
            return
        lanes, pair = split_over_lanes(self._sch, rows, *columns)
        self._bindings.append((lanes, "threadIdx.x"))
        if nest.block == self._chain.group.root.block:
            self._sch.vectorize(pair)

    def _lay_out(self, nests: list[Nest]) -> list[tuple[Loop, str]]:
        """Returns each load of a fragment, with its instruction."""
        sch = self._sch
        for nest in {n.outputs[0].name: n for n in nests if n.outputs[0].scope == "warp"}.values():
            if len(_in_layout_order(nest, nest.outputs)) == 2:
                lay_out(sch, nest.block, "c")
            elif not _is_flag(nest):
                sch.transform_layout(
                    nest.block, ("write", 0), lambda *at: (*at[:-1], *divmod(at[-1], 8))
                )
        return [
            (split_load(sch, copy, operand, is_turned), name_of_load(operand, is_turned, dtype))
            for copy, (operand, is_turned, dtype) in self._loads.items()
        ]

    def _fetch(self, copy: Block) -> None:
        """Neighbouring threads read neighbouring elements, which make vectors if a row has them."""
        nest = self._device.read(copy)
        order = sorted(range(len(nest.axes)), key=lambda at: nest.outputs[0].dimension_of(at) or 0)
        is_across = any(use.stride(order[-2]) == 1 for use in nest.inputs if order[-1] in use.axes)
        order[-2:] = order[-2:][:: -1 if is_across else 1]
        self._device.arrange(nest, order)
        width = 1 if is_across else VECTOR_BYTES // nest.outputs[0].width
        self._device.share(nest.loops(order), self._threads, width)

    def _pipeline(self, tiles: Loop, copies: list[Block]) -> None:
        sch, stages = self._sch, {}
        for block in sch.get_child_blocks(tiles):
            loops = sch.get_loops(block)
            stages[loops[loops.index(tiles) + 1]] = 0 if block in copies else self._plan.stages - 1
        sch.annotate(tiles, "software_pipeline_stage", list(stages.values()))

    def run(self) -> None:
        device, sch, plan = self._device, self._sch, self._plan
        grid = self._make_tasks()
        tiles = sch.fuse_reductions(self._chain.reductions, plan.keys, pad=True)
        nests = [device.read(b) for b in sch.get_child_blocks(grid[-1]) if b not in self._loads]
        copies = [nest.block for nest in nests if nest.outputs[0].scope == "shared"]
        searches = [n for n in nests if _is_flag(n) and tiles in sch.get_loops(n.block)]
        for nest in filter(_is_flag, nests):
            sch.set_scope(nest.block, 0, "shared")
        for nest in nests:
            if nest.block in self._products:
                (self._choose_wgmma if plan.uses_wgmma else self._tile_product)(nest)
            elif nest not in searches and nest.block not in copies:
                self._schedule_stage(nest)
        loads = self._lay_out(nests)
        # Each step in a kernel checks it for races, so loops are bound as late as they can be.
        for loop, tag in self._bindings:
            sch.bind(loop, tag)
        device.bind_tiles(grid)
        for nest in searches:
            device.share(nest.loops(range(len(nest.axes))), self._threads)
        for copy in copies:
            self._fetch(copy)
            if plan.uses_wgmma:
                sch.annotate(copy, "tensor_copy", True)
        if plan.stages > 1 and not searches:
            self._pipeline(tiles, copies)
        tiled = [sch.blockize(sch.get_loops(block)[-3]) for block in self._products]
        for loop, name in loads:
            sch.tensorize(loop, name)
        for block, name in zip(tiled, self._products.values()):
            sch.tensorize(block, name)


def _list_plans(device: Gpu, chain: Chain) -> list[AttentionPlan]:
    first, second = chain.nests[0], chain.second
    depth = first.axes[_only(first, first.reduced)]
    features = second.axes[_matrix_axes(chain, second)[-1]]
    width = max(depth.size, features.size)
    if not (depth.is_constant and features.is_constant and width <= _MOST_FEATURES):
        raise DeclinedError(f"its heads must have a constant size of at most {_MOST_FEATURES}")
    # Twice the rows halve the loads from shared memory, but leave no register to spare.
    plans = [
        AttentionPlan(rows, keys, stages, width * rows <= 128 * TILE)
        for rows in (TILE, 2 * TILE)
        for stages in (2, 1)
        for keys in (64, 32)[width > 128 :]
        if rows == TILE or width <= 64
    ]
    if find_wgmma(device, first) and find_wgmma(device, second):
        queries = chain.group.root.axes[chain.query or 0]
        is_tall = queries.size > WARPS * TILE or not (queries.is_constant or device.knows(first))
        # One warpgroup's softmax runs beside the other's products.
        plans[:0] = (
            AttentionPlan(TILE, keys, stages, False, groups * WARPS, True)
            for groups in (2, 1)[not is_tall :]
            for keys in (128, 64)[width > 128 :]
            for stages in (2, 3)
        )
    row, most = 2 * TILE * -(-width // TILE), device.target.max_shared_memory_per_block
    return [p for p in plans if (p.rows * p.warps + 2 * p.stages * p.keys) * row <= most]


@kernel_rule("attention")
def schedule_attention(device: Gpu, subject: Subject) -> Outcome:
    chain = find_chain([subject.nest, *subject.others])
    assert chain is not None
    if not chain.has_maximum:
        raise DeclinedError("it has no softmax between its products")
    if chain.query is None or chain.group.root.axes[chain.query].size < _LEAST_QUERIES:
        raise DeclinedError(f"it has fewer than {_LEAST_QUERIES} queries")
    if any(len(nest.operands) != 3 for nest in (chain.nests[0], chain.second)):
        raise DeclinedError("its products must have two operands each")
    if any(nest.outputs[1:] for nest in chain.nests):
        raise DeclinedError("one of its stages has several results")
    mma = [choose_instruction(n, None, device.target).name for n in (chain.nests[0], chain.second)]
    if not (plans := _list_plans(device, chain)):
        raise DeclinedError("its tiles do not fit in shared memory")
    plan = device.choices.pick(f"{subject.nest.name} attention", plans)
    _AttentionEmitter(device, chain, plan, mma).run()
    return Outcome(plan, (*chain.nests[1:],))
