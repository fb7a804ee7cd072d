"""What a right result does not show: streams, graphs, and the reports of bad indices.

Each scenario runs in a process of its own, so that its first call is the runtime's first.
"""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib.util import find_spec

import torch

import tirbridge as tb

from .checks import TOLERANCES, Fenced, find_error
from .model import reference

SCENARIOS = {}
_GATHER, _WITH_SCRATCH = "gather 100 1000", "sum of squares 40 1001"
_CONSTANT = "with constant 33 20 17"
# About a quarter of a second.
_LONG_SLEEP = 5 * 10**8


def scenario(*needed):
    """`needed` names the kernels that it runs."""

    def add(function):
        SCENARIOS[function.__name__.replace("_", " ")] = function, needed
        return function

    return add


@contextmanager
def raises(kind, text):
    try:
        yield
    except kind as error:
        assert text in str(error), str(error)
    else:
        raise AssertionError(f"no {kind.__name__} was raised")


def _prepare(kit, name):
    arguments = kit.arguments(name)
    return kit.kernel(name), arguments, kit.expected(name, arguments)


def _with_bad_index(kit, name=_GATHER):
    kernel, arguments, expected = _prepare(kit, name)
    arguments[1][517] = expected[1][517] = -5
    expected[-1][517] = 0
    return kernel, arguments, expected


@scenario(_WITH_SCRATCH, _GATHER, _CONSTANT)
def a_call_follows_its_stream_and_does_not_wait(kit):
    for name in _WITH_SCRATCH, _GATHER, _CONSTANT:
        kit.check(name)
        kernel, arguments, expected = _prepare(kit, name)
        late, stream = [torch.zeros_like(each) for each in arguments], torch.cuda.Stream()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            torch.cuda._sleep(_LONG_SLEEP)
            for target, source in zip(late, arguments):
                target.copy_(source)
            kernel(*late)
            assert not stream.query(), f"{name} waited for the GPU"
            kit.compare(name, late, expected)


@scenario(_WITH_SCRATCH, _GATHER, f"{_GATHER}, debug", _CONSTANT)
def a_graph_captures_the_first_call(kit):
    for name in _WITH_SCRATCH, _GATHER, f"{_GATHER}, debug", _CONSTANT:
        kernel, held, graph = kit.kernel(name), kit.arguments(name), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            kernel(*held)
        for _ in range(2):
            _, arguments, expected = _prepare(kit, name)
            for target, source in zip(held, arguments):
                target.copy_(source)
            graph.replay()
            kit.compare(name, held, expected)


@scenario(_WITH_SCRATCH, _CONSTANT)
def threads_share_a_kernel(kit):
    def work(name):
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(10):
                kit.check(name)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, [_WITH_SCRATCH, _CONSTANT] * 2))


@scenario(_GATHER)
def a_bad_load_is_skipped_and_reported_once(kit):
    kernel, arguments, expected = _with_bad_index(kit)
    for report in tb.synchronize, lambda: kit.check(_GATHER):
        kernel(*arguments)
        kit.compare(_GATHER, arguments, expected)
        with raises(tb.BoundsError, "the index is -5 and the extent is 100"):
            report()
        kit.check(_GATHER)
        tb.synchronize()


@scenario("scatter")
def a_bad_store_is_skipped(kit):
    kernel, (x, n, y), _ = _prepare(kit, "scatter")
    fenced = Fenced(y.zero_(), 0)
    kernel(x, n + 1, fenced.tensor)
    with raises(tb.BoundsError, "the index is 64 and the extent is 64"):
        tb.synchronize()
    assert fenced.is_intact() and torch.equal(fenced.tensor[1:], x[n.argsort()][:-1])


@scenario(f"{_GATHER}, debug")
def debug_reports_from_the_call_itself(kit):
    kernel, arguments, _ = _with_bad_index(kit, f"{_GATHER}, debug")
    with raises(tb.BoundsError, "the index is -5"):
        kernel(*arguments)
    kit.check(f"{_GATHER}, debug")


@scenario(_GATHER)
def a_replay_reports_a_bad_index(kit):
    (kernel, arguments, expected), graph = _with_bad_index(kit), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        kernel(*arguments)
    for _ in range(2):
        graph.replay()
        with raises(tb.BoundsError, "the index is -5"):
            tb.synchronize()
        kit.compare(_GATHER, arguments, expected)


