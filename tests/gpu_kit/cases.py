"""The kernels of the kit, each with torch's way to its result."""

import random
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

import gpu_workloads
import tirbridge as tb
from nests import function, stage
from support import operators, simt_programs
from support.formulas import CAUSAL, attention
from support.random_programs import Program, RoundingProgram
from support.random_steps import pipeline_fetches, take_steps
from support.running import script
from tirbridge.auto.choices import Choices
from tirbridge.auto.rules import apply_rules


@dataclass
class Case:
    name: str
    kind: str
    make: Callable
    """From a target to a schedule or a function."""
    reference: str | None = None
    """The last parameter, as torch computes it from the others in double precision."""
    fills: dict = field(default_factory=dict)
    """For a parameter that does not start as normal noise, torch's way to make it from `shape`."""
    sizes: dict = field(default_factory=dict)
    options: dict = field(default_factory=dict)
    tolerance: float | None = None
    peer: str | None = None
    """What a benchmark races against, on the inputs as they are."""
    goal: float | None = None
    unit: str = "speed"
    """The figure that must reach `goal`: `speed` over the peer's, `TFLOP/s` or `of a copy`."""
    flops: int | None = None
    function: Callable | None = None
    """It makes the unscheduled function of a benchmark that can be tuned."""
    original: Program | None = None
    """With no reference, the interpreter runs this."""


def by_rules(make, *sizes, chooser=None):
    def schedule(target):
        made = make(*sizes)
        return apply_rules(getattr(made, "function", made), tb.Target(target), Choices(chooser))

    return schedule


def by_hand(make, *sizes, **options):
    return lambda _: make(*sizes, **options)


def single(statement, buffers, spatial, reduce=None, init=0):
    return function(buffers, {}, stage(statement, spatial, reduce, init))


def add(m, n):
    buffers = {"X": (m, n), "B": (n,), "Y": (m, n)}
    return single("Y[i, j] = X[i, j] + B[j]", buffers, {"i": m, "j": n})


def transpose(m, n, dtype="float32"):
    buffers = {"X": ((m, n), dtype), "Y": ((n, m), dtype)}
    return single("Y[i, j] = X[j, i]", buffers, {"i": n, "j": m})


def row_sum(m, n, dtype="float32"):
    buffers = {"X": ((m, n), dtype), "Y": ((m,), dtype)}
    return single("Y[i] += X[i, j]", buffers, {"i": m}, {"j": n})


def column_max(m, n):
    buffers, least = {"X": (m, n), "Y": (n,)}, 'T.min_value("float32")'
    return single("Y[j] = T.max(Y[j], X[i, j])", buffers, {"j": n}, {"i": m}, least)


def sum_of_squares(m, n):
    buffers = {"X": (m, n), "Y": (1,)}
    return single("Y[u] += X[i, j] * X[i, j]", buffers, {"u": 1}, {"i": m, "j": n})


def half_matmul(m, n, k, layout="NN", dtype="float16"):
    a, b = ("k, i", (k, m)) if layout[0] == "T" else ("i, k", (m, k))
    c, d = ("j, k", (n, k)) if layout[1] == "T" else ("k, j", (k, n))
    buffers = {"A": (b, dtype), "B": (d, dtype), "C": (m, n)}
    statement = f"C[i, j] += T.float32(A[{a}]) * T.float32(B[{c}])"
    return single(statement, buffers, {"i": m, "j": n}, {"k": k})


def narrow_matmul(m, n, k, dtype):
    """As cuBLAS computes it: sums in float32, which are rounded once."""
    points = {"i": m, "j": n}
    return function(
        {"A": ((m, k), dtype), "B": ((k, n), dtype), "Y": ((m, n), dtype)},
        {"C": (m, n)},
        stage("C[i, j] += T.float32(A[i, k]) * T.float32(B[k, j])", points, {"k": k}),
        stage(f"Y[i, j] = T.{dtype}(C[i, j])", points),
    )


