"""Instructions that a schedule can put in place of a loop nest."""

from __future__ import annotations

from difflib import get_close_matches
from typing import Literal, overload

from mlir import ir

from tirbridge import intrinsics
from tirbridge.analysis.accesses import Analysis, UndecidedError, require_plain
from tirbridge.analysis.expr import equal
from tirbridge.analysis.solver import is_possible
from tirbridge.errors import ScheduleError
from tirbridge.ir.layouts import has_pending_layouts
from tirbridge.ir.structure import (
    body_of,
    collect,
    dtype_of,
    is_buffer,
    is_written,
    name_of,
    ops_in,
    value_name,
)
from tirbridge.script.program import PrimFunc

_registry: dict[str, TensorIntrin] = {}
OVERRIDES: dict[str, TensorIntrin] = {}
"""Those of the registered that hide an entry of the library."""
_built: dict[str, TensorIntrin] = {}


class TensorIntrin:
    """An instruction: a description of what it computes, and an implementation.

    Both are functions of the same buffers, of constant shape. The description is a plain loop
    nest. `sch.tensorize` proves that a tile computes the same, and trusts that the implementation
    does too.
    """

    def __init__(self, desc: PrimFunc, impl: PrimFunc) -> None:
        for function in (desc, impl):
            if not isinstance(function, PrimFunc):
                raise TypeError(f"TensorIntrin needs two PrimFuncs, but got {function!r:.80}")
        if problem := _find_problem(desc, impl):
            raise ScheduleError(f"`{impl.name}` cannot implement `{desc.name}`: {problem}")
        self._desc, self._impl = desc, impl

    @property
    def desc(self) -> PrimFunc:
        return self._desc

    @property
    def impl(self) -> PrimFunc:
        return self._impl

    @staticmethod
    def register(name: str, desc: PrimFunc, impl: PrimFunc, override: bool = False) -> None:
        """Make the instruction known to `sch.tensorize`, and so to traces, under `name`."""
        if not (name and isinstance(name, str) and name.isprintable()):
            raise TypeError(f"an instruction needs a printable name, but got {name!r:.80}")
        intrinsic = TensorIntrin(desc, impl)
        if not override and name in _registry:
            raise ScheduleError(f"`{name}` is already registered; pass override=True to replace it")
        _registry[name] = intrinsic
        if name in intrinsics.NAMES or name in intrinsics.ALIASES:
            OVERRIDES[name] = intrinsic

    @overload
    @staticmethod
    def get(name: str, allow_missing: Literal[False] = False) -> TensorIntrin: ...
    @overload
    @staticmethod
    def get(name: str, allow_missing: bool) -> TensorIntrin | None: ...
    @staticmethod
    def get(name: str, allow_missing: bool = False) -> TensorIntrin | None:
        """What was registered under `name`, or else the library's entry."""
        if not isinstance(name, str):
            raise ScheduleError(f"expected the name of an instruction, but got {name!r:.80}")
        if name in _registry:
            return _registry[name]
        if name not in _built:
            if (entry := intrinsics.find(name)) is None:
                if allow_missing:
                    return None
                close = get_close_matches(name[:80], [*_registry, *intrinsics.NAMES], 1)
                hint = f"; did you mean `{close[0]}`?" if close else ""
                if name.startswith("cuda.wgmma."):
                    hint = "; N is a multiple of 16, K of 32 bytes, and both are at most 256"
                raise ScheduleError(f"no instruction is registered as {name!r:.80}{hint}")
            _built[name] = TensorIntrin(*entry)
        return _built[name]

    def __repr__(self) -> str:
        return f"<TensorIntrin {self.desc.name}>"


def _spell(buffer: ir.Value) -> str:
    return f"{dtype_of(buffer)} {tuple(buffer.type.shape)}"


def _find_problem(desc: PrimFunc, impl: PrimFunc) -> str | None:
    described, implemented = (list(body_of(each.operation).arguments) for each in (desc, impl))
    if len(described) != len(implemented):
        return f"they have {len(implemented)} and {len(described)} parameters"
    for each in (*described, *implemented):
        if not (is_buffer(each) and each.type.has_static_shape):
            return f"`{value_name(each)}` is not a buffer of constant shape"
    for old, new in zip(described, implemented):
        if _spell(old) != _spell(new):
            return f"`{value_name(new)}` is {_spell(new)}, but is described as {_spell(old)}"
        if is_written(new) and not is_written(old):
            return f"it writes `{value_name(new)}`, which the description does not"
    for function in (desc, impl):
        if len(function._module.body.operations) > 1 or has_pending_layouts(function._module):
            return f"`{function.name}` must stand alone, with no call and no index map"
    if collect(desc.operation, "tir.alloc"):
        return "a description cannot allocate scratch"
    try:
        with desc.operation.context:
            return _find_unused_edge(Analysis(desc.operation), described)
    except UndecidedError as error:
        return f"a description must be a plain loop nest, but {error}"


def _find_unused_edge(analysis: Analysis, parameters: list[ir.Value]) -> str | None:
    """An implementation may touch all of a parameter, so all of it must lie in the real buffer."""
    require_plain(analysis.accesses)
    for op in ops_in(analysis.function):
        if op.regions and name_of(op) not in ("tir.for", "tir.block", "tir.init", "scf.if"):
            return f"a description must be a plain loop nest, but it has `{name_of(op)}`"
    for buffer in parameters:
        if not (accesses := analysis.accesses_to(buffer)):
            return f"the description never uses `{value_name(buffer)}`"
        for axis, size in enumerate(buffer.type.shape):
            for edge in (0, size - 1):
                tests = ([*a.site.conditions, equal(a.indices[axis], edge)] for a in accesses)
                if not any(is_possible(test, ()) for test in tests):
                    name = value_name(buffer)
                    return f"the description never reaches index {edge} on axis {axis} of `{name}`"
    return None
