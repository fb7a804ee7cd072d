"""The two references for `wgmma` agree with each other, so we read both correctly."""

from dataclasses import astuple

import cute_layouts
import pytest
import triton_ptx


@pytest.mark.parametrize("operand", "ab")
@pytest.mark.parametrize(
    "matmul", triton_ptx.MATMULS, ids=lambda each: "-".join(map(str, astuple(each)))
)
def test_descriptors(matmul, operand):
    major, side = (matmul.a_major, matmul.m) if operand == "a" else (matmul.b_major, matmul.n)
    found, width = triton_ptx.describe(matmul, operand), triton_ptx.TYPES[matmul.dtype][1]
    (rows, columns), swizzle = triton_ptx.tensor_map(matmul, operand)
    leading, stride, code = cute_layouts.descriptor(major, swizzle, width)
    steps = cute_layouts.address_steps(major, swizzle, width)
    assert columns * width == swizzle == triton_ptx.SWIZZLE_BYTES[code]
    assert (found.stride, found.swizzle) == (stride, code)
    assert found.transposed == (major == "MN" if width == 2 else None)
    assert found.along_k == tuple(steps[0, : len(found.along_k)])

    # CuTe's boxes have 128 rows. A step from one box to the next grows with those.
    scale = rows / 128 if major == "MN" else 1
    if operand == "a":
        assert found.along_m == tuple(steps[: side // 64, 0] * scale)
    if major == "MN" and operand == "b" and side > columns:
        assert found.leading == leading * scale
