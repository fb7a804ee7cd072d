"""Placements on virtual devices, and the plans that they lead to."""

import json
import random

import numpy as np
import pytest

import tirbridge as tb
from support.running import assert_round_trips, script
from support.scheduling import refused
from support.seeds import each_seed
from tirbridge import script as T

V = tb.VirtualDevice
GPU, CPU = V("gpu", "gpusim"), V("host", "cpu")


def stage(name, value, device=None, size="8"):
    text = f"""
for i in range({size}):
    with T.block("{name}"):
        v = T.axis.spatial({size}, i)
        {name}[v] = {value}"""
    return (
        f'\nwith T.on_device("{device}"):{text.replace(chr(10), chr(10) + "    ")}'
        if device
        else text
    )


def program(parameters, scratch, *stages, size="8"):
    lines = [f'{name} = T.alloc_buffer(({size},), "int32")' for name in scratch]
    shape = size if size.isdigit() else repr(size)
    listed = ", ".join(f'{name}: T.Buffer(({shape},), "int32")' for name in parameters)
    return script(listed, "\n".join(lines) + "".join(stages))


def plan_of(function, devices, size=8):
    """The plan, once the kernel has given the interpreter's result."""
    assert_round_trips(getattr(function, "func", function))
    kernel = tb.compile(function, devices=devices)
    count = len(getattr(function, "func", function).operation.type.inputs)
    arrays = np.random.default_rng(0).integers(-9, 9, (count, size), "int32")
    expected = arrays.copy()
    tb.interpret(function)(*expected)
    kernel(*arrays)
    np.testing.assert_array_equal(arrays, expected)
    return kernel.plan


def routes(plan):
    return [(copy.buffer, copy.source, copy.destination) for copy in plan.copies]


def test_only_the_placed_sum_leaves_the_default():
    stages = stage("L", "A[v] + B[v]", "cpu"), stage("R", "C[v] + D[v]"), stage("Y", "L[v] - R[v]")
    plan = plan_of(program("ABCDY", "LR", *stages), [GPU, CPU])
    assert plan.placement == {"L": "host", "R": "gpu", "Y": "gpu"}
    assert routes(plan) == [("A", "gpu", "host"), ("B", "gpu", "host"), ("L", "host", "gpu")]
    assert [line.split() for line in str(plan).splitlines()][:4] == [
        ["step", "what", "device", "bytes"],
        ["copy", "A", "gpu", "->", "host", "32"],
        ["copy", "B", "gpu", "->", "host", "32"],
        ["stage", "L", "host"],
    ]


def test_unplaced_stages_follow_neighbours_that_agree():
    def middle(last):
        stages = stage("P", "X[v]", "gpu"), stage("Q", "P[v] + X[v]"), stage("R", "Q[v] * 2")
        function = program("XY", "PQR", *stages, stage("Y", "R[v]", last))
        placement = plan_of(function, [CPU, GPU, V("other", "gpusim")]).placement
        return placement["Q"], placement["R"]

    assert middle("gpu") == ("gpu", "gpu")
    assert middle("other") == middle(None) == ("host", "host")


def test_a_value_is_copied_again_only_once_it_is_rewritten():
    stages = [stage("P", "X[v]", "gpu"), stage("Q", "X[v] + P[v]", "gpu")]
    stages += [stage("X", "X[v] + 1", "host"), stage("Y", "X[v] * Q[v]", "gpu")]
    plan = plan_of(program("XY", "PQ", *stages, size="8"), [CPU, GPU])
    assert routes(plan) == [("X", "host", "gpu")] * 2 + [("Y", "gpu", "host")]


def test_cpus_share_their_memory():
    stages = stage("P", "X[v] + 1", "a", "n"), stage("Y", "P[n - 1 - v]", "b", "n")
    function = program("XY", "P", *stages, size="n")
    assert not plan_of(function, [V("a", "cpu"), V("b", "cpu -mcpu=generic")], 5).copies
    plan = plan_of(function, {"a": "cpu", "b": "gpusim"}, 5)
    assert [(copy.buffer, copy.bytes) for copy in plan.copies] == [("P", "n * 4"), ("Y", "n * 4")]


def test_a_partly_written_output_goes_both_ways():
    plan = plan_of(program("XY", "", stage("Y", "X[v]", "gpu", "7")), [CPU, GPU])
    assert routes(plan) == [("X", "host", "gpu"), ("Y", "host", "gpu"), ("Y", "gpu", "host")]


