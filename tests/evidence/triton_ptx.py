"""What Triton gives `wgmma` and TMA, read from the PTX of matmuls that it compiles for Hopper.

No GPU is needed. Run this file to print the table.
"""

import operator
import re
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

TYPES = {
    "float16": ("fp16", 2),
    "bfloat16": ("bf16", 2),
    "tf32": ("fp32", 4),
    "int8": ("i8", 1),
    "float8_e4m3fn": ("fp8e4nv", 1),
    "float8_e5m2": ("fp8e5", 1),
}
"""Triton's name for each type of operand, and its bytes."""
SWIZZLE_BYTES = {0: 0, 1: 128, 2: 64, 3: 32}


class Descriptor(NamedTuple):
    """The fields of a matrix descriptor. The first three count 16 bytes."""

    address: int
    leading: int
    stride: int
    base_offset: int
    swizzle: int

    @classmethod
    def decode(cls, bits):
        fields = [(0, 14), (16, 14), (32, 14), (49, 3), (62, 2)]
        return cls(*(bits >> start & (1 << width) - 1 for start, width in fields))


class Wgmma(NamedTuple):
    """One instruction. `a` is None where that operand is in registers."""

    shape: tuple[int, int, int]
    types: tuple[str, str, str]
    sums: str
    """Its first accumulator register, which tells the tiles of the result apart."""
    a: Descriptor | None
    b: Descriptor
    immediates: tuple[int, ...]
    """The scales of A and B, then the transpose flags, where the instruction has them."""


class Operand(NamedTuple):
    """What all the descriptors of one operand share, and how their addresses move."""

    leading: int
    stride: int
    swizzle: int
    along_k: tuple[int, ...]
    """The address field of each instruction of one result tile, less that of the first."""
    along_m: tuple[int, ...]
    """The same, for the first instruction of each result tile."""
    transposed: int | None


@dataclass(frozen=True)
class Matmul:
    """One tile of a product, whose operands TMA loads. A major is "K" or "MN"."""

    dtype: str = "float16"
    a_major: str = "K"
    b_major: str = "K"
    m: int = 128
    n: int = 128
    k: int = 64

    def tile(self, operand):
        major, side = (self.a_major, self.m) if operand == "a" else (self.b_major, self.n)
        return (side, self.k) if major == "K" else (self.k, side)


@triton.jit
def _product(a, b, c, M: tl.constexpr, N: tl.constexpr, A_K: tl.constexpr, B_K: tl.constexpr):
    left, right = a.load([0, 0]), b.load([0, 0])
    if not A_K:
        left = left.T
    if B_K:
        right = right.T
    result = tl.dot(left, right, out_dtype=c.dtype.element_ty)
    tl.store(c + tl.arange(0, M)[:, None] * N + tl.arange(0, N)[None, :], result)


@cache
def compile_matmul(matmul):
    """Triton's compiled kernel, for one warpgroup."""
    name = TYPES[matmul.dtype][0]
    constants = {
        "M": matmul.m,
        "N": matmul.n,
        "A_K": matmul.a_major == "K",
        "B_K": matmul.b_major == "K",
    }
    signature = {
        **{each: f"tensordesc<{name}{list(matmul.tile(each))}>" for each in "ab"},
        "c": "*i32" if matmul.dtype == "int8" else "*fp32",
        **dict.fromkeys(constants, "constexpr"),
    }
    source = triton.compiler.ASTSource(_product, signature, constants)
    return triton.compile(source, GPUTarget("cuda", 90, 32), {"num_warps": 4})


_OPERATIONS = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shl": operator.lshift,
    "shr": operator.rshift,
    "mad": lambda a, b, c: a * b + c,
    "bfe": lambda bits, start, width: bits >> start & (1 << width) - 1,
    "mov": lambda value: value,
    "cvt": lambda value: value,
    "shfl": lambda value, *_: value,
}