@scenario("chase")
def a_loop_on_a_skipped_load_ends(kit):
    kernel, (n, y), _ = _prepare(kit, "chase")
    n[5] = 1000
    kernel(n, y)
    with raises(tb.BoundsError, "the index is 1000"):
        tb.synchronize()
    kit.check("chase")


@scenario(_GATHER)
def an_unreported_failure_is_printed_at_exit(kit):
    code = (
        "from runner import checks, scenarios\n"
        "kernel, arguments, _ = scenarios._with_bad_index(checks.Kit('.'))\n"
        "kernel(*arguments)\narguments[-1].cpu()"
    )
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, cwd=kit.folder, capture_output=True, text=True)
    assert done.returncode == 0 and "the index is -5" in done.stderr, done.stderr


@scenario("add 37 36")
def two_libraries_on_two_streams(kit):
    if not find_spec("cupy"):
        return {"skipped": "CuPy is not installed"}
    import cupy

    kernel, (x, b, y), expected = _prepare(kit, "add 37 36")
    theirs, ours = cupy.cuda.Stream(non_blocking=True), torch.cuda.Stream()
    same = torch.cuda.ExternalStream(theirs.ptr)
    late, result = torch.zeros_like(x), torch.zeros_like(y)
    with theirs, torch.cuda.stream(ours):
        given, output = cupy.from_dlpack(late), cupy.from_dlpack(y)
        kernel(given, cupy.from_dlpack(b), output)
        result.copy_(y)
        for slow in same, ours:
            late.zero_(), y.zero_(), result.zero_()
            torch.cuda.synchronize()
            with torch.cuda.stream(slow):
                torch.cuda._sleep(_LONG_SLEEP)
            with torch.cuda.stream(same):
                late.copy_(x)
            kernel(given, b, output)
            with torch.cuda.stream(same):
                result.copy_(y)
            torch.cuda.synchronize()
            kit.compare("add 37 36", [x, b, result], expected)
    return None


def _load_model(kit):
    """The model and a function that checks one of its results, unless a part is missing."""
    path = kit.folder / "kernels/model.so"
    if not (path.exists() and all(map(find_spec, ["ml_dtypes", "numpy", "safetensors"]))):
        return None, None
    import numpy

    stored = numpy.load(path.with_suffix(".npz"))
    weights = {name: torch.from_numpy(each).cuda().double() for name, each in stored.items()}

    def check(y, ids, x, scale):
        assert y.is_cuda and y.shape == x.shape
        error = find_error(y, reference(ids, x.double(), scale, **weights))
        assert error <= TOLERANCES[y.dtype], f"the model is off by {error:.2g}"

    return tb.load(path), check


def _draw_tokens(count):
    return torch.randint(20, (count,), device="cuda"), torch.randn(count, 32, device="cuda"), 0.5


_NO_MODEL = {"skipped": "it needs the kit's model, and NumPy, ml_dtypes and safetensors"}


@scenario()
def a_model_takes_any_length_and_follows_its_stream(kit):
    model, check = _load_model(kit)
    if model is None:
        return _NO_MODEL
    for count in 33, 0, 1, 1000:
        ids, x, scale = _draw_tokens(count)
        check(model(ids, x, scale), ids, x, scale)
    check(model(ids, x.T.contiguous().T, scale), ids, x, scale)
    late, stream = torch.zeros_like(x), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(_LONG_SLEEP)
        y = model(ids, late.copy_(x), scale)
        assert not stream.query(), "the model waited for the GPU"
        check(y, ids, x, scale)
    with raises(tb.BoundsError, "the index is 20"):
        model(torch.full_like(ids, 20), x, scale)
        tb.synchronize()
    return None


@scenario()
def a_graph_captures_a_model(kit):
    model, check = _load_model(kit)
    if model is None:
        return _NO_MODEL
    (ids, x, scale), graph = _draw_tokens(70), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = model(ids, x, scale)
    for _ in range(2):
        x.normal_()
        graph.replay()
        check(y, ids, x, scale)
    return None
