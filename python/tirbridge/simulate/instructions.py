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
    shape: tuple[int, ...] = ()
    """The constants that come before the registers. Only these values are modelled."""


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


def _to_odd(x: Array, lost: Array | int = 0) -> Array:
    """`x + lost` in float32, with the last bit set if it is inexact, and subnormals as zero."""
    near = x.astype(np.float32)
    error = np.where(np.isfinite(x), (x - near) + lost, 0)
    is_moved = (error != 0) & (near.view(np.uint32) & 1 == 0)
    odd = np.where(is_moved, np.nextafter(near, np.copysign(np.inf, error).astype("f4")), near)
    size = np.where(abs(x) == 2.0**128, abs(x) + lost * np.sign(x) * 2.0**200, abs(x))
    odd = np.where(size >= 2.0**128, np.copysign(np.inf, x), odd)
    return np.asarray(np.where(size < 2.0**-126, np.copysign(0, x), odd), np.float64)


def _add_to_odd(a: Array, b: Array) -> Array:
    total = a + b
    return _to_odd(total, np.where(abs(a) >= abs(b), (a - total) + b, (b - total) + a))


def _dot_bfloats_to_odd(sums: bytes, a: bytes, b: bytes) -> bytes:
    """Rounds each product, then the sum of each pair, and then the new total."""
    left, right = (_flushed(np.frombuffer(x, ml_dtypes.bfloat16)) for x in (a, b))
    terms, total = _to_odd(left * right), _flushed(np.frombuffer(sums, "<f4"))
    return _add_to_odd(total, _add_to_odd(terms[0::2], terms[1::2])).astype("<f4").tobytes()


def _multiply_byte_tiles(left: str, right: str, sums: bytes, a: bytes, b: bytes) -> bytes:
    rows = np.frombuffer(a, left).reshape(16, 16, 4).astype(np.int64)
    terms = np.einsum("ikg,kjg->ij", rows, np.frombuffer(b, right).reshape(16, 16, 4))
    return bytes((np.frombuffer(sums, "<i4") + terms.ravel()).astype("<i4").tobytes())


def _multiply_bfloat_tiles(sums: bytes, a: bytes, b: bytes) -> bytes:
    """The even terms and the odd ones are summed apart, from zero, by fused multiply-adds."""
    left, right = (
        _flushed(np.frombuffer(x, ml_dtypes.bfloat16)).reshape(16, 16, 2) for x in (a, b)
    )
    halves = np.zeros((16, 16, 2))
    for k in range(16):
        halves = _flushed(halves + left[:, None, k] * right[k])
    total = _flushed(np.frombuffer(sums, "<f4")) + _flushed(halves.sum(axis=2)).ravel()
    return _flushed(total).astype("<f4").tobytes()


_INSTRUCTIONS = {
    **{
        f"llvm.x86.{name}.internal": InstructionModel(3, (8192,), run, shape=(16, 64, 64))
        for name, run in (
            ("tdpbusd", partial(_multiply_byte_tiles, "u1", "i1")),
            ("tdpbssd", partial(_multiply_byte_tiles, "i1", "i1")),
            ("tdpbf16ps", _multiply_bfloat_tiles),
        )
    },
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
    "llvm.aarch64.neon.usdot": InstructionModel(3, (64, 128), partial(_dot_bytes, "u1", "i1")),
    "llvm.aarch64.neon.bfdot": InstructionModel(3, (64, 128), _dot_bfloats_to_odd),
}


def find_instruction(name: str) -> InstructionModel | None:
    """The name may end in LLVM's spelling of its types, such as `.v4i32.v16i8`."""
    return _INSTRUCTIONS.get(re.sub(r"(\.v\d+(?:[iuf]|bf)\d+){1,2}$", "", name))
