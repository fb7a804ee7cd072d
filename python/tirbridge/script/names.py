"""Everything that follows `T.` inside a function."""

from types import SimpleNamespace

from tirbridge.ir.dtypes import DTYPES, FLOAT8S, FLOATS, INTEGERS, split_lanes
from tirbridge.layout.index_map import IndexMap
from tirbridge.script.atomics import ATOMICS
from tirbridge.script.buffers import buffer_annotation, dim
from tirbridge.script.collectives import COLLECTIVES, barrier
from tirbridge.script.conversions import DType, read_dtype, read_value_type
from tirbridge.script.expressions import INDEX, Hint, Value
from tirbridge.script.foreign import FOREIGN, printf
from tirbridge.script.forms import FORMS
from tirbridge.script.functions import FUNCTIONS
from tirbridge.script.pointers import POINTERS
from tirbridge.script.tensorized import tensorized
from tirbridge.script.warps import CUDA_WARPS, WARPS


class _Var(Hint):
    """An integer is a symbolic size, unless a `T.Let` binds it. Any other type needs that."""

    def __call__(self, name: object, dtype: object = "int32") -> Value:
        if (kind := read_dtype(dtype)) in (*INTEGERS, INDEX):
            return DType(kind)()
        return Value(kind, attributes={"var": str(name)})


CUDA = SimpleNamespace(
    **{name: ATOMICS[name] for name in ("atomic_add", "atomic_cas")},
    **CUDA_WARPS,
    printf=printf,
    cta_sync=barrier,
)
"""`T.cuda`."""

NAMES: dict[str, object] = {
    **{name: DType(name) for name in (*DTYPES, INDEX)},
    **{short: DType(name) for name, short in FLOATS.items() if name not in FLOAT8S},
    **{name[0] + short[1:]: DType(name) for name, short in INTEGERS.items()},
    **FUNCTIONS,
    **FORMS,
    **ATOMICS,
    **POINTERS,
    **FOREIGN,
    **WARPS,
    **COLLECTIVES,
    "cuda": CUDA,
    **dict.fromkeys(("Expr", "PrimExpr"), Value),
    "Buffer": buffer_annotation,
    "boolean": DType("bool"),
    "var": lambda dtype, name="": DType(dtype)(),
    **dict.fromkeys(("Var", "SizeVar"), _Var()),
    "dim": dim,
    "tensorized": tensorized,
    "AXIS_SEPARATOR": IndexMap.AXIS_SEPARATOR,
}

_REASONS = {
    "buffers are made by T.alloc_buffer, T.match_buffer and T.decl_buffer": (
        *("allocate", "allocate_const", "buffer_decl", "ptr", "Ptr"),
    ),
    "a kernel calls only C functions, with T.call_extern": ("call_packed", "call_intrin"),
    "write the reduction as a block with T.init": ("Reduce",),
}
MISSING = {name: reason for reason, names in _REASONS.items() for name in names}
"""TVM's names that have no meaning here, and what to do instead."""


def find_name(name: str) -> object | None:
    """The types of vectors are too many to list."""
    return DType(read_value_type(name)) if split_lanes(name)[1] else NAMES.get(name)