def rms_norm(m, n, dtype="float32"):
    x, gain = "T.float32(X[i, j])", "T.float32(G[j])"
    return function(
        {"X": ((m, n), dtype), "G": ((n,), dtype), "Y": ((m, n), dtype)},
        {"S": (m,)},
        stage(f"S[i] += {x} * {x}", {"i": m}, {"j": n}),
        stage(f"Y[i, j] = T.{dtype}({x} * T.rsqrt(S[i] / {n} + 1e-5) * {gain})", {"i": m, "j": n}),
    )


def half_sums(m, n, k):
    buffers = {"A": ((m, k), "float16"), "B": ((k, n), "float16"), "C": ((m, n), "float16")}
    return single("C[i, j] += A[i, k] * B[k, j]", buffers, {"i": m, "j": n}, {"k": k})


def causal_half_matmul(n, k):
    """Only some lanes of a warp use their sums."""
    points = {"i": n, "j": n}
    return function(
        {"A": ((n, k), "float16"), "B": ((k, n), "float16"), "Y": (n, n)},
        {"C": (n, n)},
        stage("C[i, j] += T.float32(A[i, k]) * T.float32(B[k, j])", points, {"k": k}),
        stage("Y[i, j] = T.if_then_else(j <= i, T.exp(C[i, j] / 16), 0.0)", points),
    )


def gather(m, n):
    buffers = {"A": (m,), "N": ((n,), "int32"), "Y": (n,)}
    return single("Y[i] = A[N[i]]", buffers, {"i": n})


def embedding(rows, n, width):
    buffers = {"A": (rows, width), "N": ((n,), "int64"), "Y": (n, width)}
    return single("Y[i, j] = A[N[i], j]", buffers, {"i": n, "j": width})


def sparse_product(rows, columns, each):
    """CSR, with a thread for each row."""
    parameters = (
        f'P: T.Buffer(({rows + 1},), "int32"), N: T.Buffer(({rows * each},), "int32"), '
        f"V: T.Buffer(({rows * each},)), X: T.Buffer(({columns},)), Y: T.Buffer(({rows},))"
    )
    body = f"""
        for b in T.thread_binding({rows // 64}, thread="blockIdx.x"):
            for t in T.thread_binding(64, thread="threadIdx.x"):
                total = T.float32(0)
                for k in range(P[b * 64 + t], P[b * 64 + t + 1]):
                    total += V[k] * X[N[k]]
                Y[b * 64 + t] = total
        """
    return script(parameters, body)


def each_element(expression, dtype):
    buffers = dict.fromkeys("ABY", ((203,), dtype))
    return single(f"Y[i] = {expression.format(x='A[i]', y='B[i]')}", buffers, {"i": 203})


def weights(shape, dtype):
    """Not whole numbers, and the same as `_weights_in_torch` gives."""
    return np.float32(np.sin(np.arange(np.prod(shape)))).reshape(shape).astype(dtype)


def _weights_in_torch(shape, dtype):
    count = int(np.prod(shape))
    return f"torch.arange({count}).double().sin().float().reshape({shape}).to(torch.{dtype}).to(X)"


def with_constant(m, n, k, dtype="float32"):
    element = {"float32": "f32", "float16": "f16"}[dtype]
    x, w, y = f"tensor<{m}x{k}x{element}>", f"tensor<{k}x{n}x{element}>", f"tensor<{m}x{n}xf32>"
    module = tb.from_linalg(f"""
        func.func @dense(%x: {x} {{tir.name = "X"}}) -> {y} {{
          %w = arith.constant dense<"0x{weights((k, n), dtype).tobytes().hex()}"> : {w}
          %zero = arith.constant 0.0 : f32
          %e = tensor.empty() : {y}
          %z = linalg.fill ins(%zero : f32) outs(%e : {y}) -> {y}
          %y = linalg.matmul ins(%x, %w : {x}, {w}) outs(%z : {y}) -> {y}
          return %y : {y}
        }}""")
    return module["dense"]


