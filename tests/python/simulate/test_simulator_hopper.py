"""Hopper's asynchrony in the simulator, on hand-written kernels: each fault, and its twin."""

import ml_dtypes
import numpy as np
import pytest

import tirbridge as tb
from support.hopper_text import descriptor, hopper_kernel
from support.seeds import SEED

TYPES = {
    "f16": ("f16", np.float16),
    "bf16": ("bf16", ml_dtypes.bfloat16),
    "tf32": ("f32", np.float32),
    "s8": ("i8", np.int8),
    "u8": ("i8", np.uint8),
    "e4m3": ("i8", ml_dtypes.float8_e4m3fn),
    "e5m2": ("i8", ml_dtypes.float8_e5m2),
}
SET_UP = """
    when(t == 0) {
      init(full, 1)
      init_fence()
    }
    syncthreads()"""
ROW, COLUMN = "t // 32 * 16 + t % 32 // 4 + i // 2 % 2 * 8", "i // 4 * 8 + t % 4 * 2 + i % 2"


def aligned(values, dtype=None):
    values = np.asarray(values, dtype)
    room = np.empty(values.nbytes + 16, np.uint8)
    array = room[-room.ctypes.data % 16 :][: values.nbytes].view(values.dtype).reshape(values.shape)
    array[...] = values
    return array


def random(shape, dtype=np.float16, seed=0):
    rng = np.random.default_rng([SEED, seed])
    is_integer = np.dtype(dtype).kind in "iu"
    numbers = rng.integers(0, 256, shape) if is_integer else rng.standard_normal(shape)
    return aligned(numbers.astype(dtype))


def fault(simulated, *arrays):
    before = [array.tobytes() for array in arrays]
    with pytest.raises(tb.SimulationError) as caught:
        simulated(*arrays)
    assert [array.tobytes() for array in arrays] == before
    return str(caught.value)


def edit(body, old, new=""):
    assert old in body
    return body.replace(old, new, 1)


def line_of(body, text):
    """How an error points at the first line that has `text`."""
    return f"kernel.mlir:{body[: body.index(text)].count(chr(10)) + 1} "


# TMA


def load_box(corner, box, swizzle=0, target="S", **options):
    size = box[0] * box[1]
    body = f"""{SET_UP}
        when(t == 0) {{
          expect(full, {size * 4})
          tma_load({target}, full, A, {corner[0]}, {corner[1]})
        }}
        wait(full, 0)
        loop(i, {size // 32}) {{
          copy(B[i * 32 + t], S[i * 32 + t + ({target} - S) // 4])
        }}"""
    maps = {"A": (box, swizzle, options.get("extents"), options.get("first"))}
    buffers = f"A: 20x{options.get('width', 40)}xf32, B: {size}xf32"
    return hopper_kernel(body, buffers, f"S: {size + 32}xf32, full: 1xi64", maps, block=32)


@pytest.mark.parametrize("corner", [(0, 0), (3, 8), (15, 36), (-5, -4), (20, 0)])
def test_a_load_fills_what_lies_outside_with_zeros(corner):
    a, b = random((20, 40), "f4"), np.ones(128, "f4")
    load_box(corner, (16, 8))(a, b)
    row, column = corner[0] + 16, corner[1] + 16
    np.testing.assert_array_equal(b, np.pad(a, 16)[row : row + 16, column : column + 8].ravel())


def test_a_tensor_map_of_a_window_hides_the_rest():
    a, b = random((20, 40), "f4"), np.ones(128, "f4")
    load_box((0, 0), (16, 8), extents=(10, 5), first=(2, 4))(a, b)
    np.testing.assert_array_equal(b, np.pad(a[2:12, 4:9], ((0, 6), (0, 3))).ravel())


# For each 128 bytes of shared memory, which of its chunks of 16 bytes lies in each place.
PATTERNS = {
    32: "01234567 10325476",
    64: "01234567 10325476 23016745 32107654",
    128: "01234567 10325476 23016745 32107654 45670123 54761032 67452301 76543210",
}


