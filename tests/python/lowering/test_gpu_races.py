"""Races of threads on scratch, beside `while` loops and through vectors."""

import numpy as np
import pytest

import tirbridge as tb
from support.gpu_programs import bound, buffers, check, numbers, refused
from support.running import script


def with_shared(*lines, after="Y[0] = S[0]"):
    """`lines` are the body of a loop over 8 threads."""
    inside = "".join(f"\n        {line}" for line in lines)
    start = 'for b in BX(1):\n    S = T.alloc_buffer(12, scope="shared")\n    for t in TX(8):'
    return bound(f"{start}{inside}\n    {after}")


@pytest.mark.parametrize(
    "lines",
    [
        ["S[t] = X[t]", "S[t + 1] = 0.0"],
        ["if t < 4: S[t] = X[t]", "else: Y[t] = S[t - 4]"],
        ["S[0] = X[t] * 2"],
        ["if t == 0: S[0] = 0.0", "S[t + 1] = S[t] + X[t]"],
        ["for k in range(3):", "    S[t] = X[t + k]", "    if t > 0: Y[t] += S[t - 1]"],
    ],
)
def test_an_order_in_shared_memory_that_barriers_would_reverse_is_refused(lines):
    refused("X[12] Y[8]", with_shared(*lines), "cannot be bound", target="cuda")


def test_the_simulator_is_left_a_race_that_it_can_see():
    kernel = tb.compile(script(buffers("X[12] Y[8]"), with_shared("S[0] = X[t]")), "gpusim")
    with pytest.raises(tb.SimulationError, match="data race in shared memory"):
        kernel(np.arange(12, dtype="float32"), numbers(8))


def test_an_order_in_shared_memory_that_barriers_keep():
    check("X[12] Y[8]", with_shared("S[t] = X[t]", "if t > 0: Y[t] = S[t - 1]"))


def test_halos_may_overlap():
    fill = "for k in range(3): S[t + k] = T.if_then_else(t + k > 0, X[t + k - 1] * 2, 0.0)"
    function = script(buffers("X[12] Y[8]"), with_shared(fill))
    assert "st.shared" in tb.compile(function, "cuda").source("ptx")


def test_threads_that_read_ahead_run_together():
    lines = ["for k in range(3):", "    S[t] = X[t + k]", "    Y[t] += S[7 - t]"]
    kernel = tb.compile(script(buffers("X[12] Y[8]"), with_shared(*lines, after="")), "gpusim")
    kernel(x := numbers(12), y := np.zeros(8, "float32"))
    np.testing.assert_array_equal(y, (x[:8] + x[1:9] + x[2:10])[::-1])


WHILE = "for b in BX(1):\n    while Z[0] < 20:\n        Z[0] += 1\n"


def test_a_while_in_one_kernel_leaves_the_others_checked():
    racing = "for t in TX(8):\n    X[t + 1] = X[t]"
    refused("X[9] Z[1]", bound(WHILE + racing), "cannot be bound", target="cuda")
    refused("Y[4, 4] Z[1]", bound(WHILE + "for i in TX(4):\n for j in TX(4): Y[i, j] = 0"), "lost")


def test_scratch_beside_a_while_is_widened():
    body = """for b in BX(1):
    L = T.alloc_buffer(8, scope="local")
    for t in TX(8):
        L[t] = X[t]
    for t in TX(8):
        Y[t] = L[7 - t]
    """
    function = script(buffers("X[8] Y[8] Z[1]"), bound(WHILE + body))
    with pytest.warns(UserWarning, match="`L` is made shared"):
        kernel = tb.compile(function, "gpusim")
    kernel(x := numbers(8), y := np.zeros(8, "float32"), numbers(1))
    np.testing.assert_array_equal(y, x[::-1])


def test_vector_stores_that_overlap_are_refused():
    body = 'for t in TX(8):\n    Y.vstore([t], X.vload([t * 2], "float32x2"))'
    refused("X[16] Y[9]", bound(body), "loop `t` cannot be", target="cuda")


def test_scratch_that_vectors_fill_is_widened():
    body = """for b in BX(1):
    L = T.alloc_buffer(16, scope="local")
    for t in TX(8):
        L.vstore([t * 2], X.vload([t * 2], "float32x2"))
    for t in TX(8):
        Y[t] = L[15 - t]
    """
    with pytest.warns(UserWarning, match="`L` is made shared"):
        kernel = tb.compile(script(buffers("X[16] Y[8]"), bound(body)), "gpusim")
    kernel(x := numbers(16), y := np.zeros(8, "float32"))
    np.testing.assert_array_equal(y, x[:7:-1])


def test_an_update_may_spell_its_subscript_in_two_ways():
    body = "for b in BX(2):\n    for t in TX(8): Y[b * (t // 4) + 1] = Y[1 + (t // 4) * b] + X[t]"
    kernel = tb.compile(script(buffers("X[8] Y[4]"), bound(body)), "gpusim")
    kernel(x := numbers(8), y := np.zeros(4, "float32"))
    np.testing.assert_array_equal(y, [0, x.sum() + x[:4].sum(), x[4:].sum(), 0])


def test_a_subscript_that_changes_between_the_load_and_the_store_is_no_update():
    body = """
for t in TX(8):
    at = T.alloc_buffer(1, "int32", scope="local")
    at[0] = 0
    old = Y[at[0]]
    at[0] = 1
    Y[at[0]] = old + X[t]"""
    refused("X[8] Y[2]", bound(body), "cannot be bound", target="cuda")


def test_threads_that_add_their_index_to_one_loaded_offset_need_no_barrier():
    body = """
for t in TX(8):
    S = T.alloc_buffer(16, scope="shared")
    at = T.alloc_buffer(1, "int32", scope="local")
    at[0] = 8 if X[0] > 0 else 0
    first = at[0]
    S[first + t] = X[t]
    Y[t] = S[first + t] * 2"""
    check("X[8] Y[8]", bound(body), barriers=0)
