import random
import textwrap

import numpy as np
import pytest

import tirbridge as tb
from support.assembling import assemble
from support.running import noise, run_everywhere, script
from support.seeds import SEED
from support.simt_programs import kernel

BUFFERS = "X: T.Buffer((6, 9)), Y: T.Buffer((6, 9))"


def as_python(body, *arrays):
    """The script is also Python, which is the reference."""
    names = {}
    exec(f"def f(X, Y):\n{body}", names)
    names["f"](*(copies := [each.copy() for each in arrays]))
    return copies[-1]


def random_suite(rng, depth, loops):
    pad, lines = "    " * depth, []
    i, j = (*loops, "2", "3")[:2]
    for _ in range(rng.randint(1, 3)):
        kind = rng.choice(["store", "if", "exit", "exit", "loop", "loop"])
        test = rng.choice(
            [f"X[{i}, {j}] > 0.6", f"{i} + {j} > 7", f"Y[{i}, {j}] < -1", f"{j} == 4"]
        )
        if kind == "loop" and len(loops) < 2:
            name = f"{'ij'[len(loops)]}{rng.randrange(10**6)}"
            if rng.random() < 0.3:
                lines += [f"{pad}{name} = -1", f"{pad}while {name} < 5:", f"{pad}    {name} += 1"]
            else:
                lines.append(
                    f"{pad}for {name} in range({rng.choice(['6', '5, -1, -1', '1, 6, 2'])}):"
                )
            lines += random_suite(rng, depth + 1, [*loops, name])
        elif kind == "if" and depth < 5:
            lines += [f"{pad}if {test}:", *random_suite(rng, depth + 1, loops)]
            lines += [f"{pad}else:", *random_suite(rng, depth + 1, loops)]
        elif kind == "exit" and loops:
            word = rng.choice(["break", "break", "continue", "continue", "return"])
            lines += [f"{pad}if {test}:", f"{pad}    Y[{i}, {j}] += 0.25", f"{pad}    {word}"][
                :: rng.choice([1, 2])
            ]
        lines.append(f"{pad}Y[{i}, {j}] = Y[{i}, {j}] * 0.5 + X[{i}, {j}]")
    return lines


@pytest.mark.sampled(4)
@pytest.mark.parametrize("seed", range(60))
def test_random_exits_mean_what_they_do_in_python(seed):
    body = "\n".join(random_suite(random.Random(f"{SEED}{seed}"), 1, []))
    function, x, y = script(BUFFERS, body), noise(6, 9), noise(6, 9, seed=1)
    expected = as_python(body, x, y)
    for each in function, tb.Schedule(function).func:
        for _, got in run_everywhere(each, x, y, targets=["cpu", "gpusim"]):
            np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-6, err_msg=body)


def test_a_return_ends_one_thread():
    body = """
        for b in BX(6):
            for t in TX(9):
                if X[b, t] < 0:
                    return
                Y[b, t] = T.sqrt(X[b, t])
        """
    x = noise(6, 9)
    for _, got in run_everywhere(kernel(BUFFERS, body), x, x * 0, targets=["gpusim"]):
        np.testing.assert_allclose(got, np.sqrt(x.clip(0)), rtol=1e-6)


def test_the_analysis_reads_an_exit():
    body = """
        for i in range(6):
            for j in range(100):
                if j >= 9:
                    break
                with T.block("Y"):
                    vi, vj = T.axis.remap("SS", [i, j])
                    if X[vi, vj] < 0:
                        continue
                    Y[vi, vj] = X[vi, vj]
        """
    sch, x = tb.Schedule(script(BUFFERS, body)), noise(6, 9)
    i, j = sch.get_loops("Y")
    sch.parallel(i)
    sch.vectorize(j)
    for _, got in run_everywhere(sch.func, x, x * 0):
        np.testing.assert_array_equal(got, x.clip(0))


def test_a_search_cannot_be_made_parallel():
    body = """
        for i in range(6):
            with T.block("Y"):
                Y[i, 0] = 1
                if X[i, 0] > 0:
                    break
        """
    sch = tb.Schedule(script(BUFFERS, body))
    with pytest.raises(tb.ScheduleError, match="parallel"):
        sch.parallel(sch.get_loops("Y")[0])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("break", "must lie in a loop"),
        ("for i, j in T.grid(2, 2):\n    break", "one loop of this T.grid or all"),
        ("for i in TX(2):\n    break", "bound to"),
        ("return 1", "cannot return a value"),
        ("while True:\n    Y[0, 0] = 1", "never ends"),
    ],
)
def test_a_bad_exit_is_refused(body, message):
    with pytest.raises(tb.ScriptError, match=message):
        kernel(BUFFERS, body)


HOST_LOOPS = {
    "break": "for k in range(9):\n    {}\n    if k * k >= m:\n        break",
    "return": "for k in range(9):\n    {}\n    if k >= m:\n        return\nY[0] = -1",
    "while": "k = 1\nwhile k < m * 7:\n    {}\n    k *= 2\nY[1] = k",
    "nested": "k = 0\nfor j in range(5):\n    if j % 2 == 0:\n        k += m\n    {}",
}


@pytest.mark.parametrize("name", HOST_LOOPS)
def test_scalars_steer_a_loop_around_kernels(name, tmp_path):
    body = HOST_LOOPS[name].format("for t in TX(8): Y[t] += k + t")
    function = kernel('Y: T.Buffer(8, "int32"), m: T.int32', body)
    for m in (0, 3, 100):
        names = {"TX": range}
        exec("def f(Y, m):\n" + textwrap.indent(body, "    "), names)
        names["f"](expected := np.zeros(8, "int32"), m)
        for got, _ in run_everywhere(function, expected * 0, m, targets=["gpusim"]):
            np.testing.assert_array_equal(got, expected)
    assemble(tb.compile(function, "cuda"), tmp_path)


def test_a_buffer_cannot_steer_a_loop_around_kernels():
    body = "for k in range(9):\n    for t in TX(9): Y[0, t] += 1\n    if Y[0, 0] > 3: break"
    with pytest.raises(tb.CompileError, match="runs on the host"):
        tb.compile(kernel(BUFFERS, body), "cuda")


@pytest.mark.filterwarnings("error")
def test_one_gpu_thread_leaves_an_endless_loop():
    body = "for i in range(10**15):\n    if X[0, i] > 2.5:\n        break\n    Y[0, i] = 1"
    x = np.arange(54, dtype="float32").reshape(6, 9)
    tb.compile(script(BUFFERS, body), "gpusim")(x, y := x * 0)
    np.testing.assert_array_equal(y, x < 2.5)