@pytest.mark.parametrize("lines_in", [0, 1])
@pytest.mark.parametrize("swizzle", PATTERNS)
def test_a_swizzle_follows_the_bits_of_the_address(swizzle, lines_in):
    a, b = random((20, 40), "f4"), np.ones(4 * swizzle, "f4")
    load_box((0, 0), (16, swizzle // 4), swizzle, f"(S + {128 * lines_in})")(a, b)
    pattern = [list(map(int, line)) for line in PATTERNS[swizzle].split()]
    lines = a[:16, : swizzle // 4].reshape(-1, 8, 4)
    expected = [line[pattern[(at + lines_in) % len(pattern)]] for at, line in enumerate(lines)]
    np.testing.assert_array_equal(b, np.ravel(expected))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"first": (0, 1)}, "its address is 4 past a multiple of 16"),
        ({"width": 42}, "a stride of 168 bytes"),
        ({"extents": (0, 40)}, "its extents (0, 40)"),
        ({"box": (16, 6)}, "24 bytes, which is not a multiple of 16"),
        ({"box": (16, 16), "swizzle": 32}, "64 bytes, but its swizzle spans 32"),
        ({"corner": (0, 2)}, "misaligned read: thread 0 of block 0 reads the box at (0, 2)"),
        ({"target": "(S + 64)"}, "not a multiple of 128"),
        ({"target": "(S + 256)"}, "but `S` ends at"),
        ({"extents": (30, 40), "corner": (10, 0)}, "tensor map reaches outside"),
    ],
)
def test_what_tma_cannot_take(options, expected):
    options = {"corner": (0, 0), "box": (16, 8), **options}
    a, b = random((20, options.get("width", 40)), "f4"), np.ones(np.prod(options["box"]), "f4")
    assert expected in fault(load_box(**options), a, b)


STORES = """
    loop(i, 2) {
      when(t == 0) {
        store_wait(0)
      }
      sync(1, 128)
      copy(S[t], A[i * 128 + t])
      proxy_fence()
      sync(2, 128)
      when(t == 0) {
        tma_store(S, B, i * 16, 4)
        store_commit()
      }
    }
    store_wait(00)"""


def storing(body):
    kernel = hopper_kernel(body, "A: 256xf32, B: 20x8xf32", "S: 128xf32", {"B": [(16, 8)]})
    return kernel, random(256, "f4"), aligned(np.zeros((20, 8), "f4"))


LATE_FENCE = edit(edit(STORES, "proxy_fence()"), "tma_store", "proxy_fence()\ntma_store")


@pytest.mark.parametrize("body", [STORES, LATE_FENCE], ids=["writers fence", "issuer fences"])
def test_a_store_is_clipped(body):
    kernel, a, b = storing(body)
    kernel(a, b)
    np.testing.assert_array_equal(b, np.pad(a.reshape(32, 8)[:20, :4], ((0, 0), (4, 0))))


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("proxy_fence()", "", "with no proxy fence in between"),
        (
            "proxy_fence()",
            "when(t == 0) {\nproxy_fence()\n}",
            "thread 1 of block 0 writes, with no p",
        ),
        ("sync(2, 128)", "", "with no barrier in between"),
        (
            "sync(1, 128)",
            "",
            "thread 1 of block 0 writes S[1], which thread 0 of block 0 reads, by",
        ),
        ("store_wait(0)", "", "by a TMA store that may still be in flight"),
        ("store_wait(0)", "store_wait(1)", "by a TMA store that may still be in flight"),
        ("store_commit()", "", "by a TMA store that may still be in flight"),
        ("store_wait(00)", "", "early exit: thread 0 of block 0 ends while its TMA store"),
        ("i * 16, 4", "0, 4", "data race in global memory"),
        ("i * 16, 4", "-1, 4", "only a load may start below 0"),
        ("copy(S[t], A[i * 128 + t])", "", "read of unwritten shared memory"),
    ],
)
def test_faults_of_a_store(old, new, expected):
    assert expected in fault(*storing(edit(STORES, old, new)))


