"""The list of the primitives, each as a method that is derived from its function."""

from __future__ import annotations

import functools
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from tirbridge.schedule.primitives import (
    annotation,
    block_layout,
    blocks,
    caches,
    distribution,
    inlining,
    instructions,
    layouts,
    loop_kinds,
    loops,
    merging,
    motion,
    padded_copies,
    padding,
    partitioning,
    placement,
    polyhedral,
    queries,
    reduction_fusion,
    reductions,
    rolling,
    signs,
    stage_padding,
    staging,
    storage,
    versions,
    views,
)
from tirbridge.schedule.step import Step

P = ParamSpec("P")
R = TypeVar("R")

SIGNATURES: dict[str, inspect.Signature] = {"work_on": inspect.signature(lambda func_name: None)}
"""The steps that a trace may hold. Each primitive is entered as its method is made."""
QUERIES: set[str] = set()
"""Those that only give handles."""


def _method(
    primitive: Callable[Concatenate[Step, P], R], rewrites: bool = True
) -> Callable[Concatenate[Primitives, P], R]:
    """The method for a primitive, which also records it and lets traces replay it."""
    whole = inspect.signature(primitive)
    first, *rest = whole.parameters.values()
    signature = SIGNATURES[primitive.__name__] = whole.replace(parameters=rest)

    @functools.wraps(primitive)
    def method(self: Primitives, /, *args: P.args, **kwargs: P.kwargs) -> R:
        try:
            arguments = signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise TypeError(f"{primitive.__name__}: {error}") from None
        return cast(R, self._take(primitive, arguments, rewrites))

    own = inspect.Parameter("self", first.kind)
    method.__signature__ = whole.replace(parameters=[own, *rest])  # type: ignore[attr-defined]
    return method


def _query(primitive: Callable[Concatenate[Step, P], R]) -> Callable[Concatenate[Primitives, P], R]:
    QUERIES.add(primitive.__name__)
    return _method(primitive, rewrites=False)


class Primitives(ABC):
    """The part of `Schedule` that a trace replays."""

    @abstractmethod
    def _take(
        self, primitive: Callable[..., Any], given: dict[str, Any], rewrites: bool
    ) -> Any: ...

    @abstractmethod
    def _all_or_nothing(self, keeps: bool = True) -> AbstractContextManager[None]: ...

    get_block = get_sblock = _query(queries.get_block)
    get_loops = _query(queries.get_loops)
    get_child_blocks = _query(queries.get_child_blocks)
    get_producers = _query(queries.get_producers)
    get_consumers = _query(queries.get_consumers)
    get_output_blocks = _query(queries.get_output_blocks)

    split = _method(loops.split)
    fuse = _method(loops.fuse)
    reorder = _method(loops.reorder)
    merge = _method(merging.merge)
    fission = _method(distribution.fission)
    loop_partition = _method(partitioning.loop_partition)
    skew = _method(polyhedral.skew)
    tile = _method(polyhedral.tile)
    transform_loops = _method(polyhedral.transform_loops)
    rectangularize = _method(polyhedral.rectangularize)
    reschedule = _method(polyhedral.reschedule)
    add_unit_loop = _method(loops.add_unit_loop)
    version = _method(versions.version)

    parallel = _method(loop_kinds.parallel)
    vectorize = _method(loop_kinds.vectorize)
    unroll = _method(loop_kinds.unroll)
    bind = _method(loop_kinds.bind)

    annotate = _method(annotation.annotate)
    unannotate = _method(annotation.unannotate)

    cache_read = _method(caches.cache_read)
    cache_write = _method(caches.cache_write)
    reindex = _method(caches.reindex)
    cache_expression = _method(caches.cache_expression)
    read_at = _method(staging.read_at)
    write_at = _method(staging.write_at)
    cache_inplace = _method(staging.cache_inplace)
    reindex_cache_read = _method(staging.reindex_cache_read)
    reindex_cache_write = _method(staging.reindex_cache_write)
    cache_index = _method(staging.cache_index)

    compute_at = _method(motion.compute_at)
    reverse_compute_at = _method(motion.reverse_compute_at)
    compute_inline = _method(inlining.compute_inline)
    reverse_compute_inline = _method(inlining.reverse_compute_inline)

    decompose_reduction = _method(reductions.decompose_reduction)
    rfactor = _method(reductions.rfactor)
    fuse_reductions = _method(reduction_fusion.fuse_reductions)
    rfactor_reductions = _method(reduction_fusion.rfactor_reductions)
    shift_operand = _method(signs.shift_operand)

    rolling_buffer = _method(rolling.rolling_buffer)
    expand_scratch = _method(distribution.expand_scratch)
    set_scope = _method(storage.set_scope)
    storage_align = _method(storage.storage_align)
    pad_einsum = _method(padding.pad_einsum)
    pad_stages = _method(stage_padding.pad_stages)
    decompose_padding = _method(padded_copies.decompose_padding)
    infer_blocks = _method(blocks.infer_blocks)
    blockize = _method(blocks.blockize)
    place = _method(placement.place)
    tensorize = _method(instructions.tensorize)

    transform_layout = _method(layouts.transform_layout)
    set_axis_separator = _method(layouts.set_axis_separator)
    transform_block_layout = _method(block_layout.transform_block_layout)
    fold_views = _method(views.fold_views)
    unflatten = _method(views.unflatten)
