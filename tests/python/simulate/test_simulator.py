"""The GPU simulator, on hand-written kernels: each fault, and its correct twin."""

import contextlib
import itertools

import numpy as np
import pytest

import tirbridge as tb
from support.gpu_text import from_text, kernel
from support.seeds import SEED


def run(simulated, size=64):
    a, b = np.arange(size, dtype="float32") + 1, np.zeros(size, "float32")
    simulated(a, b)
    return a, b


def fault(simulated, size=64):
    a, b = np.arange(size, dtype="float32") + 1, np.zeros(size, "float32")
    with pytest.raises(tb.SimulationError) as caught:
        simulated(a, b)
    assert not b.any() and a[-1] == size
    assert len(str(caught.value).splitlines()) <= 5
    return str(caught.value)


REVERSE = """
    %x = load A[%g]
    store %x, S[%t]
    gpu.barrier
    %r = arith.subi %c63, %t : index
    %y = load S[%r]
    store %y, B[%g]"""


def test_a_barrier_hands_over_shared_memory_in_every_block():
    a, b = run(kernel(REVERSE, "A: ?xf32, B: ?xf32", grid=300, shared="S: 64xf32"), 300 * 64)
    np.testing.assert_array_equal(b, a.reshape(-1, 64)[:, ::-1].ravel())


def test_a_read_after_a_write_races_without_it():
    message = fault(kernel(REVERSE.replace("gpu.barrier", ""), shared="S: 64xf32"))
    assert message.startswith(
        "data race in shared memory: thread 0 of block 0 reads S[63], "
        "which thread 63 of block 0 writes, with no barrier in between"
    )
    assert "kernel.mlir:3 " in message and "kernel.mlir:6 " in message


def test_a_refill_needs_a_barrier_too():
    refill = REVERSE + "\n{}\nstore %y, S[%t]"
    run(kernel(refill.format("gpu.barrier"), shared="S: 64xf32"))
    message = fault(kernel(refill.format(""), shared="S: 64xf32"))
    assert "thread 0 of block 0 writes S[0], which thread 63 of block 0 reads" in message


def test_two_writes_of_one_value_race():
    message = fault(kernel("store %f1, B[%c5]", block=(2, 2)))
    assert "thread (0, 0) of block 0 writes B[5], which thread (1, 1) of block 0 writes" in message


@pytest.mark.parametrize("writer", [0, 1, 63])
@pytest.mark.parametrize("rereads", [False, True])
@pytest.mark.parametrize("name", ["S", "B"])
def test_no_reader_hides_the_others(writer, rereads, name):
    body = f"""
        store %f1, {name}[%t]
        gpu.barrier
        %x = load {name}[%c0]
        %me = arith.cmpi eq, %t, %c{writer} : index
        scf.if %me {{
          {f"%y = load {name}[%c0]" if rereads else ""}
          store %x, {name}[%c0]
        }}"""
    assert f"thread {writer} of block 0 writes {name}[0]" in fault(kernel(body, shared="S: 64xf32"))


@pytest.mark.parametrize(("reader", "writer"), [(0, 1), (1, 0), (0, 299), (299, 0)])
def test_no_barrier_orders_two_blocks(reader, writer):
    body = f"""
        %reads = arith.cmpi eq, %g, %c{reader * 64} : index
        %writes = arith.cmpi eq, %g, %c{writer * 64} : index
        %either = arith.ori %reads, %writes : i1
        scf.if %either {{ %x = load B[%c7] }}
        gpu.barrier
        scf.if %writes {{ %x = load B[%c7] }}
        gpu.barrier
        scf.if %writes {{ store %f1, B[%c7] }}"""
    message = fault(kernel(body, grid=300))
    assert "data race in global memory" in message and "nothing orders two blocks" in message
    assert f"block {reader} reads" in message and f"block {writer} writes" in message


def test_a_barrier_orders_global_memory_in_its_block():
    body = REVERSE.replace("S[", "A[")
    np.testing.assert_array_equal(run(kernel(body))[1], np.arange(64, 0, -1))
    assert "global memory" in fault(kernel(body.replace("gpu.barrier", "")))