# wgmma


def product(kinds, swizzle, transposes="", columns=64):
    """TMA cuts each operand into slabs that are as wide as the swizzle, and K has 128 bytes."""
    element, dtype = TYPES[kinds[0]]
    size, span = np.dtype(dtype).itemsize, swizzle or 16
    depth, width = 128 // size, span // size
    loads, descriptors, maps, buffers = [], [], {}, []
    for side, rows in (("A", 64), ("B", columns)):
        is_transposed = side.lower() in transposes
        outer, inner = (depth, rows) if is_transposed else (rows, depth)
        slab = outer * span
        loads += [
            f"tma_load(S{side} + {at * slab}, full, {side}, 0, {at * width})"
            for at in range(inner // width)
        ]
        starts = [
            k * 16 * span if is_transposed else k * 32 // span * slab + k * 32 % span
            for k in range(4)
        ]
        offsets = (8 * span, slab) if is_transposed and not swizzle else (slab, 8 * span)
        descriptors.append([descriptor(f"S{side} + {at}", *offsets, swizzle) for at in starts])
        maps[side] = (outer, width), swizzle
        buffers.append(f"{side}: {outer}x{inner}x{element}")
    flags = " ".join(f"transposes_{side}" for side in transposes)
    steps = [
        f"wgmma(d{k + 1}, {a}, {b}, d{k}, {kinds}, '{flags}')"
        for k, (a, b) in enumerate(zip(*descriptors))
    ]
    lines = [
        *(SET_UP, "when(t == 0) {", f"expect(full, {(64 + columns) * 128})", *loads, "}"),
        *("wait(full, 0)", "pin(d0, zeros)", "wgmma_fence()", *steps, "wgmma_commit()"),
        *("wgmma_wait(0)", "pin(sums, d4)", f"loop(i, {columns // 2}) {{"),
        *(f"put(C[{ROW}, {COLUMN}], sums, i)", "}"),
    ]
    sums = "i32" if np.dtype(dtype).kind in "iu" else "f32"
    buffers = ", ".join([*buffers, f"C: 64x{columns}x{sums}"])
    shared = f"SA: {64 * depth}x{element}, SB: {columns * depth}x{element}, full: 1xi64"

    def build(body):
        return hopper_kernel(body, buffers, shared, maps, sums=f"{columns // 2}x{sums}")

    return "\n".join(lines), build


@pytest.mark.parametrize("transposes", ["", "a", "b"])
@pytest.mark.parametrize("swizzle", [0, 32, 64, 128])
def test_wgmma_reads_the_layouts_that_tma_writes(swizzle, transposes):
    a, b, c = random((64, 64)), random((128, 64), seed=1), np.zeros((64, 128), "f4")
    body, build = product(("f16", "f16"), swizzle, transposes, 128)
    build(body)(*(aligned(x.T if s in transposes else x) for s, x in zip("ab", (a, b))), c)
    np.testing.assert_allclose(c, a.astype("f8") @ b.astype("f8").T, atol=1e-5)


@pytest.mark.parametrize(
    "kinds", [("bf16", "bf16"), ("tf32", "tf32"), ("s8", "u8"), ("e4m3", "e5m2")]
)
def test_the_types_of_wgmma(kinds):
    first, second = (np.dtype(TYPES[kind][1]) for kind in kinds)
    depth = 128 // first.itemsize
    a, b = random((64, depth), first), random((48, depth), second, seed=1)
    c = np.zeros((64, 48), "i4" if first.kind == "i" else "f4")
    body, build = product(kinds, 128, columns=48)
    build(body)(*(x.view("i1") if x.itemsize == 1 else x for x in (a, b)), c)
    if kinds[0] == "tf32":
        a, b = (np.ldexp(np.trunc(m * 2**11), e - 11) for m, e in map(np.frexp, (a, b)))
    np.testing.assert_allclose(c, a.astype("f8") @ b.astype("f8").T, atol=1e-5, rtol=0)


PRODUCT, build_product = product(("f16", "f16"), 128, columns=8)
FIRST_A = descriptor("SA + 0", 8192, 1024, 128)
GATHER = "".join(
    f"let(r{i}, {ROW.replace('i', str(i))})\nlet(k{i}, {COLUMN.replace('i', str(i))})\n"
    f"%a{i} = memref.load %A[%r{i}, %k{i}] : memref<64x64xf16>\n"
    for i in range(8)
)
GATHER += f"%a = vector.from_elements {', '.join(f'%a{i}' for i in range(8))} : vector<8xf16>\n"


def operands():
    return random((64, 64)), random((8, 64), seed=1), np.zeros((64, 8), "f4")


def test_a_may_come_from_registers_that_were_set_before_the_fence():
    a, b, c = operands()
    body = edit(PRODUCT, FIRST_A, "'a'")
    build_product(edit(body, "wgmma_fence()", GATHER + "wgmma_fence()"))(a, b, c)
    np.testing.assert_allclose(c, a.astype("f8") @ b.astype("f8").T, atol=1e-5)
    late = build_product(edit(body, "wgmma(d1", GATHER + "wgmma(d1"))
    assert "sets the operand A of a wgmma after its last `wgmma.fence`" in fault(late, a, b, c)


def test_a_wgmma_may_overwrite_its_sums():
    a, b, c = operands()
    build_product(edit(PRODUCT, "d2, ('f16', 'f16'), '", "d2, ('f16', 'f16'), 'overwrites"))(
        a, b, c
    )
    np.testing.assert_allclose(c, a[:, 32:].astype("f8") @ b[:, 32:].astype("f8").T, atol=1e-5)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("wgmma_fence()", "", "its first wgmma with no `wgmma.fence`"),
        ("pin(d0, zeros)\nwgmma_fence()", "wgmma_fence()\npin(d0, zeros)", "sets the sums"),
        ("wgmma_commit()", "", "before a wait covers their group"),
        ("wgmma_wait(0)", "wgmma_wait(1)", "before a wait covers their group"),
        ("sums, i)", "d4, i)", "with no `tir.pin` after their wait"),
        ("pin(sums, d4)", "pin(sums, d3)", "after another has taken their registers"),
        ("wait(full, 0)", "", "by a TMA load that may still be in flight"),
        ("wait(full, 0)", "when(t < 32) {\nwait(full, 0)\n}", "by a TMA load"),
        ("wait(full, 0)", "wait(full, 1)", "deadlock"),
        ("wgmma_fence()", "when(t < 64) {\nwgmma_fence()\n}", "only 64 of the 128 threads"),
        ("wgmma_commit()", "wgmma_commit()\ncopy(SB[t], B[0, 0])", "by a wgmma that may still be"),
        ("SA + 0) //", "SA + t // 32 * 1024) //", "others of its warpgroup give another"),
        ("SA + 0) //", "SA + 128) //", "128 bytes into its swizzle"),
        ("SA + 0) //", "SA + 262144) //", "sets bits that have no meaning"),
        ("SA + 0) //", "SA + 1024) //", "but `SA` ends at"),
        ("expect(full, 9216)", "expect(full, 9232)", "lacks 0 of 1 arrivals and 16 bytes"),
        ("expect(full, 9216)", "expect(full, 8192)", "loads onto full[0] of block 0 again"),
        ("init_fence()", "", "with no fence after its initialization"),
        ("syncthreads()", "", "initializes, with no barrier in between"),
        ("init(full, 1)", "", "full[0] of block 0, which may not be initialized yet"),
        ("init(full, 1)", "init(full + 4, 1)", "misaligned mbarrier"),
        ("init(full, 1)", "init(full, 0)", "the count 0"),
        ("init(full, 1)", "init(full, 1)\ninit(full, 1)", "already an mbarrier"),
        ("init_fence()", "init_fence()\ncopy(full[0], full[0])", "has been overwritten"),
    ],
)
def test_faults_of_a_product(old, new, expected):
    assert expected in fault(build_product(edit(PRODUCT, old, new)), *operands())


