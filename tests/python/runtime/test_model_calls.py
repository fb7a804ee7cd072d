"""Calling a `tb.Model`: its inputs, its results and its errors."""

import gc
import os
import pickle
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import psutil
import pytest
import torch

import tirbridge as tb
from nests import function, stage
from support.children import run_python
from support.model_programs import (
    ADD,
    MATMUL,
    check_sample,
    compile_stages,
    list_kernels,
    load_functions,
    sample_code,
    sample_inputs,
    sample_model,
    sample_program,
    sample_weights,
    with_weights,
)
from support.running import script
from tirbridge.compiler.stages import CompiledStage, load_stages
from tirbridge.runtime.nesting import Slot
from tirbridge.runtime.programs import (
    KernelCall,
    ModelBuffer,
    ModelProgram,
    ShapedBuffer,
    SizeCheck,
)

IDS, X, SCALE = INPUTS = sample_inputs()


@pytest.mark.parametrize("target", ["cpu", "gpusim"])
def test_one_model_takes_any_size(target):
    model = sample_model(target)
    for n in 5, 0, 1, 70, 5:
        check_sample(model(*sample_inputs(n)), sample_inputs(n))


def test_inputs_by_name():
    model = sample_model()
    results = model(IDS, scale=SCALE, x=X)
    assert type(results) is tuple and type(results[0]) is np.ndarray
    check_sample(results, INPUTS)
    for arguments, named, message in [
        ((IDS, X), {}, r"model\(ids, x, scale\) needs a value for `scale`"),
        ((*INPUTS, 1), {}, "takes 3 arguments, but got 4"),
        (INPUTS, {"x": X}, "got two values for 'x'"),
        (INPUTS, {"y": X}, "has no parameter 'y'"),
    ]:
        with pytest.raises(TypeError, match=message):
            model(*arguments, **named)
    with pytest.raises(TypeError, match="takes 3 arguments, but got 1"):
        model.run([IDS])


@pytest.mark.parametrize("scale", [2, True, np.float32(0.3), np.float64(0.3), np.int8(3)])
def test_a_number_stands_for_an_array_of_rank_zero(scale):
    check_sample(sample_model()(IDS, X, scale), (IDS, X, scale))


def test_results_are_new_and_aligned():
    model = sample_model()
    first, second = (model(*sample_inputs(n))[0] for n in (50, 50))
    assert not np.shares_memory(first, second)
    assert first.ctypes.data % 64 == 0 and first.flags.writeable and first.flags.c_contiguous


def test_torch_tensors_give_ordinary_torch_tensors():
    model, x = sample_model(), torch.nn.Parameter(torch.tensor(X))
    for scale in SCALE, torch.tensor(SCALE):
        results = model(torch.tensor(IDS), x, scale)
        assert all(type(each) is torch.Tensor and not each.requires_grad for each in results)
        check_sample(results, INPUTS)
    y, _ = model(IDS, x, SCALE)
    assert y._base is None and y.resize_(1000).shape == (1000,)
    with torch.inference_mode(), torch.device("meta"):
        check_sample(model(IDS, x.clone(), SCALE), INPUTS)
    assert type(model.run(INPUTS, like=x)[1]) is torch.Tensor


def test_dlpack_arrays_give_arrays_of_their_library():
    class Foreign:
        def __init__(self, array):
            self.array = array

        def __dlpack__(self, **options):
            return self.array.__dlpack__(**options)

        def __dlpack_device__(self):
            return 1, 0

        def __array_namespace__(self):
            return Foreign

        @staticmethod
        def from_dlpack(array):
            return Foreign(np.from_dlpack(array))

    results = sample_model()(Foreign(IDS), Foreign(X), SCALE)
    check_sample([each.array for each in results], INPUTS)


def misaligned(array):
    copy = np.ndarray(array.shape, array.dtype, np.empty(array.nbytes + 1, "uint8"), 1)
    copy[...] = array
    return copy


