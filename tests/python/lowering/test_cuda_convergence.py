"""All the lanes of a warp must reach a collective together, in the PTX that LLVM emits."""

import re

import pytest

import tirbridge as tb
from gpu_kit import cases
from support.operators import softmax
from support.running import script

COLLECTIVE = re.compile(r"(mma\.sync|ldmatrix|shfl\.sync|bar\.sync|barrier\.sync)")
REGISTER = r"%[\w.]+"


def read_kernels(ptx):
    """For each kernel, its instructions and labels in order."""
    for body in re.findall(r"\.entry.*?^\{(.*?)^\}", re.sub(r"//.*", "", ptx), re.M | re.S):
        lines = re.split(r"(?<=:)\n|;", body)
        yield [" ".join(line.split()) for line in lines if line.strip()[:1] not in ("", ".")]


def find_varying(lines):
    """The registers that depend on the lane. `threadIdx.x` covers whole warps in these kernels."""
    varying, count = {"%tid.x", "%laneid"}, 0
    while count != (count := len(varying)):
        for line in lines:
            found = re.match(r"(@\S+ )?(?!st\.|bra|cp\.)\S+ (\{.*?\}|\S+),(.*)", line)
            if found and varying & set(re.findall(REGISTER, f"{found[1]} {found[3]}")):
                varying |= set(re.findall(REGISTER, found[2]))
    return varying


def find_divergent_collectives(lines):
    """Those that lie between a branch on the lane and the place where its two sides meet."""
    end, labels = len(lines), {line[:-1]: at for at, line in enumerate(lines) if line[-1] == ":"}

    def successors(at):
        target = re.search(r"\bbra\S* (\S+)|\b(?:ret|exit)$", lines[at])
        jumps = [labels.get(target[1], end)] if target else []
        return jumps + [at + 1] * (not target or lines[at][0] == "@")

    following = list(map(successors, range(end)))
    # As bits, the instructions that every way from this one to the end goes through.
    passed, before = [-1] * end + [1 << end], None
    while passed != before:
        before = list(passed)
        for at in reversed(range(end)):
            passed[at] = 1 << at | passed[following[at][0]] & passed[following[at][-1]]
    varying, divergent = find_varying(lines), set()
    for at, line in enumerate(lines):
        if (guard := re.match(rf"@!?({REGISTER})", line)) and guard[1] in varying:
            divergent.add(at)
            pending, seen = list(following[at]), set()
            while pending:
                if not passed[at] >> (step := pending.pop()) & 1 and step not in seen:
                    seen.add(step)
                    pending += following[step]
            divergent |= seen
    return [lines[at] for at in sorted(divergent) if COLLECTIVE.search(lines[at])]


def test_the_check_finds_a_product_under_a_branch():
    start = ["mov.u32 %r1, %tid.x", "setp.gt.u32 %p1, %r1, 7", "@%p1 bra $L1"]
    product = "mma.sync.aligned {%r2}, {%r3}"
    assert find_divergent_collectives([*start, product, "$L1:", "ret"]) == [product]
    assert find_divergent_collectives([*start, "$L1:", product, "ret"]) == []


def between_two_branches(dtype):
    """LLVM would join the branches, with a copy of the product on each side."""
    return script(
        f'A: T.Buffer((32, 8), "{dtype}"), B: T.Buffer((32, 4), "{dtype}"), '
        "C: T.Buffer((32, 4)), Z: T.Buffer((64,))",
        """
        for t in T.thread_binding(32, thread="threadIdx.x"):
            a = A[t, 0:8]
            b = B[t, 0:4]
            c = C[t, 0:4]
            if t % 3 == 0:
                Z[t] = 1.0
            C[t, 0:4] = T.intrinsic("float32x4", "warp.mma", a, b, c)
            if t % 3 == 0:
                Z[t + 32] = 1.0
        """,
    )


PROGRAMS = {
    "float16": lambda: between_two_branches("float16"),
    "bfloat16": lambda: between_two_branches("bfloat16"),
    "masked": lambda: tb.auto_schedule(cases.causal_half_matmul(32, 16), "cuda"),
    "softmax": lambda: tb.auto_schedule(softmax(8, 133).function, "cuda"),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_no_collective_is_under_a_branch_on_the_lane(name):
    ptx = tb.compile(PROGRAMS[name](), "cuda").source("ptx")
    assert ("shfl" if name == "softmax" else "mma.sync") in ptx
    for lines in read_kernels(ptx):
        assert find_divergent_collectives(lines) == []