def _product(layout):
    return f"A{'.T' * (layout[0] == 'T')} @ B{'.T' * (layout[1] == 'T')}"


def _convolution(batch, channels, size, filters, window, stride=1):
    return f"F.conv2d(X, W, None, {stride}, {window // 2}, 1, {1 if filters else channels})"


_REFERENCES = {
    add: "X + B",
    transpose: "X.T.contiguous()",
    row_sum: "X.sum(1)",
    column_max: "X.amax(0)",
    sum_of_squares: "(X * X).sum()[None]",
    causal_half_matmul: "(A @ B / 16).exp().tril()",
    half_matmul: lambda m, n, k, layout="NN", dtype=None: _product(layout),
    with_constant: lambda m, n, k, dtype="float32": f"X @ {_weights_in_torch((k, n), dtype)}",
    half_sums: "A @ B",
    narrow_matmul: "A @ B",
    rms_norm: "F.rms_norm(X, G.shape, G, 1e-5)",
    gather: "A[N.long()]",
    embedding: "F.embedding(N.long(), A)",
    operators.matmul: lambda m, n, k, layout="NN": _product(layout),
    operators.gemv: lambda m, k, transposed=False: f"A{'.T' * transposed} @ X",
    operators.batched_matmul: "A @ B",
    operators.dense_relu: "F.linear(X, W, B).relu_()",
    operators.int8_matmul: "A @ B",
    operators.bfloat16_matmul: "A @ B",
    operators.convolution: _convolution,
    operators.softmax: "X.softmax(-1)",
    operators.layer_norm: "F.layer_norm(X, G.shape, G, B)",
    operators.attention: "F.scaled_dot_product_attention(Q, K, V)",
    operators.matmul_less_row_sums: "A @ B - (A @ B).sum(1, keepdim=True)",
}


def _name(make, sizes):
    return " ".join([make.__name__.replace("_", " "), *map(str, sizes)])


def operator(kind, make, *shape, label="", chooser=None, **more):
    reference = _REFERENCES[make]
    reference = reference(*shape) if callable(reference) else reference
    if make in (gather, embedding):
        more["fills"] = {"N": f"torch.randint({shape[0]}, shape)"}
    if make in (half_matmul, causal_half_matmul) or (make is with_constant and "float16" in shape):
        # Tensor cores need not round their sums to nearest.
        more.setdefault("tolerance", 1e-4)
    schedule = by_rules(make, *shape, chooser=chooser)
    return Case(_name(make, shape) + label, kind, schedule, reference, **more)


def _operators():
    shapes = {
        add: [(37, 36), (5, 33), (1, 4099), (70000, 1), (1, 1)],
        transpose: [(45, 70), (64, 128), (96, 40, "float16"), (33, 65, "int8")],
        row_sum: [(3, 201), (70, 64), (2, 40000), (9, 130, "float64"), (17, 300, "int32")],
        column_max: [(300, 70), (5, 1000)],
        sum_of_squares: [(40, 1001)],
        operators.softmax: [(7, 133), (12, 1024), (3, 5000), (40, 8)],
        operators.layer_norm: [(1, 1024), (9, 768), (33, 50)],
        operators.gemv: [(9, 516), (130, 257), (40, 201, True), (256, 256, True)],
        operators.matmul: [(45, 70, 35), (24, 20, 32, "TT"), (64, 64, 64, "NT"), (8, 16, 1024)],
        operators.batched_matmul: [(3, 20, 33, 17)],
        operators.dense_relu: [(20, 32, 36)],
        operators.int8_matmul: [(17, 24, 32)],
        operators.convolution: [(1, 3, 9, 0, 3), (2, 4, 7, 9, 3, 2), (1, 16, 8, 24, 1)],
        operators.attention: [(1, 2, 24, 16)],
    }
    for make, listed in shapes.items():
        yield from (operator("rules", make, *shape) for shape in listed)
    for label, m, k in ("", 37, 21), (", empty", 3, 0):
        sizes = {"m": m, "n": 50, "k": k}
        yield operator("rules", operators.matmul_less_row_sums, label=label, sizes=sizes)
    for make in operators.softmax, operators.layer_norm:
        yield operator("fast math", make, 6, 300, label=", fast", options={"fast_math": True})