def field_of_records(array):
    records = np.zeros(array.shape, [("flag", "uint8"), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


@pytest.mark.parametrize(
    "disguise",
    [
        np.asfortranarray,
        misaligned,
        field_of_records,
        lambda a: np.repeat(a, 2, -1)[..., ::2],
        lambda a: np.repeat(a, 2, 0)[::2],
        lambda a: a[::-1].copy()[::-1],
        lambda a: np.broadcast_to(a, a.shape),
        lambda a: a.astype(a.dtype.newbyteorder()),
        lambda a: torch.from_numpy(np.asfortranarray(a)),
        lambda a: torch._neg_view(torch.from_numpy(-a)),
    ],
)
def test_inputs_in_any_layout(disguise):
    ids, x, scale = inputs = sample_inputs(37)
    check_sample(sample_model()(disguise(ids), disguise(x), scale), inputs)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "bfloat16", "float16", "float32", "int64"])
def test_each_type_with_each_order_of_strides(dtype):
    shape = "a", "b", "c"
    copy = stage("Y[i, j, k] = X[i, j, k]", dict(zip("ijk", shape)))
    code = load_functions([function(dict.fromkeys("XY", (shape, dtype)), {}, copy)])
    x, y = ShapedBuffer(0, shape), ShapedBuffer(1, shape)
    buffers = ModelBuffer("x", dtype, shape), ModelBuffer("y", dtype, shape)
    model = tb.Model(
        ModelProgram(buffers, (0,), (), (y,), (KernelCall(0, (x, y), (1,), ""),)), code, []
    )
    whole = np.random.default_rng(0).uniform(0, 2 if dtype == "bool" else 99, (19, 3, 35))
    whole = whole.astype(int if dtype == "bool" else float).astype(getattr(ml_dtypes, dtype, dtype))
    views = [whole.transpose(order) for order in [(0, 1, 2), (2, 0, 1), (1, 2, 0), (1, 0, 2)]]
    for view in [*views, np.broadcast_to(whole[:, :1, :1], whole.shape), whole[::2, :, 3:9]]:
        result = model(view)
        assert result.dtype == view.dtype and result.tobytes() == view.tobytes()
    tensor = torch.rand(4, 5, 1).mul(9).to(getattr(torch, dtype)).expand(4, 5, 6)
    assert torch.equal(model(tensor), tensor)


@pytest.mark.parametrize(
    ("inputs", "kind", "message"),
    [
        ((IDS, X.astype("float64"), 1), TypeError, "`x` must have dtype float32, but got float64"),
        ((IDS, X[0], 1), ValueError, r"`x` must have rank 2 and shape \(n, 8\), but got rank 1"),
        ((IDS, X[:, :7], 1), ValueError, r"`x` must have shape \(n, 8\), but got \(5, 7\)"),
        ((IDS, X[:4], 1), ValueError, r"`x` .* which is \(5, 8\) in this call, but got \(4, 8\)"),
        ((np.array(3), X, 1), ValueError, "`ids` must have rank 1"),
        ((None, X, 1), TypeError, "`ids` must be an array of int64, but got None"),
        (([1, 2], X, 1), TypeError, "`ids` must be an array of int64, but got a list"),
        ((IDS, X, "1"), TypeError, "`scale` must be an array of float32, but got a str"),
        ((IDS, X, 1j), TypeError, "`scale` must be a scalar of type float32, but got a complex"),
        ((IDS, torch.empty(5, 8, device="meta"), 1), ValueError, "`x` must "),
    ],
)
def test_a_wrong_input_is_named(inputs, kind, message):
    model = sample_model()
    with pytest.raises(kind, match=f"^model: {message}"):
        model(*inputs)
    check_sample(model(*INPUTS), INPUTS)


