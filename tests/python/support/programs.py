"""Programs that several tests schedule."""

import textwrap

from support.running import script
from tirbridge import script as T


def stages(parameters, *nests, scratch=""):
    """A function of blocks, each given as (name, "i:8 j:2..6 k!4", body); `!` marks a reduction.

    Buffers are written "X[8, 4]", and hold float32 unless a type follows, as in "X[8]:int32".
    """

    def buffers(text):
        for item in text.replace(", ", ",").split():
            name, _, rest = item.partition("[")
            shape, _, dtype = rest.partition("]")
            yield name, [size for size in shape.split(",") if size], dtype[1:] or "float32"

    declared = [
        f"{name}: T.Buffer({[int(s) if s.isdigit() else s for s in shape]}, {dtype!r})"
        for name, shape, dtype in buffers(parameters)
    ]
    lines = [f"{n} = T.alloc_buffer([{', '.join(s)}], {d!r})" for n, s, d in buffers(scratch)]
    for name, loops, body in nests:
        axes = []
        for depth, loop in enumerate(loops.split()):
            variable, start, stop = loop[0], *["0", *loop[2:].split("..")][-2:]
            kind = "reduce" if loop[1] == "!" else "spatial"
            lines.append(f"{'    ' * depth}for {variable} in range({start}, {stop}):")
            axes.append(f"v{variable} = T.axis.{kind}(({start}, {stop}), {variable})")
        inner = "\n".join([*axes, textwrap.dedent(body).strip("\n")])
        block = f"with T.block({name!r}):\n{textwrap.indent(inner, '    ')}"
        lines.append(textwrap.indent(block, "    " * len(axes)))
    return script(", ".join(declared), "\n".join(lines))


def reduction(target, start, update):
    return f"with T.init():\n    {target} = {start}\n{target} = {update}"


def matmul(m=12, n=20, k=10):
    body = reduction("C[vi, vj]", 0, "C[vi, vj] + A[vi, vk] * B[vk, vj]")
    return stages(f"A[{m}, {k}] B[{k}, {n}] C[{m}, {n}]", ("C", f"i:{m} j:{n} k!{k}", body))


def row_sum(rows=5, columns=11, start=0):
    body = reduction("Y[vi]", start, "Y[vi] + X[vi, vk]")
    return stages(f"X[{rows}, {columns}] Y[{rows}]", ("Y", f"i:{rows} k!{columns}", body))


def two_stages(consumer="Y[vi] = P[vi] + 1", size=16, count=16):
    producer = ("P", f"i:{size}", "P[vi] = X[vi] * 3")
    return stages(
        f"X[{size}] Y[{size}]", producer, ("Y", f"i:{count}", consumer), scratch=f"P[{size}]"
    )


@T.prim_func
def padded_convolution(
    X: T.Buffer((3, 9, 9), "float32"),
    W: T.Buffer((5, 3, 3, 3), "float32"),
    Y: T.Buffer((5, 5, 5), "float32"),
):
    Pad = T.alloc_buffer((3, 11, 11), "float32")
    Sum = T.alloc_buffer((5, 5, 5), "float32")
    for c, h, w in T.grid(3, 11, 11):
        with T.block("pad"):
            vc, vh, vw = T.axis.remap("SSS", [c, h, w])
            Pad[vc, vh, vw] = T.if_then_else(
                1 <= vh < 10 and 1 <= vw < 10, X[vc, vh - 1, vw - 1], 0
            )
    for o, h, w, c, r, s in T.grid(5, 5, 5, 3, 3, 3):
        with T.block("conv"):
            vo, vh, vw, vc, vr, vs = T.axis.remap("SSSRRR", [o, h, w, c, r, s])
            with T.init():
                Sum[vo, vh, vw] = 0.0
            Sum[vo, vh, vw] += Pad[vc, vh * 2 + vr, vw * 2 + vs] * W[vo, vc, vr, vs]
    for o, h, w in T.grid(5, 5, 5):
        with T.block("relu"):
            vo, vh, vw = T.axis.remap("SSS", [o, h, w])
            Y[vo, vh, vw] = T.max(Sum[vo, vh, vw], 0.0)


@T.prim_func
def argmax(X: T.Buffer((9, 7), "float32"), At: T.Buffer((9,), "int32")):
    Best = T.alloc_buffer((9,), "float32")
    for i, k in T.grid(9, 7):
        with T.block("argmax"):
            vi, vk = T.axis.remap("SR", [i, k])
            with T.init():
                At[vi] = -1
                Best[vi] = T.min_value("float32")
            at: T.int32 = T.Select(Best[vi] >= X[vi, vk], At[vi], vk)
            best: T.float32 = T.Select(Best[vi] >= X[vi, vk], Best[vi], X[vi, vk])
            At[vi] = at
            Best[vi] = best


def with_line_moved(function, line, before):
    """`function`, with a line of its MLIR, or a new one, in front of the last that has `before`."""
    lines = str(function).splitlines()
    line = next((lines.pop(at) for at, each in enumerate(lines) if line in each), line)
    lines.insert(max(at for at, each in enumerate(lines) if before in each), line)
    return "\n".join(lines)