def test_garbage_spoils_only_the_sums_that_it_reaches():
    body = f"""
        loop(i, 8) {{
          copy(SA[t * 8 + i], A[0])
        }}
        when(t < 64) {{
          copy(SB[t % 32 + t // 32 * 64], A[1])
        }}
        proxy_fence()
        syncthreads()
        wgmma_fence()
        wgmma(d, {descriptor("SA", 128, 256, 0)}, {descriptor("SB", 128, 256, 0)}, zeros)
        wgmma_commit()
        wgmma_wait(0)
        pin(sums, d)
        when(t % 4 < 2) {{
          put(C[t], sums, 1)
        }}"""
    layout = "A: 2xf16, C: 128xf32", "SA: 1024xf16, SB: 128xf16"
    a, c = np.array([1.5, 3], "f2"), np.zeros(128, "f4")
    hopper_kernel(body, *layout)(a, c)
    np.testing.assert_array_equal(c, 72 * (np.arange(128) % 4 < 2))
    message = fault(hopper_kernel(edit(body, "4 < 2", "4 < 3"), *layout), a, c)
    assert message.startswith("read of unwritten shared memory") and "SB[" in message


# A ring of stages between a producer and two consumer warpgroups


def ring(producer_first, cluster):
    """Each block has 128 rows, and loads its share of B for all the blocks of its cluster."""
    producer, consumer = (0, "t // 128 - 1") if producer_first else (256, "t // 128")
    a = descriptor("SA + s * 4096 + group * 2048", 0, 256, 32)
    share, mask = 16 // cluster, f", mask={2**cluster - 1}" if cluster > 1 else ""
    meet = "cluster_arrive()\ncluster_wait()" if cluster > 1 else "syncthreads()"
    body = f"""
        when(t < 2) {{
          init(full + t * 8, 1)
          init(empty + t * 8, {8 * cluster})
          init_fence()
        }}
        {meet}
        let(rank, b % {cluster})
        when(t // 128 == {producer // 128}) {{
          nvvm.setmaxregister decrease 40
          when(t == {producer}) {{
            loop(k, 6) {{
              let(s, k % 2)
              wait(empty + s * 8, (k // 2 + 1) % 2)
              expect(full + s * 8, 4608)
              tma_load(SA + s * 4096, full + s * 8, A, b * 128, k * 16)
              tma_load(SB + s * 512 + rank * 256, full + s * 8, B, rank * 8, k * 16{mask})
            }}
          }}
        }} else {{
          nvvm.setmaxregister increase 232
          let(group, {consumer})
          let(count, 6)
          %sums = scf.for %k = %zero to %count step %one iter_args(%old = %zeros) -> SUMS {{
            let(s, k % 2)
            wait(full + s * 8, k // 2 % 2)
            pin(c, old)
            wgmma_fence()
            wgmma(d, {a}, {descriptor("SB + s * 512", 0, 256, 32)}, c)
            wgmma_commit()
            wgmma_wait(0)
            pin(new, d)
            when(t % 32 < {cluster}) {{
              arrive(empty + s * 8, t % 32)
            }}
            scf.yield %new : SUMS
          }}
          loop(i, 8) {{
            put(C[b * 128 + group * 64 + ({ROW}) % 64, {COLUMN}], sums, i)
          }}
        }}
        {meet if cluster > 1 else ""}"""

    def build(body):
        buffers = "A: 512x96xf16, B: 16x96xf16, C: 512x16xf32"
        shared = "SA: 2x128x16xf16, SB: 2x16x16xf16, full: 2xi64, empty: 2xi64"
        maps = {"A": ((128, 16), 32), "B": ((share, 16), 32)}
        kernel = hopper_kernel(body, buffers, shared, maps, 4, 384, cluster, "8xf32")
        return kernel, random((512, 96)), random((16, 96), seed=1), np.zeros((512, 16), "f4")

    return body, build