def test_a_barrier_in_one_block_does_nothing_for_another():
    only = "%first = arith.cmpi eq, %b, %c0 : index scf.if %first { gpu.barrier }"
    body = REVERSE.replace("gpu.barrier", only)
    simulated = kernel(body, "A: 128xf32, B: 128xf32", grid=2, shared="S: 64xf32")
    assert "thread 0 of block 1 reads S[63]" in fault(simulated, 128)


@pytest.mark.parametrize(
    "body",
    [
        "%few = arith.cmpi ult, %t, %c40 : index scf.if %few { gpu.barrier }",
        "%few = arith.cmpi ult, %t, %c40 : index scf.if %few { gpu.barrier } else { gpu.barrier }",
        "scf.for %k = %t to %c104 step %c64 { gpu.barrier }",
    ],
)
def test_divergent_barriers(body):
    assert fault(kernel(body)).startswith(
        "divergent barrier: thread 0 of block 0 waits here, but thread 40 of block 0 does not; "
        "40 of 64 threads arrive"
    )


PARTLY_FILLED = """
    %few = arith.cmpi ult, %t, %c40 : index
    scf.if %few { store %f2, S[%t] }
    %x = load S[%t]
    %y = arith.mulf %x, %f3 : f32
"""


def test_unwritten_shared_memory():
    message = fault(kernel(PARTLY_FILLED + "store %y, B[%t]", shared="S: 64xf32"))
    assert message.startswith("read of unwritten shared memory: thread 40 of block 0 reads S[40]")
    assert "kernel.mlir:4 " in message


@pytest.mark.parametrize(
    "use",
    [
        "store %y, R[%t] %z = load R[%t] store %z, B[%t]",
        "%p = arith.cmpf ogt, %y, %f0 : f32 scf.if %p { store %f1, B[%t] }",
        "%n = arith.fptosi %y : f32 to i32 %at = arith.index_cast %n : i32 to index"
        " %z = load A[%at]",
        "%z = arith.select %few, %f0, %y : f32 store %z, B[%t]",
    ],
)
def test_garbage_is_traced_to_its_read(use):
    assert "reads S[40]" in fault(kernel(PARTLY_FILLED + use, shared="S: 64xf32, R: 64xf32"))


@pytest.mark.parametrize(
    "drop",
    [
        "scf.if %few { store %y, B[%t] }",
        "%z = arith.select %few, %y, %f0 : f32 store %z, B[%t]",
        "%z = scf.if %few -> f32 { scf.yield %y : f32 } else { scf.yield %f0 : f32 }"
        " store %z, B[%t]",
        "%p = arith.cmpf ogt, %y, %f0 : f32 %q = arith.andi %few, %p : i1"
        " scf.if %q { store %y, B[%t] }",
    ],
)
def test_garbage_that_is_dropped_is_no_fault(drop):
    _, b = run(kernel(PARTLY_FILLED + drop, shared="S: 64xf32"))
    np.testing.assert_array_equal(b, 6 * (np.arange(64) < 40))


def test_local_memory_is_private_and_starts_unwritten():
    body = """
        %L = memref.alloca() {tir.name = "L"} : memref<4xf32>
        %x = load A[%t]
        memref.store %x, %L[%c1] : memref<4xf32>
        %y = memref.load %L[%c1] : memref<4xf32>
        store %y, B[%t]"""
    np.testing.assert_array_equal(*run(kernel(body)))
    message = fault(kernel(body.replace("load %L[%c1]", "load %L[%c2]")))
    assert "unwritten local memory: thread 0 of block 0 reads L[2]" in message