@pytest.mark.parametrize("target", ["cpu", "gpusim"])
def test_a_bad_index_is_a_bounds_error(target):
    model = sample_model(target)
    message = "in embedding: .*the index is 10 " if target == "cpu" else "out of bounds"
    with pytest.raises(tb.BoundsError, match=message):
        model(np.full_like(IDS, 10), X, SCALE)
    check_sample(model(*INPUTS), INPUTS)


@pytest.fixture(scope="module")
def window():
    """`x[start : start + n - 2]` of an `x` of `2 * n` elements, through the arena."""
    parameters = 'X: T.Buffer(("a",), "float32"), start: T.int64, Y: T.Buffer(("b",), "float32")'
    take = script(parameters, "for i in range(b):\n    Y[i] = X[start + i]")
    short, long = (["add", "n", -2],), (["mul", 2, "n"],)
    buffers = tuple(ModelBuffer(n, "float32", s) for n, s in zip("xty", (long, short, short)))
    x, t, y = (ShapedBuffer(at, each.shape) for at, each in enumerate(buffers))
    calls = KernelCall(0, (x, "start", t), (1,), "slice"), KernelCall(0, (t, 0, y), (2,), "copy")
    checks = (SizeCheck(["add", "n", ["mul", -1, "start"]], "start is past n"),)
    program = ModelProgram(buffers, (0, "n", "start"), (), (y,), calls, checks)
    return tb.Model(program, load_functions([take]), [])


def test_sizes_as_inputs(window):
    x = np.linspace(0, 1, 12, dtype="float32")
    np.testing.assert_array_equal(window(x, 6, 3), x[3:7])
    np.testing.assert_array_equal(window(x, start=np.int32(1), n=6), x[1:5])
    assert window(x[:4], 2, 0).shape == (0,)
    for inputs, kind, message in [
        ((x, 5, 0), ValueError, r"`x` must have shape \(2 \* n,\), which is \(10,\)"),
        ((x, 6, 7), ValueError, "model: start is past n"),
        ((x, 6, -1), ValueError, "`start` is a size, so it must not be negative"),
        ((x, 6.0, 0), TypeError, "`n` must be a scalar of type int64"),
        ((x[:2], 1, 0), ValueError, "too small: the size n - 2 of `t` is negative"),
        ((x, 6, 2**70), ValueError, "`start` must fit in int64"),
    ]:
        with pytest.raises(kind, match=message):
            window(*inputs)


def test_hundreds_of_inputs():
    count, shape = 300, ("m",)
    buffers = tuple(ModelBuffer(f"b{at}", "float32", shape) for at in range(2 * count - 1))
    views = [ShapedBuffer(at, shape) for at in range(len(buffers))]
    sums = [views[0], *views[count:]]
    calls = [
        KernelCall(ADD, (a, b, y), (y.buffer,), "") for a, b, y in zip(sums, views[1:], sums[1:])
    ]
    program = ModelProgram(buffers, tuple(range(count)), (), (sums[-1],), tuple(calls))
    model, x = tb.Model(program, sample_code(), []), torch.randn(count, 33)
    for rows in x, x.numpy():
        np.testing.assert_allclose(model(*rows), x.sum(0), atol=1e-3)


def test_models_of_one_program_have_their_own_weights():
    weights = sample_weights(1)
    first = sample_model()
    second = with_weights(first, [weights[0], np.asfortranarray(weights[1])])
    check_sample(second(*INPUTS), INPUTS, seed=1)
    check_sample(first(*INPUTS), INPUTS)
    held = weakref.ref(weights.pop(0))
    del second
    assert held() is None
    with pytest.raises(TypeError, match="has 2 weights, but got 1"):
        with_weights(first, weights)
    with pytest.raises(ValueError, match=r"`table` must be float32\(10, 8\), but got float32\(8"):
        with_weights(first, weights * 2)


