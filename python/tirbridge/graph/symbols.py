"""Names the sizes of a kernel after its own parameters, so that equal work has equal text."""

from collections.abc import Sequence

from tirbridge.analysis.expr import Atom, Expr
from tirbridge.analysis.terms import Shape
from tirbridge.graph.sizes import symbol


class KernelSymbols:
    def __init__(self, shapes: Sequence[Shape]) -> None:
        self.dimensions: dict[Atom, tuple[int, int]] = {}
        """The parameter and the axis that each symbol is the size of."""
        self.scalars: dict[Atom, Atom] = {}
        """The kernel's symbol for each size of the graph that must be passed by itself."""
        self._parts: dict[Atom, Expr] = {}
        self._wholes: dict[Expr, Expr] = {}
        places = [(p, at) for p, shape in enumerate(shapes) for at in range(len(shape))]

        def is_compound(place: tuple[int, int]) -> bool:
            atom = shapes[place[0]][place[1]].atom
            return atom is None or bool(atom.operands)

        for parameter, axis in sorted(places, key=is_compound):
            size = shapes[parameter][axis]
            free = [atom for atom in size.terms if not self._is_known(atom)]
            if not free or size in self._wholes:
                continue
            own = symbol(f"n{len(self.dimensions)}")
            self.dimensions[own], self._wholes[size] = (parameter, axis), own.expr
            # Other sizes then keep their relation to this one, which proves accesses in bounds.
            if len(free) == 1 and size.terms[free[0]] == 1:
                self._parts[free[0]] = own.expr - self(size - free[0].expr)

    def _is_known(self, atom: Atom) -> bool:
        inner = (each for operand in atom.operands for each in operand.terms)
        return atom in self._parts or (bool(atom.operands) and all(map(self._is_known, inner)))

    def _rename(self, atom: Atom) -> Expr | None:
        if atom in self._parts or atom.kind != "size":
            return self._parts.get(atom)
        return self.scalars.setdefault(atom, symbol(f"m{len(self.scalars)}")).expr

    def __call__(self, expr: Expr) -> Expr:
        return self._wholes.get(expr) or expr.replace(self._rename)
