"""Splits and orders the loops of a node, and sees its tensors with other shapes."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import cast

from tirbridge.analysis.expr import ZERO, Expr
from tirbridge.analysis.polynomials import (
    DigitSimplifier,
    are_equal,
    divide,
    divide_evenly,
    multiplied_out,
)
from tirbridge.analysis.terms import ONE, Element, Shape, Tensor, access, loop
from tirbridge.graph.nodes import Node, estimate, loops_in
from tirbridge.graph.sizes import is_size, product

_MOST_SPLITS = 8


def variables(count: int) -> list[Expr]:
    return [loop(at).expr for at in range(count)]


def position_of(index: Expr) -> int | None:
    """That of the loop whose variable `index` is, if it is just that."""
    atom = index.atom
    return cast(int, atom.key) if atom and atom.kind == "axis" else None


def whole_loops(element: Element, extents: Shape) -> list[int | None]:
    """For each dimension, the loop that runs over just all of it."""
    found = zip(map(position_of, element.indices), element.shape)
    return [None if at is None or extents[at] != size else at for at, size in found]


def is_one_to_one(element: Element, extents: Shape) -> bool:
    """Whether loops of these extents visit each element once."""
    loops = whole_loops(element, extents)
    return len(loops) == len(extents) and set(loops) == set(range(len(extents)))


def _squeezed(element: Element) -> Element:
    return access(Tensor(element.storage, element.shape), element.indices)


def with_loops(node: Node, spatial: Sequence[int], reduced: Sequence[int]) -> Node:
    """Keep these loops, in this order. The variables of the others become 0."""
    order = [*spatial, *reduced]
    if order == list(range(len(node.extents))):
        return node if node.rank == len(spatial) else replace(node, rank=len(spatial))
    loops = {loop(at): ZERO for at in range(len(node.extents))}
    loops |= {loop(old): loop(new).expr for new, old in enumerate(order)}
    extents = tuple(node.extents[at] for at in order)
    return replace(node.rewritten(loops, _squeezed), extents=extents, rank=len(spatial))


def in_store_order(node: Node) -> Node:
    """Order the spatial loops as the dimensions of the result."""
    stored = [at for index in node.stores[0].access.indices for at in sorted(loops_in([index]))]
    spatial = list(dict.fromkeys([*stored, *range(node.rank)]))
    return with_loops(node, spatial, range(node.rank, len(node.extents)))


def _simplifier(extents: Shape) -> DigitSimplifier:
    return DigitSimplifier({loop(at): extent for at, extent in enumerate(extents)})


def _digits(index: Expr, size: Expr, extents: Shape) -> list[int] | None:
    """The loops that together count through `size`, from the outermost."""
    left = sorted(loops_in([index]))
    if len(left) < 2 or any(atom.kind not in ("axis", "size", "mul") for atom in index.atoms):
        return None
    weights = {divide(index, loop(at).expr)[0]: at for at in left}
    found: list[int] = []
    weight, total = ONE, ZERO
    while (at := weights.pop(weight, None)) is not None:
        found.insert(0, at)
        weight, total = product([weight, extents[at]]), total + loop(at).expr * weight
    return found if weight == size and are_equal(total, index) else None


def tidy(element: Element, extents: Shape) -> Element:
    """Cancel divisions, and make several dimensions of one that several loops count through."""
    if all(position_of(index) is not None for index in element.indices):
        return element
    simplify = _simplifier(extents)
    shape: list[Expr] = []
    indices: list[Expr] = []
    for size, index in zip(element.shape, element.indices):
        index = multiplied_out(simplify(index))
        digits = _digits(index, size, extents)
        shape += [extents[at] for at in digits] if digits else [size]
        indices += [loop(at).expr for at in digits] if digits else [index]
    return access(Tensor(element.storage, tuple(shape)), indices)


def split_loop(node: Node, position: int, inner: Expr) -> Node:
    """`inner` must divide the loop's extent. A dimension that the loop ran over is split too."""
    outer = divide(node.extents[position], inner)[0]
    extents = (*node.extents[:position], outer, inner, *node.extents[position + 1 :])
    loops = {loop(at): loop(at + 1).expr for at in range(position + 1, len(node.extents))}
    loops[loop(position)] = loop(position).expr * inner + loop(position + 1).expr
    split = node.rewritten(loops, lambda each: tidy(each, extents))
    return replace(split, extents=extents, rank=node.rank + (position < node.rank))


def reindex(element: Element, shape: Shape, extents: Shape) -> Element:
    """The same element, when the storage is seen with `shape`."""
    if element.shape == shape:
        return element
    old = [(size, index) for size, index in zip(element.shape, element.indices) if size != ONE]
    new, simplifier = list(shape), _simplifier(extents)
    indices: list[Expr] = []
    while new:
        have, number = old.pop(0) if old else (ONE, ZERO)
        wanted = [new.pop(0)]
        while have != product(wanted) and (old or new):
            if old and (not new or estimate([have]) < estimate(wanted)):
                size, index = old.pop(0)
                have, number = product([have, size]), number * size + index
            else:
                wanted.append(new.pop(0))
        for at in range(1, len(wanted)):
            digit, number = simplifier.split(number, product(wanted[at:]))
            indices.append(digit)
        indices.append(multiplied_out(number))
    return Element(element.storage, shape, tuple(indices))


def count_divisions(elements: Iterable[Element]) -> int:
    atoms = {atom for each in elements for index in each.indices for atom in index.atoms}
    return sum(atom.kind in ("div", "mod") and not is_size(atom.expr) for atom in atoms)


def _find_split(elements: Iterable[Element], extents: Shape) -> tuple[int, Expr] | None:
    """A loop that steps over a divisor in their indices, and how many of its steps make one."""
    for atom in (atom for each in elements for index in each.indices for atom in index.atoms):
        if atom.kind not in ("div", "mod") or not is_size(radix := atom.operands[1]):
            continue
        for at in sorted(loops_in(atom.operands[:1])):
            weight = divide(atom.operands[0], loop(at).expr)[0]
            inner = divide_evenly(radix, weight) if is_size(weight) else None
            outer = inner and divide_evenly(extents[at], inner)
            if inner and outer and ONE not in (inner, outer):
                return at, inner
    return None


def split_for(node: Node, reshaped: Callable[[Node], list[Element]]) -> Node:
    """Split loops for as long as that may cancel a division in what `reshaped` gives."""
    for _ in range(_MOST_SPLITS):
        if (found := _find_split(reshaped(node), node.extents)) is None:
            break
        node = split_loop(node, *found)
    return node


def refine(shapes: Iterable[Shape]) -> Shape | None:
    """The shape of fewest dimensions that splits the dimensions of each, if there is one."""
    strides = {product(shape[at:]): None for shape in shapes for at in range(len(shape) + 1)}
    ordered = sorted(strides, key=lambda stride: -estimate([stride]))
    sizes = [divide_evenly(outer, inner) for outer, inner in pairwise(ordered)]
    return None if None in sizes else cast(Shape, tuple(sizes))