def test_a_program_must_fit_its_kernels():
    program = sample_program()
    for change, message in [
        ({"kernel": MATMUL}, "takes 3 arguments, not 4"),
        ({"writes": ()}, "`Y` of the kernel of `embedding` is written float32"),
        ({"arguments": program.calls[0].arguments[::-1]}, "`I` of the kernel"),
    ]:
        wrong = program._replace(calls=(program.calls[0]._replace(**change),))
        with pytest.raises(ValueError, match=message):
            tb.Model(wrong, sample_code(), sample_weights())


def test_nested_inputs_and_results():
    parameters = {"batch": {"ids": Slot(0), "rest": [Slot(1), Slot(2)]}, "training": False}
    model = sample_model().with_interface(parameters, {"y": Slot(0), "more": (Slot(1), None)})
    batch = {"rest": (X, SCALE), "ids": IDS}
    for result in model(batch), model(batch=batch, training=False):
        assert result["more"][1] is None
        check_sample([result["y"], result["more"][0]], INPUTS)
    with pytest.raises(ValueError, match="`training` was fixed at False"):
        model(batch, True)
    with pytest.raises(TypeError, match=r"`batch\['rest'\]` must be a list of 2, but got one of 1"):
        model({"ids": IDS, "rest": [X]})
    with pytest.raises(TypeError, match=r"`batch` must be a dict of \['ids', 'rest'\]"):
        model({"ids": IDS})
    with pytest.raises(ValueError, match="must hold all 3 inputs"):
        model.with_interface({"x": Slot(1)}, Slot(0))


def test_stages_and_models_can_be_stored():
    stages = [CompiledStage.restore(each.save()) for each in compile_stages(list_kernels())]
    model = tb.Model(sample_program(), load_stages(stages, tb.Target("cpu")), sample_weights())
    copy = pickle.loads(pickle.dumps(model.with_metadata({"name": "sample"})))
    del model, stages
    gc.collect()
    check_sample(copy(*INPUTS), INPUTS)
    assert copy.metadata == {"name": "sample"}


def test_threads_share_a_model():
    model, start = sample_model(), threading.Barrier(4)

    def work(first):
        start.wait()
        for n in [first, first + 700] * 20:
            check_sample(model(*sample_inputs(n)), sample_inputs(n))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, [900, 1500, 2000, 2000]))


def test_a_call_may_choose_its_threads():
    schedule = tb.Schedule(list_kernels()[ADD])
    schedule.parallel(schedule.get_loops(schedule.get_block("Y"))[0])
    code = """
import os, pickle, sys, numpy as np, tirbridge as tb
model, x = pickle.loads(bytes.fromhex(sys.stdin.read())), np.ones(10**6, "float32")
tb.set_num_threads(1)
for threads in 0, 3, 0:
    before = len(os.listdir("/proc/self/task"))
    assert (model.run([x], threads=threads)[0] == 2).all()
    print(len(os.listdir("/proc/self/task")) - before, tb.get_num_threads(), end=" ")
"""
    x, y = ShapedBuffer(0, ("m",)), ShapedBuffer(1, ("m",))
    buffers = tuple(ModelBuffer(name, "float32", ("m",)) for name in "xy")
    program = ModelProgram(buffers, (0,), (), (y,), (KernelCall(0, (x, x, y), (1,), ""),))
    model = tb.Model(program, load_functions([schedule]), [])
    assert run_python(code, input=pickle.dumps(model).hex()) == "0 1 2 1 0 1 "


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fork_during_calls():
    model, done, large = sample_model(), threading.Event(), sample_inputs(5000)

    def keep_calling():
        while not done.is_set():
            model(*large)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(keep_calling)
        try:
            for _ in range(3):
                if (child := os.fork()) == 0:
                    status = 1
                    try:
                        check_sample(model(*INPUTS), INPUTS)
                        status = 0
                    finally:
                        os._exit(status)
                assert psutil.Process(child).wait(60) == 0
        finally:
            done.set()
