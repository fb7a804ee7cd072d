"""A maximum and the sums that depend on it, in one loop over tiles."""

import numpy as np
import pytest

import tirbridge as tb
from support.formulas import LOWEST, NO_SCORE, SOFTMAX, Formulas, attention
from support.running import assert_round_trips, noise

FORMS = pytest.mark.parametrize("form", ["fuse_reductions", "rfactor_reductions"])
ROWS = {"i": 5, "j": 37, "k": 3}
MAXIMUM = "M[i] max= R[i, j]\n"
POWERS = MAXIMUM + "E[i, j] = T.exp(R[i, j] - M[i])\nZ[i] += E[i, j]\n"
PROGRAMS = {
    "softmax": SOFTMAX.format("i", ""),
    "log-sum-exp": MAXIMUM + "Z[i] += T.exp(R[i, j] - M[i])\nY[i] = M[i] + T.log(Z[i])",
    "cross-entropy": POWERS + "Y[i] = T.log(Z[i]) + M[i] - R[i, 3]",
    "soft labels": POWERS + "Y[i] += V[j, 0] * (R[i, j] - M[i] - T.log(Z[i]))",
    "mean score": POWERS + "O[i] += R[i, j] * E[i, j] / Z[i]",
    "squares": POWERS + "O[i] += E[i, j] * E[i, j]",
    "reciprocal": POWERS + "I[i] = 1.0 / Z[i]\nO[i, k] += I[i] * V[j, k] * E[i, j]",
    "from the log": POWERS
    + "L[i] = M[i] + T.log(Z[i])\nO[i, k] += T.exp(R[i, j] - L[i]) * V[j, k]",
    "softmin": "M[i] min= R[i, j]\nZ[i] += T.exp((M[i] - R[i, j]) / 0.3)",
    "base 2": MAXIMUM + "Z[i] += T.exp2(R[i, j] * 1.7 - M[i] * 1.7)",
    "temperatures": MAXIMUM + "Z[i] += T.exp((R[i, j] - M[i]) * V[i, 1])",
    "in stages": MAXIMUM + "D[i, j] = R[i, j] - M[i]\nE[i, j] = T.exp(D[i, j])\nZ[i] += E[i, j]",
    "dropout": POWERS + "O[i, k] += T.Select(V[j, 0] > 0.0, E[i, j] / Z[i], 0.0) * V[j, k]",
    "widened": "H[i, j] = T.float32(T.float16(T.Select(j > i, 0.25, 0.5)))\nM[i] max= H[i, j]\n"
    "Z[i] += T.exp(H[i, j] - M[i]) * R[i, j]",
    "late values": POWERS + "W[j, k] = V[j, k] * 3.0\nO[i, k] += E[i, j] * W[j, k]",
    "reversed values": POWERS + "W[j, k] = V[j, k] * 3.0\nO[i, k] += E[i, j] * W[36 - j, k]",
}
SCORES = {
    "plain": "{}",
    "soft cap": "T.tanh({} / 3.0) * 3.0",
    "bias": "{} + B[i, j]",
    "ALiBi": "{} + B[h, 0] * T.float32(j - i)",
    "causal": f"T.if_then_else(j <= i, {{}}, {NO_SCORE})",
    "window": f"T.Select(T.And(j <= i + 9, j > i + 3), {{}}, {LOWEST})",
    "empty rows": f"T.Select(j < i - 4, {{}}, {LOWEST})",
    "small fill": "T.Select(j > 2 * i, {}, -10000.0)",
    "added": f"{{}} + T.Select(j >= i + 10, 0.0, {NO_SCORE})",
}


def rows(lines, **options):
    return Formulas(lines, {"R": "i j", "V": "j k"}, ROWS, **options)


def fused(program, form="fuse_reductions", factor=8, **options):
    sch = tb.Schedule(program.function())
    getattr(sch, form)([name for name in "MZO" if name in program.results], factor, **options)
    return sch


@FORMS
@pytest.mark.parametrize("name", PROGRAMS)
def test_the_rescaling_is_derived(name, form):
    sch = fused(program := rows(PROGRAMS[name]), form)
    assert_round_trips(sch.func)
    sch.trace.apply_to_schedule(again := tb.Schedule(program.function()))
    assert tb.structural_equal(again.func, sch.func)
    program.check(tb.interpret(sch.func), 1e-4)
    program.check(tb.interpret(fused(program, form, pad=True).func), 1e-4)
    program.check(tb.compile(sch), 1e-4, R=noise(5, 37) * 3 + np.linspace(0, 9, 37))


@FORMS
@pytest.mark.parametrize("name", SCORES)
@pytest.mark.parametrize("pad", [False, True])
def test_attention_keeps_no_whole_row_of_scores(name, form, pad):
    program = attention(SCORES[name], {"B": "i j"}, "j", h=4, g=2)
    sch = fused(program, form, pad=pad)
    assert ("T.where" in sch.func.script()) != pad
    scratch = [line for line in sch.func.script().split("\n") if "alloc_buffer" in line]
    assert not [line for line in scratch if "nj)" in line]
    kernel = tb.compile(sch)
    for length in (37, 16, 1, 0)[: 3 if name == "ALiBi" else 4]:
        program.sizes["j"] = length
        program.check(kernel)


@FORMS
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_the_probabilities_may_be_narrowed(dtype, form):
    program = attention(dtype=dtype)
    program.check(tb.compile(sch := fused(program, form)), 1e-2 if dtype == "bfloat16" else 2e-3)
    assert f'P_tile = T.alloc_buffer((2, 21, 8), "{dtype}")' in sch.func.script()