def _tensor_cores():
    for layout, dtype in zip(("NN", "NT", "TN", "TT"), ("float16", "bfloat16") * 2):
        yield operator("tensor cores", half_matmul, 64, 96, 160, layout, dtype)
    for shape in (45, 24, 19), (16, 16, 16), (130, 136, 520), (2304, 2056, 520):
        yield operator("tensor cores", half_matmul, *shape)
    yield operator("tensor cores", operators.bfloat16_matmul, 30, 40, 48)
    yield operator("tensor cores", causal_half_matmul, 48, 16)
    yield operator("tensor cores", half_sums, 64, 48, 32, tolerance=1e-2)


def _fused_attention(kind, heads, tokens, size, dtype="float16", is_causal=False, **more):
    sizes = {"h": heads, "i": tokens, "j": tokens, "k": size}
    program = attention(CAUSAL if is_causal else "{}", dtype=dtype, **sizes)
    name = f"fused attention {heads} {tokens} {size} {dtype}{', causal' * is_causal}"
    # One head at a time, since the scores of them all may not fit in float64.
    head = f"F.scaled_dot_product_attention(*(x[None, None] for x in qkv), is_causal={is_causal})"
    reference = f"torch.stack([{head}[0, 0] for qkv in zip(Q, K, V)])"
    if kind in ("benchmark", "goal"):
        more["peer"] = f"flash_attention(Q[None], K[None], V[None], is_causal={is_causal})[0]"
        more["flops"] = 4 * heads * tokens**2 * size // (1 + is_causal)
        more |= {"options": {"fast_math": True}, "function": program.function}
    tolerance = 2e-2 if dtype == "bfloat16" else 3e-3
    return Case(name, kind, by_rules(program.function), reference, tolerance=tolerance, **more)


def _attention():
    yield _fused_attention("tensor cores", 2, 70, 32)
    yield _fused_attention("tensor cores", 2, 1000, 128, is_causal=True)
    yield _fused_attention("tensor cores", 1, 130, 24, "bfloat16", is_causal=True)


def _constants():
    for shape in (1, 40, 64), (33, 20, 17), (64, 64, 32), (32, 48, 64, "float16"):
        yield operator("constants", with_constant, *shape)


def _sparse(rows, columns, each, **more):
    fills = {"P": f"torch.arange(shape[0]) * {each}", "N": f"torch.randint({columns}, shape)"}
    reference = f"(V * X[N.long()]).reshape(-1, {each}).sum(1)"
    name = _name(sparse_product, (rows, columns, each)) + more.pop("label", "")
    make = by_hand(sparse_product, rows, columns, each)
    return Case(name, more.pop("kind"), make, reference, fills, **more)


def _indexed():
    """The scenarios give these bad indices, too."""
    yield operator("bounds", gather, 100, 1000)
    yield operator("bounds", gather, 100, 1000, label=", debug", options={"debug": True})
    yield operator("bounds", embedding, 50, 33, 64)
    yield operator("bounds", embedding, 9, 70, 13)
    yield _sparse(128, 90, 7, kind="bounds")
    threads = 'for i in T.thread_binding(64, thread="threadIdx.x"):\n    '
    scatter = script(
        'X: T.Buffer((64,)), N: T.Buffer((64,), "int32"), Y: T.Buffer((64,))',
        threads + "Y[N[i]] = X[i]",
    )
    fills = {"N": "torch.randperm(64)"}
    yield Case("scatter", "bounds", lambda _: scatter, "X[N.argsort()]", fills)
    chase = script(
        'N: T.Buffer((64,), "int32"), Y: T.Buffer((64,), "int32")',
        threads + "at = N[i]\n    count = 0\n    while at != 63:\n"
        "        at = N[at]\n        count += 1\n    Y[i] = count",
    )
    fills = {"N": "(torch.arange(64) + 1).clamp(max=63)"}
    yield Case("chase", "bounds", lambda _: chase, "63 - N", fills)