either_order = pytest.mark.parametrize("producer_first", [True, False])


@either_order
@pytest.mark.parametrize("cluster", [1, 2])
def test_a_ring(producer_first, cluster):
    body, build = ring(producer_first, cluster)
    kernel, a, b, c = build(body)
    kernel(a, b, c)
    np.testing.assert_allclose(c, a.astype("f8") @ b.astype("f8").T, atol=1e-5)


RELEASE = "when(t % 32 < 2) {\n              arrive(empty + s * 8, t % 32)\n            }"


@either_order
@pytest.mark.parametrize(
    ("edits", "expected", "places"),
    [
        ([("wait(empty + s * 8, (k // 2 + 1) % 2)",)], "stage reused too early", ["expect("]),
        ([("(k // 2 + 1) % 2", "k // 2 % 2")], "deadlock", ["wait(empty", "wait(full"]),
        ([("arrive(empty + s * 8, t % 32)",)], "lacks 16 of 16 arrivals", ["wait(empty"]),
        (
            [(RELEASE,), ("pin(c", RELEASE + "\npin(c")],
            "by a wgmma that may",
            ["wgmma(", "tma_load(SA"],
        ),
        (
            [("t * 8, 16)", "t * 8, 8)"), ("32 < 2", "32 < 1"), ("8, t % 32", "8, rank")],
            "writes SB[0, 8, 0] of block 0",
            [],
        ),
        ([("t * 8, 16)", "t * 8, 12)")], "stage reused too early", ["arrive(e"]),
        ([("cluster_arrive()\ncluster_wait()", "syncthreads()")], "uninitialized mbarrier", []),
        ([("}\n        cluster_arrive()\ncluster_wait()$", "}")], "may end before", ["arrive(e"]),
        ([("nvvm.setmaxregister decrease 40",)], "for 232 registers", ["nvvm.setmax"]),
        ([("mask=3", "mask=7")], "the mask 0b111 in a cluster of 2", ["mask="]),
        ([("32 < 2", "32 < 3")], "the rank 2 in a cluster of 2", ["arrive(e"]),
    ],
)
def test_faults_of_a_ring(producer_first, edits, expected, places):
    body, build = ring(producer_first, 2)
    body += "$"
    for each in edits:
        body = edit(body, *each)
    message = fault(*build(body.rstrip("$")))
    assert expected in message
    assert all(line_of(body, place) in message for place in places)


