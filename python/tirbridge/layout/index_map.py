"""`IndexMap`: a function from the logical indices of a buffer to its physical ones."""

from __future__ import annotations

import keyword
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from tirbridge.analysis.expr import Atom, Expr, lift, spell
from tirbridge.errors import LayoutError
from tirbridge.layout import proofs
from tirbridge.layout.algebra import (
    BaseMap,
    Simplifier,
    division,
    position_of,
    spell_tuple,
    substitute,
    variable,
    with_inner_constant,
)
from tirbridge.layout.index import (
    HIGHEST_RANK,
    Index,
    IndexReader,
    check_size,
    count_of,
    describe,
    has_index,
    present,
)
from tirbridge.layout.padding import Padding
from tirbridge.layout.tracing import trace

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tirbridge.layout.picture import Picture

Mapper = Callable[..., Any]


class IndexMap(BaseMap):
    """Says where each element of a buffer lies. It is immutable, and belongs to no program.

    >>> split = IndexMap.from_func(lambda x: (x // 4, x % 4))
    >>> split.map_indices([42]), split.map_shape([15])
    ([10, 2], [4, 4])

    An extent is an int, a string such as "n + 1", or one of the script's symbolic sizes. Results
    are ints where they are constant, and otherwise expressions that print as Python.
    """

    AXIS_SEPARATOR: ClassVar[str] = "axis_separator"
    """Among the results of a mapping function, starts a new axis of the flattened buffer."""

    __slots__ = ("_inverse",)
    _inverse: IndexMap | None

    def __init__(
        self,
        initial_indices: Sequence[Any],
        final_indices: Sequence[Any],
        inverse_index_map: IndexMap | Mapper | None = None,
    ) -> None:
        """From variables and expressions of them, such as `["x"]` and `["x // 4", "x % 4"]`."""
        if not all(isinstance(each, list | tuple) for each in (initial_indices, final_indices)):
            raise LayoutError("IndexMap takes two lists of indices; see IndexMap.from_func")
        if max(len(initial_indices), len(final_indices) // 2) > HIGHEST_RANK:
            raise LayoutError(f"an index map has at most {HIGHEST_RANK} axes")
        reader = IndexReader()
        atoms = [reader.read(index).atom for index in initial_indices]
        inputs = [atom for atom in dict.fromkeys(atoms) if atom and not atom.operands]
        if len(inputs) != len(atoms):
            raise LayoutError("the initial indices must be distinct variables")
        numbered = {atom: variable(at).expr for at, atom in enumerate(inputs)}
        outputs: list[Expr] = []
        separators = []
        for index in final_indices:
            if isinstance(index, str) and index == self.AXIS_SEPARATOR:
                separators.append(len(outputs))
                continue
            output = reader.read(index)
            for atom in output.atoms:
                if atom not in numbered and not division(atom):
                    problem = (
                        "is not quasi-affine" if atom.operands else "is not one of its indices"
                    )
                    raise LayoutError(f"the map uses `{spell(atom.expr):.80}`, which {problem}")
            outputs.append(output.replace(numbered.get))
        if len(outputs) > HIGHEST_RANK:
            raise LayoutError(f"an index map has at most {HIGHEST_RANK} axes")
        check_size(outputs)
        if any(a >= b for a, b in zip([0, *separators], [*separators, len(outputs)]) if separators):
            raise LayoutError("an axis separator must have an index on each side")
        inverse = None
        if inverse_index_map is not None:
            inverse = as_index_map(inverse_index_map, len(outputs))
            if len(inverse._outputs) != len(inputs):
                gives = count_of(len(inverse._outputs))
                raise LayoutError(f"`inverse_index_map` gives {gives}, not {len(inputs)}")
        self._fill([atom.name for atom in inputs], outputs, separators, inverse)

    def _fill(
        self,
        names: Sequence[str],
        outputs: Sequence[Expr],
        separators: Sequence[int] = (),
        inverse: IndexMap | None = None,
    ) -> IndexMap:
        self._names, self._separators, self._inverse = _distinct(names), tuple(separators), inverse
        self._outputs = tuple(outputs)
        return self

    @staticmethod
    def from_func(
        mapping_function: Mapper,
        ndim: int | None = None,
        inverse_index_map: IndexMap | Mapper | None = None,
        *,
        index_dtype: str = "int64",
    ) -> IndexMap:
        """The map that `mapping_function` computes, found by calling it once on symbolic indices.

        It may add, subtract, and multiply, divide, shift and mask by constants. A function with
        `*indices` needs `ndim`. An `inverse_index_map` is checked, and then used in place of the
        one that would be derived. `index_dtype` is TVM's, and changes nothing.
        """
        if isinstance(mapping_function, IndexMap):
            given = as_index_map(mapping_function, mapping_function.ndim if ndim is None else ndim)
            inverse = given._inverse if inverse_index_map is None else inverse_index_map
            return IndexMap(given.initial_indices, _with_separators(given), inverse)
        return IndexMap(*trace(mapping_function, ndim), inverse_index_map)

    @staticmethod
    def from_func_with_separators(
        mapping_function: Mapper,
        ndim: int | None = None,
        inverse_index_map: IndexMap | Mapper | None = None,
        *,
        index_dtype: str = "int64",
    ) -> tuple[IndexMap, list[int]]:
        """`from_func`, and the `axis_separators` of its result."""
        index_map = IndexMap.from_func(mapping_function, ndim, inverse_index_map)
        return index_map, index_map.axis_separators

    @property
    def initial_indices(self) -> list[Index]:
        return [Index(Atom("input", key=name, name=name).expr) for name in self._names]

    @property
    def final_indices(self) -> list[Index | int]:
        return self.map_indices(self.initial_indices)

    @property
    def axis_separators(self) -> list[int]:
        """The positions of the results at which flattening starts a new axis."""
        return list(self._separators)

    def map_indices(self, indices: Sequence[Any]) -> list[Any]:
        """Where the element at `indices` goes."""
        given = IndexReader().read_all(indices, "the list of indices", self.ndim)
        return [present(output) for output in apply(self, given)]

    def map_shape(self, shape: Sequence[Any]) -> list[Any]:
        """The shape that holds every element of `shape`. A remainder keeps its full extent."""
        return [present(extent) for extent in self._map_extents(self._read_shape(shape))]

    def _map_extents(self, shape: Sequence[Expr]) -> list[Expr]:
        return proofs.mapped_shape(self, shape)

    def inverse(self, shape: Sequence[Any]) -> IndexMap:
        """The map back to `shape`. Refuses a map that collides or leaves padding there."""
        extents = self._read_shape(shape)
        inverse, padding = self._invert(extents)
        if padding:
            raise LayoutError(
                f"the map takes the shape {spell_tuple(extents)} to "
                f"{spell_tuple(self._map_extents(extents))} with padding where "
                f"{padding!s:.200}; use non_surjective_inverse"
            )
        return inverse

    def non_surjective_inverse(self, shape: Sequence[Any]) -> tuple[IndexMap, Padding]:
        """The map back to `shape`, and a predicate of the new indices that is true on padding."""
        return self._invert(self._read_shape(shape))

    def _invert(self, shape: Sequence[Expr]) -> tuple[IndexMap, Padding]:
        found, rank = invert(self, shape), len(self._outputs)
        names = default_names(rank)
        if {atom.name for extent in shape for atom in extent.atoms}.intersection(names):
            names = [f"axis{at}" for at in range(rank)]
        new = [variable(at).expr for at in range(rank)]
        return _assemble(names, found.indices(new)), Padding(names, found.holds_data(new))

    def is_equivalent_to(
        self, other_map: IndexMap | Mapper, shape: Sequence[Any] | None = None
    ) -> bool:
        """Whether both maps give the same indices, everywhere or within `shape`.

        Separators do not count. `==` compares them, and compares spellings instead of proving.
        """
        other = other_map if isinstance(other_map, IndexMap) else as_index_map(other_map, self.ndim)
        if (self.ndim, len(self._outputs)) != (other.ndim, len(other._outputs)):
            return False
        extents = (math.inf,) * self.ndim
        if shape is not None:
            extents = proofs.extents_of(self._read_shape(shape))
        return proofs.find_difference(self._outputs, other._outputs, extents) is None

    def then(self, other_map: IndexMap | Mapper) -> IndexMap:
        """This map followed by `other_map`, whose separators the result has."""
        other, simplify = as_index_map(other_map, len(self._outputs)), Simplifier()
        outputs = [with_inner_constant(simplify(each)) for each in apply(other, self._outputs)]
        check_size(outputs)
        return _assemble(self._names, outputs, other._separators)

    def map_array(self, array: Any, pad_value: Any = 0) -> NDArray[Any]:
        """A new NumPy array in this layout, C-contiguous and aligned to 64 bytes.

        `pad_value` is a constant, or a function of the new indices.
        """
        from tirbridge.layout import arrays

        return arrays.pack(self, array, pad_value)

    def map_ndarray(self, arr_src: Any, *pad: Any, **options: Any) -> NDArray[Any]:
        """One of TVM's names for `map_array`."""
        return self.map_array(arr_src, *pad, **options)

    map_tensor = map_ndarray

    def unmap_array(self, array: Any, shape: Sequence[int]) -> NDArray[Any]:
        """The array of `shape` that `map_array` would turn into `array`."""
        from tirbridge.layout import arrays

        return arrays.unpack(self, array, self._read_constant_shape(shape))

    def picture(self, shape: Sequence[int]) -> Picture:
        """Where each element of a small shape lands: text in a terminal, SVG in a notebook."""
        from tirbridge.layout.picture import Picture, number_elements

        shape = self._read_constant_shape(shape)
        placed = self.map_array(number_elements(shape, self.map_shape(shape)), pad_value=-1)
        return Picture(spell_lambda(self, "|"), shape, placed, self._separators)

    def _read_shape(self, shape: Sequence[Any]) -> list[Expr]:
        extents = IndexReader().read_all(shape, "the shape", self.ndim)
        if any(map(has_index, extents)):
            raise LayoutError(f"the shape {spell_tuple(extents)} depends on an index")
        return extents

    def _read_constant_shape(self, shape: Sequence[Any]) -> list[int]:
        extents = self._read_shape(shape)
        if any(extent.terms for extent in extents):
            raise LayoutError(f"the shape {spell_tuple(extents)} must be constant")
        return [extent.constant for extent in extents]

    def __repr__(self) -> str:
        return f"IndexMap.from_func({spell_lambda(self, 'IndexMap.AXIS_SEPARATOR')})"

    def __reduce__(self) -> tuple[Any, ...]:
        # An expression remembers its hash, which is another in the next process.
        outputs = [_to_lists(output) for output in self._outputs]
        return _restore, (self._names, outputs, self._separators, self._inverse)


def apply(index_map: BaseMap, indices: Sequence[Expr]) -> list[Expr]:
    if len(indices) != index_map.ndim:
        raise LayoutError(f"the map takes {count_of(index_map.ndim)}, but got {len(indices)}")
    return [substitute(output, indices) for output in index_map._outputs]


def invert(index_map: IndexMap, shape: Sequence[Expr]) -> proofs.Inverse:
    """The inverse on `shape`. Refuses a map that is not injective there."""
    proofs.check_injective(index_map, shape)
    return proofs.find_inverse(index_map, shape, index_map._map_extents(shape), index_map._inverse)


def as_index_map(value: object, ndim: int) -> IndexMap:
    """An `IndexMap` or a mapping function, as a map that takes `ndim` indices."""
    if not isinstance(value, IndexMap):
        if not callable(value):
            raise LayoutError(f"expected an IndexMap or a function, but got {describe(value)}")
        return IndexMap.from_func(value, ndim)
    if value.ndim != ndim:
        raise LayoutError(f"the map takes {count_of(value.ndim)}, but the rank is {ndim}")
    return value


def default_names(rank: int) -> list[str]:
    return list("ijk"[:rank]) if rank <= 3 else [f"i{at}" for at in range(rank)]


def spell_lambda(index_map: IndexMap, separator: str) -> str:
    results = [separator if isinstance(r, str) else r for r in _with_separators(index_map)]
    return f"{('lambda ' + ', '.join(index_map._names)).strip()}: {spell_tuple(results)}"


def _with_separators(index_map: IndexMap) -> list[Any]:
    results: list[Any] = index_map.final_indices
    for at in reversed(index_map._separators):
        results.insert(at, IndexMap.AXIS_SEPARATOR)
    return results


def _assemble(
    names: Sequence[str],
    outputs: Sequence[Expr],
    separators: Sequence[int] = (),
    inverse: IndexMap | None = None,
) -> IndexMap:
    return object.__new__(IndexMap)._fill(names, outputs, separators, inverse)


def _distinct(names: Sequence[str]) -> tuple[str, ...]:
    """Names for the parameters of a lambda, which must not hide what spells a separator."""
    taken: list[str] = []
    for name in names:
        name = name if name.isidentifier() else "i"
        while name in taken or name in ("T", "IndexMap") or keyword.iskeyword(name):
            name += "_"
        taken.append(name)
    return tuple(taken)


def _to_lists(expr: Expr) -> list[Any]:
    terms = [
        (k, atom.kind, [_to_lists(each) for each in atom.operands] or position_of(atom))
        for atom, k in expr.terms.items()
    ]
    return [expr.constant, *terms]


def _from_lists(data: Sequence[Any]) -> Expr:
    total = lift(data[0])
    for factor, kind, rest in data[1:]:
        if kind == "index":
            total += variable(rest).expr * factor
        else:
            total += Atom(kind, tuple(map(_from_lists, rest))).expr * factor
    return total


def _restore(
    names: Sequence[str], outputs: Sequence[Any], separators: Sequence[int], inverse: Any
) -> IndexMap:
    """Pickles name this function."""
    return _assemble(names, [_from_lists(each) for each in outputs], separators, inverse)
