"""Chooses the layouts of the tensors that kernels hand to each other.

A convolution's vectors run along its filters, so a CPU keeps images with their channels last:
each pixel is one block of whole vectors. The layout starts at convolutions and follows the data.
Where it meets a tensor that must stay plain, the node that joins them does the conversion.
"""

from collections.abc import Collection, Iterator
from functools import partial
from itertools import groupby
from typing import NamedTuple, TypeVar

from tirbridge.analysis.expr import Expr
from tirbridge.analysis.terms import Element, Shape, Storage
from tirbridge.graph.loops import count_divisions, refine, reindex, split_for
from tirbridge.graph.nodes import Dataflow, Node, Opaque, estimate, loops_in
from tirbridge.graph.sizes import product
from tirbridge.target.target import Target

T = TypeVar("T")

# With fewer channels than half a register of singles, vectors are better filled with pixels.
_BITS_FOR_EACH_CHANNEL = 64


class _Image(NamedTuple):
    """A storage of three dimensions, whatever the shapes that it is seen with."""

    batch: Expr
    channels: Expr
    pixels: Expr

    def dimensions(self, shape: Shape) -> range | None:
        """Those that make up the channels, unless one of them holds something else too."""
        tails = [product(shape[at:]) for at in range(len(shape))]
        ends = product(self[1:]), self.pixels
        return range(*map(tails.index, ends)) if all(end in tails for end in ends) else None


def _find_image(element: Element, loops: Collection[int]) -> _Image | None:
    """Its channels are the largest run of dimensions that only `loops` move along."""
    shape, used = element.shape, [loops_in([index]) for index in element.indices]
    moved = [bool(own) and own.issubset(loops) for own in used]
    if not any(moved) or moved[-1]:
        return None
    runs = (
        list(run) for is_moved, run in groupby(range(len(shape)), moved.__getitem__) if is_moved
    )
    run = max(runs, key=lambda run: estimate(shape[at] for at in run))
    start, stop = run[0], run[-1] + 1
    return _Image(*map(product, (shape[:start], shape[start:stop], shape[stop:])))


def _channel_loops(element: Element, images: dict[Storage, _Image]) -> set[int]:
    image, indices = images.get(element.storage), element.indices
    if not (own := image and image.dimensions(element.shape)):
        return set()
    others = indices[: own.start] + indices[own.stop :]
    return loops_in(indices[own.start : own.stop]) - loops_in(others)


def _split_convolution(
    node: Node, images: dict[Storage, _Image]
) -> tuple[Element, set[int]] | None:
    """The read of the image and the loops of the filters, if `node` is a convolution."""
    summed = {*range(node.rank, len(node.extents))}
    factors = [each for each in node.reads if loops_in(each.indices) & summed]
    for source in factors if node.is_contraction else ():
        filters = [each for each in factors if each.storage is not source.storage]
        moved = (loops_in([index]) for index in source.indices)
        has_window = any(loops & summed and loops - summed for loops in moved)
        # A window of one pixel has no loops, and only what came before tells it from a matmul.
        mixes_channels = bool(_channel_loops(source, images) & summed)
        if has_window or (mixes_channels and all(each.storage not in images for each in filters)):
            return source, loops_in(index for each in filters for index in each.indices)
    return None


def _channel_accesses(
    node: Node, images: dict[Storage, _Image]
) -> Iterator[tuple[Element, set[int]]]:
    """The accesses that `node` shows to have channels, each with the loops along those."""
    if convolution := _split_convolution(node, images):
        yield convolution
        loops = convolution[1]
    else:
        largest_first = sorted(node.reads, key=lambda each: -estimate(each.shape))
        loops = next(filter(None, (_channel_loops(each, images) for each in largest_first)), set())
    yield from ((store.access, loops) for store in node.stores)


def _seen_with(old: Element, shape: Shape, node: Node) -> Node:
    def reshape(each: Element) -> Element:
        return reindex(each, shape, node.extents) if each[:2] == old[:2] else each

    return node.rewritten(on_access=reshape)


def _reads_with(old: Element, shape: Shape, node: Node) -> list[Element]:
    return _seen_with(old, shape, node).reads


def _separate_channels(node: Node, images: dict[Storage, _Image]) -> Node:
    """Split the loops that run over channels and pixels at once, as those of a group norm do."""
    for element in () if node.is_contraction else node.reads:
        image = images.get(element.storage)
        if not image or image.dimensions(element.shape) or element.gathers:
            continue
        if shape := refine([element.shape, image]):
            split = _seen_with(
                element, shape, split_for(node, partial(_reads_with, element, shape))
            )
            if count_divisions(split.accesses) <= count_divisions(node.accesses):
                node = split
    return node


def _find_images(flow: Dataflow) -> dict[Storage, _Image]:
    images: dict[Storage, _Image] = {}
    for at, node in enumerate(flow.nodes):
        if isinstance(node, Node) and (node.is_contraction or images.keys() & node.inputs):
            flow.nodes[at] = node = _separate_channels(node, images)
            for element, loops in _channel_accesses(node, images):
                if image := _find_image(element, loops):
                    images.setdefault(element.storage, image)
    return images


def _must_stay_plain(flow: Dataflow, images: dict[Storage, _Image]) -> set[object]:
    plain: set[object] = {*flow.inputs, *flow.weights, *flow.outputs}
    for node in flow.nodes:
        if isinstance(node, Opaque):
            plain.update(node.inputs, node.outputs)
        else:
            plain.update(
                storage
                for storage, shape, _ in node.accesses
                if storage in images and not images[storage].dimensions(shape)
            )
    return plain


def _move_last(items: tuple[T, ...], moved: range) -> tuple[T, ...]:
    return (*items[: moved.start], *items[moved.stop :], *items[moved.start : moved.stop])


def choose_layouts(flow: Dataflow, target: Target) -> None:
    """Put the channels of images last, wherever only nodes see them."""
    if target.kind != "cpu":
        return
    images = _find_images(flow)
    plain, least = _must_stay_plain(flow, images), target.vector_bits // _BITS_FOR_EACH_CHANNEL
    chosen = {
        storage: image
        for storage, image in images.items()
        if storage not in plain and estimate([image.channels]) >= least
    }

    def transpose(element: Element) -> Element:
        storage, shape, indices = element
        if not (moved := storage in chosen and chosen[storage].dimensions(shape)):
            return element
        return Element(storage, _move_last(shape, moved), _move_last(indices, moved))

    for at, node in enumerate(flow.nodes):
        if isinstance(node, Node) and any(each.storage in chosen for each in node.accesses):
            flow.nodes[at] = node = node.rewritten(on_access=transpose)
            for storage, shape, _ in (store.access for store in node.stores):
                if storage in chosen:
                    storage.shape = shape