def test_a_scheduled_reduction_needs_no_old_output():
    body = """
    for i, k in T.grid(8, 8):
        with T.block("Y"):
            vi, vk = T.axis.remap("SR", [i, k])
            with T.init():
                Y[vi] = 0
            Y[vi] += X[vk] * vi
    """
    sch = tb.Schedule(script('X: T.Buffer((8,), "int32"), Y: T.Buffer((8,), "int32")', body))
    sch.place("Y", "gpusim")
    blocks, threads = sch.split(sch.get_loops("Y")[0], [None, 3])
    sch.bind(blocks, "blockIdx.x")
    sch.bind(threads, "threadIdx.x")
    sch.reverse_compute_at(sch.cache_write("Y", 0, "local"), threads)
    sch.decompose_reduction("Y", sch.get_loops("Y")[-1])
    assert routes(plan_of(sch, [CPU, GPU])) == [("X", "host", "gpu"), ("Y", "gpu", "host")]


def is_uploaded(function):
    """Whether the GPU is sent what `Y` held before the call."""
    return ("Y", "host", "gpu") in routes(plan_of(function, [CPU, GPU]))


@pytest.mark.parametrize(
    ("size", "body", "expected"),
    [
        ("n", "for i in range(n): Y[n - 1 - i] = X[i]", False),
        ("n", "for i in range(n - 1): Y[i] = X[i]", True),
        ("n", "for i in range(n): Y[i] = X[i] + (Y[i - 1] if i > 0 else 0)", False),
        ("n", "for i in range(n): Y[i] = X[i] + Y[n - 1 - i]", True),
        ("8", "for i in range(4): Y[2 * i] = X[i]; Y[2 * i + 1] = 1", False),
        ("8", "for a, t in T.grid(2, 4): Y[t // 2 * 4 + a * 2 + t % 2] = X[t]", False),
        ("8", "for i in range(8):\n        if X[i] > 0: Y[i] = 1", True),
        ("8", "for i in range(8):\n        if i * 2**61 >= 0: Y[i] = X[i]", True),
    ],
)
def test_an_output_is_uploaded_unless_it_is_overwritten(size, body, expected):
    placed = f'\nwith T.on_device("gpu"):\n    {body}'
    assert is_uploaded(program("XY", "", placed, size=size)) == expected


@pytest.mark.parametrize("depth", ["n", "n - 8"])
def test_a_tiled_reduction_that_may_be_empty_overwrites_its_output(depth):
    body = f"""
for i, k in T.grid(n, {depth}):
    with T.block("Y"):
        vi, vk = T.axis.remap("SR", [i, k])
        with T.init():
            Y[vi] = 7
        Y[vi] += X[vk] * vi"""
    sch = tb.Schedule(program("XY", "", body, size="n"))
    sch.place("Y", "gpusim")
    i, k = sch.get_loops("Y")
    (i0, i1), (k0, k1) = sch.split(i, [None, 3]), sch.split(k, [None, 5])
    sch.reorder(i0, k0, i1, k1)
    assert not is_uploaded(sch)


def test_the_lanes_of_a_tensor_core_tile_overwrite_their_output():
    body = """
with T.on_device("gpu"):
    for i, j, lane, pair in T.grid(2, 2, 32, 2):
        Y[i * 8 + lane // 4, j * 8 + lane % 4 * 2 + pair] = lane"""
    function = script('Y: T.Buffer((16, 16), "int32")', body)
    kernel = tb.compile(function, devices=[CPU, GPU])
    kernel(y := np.full((16, 16), -1, "int32"))
    np.testing.assert_array_equal(y, np.tile(np.arange(32).repeat(2).reshape(8, 8), (2, 2)))
    assert routes(kernel.plan) == [("Y", "gpu", "host")]


def test_a_parameter_names_its_device_and_scalars_cross():
    body = "first = X[0]" + stage("Y", "X[v] * first", "gpu")
    parameters = 'X: T.Buffer((8,), "int32"), Y: T.Buffer((8,), "int32", device="gpu")'
    plan = plan_of(script(parameters, body), [CPU, GPU])
    assert sorted(routes(plan)) == [("X", "host", "gpu"), ("first", "host", "gpu")]


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("cpu", r"`cpu` could be any of `host` \(cpu\), `old` \(cpu -mcpu=generic\)"),
        ("dsp", r"no device is `dsp`; the devices are `host`"),
        (V(device_type="gpusim", virtual_id=3), "no device is `gpusim:3`"),
    ],
)
def test_a_reference_must_fit_one_device(reference, message):
    sch = tb.Schedule(program("XY", "", stage("Y", "X[v]")))
    sch.place("Y", reference)
    with pytest.raises(tb.DeviceError, match=message):
        tb.compile(sch, devices=[CPU, V("old", "cpu -mcpu=generic"), GPU])


