"""The compiler's descriptors are Triton's, and the simulator's TMA and `wgmma` follow CuTe."""

import re
from dataclasses import astuple

import cute_layouts
import numpy as np
import pytest
import triton_ptx

import tirbridge as tb
from support.hopper_programs import CUDA, placed
from support.hopper_text import descriptor, hopper_kernel
from support.running import script
from tirbridge.intrinsics.cuda import locate_in_fragment


def one_tile(matmul):
    """A warpgroup's product, of tiles with the shapes that Triton's have."""
    dtype = matmul.dtype.replace("tf32", "float32")
    sums, turned = "int32" if dtype == "int8" else "float32", matmul.a_major == "MN"
    corner = "0, 16 * w" if turned else "16 * w, 0"
    copies = "".join(
        f"""
            S{name} = T.alloc_buffer({matmul.tile(name.lower())}, "{dtype}", scope="shared.dyn")
            for i, j in T.grid{matmul.tile(name.lower())}:
                with T.block("S{name}"):
                    T.block_attr({{"tensor_copy": True}})
                    S{name}[i, j] = {name}[i, j]"""
        for name in "AB"
    )
    return script(
        ", ".join(f'{x}: T.Buffer({matmul.tile(x.lower())}, "{dtype}")' for x in "AB")
        + f', C: T.Buffer((4, 32, {matmul.n // 2}), "{sums}")',
        f"""
        for block in T.thread_binding(1, thread="blockIdx.x"):{copies}
            for w in T.thread_binding(4, thread="threadIdx.y"):
                for t in T.thread_binding(32, thread="threadIdx.x"):
                    a = T.tile(SA[{corner}], (16, {matmul.k}), {turned})
                    b = T.tile(SB[0, 0], ({matmul.n}, {matmul.k}), {matmul.b_major == "MN"})
                    C.vstore([w, t, 0], T.mma(a, b, T.broadcast(T.{sums}(0), {matmul.n // 2})))
        """,
    )


@pytest.mark.parametrize(
    "matmul", triton_ptx.MATMULS, ids=lambda each: "-".join(map(str, astuple(each)))
)
def test_our_ptx_has_tritons_descriptors(matmul):
    ptx = tb.compile(one_tile(matmul), CUDA).source("ptx")
    entry = next(each for each in ptx.split(".entry") if "cp.async.bulk.tensor" in each)
    ours = triton_ptx.read_wgmmas(re.sub(r"__dynamic_shmem_\w+", "global_smem", entry))
    theirs = triton_ptx.wgmmas(matmul)
    assert {(x.shape, x.types, x.immediates) for x in ours} == {
        (x.shape, x.types, x.immediates) for x in theirs
    }
    boxes = re.findall(
        r"box \[(.*?)\] swizzle (\d+)", tb.compile(one_tile(matmul), "gpusim -arch=sm_90a").source()
    )
    for operand, (box, swizzle) in zip("ab", boxes, strict=False):
        assert (tuple(map(int, box.split(","))), int(swizzle)) == triton_ptx.tensor_map(
            matmul, operand
        )
        found, expected = [getattr(x, operand) for x in ours], triton_ptx.describe(matmul, operand)
        assert tuple(each.address - found[0].address for each in found) == expected.along_k
        assert {each[2:] for each in found} == {(expected.stride, 0, expected.swizzle)}
        # Triton writes 0 where the instruction has no use for it.
        assert {each.leading for each in found} == {expected.leading or found[0].leading}
    assert len(boxes) >= 2


def test_the_compilers_fragments_are_those_of_a_warpgroup():
    for operand, (rows, columns) in ("a", cute_layouts.wgmma_a(2)), ("c", cute_layouts.wgmma_c(64)):
        thread, element = np.indices(rows.shape)
        lane, at = locate_in_fragment(operand, False, rows % 16, columns)
        np.testing.assert_array_equal(rows // 16 * 32 + lane, thread)
        np.testing.assert_array_equal(columns // 16 * 8 + at, element)


def image_of(matrix, major, swizzle):
    image = np.empty(matrix.size, matrix.dtype)
    image[cute_layouts.shared_layout(major, swizzle, 2) // 2] = matrix
    return image


@pytest.mark.parametrize("swizzle", [0, 32, 64, 128])
def test_the_simulators_tma_writes_cutes_layout(swizzle):
    width = (swizzle or 16) // 2
    body = f"""when(t == 0) {{
          init(full, 1)
          init_fence()
          expect(full, 32768)
          loop(i, {128 // width}) {{
            tma_load(S + i * {256 * width}, full, A, 0, i * {width})
          }}
        }}
        syncthreads()
        wait(full, 0)
        loop(i, 128) {{
          copy(D[i * 128 + t], S[i * 128 + t])
        }}"""
    buffers = "A: 128x128xi16, D: 16384xi16", "S: 16384xi16, full: 1xi64"
    a, image = placed(np.arange(16384, dtype="i2").reshape(128, 128)), np.zeros(16384, "i2")
    hopper_kernel(body, *buffers, maps={"A": ((128, width), swizzle)})(a, image)
    np.testing.assert_array_equal(image, image_of(a, "K", swizzle))


@pytest.mark.parametrize("major", ["K", "MN"])
@pytest.mark.parametrize("swizzle", [0, 32, 64, 128])
def test_the_simulators_wgmma_reads_cutes_descriptors(major, swizzle):
    leading, stride, _ = cute_layouts.descriptor(major, swizzle, 2)
    steps = cute_layouts.address_steps(major, swizzle, 2)
    a, b = (
        descriptor(f"{name} + {16 * steps[at]}", 16 * leading, 16 * stride, swizzle)
        for name, at in (("SA", (1, 5)), ("SB", (0, 2)))
    )
    flags = "transposes_a transposes_b" * (major == "MN")
    body = f"""loop(i, 128) {{
          copy(SA[i * 128 + t], A[i * 128 + t])
          copy(SB[i * 128 + t], B[i * 128 + t])
        }}
        proxy_fence()
        syncthreads()
        pin(c, zeros)
        wgmma_fence()
        wgmma(flying, {a}, {b}, c, ("f16", "f16"), "{flags}")
        wgmma_commit()
        wgmma_wait(0)
        pin(d, flying)
        vector.store %d, %D[%t, %zero] : memref<128x64xf32>, SUMS"""
    buffers = "A: 16384xf16, B: 16384xf16, D: 128x64xf32", "SA: 16384xf16, SB: 16384xf16"
    a, b = np.random.default_rng(0).normal(size=(2, 128, 128)).astype("f2")
    sums = np.zeros((128, 64), "f4")
    images = (image_of(each, major, swizzle) for each in (a, b))
    hopper_kernel(body, *buffers, sums="64xf32")(*images, sums)
    expected = a[64:, 80:96].astype("f8") @ b[:, 32:48].astype("f8").T
    np.testing.assert_allclose(sums, expected[cute_layouts.wgmma_c(128)], 1e-5, 1e-5)
