"""Valid scripts, MLIR, traces and targets, and seeded ways to spoil them."""

import json
import re
import tempfile
from functools import cache
from pathlib import Path

import tirbridge as tb
from support.paths import SAMPLES
from tirbridge import script as T
from tirbridge.schedule.trace import SIGNATURES

STAGES = """
@T.prim_func
def stages(X: T.Buffer((4, 8), "int16"), P: T.Buffer((8,), "int16")):
    S = T.alloc_buffer((4, 8), "int16")
    for i, j in T.grid(4, 8):
        with T.block("S"):
            vi, vj = T.axis.remap("SS", [i, j])
            S[vi, vj] = X[vi, vj] // 3
    for k, j in T.grid(4, 8):
        with T.block("P"):
            vk, vj = T.axis.remap("RS", [k, j])
            with T.init():
                P[vj] = -5
            P[vj] = T.max(P[vj], S[vk, vj])
"""
PEAK = """
def peak(X: T.Buffer((4,), "int16"), Y: T.Buffer((4,), "int16")):
    for i in range(4):
        Y[i] = T.max(X[i], Y[i])
"""
VECTORS = """
def peak(X: T.Buffer((4,), "int16"), Y: T.Buffer((4,), "int16")):
    Y[0:4] = T.call_llvm_pure_intrin("int16x4", "llvm.smax", X.vload([0], "int16x4"), Y[0:4])
"""
LAYOUTS = """
def layouts(
    A: T.Buffer(("n", 4), "float32", strides=("lda", 1)),
    B: T.Buffer((6, 4), "float16", index_map=lambda i, j: (i // 2, j, i % 2)),
):
    S = T.alloc_buffer((2, 4), "float32", strides=(5, 1), elem_offset=2)
    U = T.alloc_buffer((2, 4), "float32", axis_separators=[1], scope="local")
    for i in T.parallel(6):
        for j in T.vectorized(4):
            B[i, j] = T.float16(T.exp(A[i % n, j]))
    S[1, 0:4] = T.broadcast(A[0, 0], 4) * 2.5
    U[0, 0] = S[1, 2]
"""
DEVICES = """
def devices(X: T.Buffer((8,), device="host"), Y: T.Buffer((8,))):
    P = T.alloc_buffer((8,))
    with T.on_device("gpu"):
        for i in T.thread_binding(8, "threadIdx.x"):
            with T.block("square"):
                S = T.alloc_buffer((8,), scope="shared")
                S[i] = X[i]
                P[i] = S[i] * X[i]
    for i in T.unroll(8):
        with T.block("shift"):
            Y[i] = P[i] + 1
"""
CONTROL = """
N = 2 * 3

@T.inline
def bump(A, at, by=1):
    A[at] += by

@T.prim_func
def control(a: T.handle, s: T.int32):
    A = T.match_buffer(a, (N,), "int32")
    assert s >= 0, f"below {N}"
    total: T.int32 = 0
    for i in range(N - 1, 0, -2):
        if A[i] > s and not i == 3:
            x = T.if_then_else(s < 2, A[i] << 1, A[i] % 7)
        else:
            x = T.Cast("int32", T.sqrt(T.float32(s)))
        total += x
        bump(A, i)
    while total > 9:
        total = total // 2
    A[0] = total + T.min(*[k for k in (1, 2)])
"""
SAMPLE = (SAMPLES / "v1/program.py").read_text()
SCRIPTS = [STAGES, VECTORS, LAYOUTS, DEVICES, CONTROL, SAMPLE]
TARGETS = [
    "cpu",
    "llvm -mcpu haswell -num-cores=4",
    "cpu -mtriple=x86_64-linux-gnu -mcpu=skylake-avx512 -mattr=+avx2,-fma",
    "cpu -mtriple=aarch64-linux-gnu -mcpu=neoverse-v1 -mattr=+dotprod,-sve",
    "cuda -arch=sm_90 -max_num_threads=1024",
    "gpusim -arch=sm_80",
]

