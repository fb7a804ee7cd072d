"""The rules on attention that is written as plain stages."""

import re

import numpy as np
import pytest

import tirbridge as tb
from operators import attention as suite_attention
from operators import length as symbolic
from support.formulas import CAUSAL, LOWEST, NO_SCORE, Formulas, attention
from support.running import noise

PREFILLS = {
    "plain": {"i": 70, "j": 200, "k": 64},
    "causal": {"score": CAUSAL, "i": 150, "j": 150, "k": 24, "symbolic": "i j"},
    "grouped": {"score": CAUSAL, "h": 6, "g": 2, "i": 140, "j": 140, "k": 80, "v": 48},
    "window": {
        "score": f"T.Select(T.And(j <= i - 3, j > i - 40), {{}}, {LOWEST})",
        "i": 300,
        "j": 300,
    },
    "soft cap and bias": {
        "score": "T.tanh({} / 2.0) * 2.0 + B[i, j]",
        "more": {"B": "i j"},
        "j": 333,
    },
    "halves": {"dtype": "float16", "i": 40, "j": 260, "k": 32},
    "one head": {"h": 1, "i": 19, "j": 500, "k": 5},
}
DECODES = {
    "heads": {"h": 4, "i": 1, "j": 700, "k": 64, "symbolic": "j"},
    "one head": {"h": 1, "i": 1, "j": 1000, "k": 20},
    "grouped": {"h": 9, "g": 3, "i": 1, "j": 530, "k": 64, "symbolic": "j"},
    "few queries": {
        "h": 4,
        "g": 2,
        "i": 3,
        "j": 300,
        "k": 16,
        "score": f"T.Select(j < i + 140, {{}}, {LOWEST})",
    },
    "any queries": {"h": 2, "i": 2, "j": 300, "k": 16, "symbolic": "i j"},
}


@pytest.mark.parametrize("name", PREFILLS)
def test_a_prefill_gets_an_online_softmax(name):
    program = attention(**PREFILLS[name])
    sch = tb.auto_schedule(program.function())
    assert "one in each lane, and an online softmax" in sch.explain()
    assert not re.search(r"\b[SREP] = T.alloc_buffer", sch.func.script())
    kernel = tb.compile(sch)
    program.check(kernel, 2e-3 if name == "halves" else 2e-5)
    for i, j in [(1, 1), (3, 97), (65, 96), (5, 0)] if program.symbolic else ():
        program.sizes |= {"i": i, "j": j}
        program.check(kernel)


def test_a_few_tokens_that_attend_to_each_other_get_a_version():
    operator = suite_attention(1, 12, symbolic(2), 32)
    sch = tb.auto_schedule(operator.function)
    assert "for length up to 3" in sch.explain()
    kernel = tb.compile(sch)
    for length in range(6):
        q, k, v, result = np.random.default_rng(0).standard_normal(
            (4, 1, 12, length, 32), "float32"
        )
        kernel(q, k, v, result)
        weights = np.exp(q @ k.mT / 32**0.5)
        np.testing.assert_allclose(result, weights / weights.sum(-1, keepdims=True) @ v, atol=1e-5)


@pytest.mark.parametrize("cores", [2, 16])
@pytest.mark.parametrize("name", DECODES)
def test_a_decode_is_shared_by_heads_or_by_keys(name, cores):
    program = attention(**DECODES[name])
    sch = tb.auto_schedule(program.function(), f"cpu -num-cores={cores}")
    is_by_head = program.sizes["g"] % cores == 0
    assert ("one head of the keys" if is_by_head else "a partial softmax") in sch.explain()
    program.check(kernel := tb.compile(sch))
    for length in (1, 128, 129) if program.symbolic else ():
        program.sizes["j"] = length
        program.check(kernel)


@pytest.mark.parametrize("queries", [1, 20])
def test_a_paged_cache_is_read_where_it_lies(queries):
    page = "A[b, j // 16], j % 16, h // 2"
    lines = f"""
        S[b, h, i, j] += Q[b, i, h, k] * K[{page}, k]
        R[b, h, i, j] = T.if_then_else(j < L[b], S[b, h, i, j] * 0.25, {NO_SCORE})
        M[b, h, i] max= R[b, h, i, j]
        E[b, h, i, j] = T.exp(R[b, h, i, j] - M[b, h, i])
        Z[b, h, i] += E[b, h, i, j]
        O[b, i, h, k] += E[b, h, i, j] / Z[b, h, i] * V[{page}, k]"""
    inputs = {"Q": "b i h k", "K": "p s g k", "V": "p s g k", "A": "b t", "L": "b"}
    sizes = {"b": 2, "h": 4, "g": 2, "i": queries, "j": 640, "k": 16, "p": 50, "s": 16, "t": 40}
    program = Formulas(lines, inputs, sizes, dtypes=dict.fromkeys("AL", "int32"))
    sch = tb.auto_schedule(program.function())
    assert " softmax " in sch.explain()
    pages = (abs(noise(2, 40)) * 1000).astype(int) % 50
    program.check(kernel := tb.compile(sch), A=pages, L=[333, 17])
    with pytest.raises(tb.BoundsError, match="K"):
        kernel(*program.arguments(A=np.where(np.arange(40) == 1, 50, pages), L=40).values())
