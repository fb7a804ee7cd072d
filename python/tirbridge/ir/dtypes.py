"""Element types: their names in the script, and their MLIR types."""

import re

from mlir import ir

FLOAT8S = {"float8_e4m3fn": "f8E4M3FN", "float8_e5m2": "f8E5M2"}
FLOATS = {"float16": "f16", "bfloat16": "bf16", "float32": "f32", "float64": "f64", **FLOAT8S}
INTEGERS = {f"{sign}int{bits}": f"i{bits}" for sign in ("", "u") for bits in (4, 8, 16, 32, 64)}
NIBBLES = ("int4", "uint4")
DTYPES = {"bool": "i1", **INTEGERS, **FLOATS}
MODEL_DTYPES = {name: text for name, text in DTYPES.items() if name not in (*FLOAT8S, *NIBBLES)}
"""Those that the tensors of a whole model may have."""
MOST_LANES = 1024
PTX_TYPES = {
    "float16": "f16",
    "bfloat16": "bf16",
    "float32": "tf32",
    "int8": "s8",
    "uint8": "u8",
    "float8_e4m3fn": "e4m3",
    "float8_e5m2": "e5m2",
}
"""What tensor cores call the types that they multiply."""

_NAMES = {text: name for name, text in DTYPES.items() if not name.startswith("u")}
_NAMES["index"] = "int64"


def split_lanes(dtype: str) -> tuple[str, int]:
    """The element and the lanes of a type such as `int8x64`. A scalar has 0 lanes."""
    found = re.fullmatch(r"(\w+)x([1-9][0-9]{0,17})", dtype)
    return (found[1], int(found[2])) if found and found[1] in DTYPES else (dtype, 0)


def join_lanes(dtype: str, lanes: int) -> str:
    return f"{dtype}x{lanes}" if lanes else dtype


def to_type(dtype: str) -> ir.Type:
    """The MLIR type of `dtype`, in the current context. Integers are signless."""
    element, lanes = split_lanes(dtype)
    return ir.Type.parse(f"vector<{lanes}x{DTYPES[element]}>" if lanes else DTYPES[element])


def to_dtype(element: ir.Type, is_unsigned: bool = False) -> str:
    """The name of a scalar type. One that the script lacks keeps its MLIR spelling."""
    name = _NAMES.get(str(element), str(element))
    return "u" + name if is_unsigned and name in INTEGERS else name


def bits_of(element: str | ir.Type) -> int:
    """The width of a number, by its type or its name in the script. Any other type has 0."""
    if isinstance(element, str):
        return 64 if element == "index" else int(DTYPES[element].lstrip("ibf").partition("E")[0])
    return 64 if isinstance(element, ir.IndexType) else int(getattr(element, "width", 0))


def bytes_of(element: str | ir.Type) -> int:
    """What it takes in memory, which is a power of two. C++'s `getElementBytes` agrees."""
    return 1 << max((bits_of(element) - 1).bit_length() - 3, 0) if bits_of(element) else 0


def range_of(dtype: str) -> range:
    """The values of `bool`, `index` or an integer type."""
    count = 2 ** bits_of(dtype)
    return range(count) if dtype[0] in "ub" else range(-count // 2, count // 2)