def _atomics():
    def histogram(dtype, update, target):
        body = f"""
            for b in T.thread_binding(4, thread="blockIdx.x"):
                for t in T.thread_binding(64, thread="threadIdx.x"):
                    Y[N[b, t]] = {update.format("Y[N[b, t]]", "X[b, t]")}
            """
        labels = 'N: T.Buffer((4, 64), "int32")'
        return script(f'X: T.Buffer((4, 64), "{dtype}"), {labels}, Y: T.Buffer(9, "{dtype}")', body)

    for dtype, update, reducer, values in [
        ("float32", "{} + {}", "sum", None),
        ("float32", "{} * {}", "prod", "torch.rand(shape) + 0.5"),
        ("float32", "T.max({}, {})", "amax", None),
        ("bfloat16", "T.min({}, {})", "amin", None),
        ("float16", "{} + {}", "sum", "torch.randint(-8, 9, shape) / 4"),
        ("int8", "T.max({}, {})", "amax", None),
        ("int64", "{} + {}", "sum", None),
    ]:
        fills = {"X": values, "N": "torch.randint(9, shape)", "Y": "torch.ones(shape)"}
        reference = f"Y.scatter_reduce(0, N.long().flatten(), X.flatten(), '{reducer}')"
        make = partial(histogram, dtype, update)
        yield Case(f"atomic {reducer} in {dtype}", "atomics", make, reference, fills)


def _simt():
    def case(make, *sizes, gives, tolerance=None, **fills):
        name = _name(make, sizes)
        return Case(name, "SIMT", by_hand(make, *sizes), gives, fills, tolerance=tolerance)

    yield case(simt_programs.split_k, gives="C + A @ B")
    counts = "Y + N.long().flatten().bincount(minlength=20)"
    yield case(simt_programs.shared_histogram, gives=counts, N="torch.randint(20, shape)")
    for dtype, width in ("float32", 32), ("float64", 8), ("int64", 16):
        sums = f"X.reshape(-1, {width}).cumsum(1).reshape(X.shape)"
        yield case(simt_programs.warp_scan, dtype, width, gives=sums)
    ranks = "torch.cat([(each > 0).cumsum(0) - 1 for each in X.split(32)]).masked_fill(X <= 0, -1)"
    yield case(simt_programs.ranks_of_positives, gives=ranks)
    yield case(simt_programs.block_sums, gives="X - X.sum(1, keepdim=True)")
    yield case(simt_programs.block_argmax, gives="X.argmax(1)")
    yield case(simt_programs.locked_sum, gives="Y + X.sum()", L="torch.zeros(shape)")
    yield case(simt_programs.tanh_by_ptx, gives="X.tanh()", tolerance=1e-3)
    yield case(simt_programs.cube_root, gives="X.sign() * X.abs() ** (1 / 3)")
    narrow = partial(case, simt_programs.through_narrow_type, tolerance=0)
    for dtype in "float8_e4m3fn", "float8_e5m2":
        yield narrow(dtype, gives=f"X.float().to(torch.{dtype}).double().flip(0)")
    yield narrow("int4", gives="((X + 8) % 16 - 8).flip(0)")
    yield narrow("uint4", gives="(X % 16).flip(0)")


def _by_hand():
    for name, sizes, options, reference in [
        ("matmul", (45, 70, 19), {"tile": (32, 32, 4)}, "A @ B"),
        ("matmul", (70, 64, 96), {"tile": (32, 32, 8), "stages": 3}, "A @ B"),
        ("transpose", (45, 77), {}, "X.T"),
        ("softmax", (5, 333), {}, "X.softmax(1)"),
        ("row_sum", (3, 201), {}, "X.sum(1)"),
    ]:
        make = getattr(gpu_workloads, name)
        label = f"{_name(make, sizes)}, by hand"
        yield Case(label, "by hand", by_hand(make, *sizes, **options), reference)


