"""The 30 kernels of PolyBench, written from their definitions, at about its large sizes."""

import numpy as np

from support.plain_programs import PlainProgram


def _dominant(matrix, *_):
    """Symmetric, and with a diagonal that keeps elimination stable."""
    matrix += matrix.T + len(matrix) * np.eye(len(matrix))


def _decaying(r, _):
    r[:] = 0.5 * r / np.arange(2, len(r) + 2) ** 2


def _centred(matrix, *_):
    matrix -= 0.5


def _bases(sequence, table):
    sequence %= 4
    table[:] = 0


_MEANS = """
    for j in range(m):
        mean[j] = 0.0
        for i in range(n):
            mean[j] += data[i, j]
        mean[j] /= real(n)"""

_ELIMINATION = """
    for i in range(n):
        for j in range(i):
            w = A[i, j]
            for k in range(j):
                w -= A[i, k] * A[k, j]
            A[i, j] = w / A[j, j]
        for j in range(i, n):
            w = A[i, j]
            for k in range(i):
                w -= A[i, k] * A[k, j]
            A[i, j] = w"""


def _product(out, left, right, rows, columns, depth, start="= 0.0", scale=""):
    return f"""
    for i in range({rows}):
        for j in range({columns}):
            {out}[i, j] {start}
            for k in range({depth}):
                {out}[i, j] += {scale}{left}[i, k] * {right}[k, j]"""


def _heat(new, old):
    centre = f"{old}[i, j, k]"
    terms = (
        f"0.125 * ({centre.replace(x, x + '+1')} - 2.0 * {centre} + {centre.replace(x, x + '-1')})"
        for x in "ijk"
    )
    return f"""
        for i in range(1, n - 1):
            for j in range(1, n - 1):
                for k in range(1, n - 1):
                    {new}[i, j, k] = {" + ".join(terms)} + {centre}"""


def _jacobi(new, old):
    return f"""
        for i in range(1, n - 1):
            for j in range(1, n - 1):
                {new}[i, j] = 0.2 * (
                    {old}[i, j] + {old}[i, j - 1] + {old}[i, j + 1]
                    + {old}[i + 1, j] + {old}[i - 1, j]
                )"""


def _implicit_sweep(new, at, left, centre, right):
    """Solves a tridiagonal system along j for each i. `at` spells an element of `new`."""
    first, last, own, following = (f"{new}[{at.format(j)}]" for j in ("0", "n - 1", "j", "j + 1"))
    return f"""
        for i in range(1, n - 1):
            {first} = 1.0
            p[i, 0] = 0.0
            q[i, 0] = {first}
            for j in range(1, n - 1):
                p[i, j] = 0.5 / (-0.5 * p[i, j - 1] + 2.0)
                q[i, j] = (
                    0.25 * {left} + 0.5 * {centre} + 0.25 * {right} + 0.5 * q[i, j - 1]
                ) / (-0.5 * p[i, j - 1] + 2.0)
            {last} = 1.0
            for j in range(n - 2, 0, -1):
                {own} = p[i, j] * {following} + q[i, j]"""


def _recursive_filter(source, outer, inner):
    """Deriche's causal and anticausal passes along `inner`, and then their sum."""
    (i, rows), (j, length) = outer, inner
    return f"""
    for {i} in range({rows}):
        ym1 = real(0.0)
        ym2 = real(0.0)
        xm1 = real(0.0)
        for {j} in range({length}):
            y1[i, j] = -0.188 * {source}[i, j] + 0.11 * xm1 + 0.84 * ym1 - 0.606 * ym2
            xm1 = {source}[i, j]
            ym2 = ym1
            ym1 = y1[i, j]
    for {i} in range({rows}):
        yp1 = real(0.0)
        yp2 = real(0.0)
        xp1 = real(0.0)
        xp2 = real(0.0)
        for {j} in range({length} - 1, -1, -1):
            y2[i, j] = -0.183 * xp1 + 0.114 * xp2 + 0.84 * yp1 - 0.606 * yp2
            xp2 = xp1
            xp1 = {source}[i, j]
            yp2 = yp1
            yp1 = y2[i, j]
    for i in range(w):
        for j in range(h):
            out[i, j] = y1[i, j] + y2[i, j]"""