# Barriers, with plain accesses


def run_plain(body, block=256, **options):
    a, b = random(384, "f4"), np.zeros(384, "f4")
    shared = "S: 384xf32, full: 1xi64, empty: 1xi64"
    return hopper_kernel(body, "A: 384xf32, B: 384xf32", shared, block=block, **options), a, b


@pytest.mark.parametrize(
    ("barrier", "partner", "expected"),
    [
        ("syncwarp()", 31, None),
        ("syncwarp()", 32, "with no barrier in between"),
        ("sync(1 + t // 64, 64)", 63, None),
        ("sync(1 + t // 64, 64)", 64, "with no barrier in between"),
        ("sync(1 + t // 128, 128)", 127, None),
        ("sync(1 + t // 128, 128)", 128, "shared memory"),
        ("sync(1, 256)", 255, None),
        ("sync(1, 128)", 127, "may arrive while other threads are still using it"),
        ("sync(1, 64)", 63, "is one of 128 threads, not 64"),
        (
            "sync(1 + t // 128, 256)",
            1,
            "deadlock: thread 0 of block 0 waits at barrier 1, which 128",
        ),
        ("sync(16, 256)", 1, "names barrier 16"),
        ("when(t < 48) {\nsync(1, 64)\n}", 1, "only 16 of the 32 threads of its warp"),
        ("when(t < 5) {\nsyncwarp()\n}", 1, "divergent warp"),
        ("cluster_arrive()\ncluster_wait()", 255, None),
        ("cluster_wait()", 1, "waits without having arrived"),
    ],
)
def test_a_barrier_orders_only_its_threads(barrier, partner, expected):
    kernel, a, b = run_plain(f"copy(S[t], A[t])\n{barrier}\ncopy(B[t], S[t ^ {partner}])")
    if expected:
        assert expected in fault(kernel, a, b)
    else:
        kernel(a, b)
        np.testing.assert_array_equal(b[:256], a[np.arange(256) ^ partner])