NUMBERS = [0, 1, 2, 3, 5, 7, 64, -1, -2, 1025, 2**31, 2**47, 2**62, 2**63 - 1, -(2**63), 2**64]
NAMES = ["", "root", "a b", 'q"%s\n', "名前", "llvm.x", "global", "shared", "warp", "blockIdx.x"]
VALUES = [None, True, 0.5, float("nan"), [], [[]], {}, "\0", "\ud800", "x" * 5000, *NUMBERS, *NAMES]
_TYPES = "i1 i7 i8 i32 i64 i128 si32 ui8 index f16 bf16 f32 f64 f80 f8E5M2 complex<f32>"
_DTYPES = "bool int8 uint8 int32 uint64 float16 bfloat16 float64 int8x3 float32x4 boolx2"
_WORDS = [
    _TYPES.split(),
    _DTYPES.split(),
    ["serial", "parallel", "vectorized", "unrolled", "unroll"],
    ["spatial", "reduce", "opaque"],
    ["floordiv", "ceildiv", "mod", "floormod"],
    ["+", "-", "*", "//", "%", "<<", "**", "&", "<", "=="],
    ["avx2", "fma", "sse2", "sse", "x87", "cmov", "avx512f", "neon", "sve", "sme", "dotprod"],
    ["linux", "gnu", "musl", "android", "elf", "macho", "coff", "windows", "gnux32", "ilp32"],
]
_TOKEN = re.compile(r'"[^"\n]*"|(?<=\dx)\w+|(?<=\?x)\w+|\d+|[%@#]?\w+|//|<<|==|\s+|.', re.DOTALL)


def _class_of(token):
    return token[0] if token[0] in '"%@#' else (token.isdigit(), token.isidentifier())


def mutate_text(rng, text):
    """Most edits swap like for like, so that many results get past the syntax."""
    for _ in range(rng.choice([1, 1, 1, 1, 1, 2, 3])):
        if rng.random() < 0.25 and "\n" in text:
            lines = text.split("\n")
            at, to = rng.randrange(len(lines)), rng.randrange(len(lines))
            line = lines.pop(at) if rng.random() < 0.6 else lines[at]
            lines[to:to] = [line] * rng.randrange(2)
            text = "\n".join(lines)
            continue
        tokens = _TOKEN.findall(text or " ")
        places = [at for at, token in enumerate(tokens) if token.strip()] or [0]
        pools = {at: pool for at in places for pool in _WORDS if tokens[at] in pool}
        numbers = [at for at in places if tokens[at].isdigit()]
        at = rng.choice(rng.choice([places, places, numbers or places, list(pools) or places]))
        old = tokens[at]
        if rng.random() < 0.12:
            tokens[at] = rng.choice(["", old * 2, "?", "None", "()", "[]", rng.choice(tokens)])
        elif at in pools:
            tokens[at] = rng.choice(pools[at])
        elif old.isdigit():
            tokens[at] = str(rng.choice(NUMBERS))
        elif old[0] == '"' and rng.random() < 0.5:
            tokens[at] = json.dumps(rng.choice(NAMES + _WORDS[1]), ensure_ascii=False)
        else:
            tokens[at] = rng.choice([t for t in tokens if _class_of(t) == _class_of(old)])
        if (at in pools or old.isdigit()) and rng.random() < 0.6:
            # A type or a size must change everywhere for the program to stay valid.
            tokens = [tokens[at] if token == old else token for token in tokens]
        text = "".join(tokens)
    return text