@pytest.mark.parametrize(
    ("access", "expected"),
    [
        ("%x = load A[%after]", "read: thread 63 of block 0 reads A[64], but `A` has shape (64,)"),
        ("store %f1, B[%before]", "write: thread 0 of block 0 writes B[-1]"),
        ("store %f1, S[%t, %c0]", "thread 8 of block 0 writes S[8, 0], but `S` has shape (8, 8)"),
        ("%x = load S[%c0, %t]", "thread 8 of block 0 reads S[0, 8]"),
        ("%x = vector.load A[%t], vector<4xf32>", "thread 63 of block 0 reads A[64]"),
    ],
)
def test_out_of_bounds(access, expected):
    body = "%after = arith.addi %t, %c1 : index %before = arith.subi %t, %c1 : index\n" + access
    message = fault(kernel(body, shared="S: 8x8xf32"))
    assert message.startswith("out-of-bounds") and expected in message


def at_offset(offset, size=64):
    """An array that starts `offset` elements past a 16-byte boundary."""
    room = np.arange(size + 8, dtype="float32")
    return room[-room.ctypes.data % 16 // 4 + offset :][:size]


def test_vector_accesses_check_the_real_address():
    simulated = kernel(
        """%at = arith.muli %t, %c4 : index
        %x = vector.load A[%at] {alignment = 16}, vector<4xf32>
        %y = arith.addf %x, %x : vector<4xf32>
        vector.store %y, B[%at] {alignment = 16}, vector<4xf32>""",
        block=16,
    )
    simulated(a := at_offset(0), b := at_offset(0))
    np.testing.assert_array_equal(b, 2 * a)
    with pytest.raises(tb.SimulationError, match=r"misaligned read: .* A\[0\] .* 16 .* is 4 past"):
        simulated(at_offset(1), b)
    with pytest.raises(tb.SimulationError, match=r"misaligned write: .* B\[0\]"):
        simulated(a, at_offset(2))


def test_local_memory_is_aligned_only_if_it_says_so():
    body = """%L = memref.alloca() {tir.name = "L", alignment = 16} : memref<4xf32>
        %x = vector.broadcast %f1 : f32 to vector<4xf32>
        vector.store %x, %L[%c0] {alignment = 16} : memref<4xf32>, vector<4xf32>"""
    run(kernel(body))
    assert "`L` is only aligned to 4" in fault(kernel(body.replace(", alignment = 16", "")))


LANES = np.arange(64) % 32


@pytest.mark.parametrize(
    ("mode", "source"),
    [("xor", LANES ^ 3), ("down", LANES + 3), ("up", LANES - 3), ("idx", 0 * LANES + 3)],
)
def test_shuffles(mode, source):
    body = f"""%x = load A[%t]
        %y, %valid = gpu.shuffle {mode} %x, %i3, %i32 : f32
        %z = arith.select %valid, %y, %f0 : f32
        store %z, B[%t]"""
    a, b = run(kernel(body))
    np.testing.assert_array_equal(b, (a + source - LANES) * (source >= 0) * (source < 32))


SHUFFLE = "%x = load A[%t] %y, %valid = gpu.shuffle {} : f32\n"


@pytest.mark.parametrize(
    ("shuffle", "block", "expected"),
    [
        ("down %x, %i1, %i32", 64, "undefined shuffle: thread 31 of block 0 reads from outside"),
        ("xor %x, %i16, %i32", 40, "undefined shuffle: thread 32 of block 0 reads from lane 16"),
        ("xor %x, %i1, %i16", 32, "divergent shuffle: thread 16 of block 0 is lane 16"),
    ],
)
def test_lanes_that_a_shuffle_lacks(shuffle, block, expected):
    assert expected in fault(kernel(SHUFFLE.format(shuffle) + "store %y, B[%t]", block=block))


def test_the_lanes_of_a_shuffle_must_all_arrive():
    def under(count):
        shuffle = SHUFFLE.format("xor %x, %i1, %i32")
        test = f"%few = arith.cmpi ult, %t, %c{count} : index"
        return kernel(f"{test} scf.if %few {{ {shuffle} store %y, B[%t] }}")

    assert list(run(under(32))[1][:4]) == [2, 1, 4, 3]
    assert "thread 32 of block 0 waits here, but thread 40 of block 0 does not" in fault(under(40))


def test_a_shuffle_is_no_barrier():
    body = REVERSE.replace("gpu.barrier", "%u, %v = gpu.shuffle xor %x, %i1, %i32 : f32")
    assert "data race" in fault(kernel(body.replace("%c63", "%c31"), block=32, shared="S: 32xf32"))


def copying(between, reader="%t", count=""):
    """Each thread copies its element to S in one group, and to R in the next."""
    copy = "nvgpu.device_async_copy %A[%t], %{}[%t], 1{} : memref<64xf32> to memref<64xf32, SHARED>"
    body = f"""%r = arith.subi %c63, %t : index %odd = arith.remui %t, %c2 : index
        %one = {copy.format("S", count)}
        %first = nvgpu.device_async_create_group %one
        %two = {copy.format("R", "")}
        %last = nvgpu.device_async_create_group %two
        {between}
        %x = load S[{reader}]
        store %x, B[%t]"""
    return kernel(body, shared="S: 64xf32, R: 64xf32")


WAIT = "nvgpu.device_async_wait %last {{numGroups = {} : i32}} "


def test_asynchronous_copies_land_at_their_wait():
    np.testing.assert_array_equal(*run(copying(WAIT.format(1))))
    a, b = run(copying(WAIT.format(0) + "gpu.barrier", "%r"))
    np.testing.assert_array_equal(b, a[::-1])
    a, b = run(copying(WAIT.format(1), count=", %odd"))
    np.testing.assert_array_equal(b, a * (np.arange(64) % 2))
    _, b = run(copying(WAIT.format(0) + "gpu.barrier store %f0, A[%r]"))
    np.testing.assert_array_equal(b, np.arange(64) + 1)


@pytest.mark.parametrize(
    ("between", "reader", "expected"),
    [
        ("gpu.barrier", "%t", "reads S[0], which thread 0 of block 0 writes, by an asynchronous"),
        (WAIT.format(2), "%t", "has not waited for"),
        (WAIT.format(1) + "store %f1, R[%t]", "%t", "writes R[0], which thread 0"),
        (WAIT.format(0), "%r", "reads S[63], which thread 63 of block 0 writes, with no barrier"),
        ("gpu.barrier " + WAIT.format(0), "%r", "with no barrier"),
        ("gpu.barrier store %f1, A[%r] " + WAIT.format(0), "%t", "race in global memory"),
        (
            "store %f1, A[%t] " + WAIT.format(0),
            "%t",
            "reads A[0], which thread 0 of block 0 writes",
        ),
        ("gpu.barrier store %f1, A[%r] gpu.barrier " + WAIT.format(0), "%t", "been waited for"),
        (WAIT.format(1) + "store %f1, A[%t]", "%t", "been waited for"),
    ],
)
def test_asynchronous_copies_race_until_then(between, reader, expected):
    message = fault(copying(between, reader))
    assert message.startswith("data race") and expected in message


def test_views_of_dynamic_shared_memory_share_their_bytes():
    body = """%raw = gpu.dynamic_shared_memory : memref<?xi8, SHARED>
        %S = memref.view %raw[%c16][] {tir.name = "S"} : memref<?xi8, SHARED> to memref<64xf32, SHARED>
        %H = memref.view %raw[%c18][] {tir.name = "H"} : memref<?xi8, SHARED> to memref<127xbf16, SHARED>
        %x = load A[%t]
        memref.store %x, %S[%t] : memref<64xf32, SHARED>
        gpu.barrier
        %r = arith.subi %c63, %t : index
        %at = arith.muli %r, %c2 : index
        %h = memref.load %H[%at] : memref<127xbf16, SHARED>
        %y = arith.extf %h : bf16 to f32
        store %y, B[%t]"""  # noqa: E501
    a, b = run(kernel(body, dynamic=272))
    np.testing.assert_array_equal(b, a[::-1])
    assert "reads H[126]" in fault(kernel(body.replace("gpu.barrier", ""), dynamic=272))
    assert "`S` is out of bounds" in fault(kernel(body, dynamic=271))


def test_loops_whose_trips_differ():
    body = """
        %sum = scf.for %k = %c1 to %t step %c3 iter_args(%s = %c0) -> index {
          %next = arith.addi %s, %k : index
          scf.yield %next : index
        }
        %end:2 = scf.while (%n = %t, %s = %sum) : (index, index) -> (index, index) {
          %more = arith.cmpi ne, %n, %c0 : index
          scf.condition(%more) %n, %s : index, index
        } do {
        ^next(%n: index, %s: index):
          %half = arith.divui %n, %c2 : index
          %total = arith.addi %s, %t : index
          scf.yield %half, %total : index, index
        }
        %whole = arith.index_cast %end#1 : index to i32
        %x = arith.sitofp %whole : i32 to f32
        store %x, B[%t]"""
    expected = [sum(range(1, t, 3)) + t * t.bit_length() for t in range(64)]
    np.testing.assert_array_equal(run(kernel(body))[1], expected)


@pytest.mark.parametrize(
    ("launch", "expected"),
    [
        ({"block": 1025}, "threadIdx.x has extent 1025, but the limit is 1024"),
        ({"block": (64, 32)}, "2048, but the limit is 1024"),
        ({"block": (1, 1, 65)}, "threadIdx.z has extent 65"),
        ({"grid": (1, 65536)}, "blockIdx.y has extent 65536, but the limit is 65535"),
        ({"shared": "S: 12289xf32"}, "static shared memory"),
        ({"dynamic": 228 * 1024}, "shared memory"),
        ({"dynamic": 100 * 1024, "arch": "sm_86"}, "102400, but the limit is 101376"),
        ({"grid": 2**30}, "too large to simulate"),
    ],
)
def test_launch_limits(launch, expected):
    assert expected in fault(kernel("", **launch))


def test_an_empty_grid_runs_nothing():
    assert not run(kernel("store %f1, B[%c99]", grid=0))[1].any()


def test_a_failed_assertion_names_its_thread():
    body = '%few = arith.cmpi ult, %t, %c40 : index cf.assert %few, "too far"'
    assert fault(kernel(body)).startswith("too far, in thread 40 of block 0")


def test_an_unknown_op_is_located():
    with pytest.raises(tb.SimulationError, match=r"kernel.mlir:2: .* cannot run this `gpu.printf`"):
        run(kernel('\ngpu.printf "hello"'))


TWO_KERNELS = """
module attributes {gpu.container_module} {
  gpu.module @kernels {
    gpu.func @copy(%from: memref<?xf32>, %to: memref<?xf32>, %scale: f32) kernel {
      %b = gpu.block_id x
      %n = gpu.grid_dim x
      %one = arith.constant 1 : index
      %last = arith.subi %n, %one : index
      %r = arith.subi %last, %b : index
      %x = memref.load %from[%r] : memref<?xf32>
      %y = arith.mulf %x, %scale : f32
      memref.store %y, %to[%b] : memref<?xf32>
      gpu.return
    }
  }
  func.func @main(%A: memref<?xf32> {tir.name = "A"}, %B: memref<?xf32> {tir.name = "B"}) {
    %zero = arith.constant 0 : index
    %one = arith.constant 1 : index
    %two = arith.constant 2.0 : f32
    %n = memref.dim %A, %zero : memref<?xf32>
    %first = arith.subi %n, %zero : index
    %T = gpu.alloc(%n) {tir.name = "T"} : memref<?xf32>
    gpu.launch_func @kernels::@copy blocks in (%first, %one, %one) threads in (%one, %one, %one)
        args(%A : memref<?xf32>, %T : memref<?xf32>, %two : f32)
    gpu.launch_func @kernels::@copy blocks in (%n, %one, %one) threads in (%one, %one, %one)
        args(%T : memref<?xf32>, %B : memref<?xf32>, %two : f32)
    gpu.dealloc %T : memref<?xf32>
    return
  }
}"""


def test_device_scratch_between_kernels():
    a, b = run(from_text(TWO_KERNELS), 50)
    np.testing.assert_array_equal(b, 4 * a)
    message = fault(from_text(TWO_KERNELS.replace("subi %n, %zero", "subi %n, %one")), 50)
    assert "unwritten device scratch: thread 0 of block 0 reads T[49]" in message


def test_a_write_through_a_base_buffer_is_an_output():
    simulated = from_text("""module attributes {gpu.container_module} {
      gpu.module @kernels { gpu.func @set(%X: memref<f32>) kernel {
        %one = arith.constant 1.0 : f32
        memref.store %one, %X[] : memref<f32>
        gpu.return } }
      func.func @main(%B: memref<2xf32, strided<[2]>>) {
        %n = arith.constant 1 : index
        %base, %rest:3 = memref.extract_strided_metadata %B
            : memref<2xf32, strided<[2]>> -> memref<f32>, index, index, index
        gpu.launch_func @kernels::@set blocks in (%n, %n, %n) threads in (%n, %n, %n)
            args(%base : memref<f32>)
        return } }""")
    b = np.zeros(4, "float32")
    simulated(b[::2])
    assert b.tolist() == [1, 0, 0, 0]


def test_the_host_cannot_reach_device_memory():
    with pytest.raises(tb.SimulationError, match="runs on the host"):
        from_text(TWO_KERNELS.replace("gpu.dealloc %T", "%x = memref.load %T[%zero]"))


def test_arguments_are_checked_as_the_interpreter_does():
    simulated, a = kernel(REVERSE, shared="S: 64xf32"), np.ones(64, "float32")
    with pytest.raises(TypeError, match="`A` must have dtype float32"):
        simulated(a.astype("float64"), a)
    with pytest.raises(ValueError, match=r"`B` must have shape \(64,\)"):
        simulated(a, np.ones(63, "float32"))
    with pytest.raises(ValueError, match="`B` must not overlap"):
        simulated(a, a)
    a.flags.writeable = False
    with pytest.raises(ValueError, match="`B` must be writable"):
        simulated(a.copy(), a)
    torch = pytest.importorskip("torch")
    simulated(a, b := torch.zeros(64))
    assert b.sum() == 64


def races_by_definition(steps, cells, name, threads):
    """Compares every pair of accesses. `cells[step, thread]` is negative for no access."""
    accesses = [
        (cell, kind, *divmod(thread, threads), steps[:at].count("barrier"))
        for at, kind in enumerate(steps)
        for thread, cell in enumerate(cells[at])
        if kind != "barrier" and cell >= 0
    ]
    for one, other in itertools.combinations(accesses, 2):
        places, kinds, blocks, numbers, phases = (set(pair) for pair in zip(one, other))
        if len(places) == 1 and "store" in kinds:
            if len(numbers) > len(phases) if len(blocks) == 1 else name == "B":
                return True
    return False


@pytest.mark.parametrize("name", ["S", "B"])
def test_races_are_exactly_the_unordered_pairs(name):
    rng, verdicts = np.random.default_rng(SEED), []
    for _ in range(100 if SEED else 10):
        steps = [*rng.choice(["load", "load", "load", "barrier", "store"], 5).tolist(), "store"]
        actions = {"load": f"%x = load {name}[%at]", "store": f"store %f1, {name}[%at]"}
        body = "\n".join(
            f"""%n{at} = load N[%c{at}, %g] %p{at} = arith.cmpi sge, %n{at}, %i0 : i32
            scf.if %p{at} {{ %at = arith.index_cast %n{at} : i32 to index {actions[kind]} }}"""
            if kind in actions
            else "gpu.barrier"
            for at, kind in enumerate(steps)
        )
        simulated = kernel(body, "N: 6x6xi32, B: 2xf32", grid=2, block=3, shared="S: 2xf32")
        for _ in range(60):
            cells = np.where(rng.random((6, 6)) < 0.17, rng.integers(2, size=(6, 6)), -1)
            verdicts.append(races_by_definition(steps, cells, name, threads=3))
            race = pytest.raises(tb.SimulationError, match="data race")
            with race if verdicts[-1] else contextlib.nullcontext():
                simulated(cells.astype("int32"), np.zeros(2, "float32"))
    assert 0.2 < np.mean(verdicts) < 0.8
