"""GPU kernels as people write them by hand. The tests and the GPU kit share them."""

from support.gpu_programs import bound
from support.running import script


def kernel(parameters, body):
    return script(parameters, bound(body))


def split_k(m=6, n=32, k=48, parts=4):
    return kernel(
        f"A: T.Buffer(({m}, {k})), B: T.Buffer(({k}, {n})), C: T.Buffer(({m}, {n}))",
        f"""
        for i in BX({m}):
            for part in BY({parts}):
                for j in TX({n}):
                    total = T.float32(0)
                    for k in range(part * {k // parts}, (part + 1) * {k // parts}):
                        total += A[i, k] * B[k, j]
                    T.atomic_add(C[i, j], total)
        """,
    )


def shared_histogram():
    return kernel(
        'N: T.Buffer((3, 200), "int32"), Y: T.Buffer(20, "int32")',
        """
        for b in BX(3):
            counts = T.alloc_shared(20, "int32")
            for t in TX(64):
                if t < 20:
                    counts[t] = 0
                T.tvm_storage_sync("shared")
                for i in range(t, 200, 64):
                    T.atomic_add(counts[N[b, i]], 1)
                T.tvm_storage_sync("shared")
                if t < 20:
                    T.atomic_add(Y[t], counts[t])
        """,
    )


def warp_scan(dtype="float32", width=32):
    return kernel(
        f'X: T.Buffer((2, 64), "{dtype}"), Y: T.Buffer((2, 64), "{dtype}")',
        f"""
        for b in BX(2):
            for t in TX(64):
                total = X[b, t]
                for level in T.unroll({width.bit_length() - 1}):
                    other = T.warp_shuffle_up(total, 1 << level, {width})
                    if t % {width} >= 1 << level:
                        total += other
                Y[b, t] = total
        """,
    )


def ranks_of_positives():
    """For each positive element, how many of its warp come before it. The others leave early."""
    return kernel(
        'X: T.Buffer(80), Y: T.Buffer(80, "int32")',
        """
        for t in TX(80):
            if X[t] <= 0:
                Y[t] = -1
                return
            below = (T.uint32(1) << T.uint32(t % 32)) - 1
            Y[t] = T.popcount(T.warp_ballot(True) & below)
        """,
    )


def block_sums(x=48, y=3):
    return kernel(
        f"X: T.Buffer(({y}, {x})), Y: T.Buffer(({y}, {x}))",
        f"""
        for row in TY({y}):
            for t in TX({x}):
                Y[row, t] = X[row, t] - T.all_reduce("add", X[row, t], "threadIdx.x")
        """,
    )


def block_argmax(x=50):
    return kernel(
        f'X: T.Buffer((2, {x})), Y: T.Buffer(2, "int32")',
        f"""
        for row in TY(2):
            for t in TX({x}):
                best = T.alloc_local(1)
                at = T.alloc_local(1, "int32")
                larger = T.comm_reducer(
                    lambda a, i, b, j: (T.max(a, b), T.Select(a >= b, i, j)),
                    [T.min_value("float32"), T.int32(-1)],
                )
                with T.attr(larger, "reduce_scope", 0):
                    T.tvm_thread_allreduce(2, X[row, t], T.int32(t), True, best[0], at[0], t)
                if t == 7:
                    Y[row] = at[0]
        """,
    )


def locked_sum():
    return kernel(
        'X: T.Buffer((3, 8)), L: T.Buffer(1, "int32"), Y: T.Buffer(1)',
        """
        for b in BX(3):
            for t in TX(8):
                while True:
                    if T.atomic_cas(L[0], 0, 1) == 0:
                        Y[0] += X[b, t]
                        T.atomic_exchange(L[0], 0)
                        break
                T.tvm_storage_sync("shared")
        """,
    )


def tanh_by_ptx():
    return kernel(
        "X: T.Buffer(64), Y: T.Buffer(64)",
        """
        for t in TX(64):
            if T.has_ptx():
                Y[t] = T.inline_ptx("float32", "tanh.approx.f32 %0, %1;", X[t], pure=True)
            else:
                Y[t] = T.tanh(X[t])
        """,
    )


def cube_root():
    return kernel(
        "X: T.Buffer(64), Y: T.Buffer(64)",
        """
        for t in TX(64):
            Y[t] = T.call_pure_extern("float32", "__nv_cbrtf", X[t])
        """,
    )


def through_narrow_type(dtype):
    """Rounds or wraps to `dtype`, by way of shared memory."""
    wide = "float32" if "float" in dtype else "int32"
    return kernel(
        f'X: T.Buffer(64, "{wide}"), Y: T.Buffer(64, "{wide}")',
        f"""
        for b in BX(1):
            S = T.alloc_shared(64, "{dtype}")
            for t in TX(64):
                S[t] = X[t]
            for t in TX(64):
                Y[t] = S[63 - t]
        """,
    )
