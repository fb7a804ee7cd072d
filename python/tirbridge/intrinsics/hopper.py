# mypy: disable-error-code="valid-type"
"""Hopper's `wgmma`, as each warp of the four sees it: 16 rows of sums, as fragments."""

import re
from typing import Any, NamedTuple

import tirbridge.script as T
from tirbridge.intrinsics.cuda import LANES, TILE, locate_in_fragment
from tirbridge.ir.dtypes import FLOAT8S, PTX_TYPES, bytes_of
from tirbridge.script.program import PrimFunc

WARPS = 4
"""Those that issue it together, which are called a warpgroup."""
STEP_BYTES, MOST_SIDE = 32, 256
_DTYPES = {short: dtype for dtype, short in PTX_TYPES.items()}
_NAME = re.compile(
    r"cuda\.wgmma\.(f16|bf16|tf32|[su]8(?:\.[su]8)?|e(?:4m3|5m2)(?:\.e(?:4m3|5m2))?)"
    r"\.n([1-9][0-9]{1,2})k([1-9][0-9]{0,2})(?:\.a_(trans|warp))?(\.b_trans)?(\.init)?"
)


class Wgmma(NamedTuple):
    dtypes: tuple[str, str]
    columns: int
    depth: int
    a: str = ""
    """Whether A is `trans`, which is (k, m), or `warp`, or else (m, k)."""
    is_b_transposed: bool = False
    has_init: bool = False
    """Whether the sums start at zero."""

    @classmethod
    def parse(cls, name: str) -> "Wgmma | None":
        if not (match := _NAME.fullmatch(name)):
            return None
        types, columns, depth, a, b, init = match.groups()
        first, second = (_DTYPES[types.split(".")[at]] for at in (0, -1))
        entry = cls((first, second), int(columns), int(depth), a or "", bool(b), bool(init))
        width = bytes_of(first)
        fits = entry.columns % TILE == 0 and entry.depth * width % STEP_BYTES == 0
        is_small = max(entry.columns, entry.depth) <= MOST_SIDE
        return entry if fits and is_small and (width == 2 or not (a or b)) else None

    @property
    def name(self) -> str:
        types = ".".join(PTX_TYPES[each] for each in dict.fromkeys(self.dtypes))
        forms = f".a_{self.a}" * bool(self.a) + ".b_trans" * self.is_b_transposed
        return f"cuda.wgmma.{types}.n{self.columns}k{self.depth}{forms}{'.init' * self.has_init}"

    @property
    def sums(self) -> str:
        return "int32" if "int" in self.dtypes[0] else "float32"

    @property
    def is_promoted(self) -> bool:
        """Sums of 8-bit floats keep only some 14 bits, so the threads add up those of each use."""
        return self.dtypes[0] in FLOAT8S


def _in_fragments(operand: str, i: Any, j: Any) -> tuple[Any, ...]:
    return j // TILE, *locate_in_fragment(operand, False, i, j)


def _gather(fragments: Any, count: int, lane: Any) -> Any:
    return T.vector(*(fragments[at // 8, lane, at % 8] for at in range(count // 2)))


def build(entry: Wgmma) -> tuple[PrimFunc, PrimFunc]:
    (a_type, b_type), n, k, form, is_turned, has_init = entry
    sums, a_scope = entry.sums, "warp" if form == "warp" else "shared"
    a_shape = {"": (TILE, k), "trans": (k, TILE), "warp": (k // TILE, LANES, 8)}[form]
    b_shape, c_shape = (k, n) if is_turned else (n, k), (n // TILE, LANES, 8)

    def in_a(i: Any, at: Any) -> tuple[Any, ...]:
        return _in_fragments("a", i, at) if form == "warp" else (at, i) if form else (i, at)

    def in_b(j: Any, at: Any) -> tuple[Any, ...]:
        return (at, j) if is_turned else (j, at)

    def multiply(a: Any, b: Any, c: Any, lane: Any) -> Any:
        left = _gather(a, k, lane) if form == "warp" else T.tile(a[0, 0], (TILE, k), bool(form))
        right = T.tile(b[0, 0], (n, k), is_turned)
        if not (has_init or entry.is_promoted):
            return T.mma(left, right, _gather(c, n, lane))
        product = T.mma(left, right, T.broadcast(T.Cast(sums, 0), n // 2))
        return product if has_init else _gather(c, n, lane) + product

    @T.prim_func
    def desc(
        A: T.Buffer(a_shape, a_type, scope=a_scope),
        B: T.Buffer(b_shape, b_type, scope="shared"),
        C: T.Buffer(c_shape, sums, scope="warp"),
    ) -> None:
        for i, j, step in T.grid(TILE, n, k):
            with T.block("update"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, step])
                tile, lane, at = _in_fragments("c", vi, vj)
                if has_init:
                    with T.init():
                        C[tile, lane, at] = T.Cast(sums, 0)
                a = T.Cast(sums, A[in_a(vi, vk)])
                C[tile, lane, at] = C[tile, lane, at] + a * T.Cast(sums, B[in_b(vj, vk)])

    @T.prim_func
    def impl(
        A: T.Buffer(a_shape, a_type, scope=a_scope),
        B: T.Buffer(b_shape, b_type, scope="shared"),
        C: T.Buffer(c_shape, sums, scope="warp"),
    ) -> None:
        T.func_attr({"features": ["sm_90a"]})
        for lane in T.thread_binding(LANES, thread="threadIdx.x"):
            new = multiply(A, B, C, lane)
            for at in T.unroll(n // 2):
                C[at // 8, lane, at % 8] = new[at]

    return desc, impl
