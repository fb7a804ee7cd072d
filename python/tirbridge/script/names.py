"""Everything that follows `T.` inside a function."""

from tirbridge.ir.dtypes import DTYPES, FLOATS, INTEGERS, split_lanes
from tirbridge.layout.index_map import IndexMap
from tirbridge.script.buffers import buffer_annotation, dim
from tirbridge.script.conversions import DType, read_value_type
from tirbridge.script.expressions import INDEX
from tirbridge.script.forms import FORMS
from tirbridge.script.functions import FUNCTIONS
from tirbridge.script.tensorized import tensorized

NAMES: dict[str, object] = {
    **{name: DType(name) for name in (*DTYPES, INDEX)},
    **{short: DType(name) for name, short in FLOATS.items()},
    **{name[0] + short[1:]: DType(name) for name, short in INTEGERS.items()},
    **FUNCTIONS,
    **FORMS,
    "Buffer": buffer_annotation,
    "boolean": DType("bool"),
    "var": lambda dtype, name="": DType(dtype)(),
    "Var": lambda name, dtype="int32": DType(dtype)(),
    "SizeVar": lambda name, dtype="int32": DType(dtype)(),
    "dim": dim,
    "tensorized": tensorized,
    "AXIS_SEPARATOR": IndexMap.AXIS_SEPARATOR,
}

_REASONS = {
    "buffers are made by T.alloc_buffer and T.match_buffer, and have no pointers": (
        *("allocate", "allocate_const", "decl_buffer", "buffer_decl", "address_of", "ptr", "Ptr"),
    ),
    "a kernel calls nothing outside itself": (
        *("call_extern", "call_pure_extern", "call_packed", "call_intrin"),
    ),
    "put hints in a loop's `annotations` or in T.block_attr": ("attr",),
    "write the reduction as a block with T.init": ("comm_reducer", "Reduce"),
}
MISSING = {name: reason for reason, names in _REASONS.items() for name in names}
"""TVM's names that have no meaning here, and what to do instead."""


def find_name(name: str) -> object | None:
    """The types of vectors are too many to list."""
    return DType(read_value_type(name)) if split_lanes(name)[1] else NAMES.get(name)