POLYBENCH = {
    "correlation": PlainProgram(
        {"m": 1200, "n": 1400},
        "data: n m; corr: m m",
        _MEANS
        + """
    for j in range(m):
        deviation[j] = 0.0
        for i in range(n):
            deviation[j] += (data[i, j] - mean[j]) * (data[i, j] - mean[j])
        deviation[j] = sqrt(deviation[j] / real(n))
        deviation[j] = 1.0 if deviation[j] <= 0.1 else deviation[j]
    for i in range(n):
        for j in range(m):
            data[i, j] -= mean[j]
            data[i, j] /= sqrt(real(n)) * deviation[j]
    for i in range(m - 1):
        corr[i, i] = 1.0
        for j in range(i + 1, m):
            corr[i, j] = 0.0
            for k in range(n):
                corr[i, j] += data[k, i] * data[k, j]
            corr[j, i] = corr[i, j]
    corr[m - 1, m - 1] = 1.0""",
        "mean: m; deviation: m",
    ),
    "covariance": PlainProgram(
        {"m": 1200, "n": 1400},
        "data: n m; cov: m m",
        _MEANS
        + """
    for i in range(n):
        for j in range(m):
            data[i, j] -= mean[j]
    for i in range(m):
        for j in range(i, m):
            cov[i, j] = 0.0
            for k in range(n):
                cov[i, j] += data[k, i] * data[k, j]
            cov[i, j] /= real(n - 1)
            cov[j, i] = cov[i, j]""",
        "mean: m",
    ),
    "gemm": PlainProgram(
        {"ni": 1000, "nj": 1100, "nk": 1200},
        "C: ni nj; A: ni nk; B: nk nj",
        """
    for i in range(ni):
        for j in range(nj):
            C[i, j] *= 1.2
        for k in range(nk):
            for j in range(nj):
                C[i, j] += 1.5 * A[i, k] * B[k, j]""",
    ),
    "gemver": PlainProgram(
        {"n": 2000},
        "A: n n; u1: n; v1: n; u2: n; v2: n; w: n; x: n; y: n; z: n",
        """
    for i in range(n):
        for j in range(n):
            A[i, j] = A[i, j] + u1[i] * v1[j] + u2[i] * v2[j]
    for i in range(n):
        for j in range(n):
            x[i] = x[i] + 1.2 * A[j, i] * y[j]
    for i in range(n):
        x[i] = x[i] + z[i]
    for i in range(n):
        for j in range(n):
            w[i] = w[i] + 1.5 * A[i, j] * x[j]""",
    ),
    "gesummv": PlainProgram(
        {"n": 1300},
        "A: n n; B: n n; x: n; y: n",
        """
    for i in range(n):
        tmp[i] = 0.0
        y[i] = 0.0
        for j in range(n):
            tmp[i] = A[i, j] * x[j] + tmp[i]
            y[i] = B[i, j] * x[j] + y[i]
        y[i] = 1.5 * tmp[i] + 1.2 * y[i]""",
        "tmp: n",
    ),
    "symm": PlainProgram(
        {"m": 1000, "n": 1200},
        "C: m n; A: m m; B: m n",
        """
    for i in range(m):
        for j in range(n):
            below = real(0.0)
            for k in range(i):
                C[k, j] += 1.5 * B[i, j] * A[i, k]
                below += B[k, j] * A[i, k]
            C[i, j] = 1.2 * C[i, j] + 1.5 * B[i, j] * A[i, i] + 1.5 * below""",
    ),
    "syr2k": PlainProgram(
        {"m": 1000, "n": 1200},
        "C: n n; A: n m; B: n m",
        """
    for i in range(n):
        for j in range(i + 1):
            C[i, j] *= 1.2
        for k in range(m):
            for j in range(i + 1):
                C[i, j] += A[j, k] * 1.5 * B[i, k] + B[j, k] * 1.5 * A[i, k]""",
    ),
    "syrk": PlainProgram(
        {"m": 1000, "n": 1200},
        "C: n n; A: n m",
        """
    for i in range(n):
        for j in range(i + 1):
            C[i, j] *= 1.2
        for k in range(m):
            for j in range(i + 1):
                C[i, j] += 1.5 * A[i, k] * A[j, k]""",
    ),
    "trmm": PlainProgram(
        {"m": 1000, "n": 1200},
        "A: m m; B: m n",
        """
    for i in range(m):
        for j in range(n):
            for k in range(i + 1, m):
                B[i, j] += A[k, i] * B[k, j]
            B[i, j] = 1.5 * B[i, j]""",
    ),
    "2mm": PlainProgram(
        {"ni": 800, "nj": 900, "nk": 1100, "nl": 1200},
        "A: ni nk; B: nk nj; C: nj nl; D: ni nl",
        _product("tmp", "A", "B", "ni", "nj", "nk", scale="1.5 * ")
        + _product("D", "tmp", "C", "ni", "nl", "nj", start="*= 1.2"),
        "tmp: ni nj",
    ),
    "3mm": PlainProgram(
        {"ni": 800, "nj": 900, "nk": 1000, "nl": 1100, "nm": 1200},
        "A: ni nk; B: nk nj; C: nj nm; D: nm nl; G: ni nl",
        _product("E", "A", "B", "ni", "nj", "nk")
        + _product("F", "C", "D", "nj", "nl", "nm")
        + _product("G", "E", "F", "ni", "nl", "nj"),
        "E: ni nj; F: nj nl",
    ),
    "atax": PlainProgram(
        {"m": 1900, "n": 2100},
        "A: m n; x: n; y: n",
        """
    for j in range(n):
        y[j] = 0.0
    for i in range(m):
        tmp[i] = 0.0
        for j in range(n):
            tmp[i] = tmp[i] + A[i, j] * x[j]
        for j in range(n):
            y[j] = y[j] + A[i, j] * tmp[i]""",
        "tmp: m",
    ),
    "bicg": PlainProgram(
        {"m": 1900, "n": 2100},
        "A: n m; s: m; q: n; p: m; r: n",
        """
    for j in range(m):
        s[j] = 0.0
    for i in range(n):
        q[i] = 0.0
        for j in range(m):
            s[j] = s[j] + r[i] * A[i, j]
            q[i] = q[i] + A[i, j] * p[j]""",
    ),
    "doitgen": PlainProgram(
        {"nr": 150, "nq": 140, "np": 160},
        "A: nr nq np; C: np np",
        """
    for r in range(nr):
        for q in range(nq):
            for p in range(np):
                total[p] = 0.0
                for s in range(np):
                    total[p] += A[r, q, s] * C[s, p]
            for p in range(np):
                A[r, q, p] = total[p]""",
        "total: np",
    ),
    "mvt": PlainProgram(
        {"n": 2000},
        "x1: n; x2: n; y1: n; y2: n; A: n n",
        """
    for i in range(n):
        for j in range(n):
            x1[i] = x1[i] + A[i, j] * y1[j]
    for i in range(n):
        for j in range(n):
            x2[i] = x2[i] + A[j, i] * y2[j]""",
    ),
    "cholesky": PlainProgram(
        {"n": 2000},
        "A: n n",
        """
    for i in range(n):
        for j in range(i):
            for k in range(j):
                A[i, j] -= A[i, k] * A[j, k]
            A[i, j] /= A[j, j]
        for k in range(i):
            A[i, i] -= A[i, k] * A[i, k]
        A[i, i] = sqrt(A[i, i])""",
        prepare=_dominant,
    ),
    "durbin": PlainProgram(
        {"n": 2000},
        "r: n; y: n",
        """
    y[0] = -r[0]
    beta = real(1.0)
    alpha = -r[0]
    for k in range(1, n):
        beta = (1.0 - alpha * alpha) * beta
        total = real(0.0)
        for i in range(k):
            total += r[k - i - 1] * y[i]
        alpha = -(r[k] + total) / beta
        for i in range(k):
            z[i] = y[i] + alpha * y[k - i - 1]
        for i in range(k):
            y[i] = z[i]
        y[k] = alpha""",
        "z: n",
        prepare=_decaying,
    ),
    "gramschmidt": PlainProgram(
        {"m": 1200, "n": 1000},
        "A: m n; R: n n; Q: m n",
        """
    for k in range(n):
        norm = real(0.0)
        for i in range(m):
            norm += A[i, k] * A[i, k]
        R[k, k] = sqrt(norm)
        for i in range(m):
            Q[i, k] = A[i, k] / R[k, k]
        for j in range(k + 1, n):
            R[k, j] = 0.0
            for i in range(m):
                R[k, j] += Q[i, k] * A[i, j]
            for i in range(m):
                A[i, j] = A[i, j] - Q[i, k] * R[k, j]""",
        prepare=_centred,
    ),
    "lu": PlainProgram(
        {"n": 2000},
        "A: n n",
        """
    for i in range(n):
        for j in range(i):
            for k in range(j):
                A[i, j] -= A[i, k] * A[k, j]
            A[i, j] /= A[j, j]
        for j in range(i, n):
            for k in range(i):
                A[i, j] -= A[i, k] * A[k, j]""",
        prepare=_dominant,
    ),
    "ludcmp": PlainProgram(
        {"n": 2000},
        "A: n n; b: n; x: n",
        _ELIMINATION
        + """
    for i in range(n):
        w = b[i]
        for j in range(i):
            w -= A[i, j] * y[j]
        y[i] = w
    for i in range(n - 1, -1, -1):
        w = y[i]
        for j in range(i + 1, n):
            w -= A[i, j] * x[j]
        x[i] = w / A[i, i]""",
        "y: n",
        prepare=_dominant,
    ),
    "trisolv": PlainProgram(
        {"n": 2000},
        "L: n n; x: n; b: n",
        """
    for i in range(n):
        x[i] = b[i]
        for j in range(i):
            x[i] -= L[i, j] * x[j]
        x[i] = x[i] / L[i, i]""",
        prepare=_dominant,
    ),
    "deriche": PlainProgram(
        {"w": 4096, "h": 2160},
        "image: w h; out: w h",
        _recursive_filter("image", "iw", "jh") + _recursive_filter("out", "jh", "iw"),
        "y1: w h; y2: w h",
        "float32",
    ),
    "floyd-warshall": PlainProgram(
        {"n": 1400},
        "path: n n int32",
        """
    for k in range(n):
        for i in range(n):
            for j in range(n):
                path[i, j] = min(path[i, j], path[i, k] + path[k, j])""",
    ),
    "nussinov": PlainProgram(
        {"n": 2500},
        "bases: n uint8; table: n n int32",
        """
    for i in range(n - 1, -1, -1):
        for j in range(i + 1, n):
            table[i, j] = max(table[i, j], table[i, j - 1])
            table[i, j] = max(table[i, j], table[i + 1, j])
            if i < j - 1:
                pair = int32(1) if int32(bases[i]) + int32(bases[j]) == 3 else int32(0)
                table[i, j] = max(table[i, j], table[i + 1, j - 1] + pair)
            else:
                table[i, j] = max(table[i, j], table[i + 1, j - 1])
            for k in range(i + 1, j):
                table[i, j] = max(table[i, j], table[i, k] + table[k + 1, j])""",
        prepare=_bases,
    ),
    "adi": PlainProgram(
        {"steps": 50, "n": 1000},
        "u: n n; v: n n",
        "\n    for t in range(steps):"
        + _implicit_sweep("v", "{}, i", "u[j, i - 1]", "u[j, i]", "u[j, i + 1]")
        + _implicit_sweep("u", "i, {}", "v[i - 1, j]", "v[i, j]", "v[i + 1, j]"),
        "p: n n; q: n n",
    ),
    "fdtd-2d": PlainProgram(
        {"steps": 200, "nx": 1000, "ny": 1200},
        "ex: nx ny; ey: nx ny; hz: nx ny; source: steps",
        """
    for t in range(steps):
        for j in range(ny):
            ey[0, j] = source[t]
        for i in range(1, nx):
            for j in range(ny):
                ey[i, j] = ey[i, j] - 0.5 * (hz[i, j] - hz[i - 1, j])
        for i in range(nx):
            for j in range(1, ny):
                ex[i, j] = ex[i, j] - 0.5 * (hz[i, j] - hz[i, j - 1])
        for i in range(nx - 1):
            for j in range(ny - 1):
                hz[i, j] = hz[i, j] - 0.7 * (ex[i, j + 1] - ex[i, j] + ey[i + 1, j] - ey[i, j])""",
    ),
    "heat-3d": PlainProgram(
        {"steps": 100, "n": 120},
        "A: n n n; B: n n n",
        "\n    for t in range(steps):" + _heat("B", "A") + _heat("A", "B"),
    ),
    "jacobi-1d": PlainProgram(
        {"steps": 500, "n": 2000},
        "A: n; B: n",
        """
    for t in range(steps):
        for i in range(1, n - 1):
            B[i] = 0.33333 * (A[i - 1] + A[i] + A[i + 1])
        for i in range(1, n - 1):
            A[i] = 0.33333 * (B[i - 1] + B[i] + B[i + 1])""",
    ),
    "jacobi-2d": PlainProgram(
        {"steps": 100, "n": 1300},
        "A: n n; B: n n",
        "\n    for t in range(steps):" + _jacobi("B", "A") + _jacobi("A", "B"),
    ),
    "seidel-2d": PlainProgram(
        {"steps": 20, "n": 2000},
        "A: n n",
        """
    for t in range(steps):
        for i in range(1, n - 1):
            for j in range(1, n - 1):
                A[i, j] = (
                    A[i - 1, j - 1] + A[i - 1, j] + A[i - 1, j + 1]
                    + A[i, j - 1] + A[i, j] + A[i, j + 1]
                    + A[i + 1, j - 1] + A[i + 1, j] + A[i + 1, j + 1]
                ) / 9.0""",
    ),
}