def _trace(ptx, thread=0):
    """Each instruction of code with no loop, with a function that evaluates an operand.

    Values are those of one thread, with shared memory at address 0, and None where unknown.
    """
    known = {"%tid.x": thread, "%tid.y": 0}

    def evaluate(operand):
        base, _, offset = operand.strip("[] ").partition("+")
        if re.fullmatch(r"-?(\d+|0x[\da-fA-F]+)", base):
            return int(base, 0)
        value = 0 if base == "global_smem" else known.get(base)
        return value if value is None else value + int(offset or 0)

    for line in re.sub(r"//.*", "", ptx).splitlines():
        if not (found := re.fullmatch(r"\s*(?:@\S+\s+)?([a-z][\w.:]*)\s+(.*);\s*", line)):
            continue
        name = found[1]
        operands = re.findall(r"\{[^}]*\}|\[[^]]*\]|[^,\s]+", found[2])
        yield name, operands, evaluate
        values = list(map(evaluate, operands[1:]))
        operation = _OPERATIONS.get(name.split(".")[0])
        bits = re.search(r"\.[bsu](\d+)", name)
        if operation and bits and None not in values:
            width = int(bits[1]) * (2 if ".wide" in name else 1)
            known[operands[0]] = operation(*values) % (1 << width)
        else:
            known.pop(operands[0], None)


def read_wgmmas(ptx):
    found = []
    for name, operands, evaluate in _trace(ptx):
        if name.startswith("wgmma.mma_async"):
            parts = re.search(r"m(\d+)n(\d+)k(\d+)(?:\.satfinite)?\.(\w+)\.(\w+)\.(\w+)", name)
            sums, a, b, _, *immediates = operands
            found.append(
                Wgmma(
                    tuple(map(int, parts.groups()[:3])),
                    parts.groups()[3:],
                    re.search(r"%\w+", sums)[0],
                    None if a.startswith("{") else Descriptor.decode(evaluate(a)),
                    Descriptor.decode(evaluate(b)),
                    tuple(map(int, immediates)),
                )
            )
    return found


def read_boxes(ptx, warp=0):
    """The byte of shared memory where each TMA load starts, and its coordinates, inner first.

    Warp `w` loads box `w` of a tile. Predicates are ignored, so ask only for boxes that exist.
    """
    return [
        (evaluate(operands[0]), tuple(map(evaluate, re.split(r"[{},]+", operands[1])[2:-1])))
        for name, operands, evaluate in _trace(ptx, 32 * warp)
        if name.startswith("cp.async.bulk.tensor")
    ]


def wgmmas(matmul):
    return read_wgmmas(compile_matmul(matmul).asm["ptx"])


def tensor_map(matmul, operand):
    """The box of an operand's tensor map, outer side first, and the bytes of its swizzle."""
    meta = compile_matmul(matmul).metadata.tensordesc_meta["ab".index(operand)]
    return tuple(meta["block_size"]), [0, 32, 64, 128][meta["swizzle"]]


def describe(matmul, operand):
    """The `Operand` "a" or "b", or None if it is in registers."""
    instructions, tiles = wgmmas(matmul), {}
    for each in instructions:
        tiles.setdefault(each.sums, []).append(getattr(each, operand))
    rows = list(tiles.values())
    if (first := rows[0][0]) is None:
        return None
    ((leading, stride, _, swizzle),) = {each[1:] for row in rows for each in row}
    (along_k,) = {tuple(each.address - row[0].address for each in row) for row in rows}
    along_m = tuple(row[0].address - first.address for row in rows)
    (flags,) = {each.immediates[2:] for each in instructions}
    transposed = flags[-1 if operand == "b" else 0] if flags else None
    return Operand(leading, stride, swizzle, along_k, along_m, transposed)


MATMULS = [
    *(Matmul(k=k) for k in (128, 64, 32, 16)),
    *(Matmul("float16", "MN", "MN", n=n) for n in (256, 128, 64, 32, 16)),
    Matmul("float16", "MN", "K", m=64, k=32),
    Matmul("bfloat16", "K", "MN"),
    *(Matmul("tf32", k=k) for k in (32, 16, 8)),
    *(Matmul("int8", k=k) for k in (128, 64, 32)),
    Matmul("float8_e4m3fn", k=128),
    Matmul("float8_e5m2", k=64),
]

if __name__ == "__main__":
    for matmul in MATMULS:
        ptx = compile_matmul(matmul).asm["ptx"]
        print(matmul)
        print(" ", re.search(r"wgmma.mma_async\S+", ptx)[0], wgmmas(matmul)[0].immediates)
        for operand in "ab":
            print(f"  {operand}: {describe(matmul, operand)}, map {tensor_map(matmul, operand)}")
        print("  TMA loads of warps 0 and 1:", read_boxes(ptx), read_boxes(ptx, 1))