def test_placements_in_a_schedule():
    function = program("XY", "P", stage("P", "X[v] + 1", "a"), stage("Y", "P[v]"))
    sch = tb.Schedule(function)
    sch.place("Y", V("b", "llvm"))
    with refused(sch, "is on `a` and block `Y` on `b`"):
        sch.compute_at("P", sch.get_loops("Y")[0])
    with refused(sch, "expected a device"):
        sch.place("Y", 3)
    again = tb.Schedule(function)
    tb.Trace.from_json(json.dumps(sch.trace.as_json())).apply_to_schedule(again)
    assert tb.structural_equal(again.func, sch.func)
    assert plan_of(sch, {"a": "gpusim", "b": "cpu"}).placement == {"P": "a", "Y": "b"}
    sch.place("root", "a")
    sch.compute_at("P", sch.get_loops("Y")[0])
    assert plan_of(sch, {"b": "cpu", "a": "gpusim"}).placement == {"P": "a", "Y": "a"}


def test_one_statement_has_one_device():
    inner = stage("X", "X[v] + 1", "gpu") + stage("Y", "X[v]", "host")
    function = program("XY", "", "\nfor t in range(2):" + inner.replace("\n", "\n    "))
    assert_round_trips(function)
    with pytest.raises(tb.CompileError, match="its top-level statement runs on one device"):
        tb.compile(function, devices=[CPU, GPU])
    with pytest.raises(tb.ScriptError, match="only a parameter names its device"):
        script("", 'B = T.alloc_buffer((2,), device="gpu")')


def test_statements_with_no_block():
    @T.prim_func
    def plain(X: T.Buffer((8,), "int32"), Y: T.Buffer((8,), "int32")):
        with T.on_device(GPU):
            for i in range(8):
                Y[i] = X[i] + 1
            Y[0] = 7

    assert routes(plan_of(plain, [CPU, GPU])) == [("X", "host", "gpu"), ("Y", "gpu", "host")]


MEMORIES = {"a": "host", "b": "host", "g": "g", "h": "h"}


@each_seed(10, 200)
def test_random_placements(seed):
    """A value is copied once to each other memory that reads it, or that holds its parameter."""
    rng, names = random.Random(seed), list(MEMORIES)
    rng.shuffle(names)
    ready, steps, texts = ["W", "X"], [], []
    for number in range(rng.randint(2, 7)):
        output, inputs = rng.choice("XYPQR"), rng.choices(ready, k=2)
        device, name = rng.choice([*names, None]), f"s{number}"
        text = stage(output, f"{inputs[0]}[v] * 3 - {inputs[1]}[v]", device)
        texts.append(text.replace(f'block("{output}")', f'block("{name}")'))
        steps.append((name, device, inputs, output))
        ready.append(output)
    devices = {name: "cpu" if MEMORIES[name] == "host" else "gpusim" for name in names}
    plan = plan_of(program("WXY", "PQR", *texts), devices)

    home = MEMORIES[names[0]]
    holders, count = {name: {home} for name in "WXY"}, 0
    for name, device, inputs, output in steps:
        assert plan.placement[name] == (device or plan.placement[name])
        memory = MEMORIES[plan.placement[name]]
        for each in inputs:
            count += memory not in holders[each]
            holders[each].add(memory)
        holders[output] = {memory}
    assert len(plan.copies) == count + sum(home not in holders[name] for name in "WXY")


@pytest.mark.parametrize(
    ("view", "kind", "expected"),
    [
        ("memref.transpose %A (i, j) -> (j, i) : !m to !t", "!t", [7, 7]),
        ("arith.select %c, %A, %C : !m", "!m", [7, 0]),
    ],
)
def test_a_stage_that_reads_through_a_view_waits_for_its_copy(view, kind, expected):
    module = tb.parse(f"""
        !m = memref<2x2xi32>
        !t = memref<2x2xi32, strided<[1, 2]>>
        func.func @main(%c: i1, %C: !m, %A: !m, %B: memref<2xi32>) {{
          %c0 = arith.constant 0 : index
          %c1 = arith.constant 1 : index
          %c2 = arith.constant 2 : index
          %v = arith.constant 7 : i32
          tir.for thread_binding "threadIdx.x" %i from %c0 extent %c2 step %c1 {{
            tir.block "w" attributes {{tir.device = #tir.virtual_device<name = "gpu">}} {{
              memref.store %v, %A[%i, %c0] : !m
            }}
          }}
          %t = {view}
          tir.for serial %i from %c0 extent %c2 step %c1 {{
            tir.block "r" attributes {{tir.device = #tir.virtual_device<name = "host">}} {{
              %x = memref.load %t[%c0, %i] : {kind}
              memref.store %x, %B[%i] : memref<2xi32>
            }}
          }}
          return
        }}""")
    kernel = tb.compile(module, devices={"host": "cpu", "gpu": "gpusim"})
    kernel(True, np.zeros((2, 2), "int32"), np.zeros((2, 2), "int32"), b := np.zeros(2, "int32"))
    assert b.tolist() == expected