_POSITIVE, _UNIT = "torch.rand(shape) * 8 + 0.01", "torch.rand(shape) * 1.8 - 0.9"
_SAME_NAME = "exp tanh erf floor ceil trunc abs round sin cos atan sinh exp2 expm1".split()  # noqa: SIM905


def _arithmetic():
    def case(text, reference, dtype="float32", **fills):
        name = f"{text.format(x='x', y='y')} in {dtype}"
        return Case(name, "arithmetic", by_rules(each_element, text, dtype), reference, fills)

    for name in _SAME_NAME:
        yield case(f"T.{name}({{x}})", f"A.{name}()")
    for name in "log", "log2", "log1p", "sqrt", "rsqrt":
        yield case(f"T.{name}({{x}})", f"A.{name}()", A=_POSITIVE)
    for name in "asin", "tan":
        yield case(f"T.{name}({{x}})", f"A.{name}()", A=_UNIT)
    yield case("T.atan2({x}, {y})", "A.atan2(B)")
    for dtype in "float16", "bfloat16", "float32", "float64":
        yield case("{x} ** {y}", "A ** B", dtype, A=_POSITIVE)
        yield case("T.max({x} / {y}, T.exp({x}))", "(A / B).maximum(A.exp())", dtype, B=_POSITIVE)
        yield case("{x} % {y}", "A % B", dtype, B=_POSITIVE)
    divisor = "torch.randint(1, 9, shape) * (torch.randint(2, shape) * 2 - 1)"
    for dtype in "int8", "int32", "int64":
        yield case("{x} // {y}", "(A / B).floor()", dtype, B=divisor)
        yield case("{x} % {y}", "A % B", dtype, B=divisor)
        yield case("T.min({x} >> 2, {y} ^ 5)", "(A.long() >> 2).minimum(B.long() ^ 5)", dtype)
        yield case("T.abs({x}) & {y}", "A.long().abs() & B.long()", dtype)


def _rounding():
    for dtype in "float16", "bfloat16", "float32", "float64":
        a, b = (f"{name}.to(torch.{dtype})" for name in "AB")
        make = by_rules(each_element, "{x} * {y} - {x} * {x}", dtype)
        name, reference = f"two products in {dtype}, not fused", f"{a} * {b} - {a} * {a}"
        yield Case(name, "rounding", make, reference, tolerance=0)
    masked = {"X": "torch.randn(shape).masked_fill(torch.rand(shape[0], 1) < 0.5, -1e30)"}
    yield operator("rounding", operators.softmax, 16, 64, label=", masked", fills=masked)
    fast = {"options": {"fast_math": True}, "fills": {"A": _POSITIVE}}
    for name in "exp", "exp2", "log", "log10", "sin", "cos", "tanh", "sigmoid", "sqrt", "rsqrt":
        make = by_rules(each_element, f"T.{name}({{x}} / 2)", "float32")
        tolerance = 1e-3 if name == "tanh" else None
        reference = f"(A / 2).{name}()"
        yield Case(f"fast {name}", "fast math", make, reference, tolerance=tolerance, **fast)


def _random_choices():
    """The rules, with each open decision drawn by lot."""
    listed = [
        (operators.matmul, 50, 36, 40),
        (operators.softmax, 9, 520),
        (operators.layer_norm, 6, 300),
        (operators.gemv, 20, 1024),
        (transpose, 70, 96),
        (operators.convolution, 1, 4, 8, 8, 3),
    ]
    for seed in range(4):
        for make, *shape in listed:
            choose = partial(_draw, seed)
            yield operator("random schedules", make, *shape, label=f", draw {seed}", chooser=choose)


def _draw(seed, name, options):
    return random.Random(f"{seed} {name}").randrange(len(options))


