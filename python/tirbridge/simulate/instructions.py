"""What the CPU instructions of the intrinsic library compute, as their vendors' manuals say."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from tirbridge.runtime.arrays import Array


class InstructionModel(NamedTuple):
    """Its operands and its result are registers of one width, given as bytes."""

    arity: int
    widths: tuple[int, ...]
    """The number of bits that a register may have."""
    run: Callable[..., bytes]


def _products(group: int, left: str, right: str, a: bytes, b: bytes) -> Array:
    """The exact sum of each `group` neighbouring products."""
    terms = np.frombuffer(a, left).astype(np.int64) * np.frombuffer(b, right)
    return np.asarray(terms.reshape(-1, group).sum(axis=1))


def _dot_bytes(left: str, right: str, sums: bytes, a: bytes, b: bytes) -> bytes:
    total = np.frombuffer(sums, "<i4") + _products(4, left, right, a, b)
    return bytes(total.astype("<i4").tobytes())


def _multiply_add_words(a: bytes, b: bytes) -> bytes:
    return _products(2, "<i2", "<i2", a, b).astype("<i4").tobytes()


def _multiply_add_bytes(a: bytes, b: bytes) -> bytes:
    return _products(2, "u1", "i1", a, b).clip(-(2**15), 2**15 - 1).astype("<i2").tobytes()


def _flushed(x: Any) -> Array:
    """As a double, with subnormals as zero."""
    single = x.astype(np.float32)
    return np.asarray(np.where(abs(single) < 2.0**-126, np.copysign(0, single), single), np.float64)


def _dot_bfloats(sums: bytes, a: bytes, b: bytes) -> bytes:
    """Two fused multiply-adds, the odd pair's first."""
    left, right = (_flushed(np.frombuffer(x, ml_dtypes.bfloat16)) for x in (a, b))
    terms, total = left * right, _flushed(np.frombuffer(sums, "<f4"))
    return _flushed(_flushed(total + terms[1::2]) + terms[0::2]).astype("<f4").tobytes()


_INSTRUCTIONS = {
    **{
        f"llvm.x86.{name}.{bits}": InstructionModel(3, (bits,), run)
        for name, run in (
            ("avx512.vpdpbusd", partial(_dot_bytes, "u1", "i1")),
            ("avx512bf16.dpbf16ps", _dot_bfloats),
        )
        for bits in (128, 256, 512)
    },
    "llvm.x86.avx512.pmaddw.d.512": InstructionModel(2, (512,), _multiply_add_words),
    "llvm.x86.avx2.pmadd.wd": InstructionModel(2, (256,), _multiply_add_words),
    "llvm.x86.avx512.pmaddubs.w.512": InstructionModel(2, (512,), _multiply_add_bytes),
    "llvm.x86.avx2.pmadd.ub.sw": InstructionModel(2, (256,), _multiply_add_bytes),
    "llvm.aarch64.neon.sdot": InstructionModel(3, (64, 128), partial(_dot_bytes, "i1", "i1")),
    "llvm.aarch64.neon.udot": InstructionModel(3, (64, 128), partial(_dot_bytes, "u1", "u1")),
}


def find_instruction(name: str) -> InstructionModel | None:
    """The name may end in LLVM's spelling of its types, such as `.v4i32.v16i8`."""
    return _INSTRUCTIONS.get(re.sub(r"(\.v\d+[iu]\d+){1,2}$", "", name))
