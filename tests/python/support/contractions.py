"""Dense layers and convolutions, of any size and type."""

import re

from support.running import script
from tirbridge import script as T

U8S8 = "uint8", "int8", "int32"


def dense(m, n, k, dtypes=U8S8):
    a, b, c = dtypes

    @T.prim_func
    def dense(X: T.Buffer((m, k), a), W: T.Buffer((n, k), b), Y: T.Buffer((m, n), c)):
        for i, j, r in T.grid(X.shape[0], W.shape[0], X.shape[1]):
            with T.block("Y"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, r])
                with T.init():
                    Y[vi, vj] = 0
                Y[vi, vj] += T.Cast(c, X[vi, vk]) * T.Cast(c, W[vj, vk])

    return dense


def nhwc(batch, size, channels, filters, dtypes=U8S8, groups=1, stride=1, dilation=1):
    """A 3x3 convolution whose output has `size` rows and columns."""
    a, b, c = dtypes
    full = (size - 1) * stride + 2 * dilation + 1
    depth, width = channels // groups, filters // groups

    @T.prim_func
    def nhwc(
        X: T.Buffer((batch, full, full, channels), a),
        W: T.Buffer((3, 3, depth, filters), b),
        Y: T.Buffer((batch, size, size, filters), c),
    ):
        for i, h, w, f, rh, rw, rc in T.grid(X.shape[0], size, size, filters, 3, 3, depth):
            with T.block("Y"):
                vn, vh, vw, vf, vy, vx, vc = T.axis.remap("SSSSRRR", [i, h, w, f, rh, rw, rc])
                with T.init():
                    Y[vn, vh, vw, vf] = 0
                row, column = vh * stride + vy * dilation, vw * stride + vx * dilation
                pixel = X[vn, row, column, vf // width * depth + vc]
                Y[vn, vh, vw, vf] += T.Cast(c, pixel) * T.Cast(c, W[vy, vx, vc, vf])

    return nhwc


def nchwc(size, channels, filters, side=3):
    """Over images of 16 channels to a pixel, with weights that are packed for a dot product."""
    full, groups, chunks = size + side - 1, filters // 16, channels // 16

    @T.prim_func
    def nchwc(
        X: T.Buffer((1, chunks, full, full, 16), "uint8"),
        W: T.Buffer((groups, chunks, side, side, 4, 16, 4), "int8"),
        Y: T.Buffer((1, groups, size, size, 16), "int32"),
    ):
        for loops in T.grid(1, groups, size, size, 16, side, side, chunks, 4, 4):
            with T.block("Y"):
                n, g, h, w, f, y, x, c, word, byte = T.axis.remap("SSSSSRRRRR", loops)
                with T.init():
                    Y[n, g, h, w, f] = 0
                pixel = T.Cast("int32", X[n, c, h + y, w + x, word * 4 + byte])
                Y[n, g, h, w, f] += pixel * T.Cast("int32", W[g, c, y, x, word, f, byte])

    return nchwc


def contraction(dtype, shapes, loops, c, a, b, init=True):
    """`loops` has an extent for each iterator. Those that are not in `c` are summed."""
    names, types = ", ".join(loops), (dtype, dtype, "float32")
    kinds = "".join("S" if re.search(rf"\b{name}\b", c) else "R" for name in loops)
    counters = ", ".join(f"{name}_" for name in loops)
    return script(
        ", ".join(f'{x}: T.Buffer({shape}, "{t}")' for x, shape, t in zip("ABC", shapes, types)),
        f"""
        for {counters} in T.grid({", ".join(map(str, loops.values()))}):
            with T.block("C"):
                {names} = T.axis.remap("{kinds}", [{counters}])
                {"with T.init():" if init else ""}
                    {f"C[{c}] = 0.0" if init else ""}
                C[{c}] += T.float32(A[{a}]) * T.float32(B[{b}])
        """,
    )
