import ctypes

import numpy as np
import pytest

import tirbridge as tb
from support import simt_programs
from support.assembling import assemble
from support.running import assert_same, noise, run_everywhere, script
from support.simt_programs import kernel

BUFFERS = "X: T.Buffer((4, 8)), Y: T.Buffer((4, 8))"


def test_a_pure_function_of_the_c_library(tmp_path):
    body = """
        for i in T.parallel(4):
            for j in T.vectorized(8):
                Y[i, j] = T.call_pure_extern("float32", "ldexpf", X[i, j], T.int8(i - 2))
        """
    function, x = script(BUFFERS, body), noise(4, 8)
    expected = np.ldexp(x, np.arange(4)[:, None] - 2)
    for _, got in run_everywhere(function, x, x * 0):
        assert_same(got, expected)
    tb.compile(function).export(tmp_path / "k.so")
    tb.load(tmp_path / "k.so")(x, y := x * 0)
    assert_same(y, expected)


ROW_COPIES = """
    S = T.alloc_buffer((4, 8))
    for i in range(4):
        with T.block("copy"):
            T.call_extern("void", "memcpy", {}, {}, T.int64(32), pure=True)
    for i, j in T.grid(4, 8):
        Y[i, j] = S[i, j] + 1
    """


@pytest.mark.parametrize(
    ("target", "source", "is_parallel"),
    [
        ('T.access_ptr(S[i, :], "w")', 'T.access_ptr(X[3 - i, 0:8], "r")', True),
        ('S.access_ptr("w", offset=i * 8)', 'X.access_ptr("r", offset=24 - i * 8)', False),
        ("T.address_of(S[i, 0])", "X.ptr_to([3 - i, 0])", False),
    ],
)
def test_a_call_declares_what_it_touches(target, source, is_parallel):
    sch, x = tb.Schedule(script(BUFFERS, ROW_COPIES.format(target, source))), noise(4, 8)
    (loop,) = sch.get_loops("copy")
    if is_parallel:
        sch.parallel(loop)
    else:
        with pytest.raises(tb.ScheduleError, match=r"S\[|X\["):
            sch.parallel(loop)
    for _, got in run_everywhere(sch.func, x, x * 0):
        assert_same(got, x[::-1] + 1)


DRAWS = """
    T.call_extern("void", "srand", 7)
    for i, j in T.grid(4, 8):
        with T.block("draw"):
            vi, vj = T.axis.remap("SS", [i, j])
            S[vi, vj] = T.call_extern("int32", "rand") % 1000
    for i, j in T.grid(4, 8):
        with T.block("Y"):
            vi, vj = T.axis.remap("SS", [i, j])
            Y[vi, vj] = S[3 - vi, vj]
    """


@pytest.mark.parametrize(
    "step",
    [
        lambda sch, i, j: sch.parallel(i),
        lambda sch, i, j: sch.reorder(j, i),
        lambda sch, i, j: sch.compute_inline("draw"),
        lambda sch, i, j: sch.compute_at("draw", sch.get_loops("Y")[0]),
    ],
)
def test_calls_with_effects_keep_their_order(step):
    function = script(BUFFERS, "    S = T.alloc_buffer((4, 8))" + DRAWS)
    sch, library = tb.Schedule(function), ctypes.CDLL(None)
    with pytest.raises(tb.ScheduleError, match="`rand`"):
        step(sch, *sch.get_loops("draw"))
    sch.split(sch.fuse(*sch.get_loops("draw")), [None, 5])
    sch.parallel(sch.get_loops("Y")[0])
    library.srand(7)
    expected = np.float32([library.rand() % 1000 for _ in range(32)]).reshape(4, 8)[::-1]
    for each in sch.func, tb.auto_schedule(function).func:
        for _, got in run_everywhere(each, noise(4, 8), noise(4, 8)):
            assert_same(got, expected)


def test_an_unknown_function_is_named():
    function = script(BUFFERS, 'T.call_extern("void", "no_such_function", Y)')
    for make in tb.compile, tb.interpret:
        with pytest.raises(tb.Error, match="no_such_function"):
            make(function)(noise(4, 8), noise(4, 8))


def test_inline_ptx_has_a_portable_twin(tmp_path):
    function, x = simt_programs.tanh_by_ptx(), noise(64)
    for _, got in run_everywhere(function, x, x * 0, targets=["cpu", "gpusim"]):
        assert_same(got, np.tanh(x), rtol=1e-6)
    compiled = tb.compile(function, "cuda")
    assert "tanh.approx.f32" in compiled.source("ptx")
    assemble(compiled, tmp_path)
    bare = kernel(BUFFERS, 'for t in TX(4):\n    T.inline_ptx("void", "membar.gl;")')
    with pytest.raises(tb.CompileError, match="has_ptx"):
        tb.compile(bare, "gpusim")


def test_a_kernel_calls_cudas_math_library(tmp_path):
    function, x = simt_programs.cube_root(), noise(64)
    tb.compile(function, "gpusim")(x, y := x * 0)
    assert_same(y, np.cbrt(x), rtol=1e-6)
    assemble(tb.compile(function, "cuda"), tmp_path)


def test_print(capfd, tmp_path):
    body = """
        for t in TX(2):
            T.print(f"X[{t}] = {X[0, t]}, 100% {{é}}", T.uint8(200) + T.uint8(t), t > 0)
            T.cuda.printf("%d%% %5.2f\\n", -t, T.float64(0.1))
        """
    function, x = kernel(BUFFERS, body), np.full((4, 8), 0.1, "float32")
    lines = ["X[0] = 0.1, 100% {é} 200 0", "0%  0.10", "X[1] = 0.1, 100% {é} 201 1", "-1%  0.10"]
    for _ in run_everywhere(function, x, x, targets=["cpu", "gpusim"]):
        assert sorted(capfd.readouterr().out.splitlines()) == sorted(lines)
    compiled = tb.compile(function, "cuda")
    assert "vprintf" in compiled.source("ptx")
    assemble(compiled, tmp_path)


def test_printf_follows_its_fields(capfd, tmp_path):
    line = '"%x|%+05d|%u|%c|%-4s|%.1e|%lld\\n", N[0], N[0], N[0], 65, "é", X[0], T.int64(2**40)'
    function = kernel(
        'N: T.Buffer(1, "int32"), X: T.Buffer(1)', f"for t in TX(1):\n    T.cuda.printf({line})"
    )
    for _ in run_everywhere(
        function, np.int32([-2]), np.float32([1260]), targets=["cpu", "gpusim"]
    ):
        assert capfd.readouterr().out == "fffffffe|-0002|4294967294|A|é   |1.3e+03|1099511627776\n"
    assemble(tb.compile(function, "cuda"), tmp_path)


@pytest.mark.parametrize("field", ["%d", "%s", "%n", "%*f", "%99999f"])
def test_a_field_must_fit_its_value(field):
    with pytest.raises(tb.ScriptError, match="cannot print"):
        script(BUFFERS, f'T.cuda.printf("{field}", X[0, 0])')