@cache
def schedules():
    tb.TensorIntrin.register("fuzz.peak", *map(T.from_source, (PEAK, VECTORS)), override=True)
    first, second = (tb.Schedule(T.from_source(STAGES)) for _ in range(2))
    first.transform_layout("S", ("read", 0), lambda i, j: (j // 3, i, j % 3), pad_value=0)
    first.place("S", tb.VirtualDevice("host", "cpu"))
    first.tensorize(first.split(first.get_loops("P")[1], [None, 4])[1], "fuzz.peak")
    block = second.get_block("P")
    second.transform_block_layout("S", lambda i, j: (j, i))
    second.storage_align("S", 0, 0, 16, 1)
    second.cache_read(block, 0, "local")
    k, j = second.get_loops(block)
    second.reorder(j, k)
    second.annotate(k, "hint", {"a": [1, 2.5]})
    second.unroll(k)
    second.parallel(j)
    third = tb.Schedule(T.from_source(STAGES))
    third.loop_partition(third.get_loops("P")[1], [1, None, 2])
    i, j = third.transform_loops(third.get_loops("S"), lambda i, j: (i + j, j))
    third.reschedule(i, "{ S[i, j] -> [i // 2, (i + 3j) % 4] : i < 5; S[i, j] -> [9, j] : i >= 5 }")
    return first, second, third


@cache
def modules():
    programs = [*map(T.from_source, SCRIPTS), *(each.mod for each in schedules())]
    return [tb.parse(str(each)) for each in programs]


@cache
def _module_texts():
    linked = [module._link() for module in modules()]
    generic = [each.operation.get_asm(print_generic_op_form=True) for each in linked]
    return [*map(str, modules())] * 2 + generic


def make_script(rng):
    return mutate_text(rng, rng.choice([*SCRIPTS, schedules()[0].func.script()]))


def make_mlir(rng):
    return mutate_text(rng, rng.choice(_module_texts()))


def make_bytecode(rng):
    data = bytearray(rng.choice(modules()).bytecode())
    for _ in range(rng.choice([1, 1, 2, 8])):
        data[rng.randrange(4, len(data))] = rng.choice([0, 1, 3, 255, rng.randrange(256)])
    return bytes(data)


def make_target(rng):
    text = mutate_text(rng, rng.choice(TARGETS))
    if rng.random() < 0.7:
        return text
    key = rng.choice(["kind", "mcpu", "mtriple", "mattr", "arch", "num-cores"])
    return {"kind": rng.choice(["cpu", "cuda"]), key: rng.choice(VALUES)}


def _slots(data):
    for key in list(data) if isinstance(data, dict) else range(len(data)):
        yield data, key
        if isinstance(data[key], dict | list):
            yield from _slots(data[key])


def make_trace(rng):
    trace = rng.choice(schedules()).trace.as_json()
    steps = trace["steps"]
    values = [holder[key] for step in steps for holder, key in _slots(step["arguments"])]
    values = json.loads(json.dumps(values))
    if rng.random() < 0.4:
        name = rng.choice(sorted(SIGNATURES))
        handles = [each for each in values if isinstance(each, dict) and "handle" in each]
        arguments = {
            key: rng.choice([*handles, "S", "P"] if "loop" in key or "block" in key else VALUES)
            for key, parameter in SIGNATURES[name].parameters.items()
            if parameter.default is parameter.empty or rng.random() < 0.2
        }
        step = {"primitive": name, "arguments": arguments, "results": None}
        steps.insert(rng.randrange(3, len(steps) + 1), step)
    else:
        slots = _slots(trace) if rng.random() < 0.2 else _slots([s["arguments"] for s in steps])
        holder, key = rng.choice(list(slots))
        if isinstance(holder[key], str) and rng.random() < 0.6:
            holder[key] = mutate_text(rng, holder[key])
        else:
            holder[key] = rng.choice(rng.choice([VALUES, NUMBERS, values]))
    text = json.dumps(trace)
    return mutate_text(rng, text) if rng.random() < 0.1 else text


def make_transform(rng):
    return mutate_text(rng, rng.choice(schedules()).trace.as_transform())


def make_index_map(rng):
    maps = "(j // 3, i, j % 3)", "(i + j, 'axis_separator', 7 - j)", "((i * 8 + j + 1) // 4, j % 4)"
    return mutate_text(rng, f"lambda i, j: {rng.choice(maps)}")


GRAPH = """
func.func @f(%x: tensor<?x4xf32>) -> tensor<?x2xf32> {
  %w = arith.constant dense<[[1.0, 2.0], [3.0, 4.0], [5.0, 6.0], [7.0, 8.0]]> : tensor<4x2xf32>
  %c0 = arith.constant 0 : index
  %n = tensor.dim %x, %c0 : tensor<?x4xf32>
  %half = tensor.extract_slice %x[0, 1] [%n, 2] [1, 2] : tensor<?x4xf32> to tensor<?x2xf32>
  %y = linalg.matmul ins(%x, %w : tensor<?x4xf32>, tensor<4x2xf32>)
      outs(%half : tensor<?x2xf32>) -> tensor<?x2xf32>
  %z = linalg.exp ins(%y : tensor<?x2xf32>) outs(%y : tensor<?x2xf32>) -> tensor<?x2xf32>
  return %z : tensor<?x2xf32>
}"""


def make_graph(rng):
    return mutate_text(rng, GRAPH)


@cache
def _model_files():
    with tempfile.TemporaryDirectory() as folder:
        tb.compile(tb.Graph.from_linalg(GRAPH)).export(f"{folder}/m.so")
        return {path.name: path.read_bytes() for path in sorted(Path(folder).iterdir())}


def make_model(rng):
    """Mostly in a header or the manifest, which are read before any checksum is."""
    files = dict(_model_files())
    data = bytearray(files[name := rng.choice(list(files))])
    start = rng.choice([0, max(data.find(b'{"tirbridge library"'), 0), rng.randrange(len(data))])
    at = min(start + rng.randrange(900), len(data) - 1)
    data[at : rng.choice([at + 1] * 6 + [at, None])] = [
        rng.choice([*b'09"[{,-', rng.randrange(256)])
    ]
    return files | {name: bytes(data)}
