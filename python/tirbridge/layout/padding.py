"""The predicate that tells padding from data."""

import numbers
from collections.abc import Sequence
from typing import Any

from tirbridge.analysis.expr import Expr, spell
from tirbridge.errors import LayoutError
from tirbridge.layout.algebra import evaluate, variable
from tirbridge.layout.index import count_of, describe


class Padding:
    """A function of the new indices that is true on padding. It prints as Python.

    It takes ints or NumPy arrays, and symbolic sizes by name: `is_padding(3, 2, n=14)`. The
    predicate itself is false if there is no padding at all.
    """

    def __init__(self, names: Sequence[str], holds_data: Sequence[tuple[Expr, Expr]]) -> None:
        self._names, self._pairs = names, holds_data

    def __call__(self, /, *indices: Any, **sizes: Any) -> Any:
        if len(indices) == 1 and isinstance(indices[0], list | tuple):
            indices = tuple(indices[0])
        if len(indices) != len(self._names):
            takes = count_of(len(self._names))
            raise LayoutError(f"the predicate takes {takes}, but got {len(indices)}")
        values = {variable(at): index for at, index in enumerate(indices)}
        for atom in (atom for pair in self._pairs for side in pair for atom in side.atoms):
            if atom.kind == "size":
                if atom.name not in sizes:
                    raise LayoutError(f"the predicate needs a size: pass `{atom.name}=...`")
                values[atom] = sizes[atom.name]
        result: Any = False
        for atom, value in values.items():
            if isinstance(value, numbers.Integral):
                values[atom] = int(value)
            elif getattr(getattr(value, "dtype", None), "kind", None) in ("i", "u"):
                values[atom] = value.astype("int64")
                result = result | (value != value)
            else:
                raise LayoutError(f"expected an integer, but got {describe(value)}")
        for left, right in self._pairs:
            result = result | (evaluate(left - right, values) > 0)
        return result

    def __bool__(self) -> bool:
        return bool(self._pairs)

    def __repr__(self) -> str:
        return " or ".join(self._spell_breach(*pair) for pair in self._pairs) or "False"

    def _spell_breach(self, left: Expr, right: Expr) -> str:
        if not left.terms or (right.terms and not right.constant):
            return f"{spell(right, self._names)} < {spell(left, self._names)}"
        return f"{spell(left, self._names)} >= {spell(right + 1, self._names)}"