def _random_steps():
    def schedule(seed, program, target):
        rng, sch = random.Random(seed), tb.Schedule(program.function())
        take_steps(rng, sch, Counter(), "gpusim")
        pipeline_fetches(rng, sch)
        return sch

    for seed in range(40):
        program = (RoundingProgram if seed % 2 else Program)(random.Random(seed))
        if getattr(program, "is_exact", True):
            make, name = partial(schedule, seed, program), f"random program {seed}"
            yield Case(name, "random schedules", make, tolerance=0, original=program)


def checks():
    groups = (
        _operators,
        _by_hand,
        _tensor_cores,
        _attention,
        _constants,
        _indexed,
        _atomics,
        _simt,
        _arithmetic,
        _rounding,
    )
    return [case for group in (*groups, _random_choices, _random_steps) for case in group()]


def benchmark(make, *shape, peer=None, kind="benchmark", **more):
    case = operator(kind, make, *shape, **more)
    case.peer = peer or case.reference
    return case


def _goal(make, *shape, **more):
    def unscheduled():
        made = make(*shape)
        return getattr(made, "function", made)

    return benchmark(make, *shape, kind="goal", function=unscheduled, **more)


def goals(shrink=1):
    """Those of an H100. With `shrink`, the long axes are that many times shorter."""
    for dtype in "float16", "bfloat16":
        for n in (each // shrink for each in (2048, 4096, 8192)):
            yield _goal(narrow_matmul, n, n, n, dtype, goal=0.95, flops=2 * n**3)
        shape = 32, 8192 // shrink, 128
        yield _fused_attention("goal", *shape, dtype, is_causal=True, goal=550, unit="TFLOP/s")
    for make, m, n, *dtype in [
        (operators.softmax, 32768, 1024),
        (operators.softmax, 4096, 8192),
        (operators.layer_norm, 32768, 1024),
        (operators.layer_norm, 8192, 4096),
        (rms_norm, 8192, 4096),
        (rms_norm, 16384, 4096, "bfloat16"),
        (transpose, 8192, 8192),
        (transpose, 8192, 8192, "float16"),
    ]:
        yield _goal(make, m // shrink, n // shrink, *dtype, goal=0.9, unit="of a copy")


def benchmarks():
    cube = (4096, 4096, 4096)
    cases = [
        benchmark(operators.matmul, *cube, goal=0.7),
        benchmark(operators.matmul, 1000, 1001, 999),
        benchmark(operators.dense_relu, 4096, 1024, 768),
        benchmark(operators.batched_matmul, 128, 512, 512, 64),
        benchmark(half_matmul, *cube, goal=0.6),
        benchmark(half_matmul, *cube, "NT"),
        benchmark(operators.convolution, 32, 64, 56, 64, 3),
        benchmark(operators.convolution, 32, 128, 56, 0, 3),
        benchmark(operators.attention, 8, 12, 512, 64),
        benchmark(operators.gemv, 8192, 8192),
        benchmark(operators.gemv, 8192, 8192, True),
        benchmark(add, 8192, 8192),
        benchmark(row_sum, 32768, 1001),
    ]
    for label, options in ("", {}), (", unchecked", {"check_bounds": False}):
        more = {"label": label, "options": options}
        cases.append(benchmark(gather, 1 << 20, 1 << 25, peer="A.index_select(0, N)", **more))
        cases.append(benchmark(embedding, 50000, 65536, 768, **more))
        cases.append(_sparse(1 << 20, 1 << 20, 16, kind="benchmark", **more))
        cases[-1].peer = "(V * X.index_select(0, N)).reshape(-1, 16).sum(1)"
    for size, is_causal in (64, False), (128, False), (128, True):
        cases.append(_fused_attention("benchmark", 32, 4096, size, is_causal=is_causal, goal=0.9))
    hand = by_hand(gpu_workloads.matmul, *cube, stages=3)
    name = "matmul 4096 4096 4096, by hand"
    return [*goals(), *cases, Case(name, "benchmark", hand, "A @ B", peer="A @ B", goal=0.7)]