@FORMS
def test_a_sum_of_halves_does_not_overflow_before_its_division(form):
    halves = dict.fromkeys("RVMEZO", "float16")
    program = rows(POWERS + "O[i, k] += E[i, j] / Z[i] * V[j, k]", dtypes=halves)
    program.check(tb.compile(fused(program, form)), 5e-3, R=0.5, V=30000)


HARD_ROWS = {
    "huge": noise(5, 37) * 1e30,
    "rising": np.arange(37) * 500.0,
    "both ends of the range": np.where(np.arange(37) < 20, -3.4e38, 3.4e38),
    "masked tiles first": np.where(np.arange(37) < 17, -np.inf, noise(5, 37)),
    "least tiles first": np.where(np.arange(37) < 17, np.finfo("float32").min, noise(5, 37)),
    "all least": np.finfo("float32").min,
    "all masked": -np.inf,
    "infinite": np.where(np.arange(37) == 11, np.inf, 1.0),
    "not a number": np.where(np.arange(37) == 11, np.nan, 1.0),
}


@FORMS
@pytest.mark.parametrize("name", ["softmax", "reciprocal", "safe"])
def test_extreme_scores_give_the_plain_result(name, form):
    safe = (
        MAXIMUM
        + """G[i] = T.Select(T.abs(M[i]) == T.float32("inf"), 0.0, M[i])
        Z[i] += T.exp(R[i, j] - G[i])
        Y[i] = G[i] + T.log(Z[i])"""
    )
    program = rows(PROGRAMS.get(name, safe), outputs=["M"])
    kernel = tb.compile(fused(program, form))
    for scores in HARD_ROWS.values():
        program.check(kernel, R=scores)


def test_a_row_with_every_term_dropped_is_zero():
    program = rows(PROGRAMS["dropout"])
    program.check(tb.compile(fused(program)), R=-np.inf, V=-1.0)


PADDED = {
    "causal": (f"T.if_then_else(j <= i - 5, {{}}, T.Select(j == 0, 0.0, {NO_SCORE}))", {}),
    "window": (f"T.Select(T.And(j < 16, j + 30 > i), {{}}, {LOWEST})", {}),
    "lengths": (f"T.if_then_else(j < L[h], {{}}, {NO_SCORE})", {"L": "h"}),
    "flags": (f"T.if_then_else(F[j], {{}}, {NO_SCORE})", {"F": "j"}),
    "added": ("{} + B[j]", {"B": "j"}),
}


@pytest.mark.parametrize("name", PADDED)
def test_masked_tiles_are_never_read(name):
    score, more = PADDED[name]
    program = attention(score, more, dtypes={"L": "int32", "F": "bool"})
    is_live = np.arange(37) < 14
    arrays = program.arguments(L=[14, 3], F=is_live, B=np.where(is_live, 0.5, -3.4028e38))
    expected = program.evaluate(arrays)["O"]
    arrays["V"][:, 16:] = np.nan
    for skips in (True, False):
        tb.compile(fused(program, skip_masked=skips))(*arrays.values())
        assert np.allclose(arrays["O"], expected, atol=1e-5) == skips


def test_the_parts_of_a_long_row_go_to_threads():
    program = attention(symbolic="j", i=1, j=1000)
    sch = tb.Schedule(program.function())
    loop = sch.rfactor_reductions(["M", "Z", "O"], 64)
    sch.parallel(loop)
    program.check(tb.compile(sch))
    sch = tb.Schedule(program.function())
    loop = sch.fuse_reductions(["M", "Z", "O"], 64)
    with pytest.raises(tb.ScheduleError, match="parallel"):
        sch.parallel(loop)


def test_other_readers_see_finished_values():
    program = rows(POWERS + "C[i, j] = R[i, j] / M[i]\nO[i, k] += E[i, j] * V[j, k]", outputs="CE")
    program.check(tb.compile(fused(program)))


@pytest.mark.parametrize(
    ("term", "reason"),
    [
        ("T.tanh(R[i, j] - M[i])", "no factor makes up"),
        ("T.exp(R[i, j] - M[i]) + 1.0", "no factor makes up"),
        ("T.exp(R[i, j] - M[i] + V[j, 0])", "not affine"),
        ("T.exp(V[j, 0] - M[i])", "not bounded"),
        ("T.exp(R[i, 36 - j] - M[i])", "not bounded"),
        ("T.exp(R[i, j] - M[4 - i])", "not bounded"),
        ("T.exp(R[i, j] * M[i])", "not affine"),
        ("T.Select(R[i, j] == M[i], V[j, 0], 0.0)", "its condition depends"),
    ],
)
def test_a_term_that_would_see_a_partial_maximum_is_refused(term, reason):
    sch = tb.Schedule(rows(f"{MAXIMUM}E[i, j] = {term}\nZ[i] += E[i, j]").function())
    before = sch.func.script()
    with pytest.raises(tb.ScheduleError, match=f"partial value of `M`: .*{reason}") as caught:
        sch.fuse_reductions(["M", "Z"], 8)
    assert f"E[i, j] = {term}" in str(caught.value)
    assert sch.func.script() == before


@pytest.mark.parametrize(
    ("blocks", "factor", "reason"),
    [
        (["M"], 8, "a maximum and its sums"),
        (["M", "Z"], 0, "factor must be"),
        (["Z", "O"], 8, "not a maximum or a minimum"),
        (["M", "E"], 8, "not a reduction"),
        (["Z", "M"], 8, "come after"),
        (["M", "Z", "Z"], 8, "distinct"),
        (["M", "O"], 8, "has 3 terms, not 37"),
    ],
)
def test_bad_arguments_are_refused(blocks, factor, reason):
    sch = tb.Schedule(rows(POWERS + "O[i] += T.exp(R[i, k] - M[i])").function())
    with pytest.raises(tb.ScheduleError, match=reason):
        sch.fuse_reductions(blocks, factor)