@pytest.mark.parametrize("absent", [None, *range(1, 6)])
def test_no_reader_hides_another_from_a_writer(absent):
    """Five warps read one element often, and all but the `absent` one then tell the writer."""
    kernel, a, b = run_plain(
        f"""
        when(t == 0) {{
          copy(S[0], A[0])
        }}
        syncthreads()
        when(t < 32) {{
          sync(1, {160 if absent else 192})
          when(t == 0) {{
            copy(S[0], A[1])
          }}
        }} else {{
          loop(i, 40) {{
            copy(B[t], S[0])
          }}
          when(t // 32 != {absent or 0}) {{
            signal(1, {160 if absent else 192})
          }}
        }}""",
        block=192,
    )
    if absent:
        reader = fault(kernel, a, b).split("writes S[0], which thread ")[1].split()[0]
        assert int(reader) // 32 == absent
    else:
        kernel(a, b)
        assert (b[32:192] == a[0]).all()


HANDSHAKE = """
    when(t == 0) {
      init(full, 32)
      init(empty, 32)
    }
    syncthreads()
    when(t < 32) {
      loop(i, 4) {
        wait(empty, (i + 1) % 2)
        copy(S[t], A[i * 32 + t])
        arrive(full)
      }
    } else {
      loop(i, 4) {
        wait(full, i % 2)
        when(t < 64) {
          copy(B[i * 32 + t - 32], S[63 - t])
          arrive(empty)
        }
      }
    }"""


def test_roles_within_a_warpgroup_wait_for_each_other():
    kernel, a, b = run_plain(HANDSHAKE, block=64)
    kernel(a, b)
    np.testing.assert_array_equal(b[:128], a[:128].reshape(4, 32)[:, ::-1].ravel())


def test_a_waiter_that_nothing_waits_for_may_miss_its_phase():
    message = fault(*run_plain(HANDSHAKE, block=96))
    assert message.startswith(
        "missed phase: phase 1 of full[0] of block 0 may end before thread 64"
    )
    assert line_of(HANDSHAKE, "wait(full") in message


def test_a_waiter_that_skips_phases_may_pass_early():
    body = f"""{SET_UP}
        when(t == 128) {{
          arrive(full)
          wait(full, 0)
          arrive(full)
        }}
        when(t < 128) {{
          wait(full, 1)
        }}"""
    assert fault(*run_plain(body)).startswith(
        "skipped phase: thread 0 of block 0 waits for phase 1"
    )


def test_a_block_cannot_end_before_its_load():
    body = PRODUCT[: PRODUCT.index("wait(full")]
    message = fault(build_product(body), *operands())
    assert message.startswith("early exit: block 0 may end while a TMA load onto full[0]")


def test_a_grid_has_whole_clusters():
    assert "3 blocks in clusters of 2" in fault(*run_plain("syncwarp()", grid=3, cluster=2))
