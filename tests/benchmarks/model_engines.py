"""The ways to run a model. Each engine gives a call that takes nothing and returns the result.

The libraries read their settings as they load, so this module imports them late.
"""

import os
import sys
import warnings
from functools import partial
from typing import NamedTuple

import machine

FROZEN, DEFAULT = "frozen", "default"
OURS = (FROZEN, DEFAULT)
TITLES = {
    FROZEN: "tirbridge, frozen",
    DEFAULT: "tirbridge",
    "eager": "Eager",
    "inductor": "Inductor",
    "inductor-frozen": "Inductor, frozen",
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
}
# The greatest error, as a share of the greatest element. bfloat16 is well beyond it.
TOLERANCE = 1e-3


class Case(NamedTuple):
    model: str
    batch: int
    size: int


def configure(folder):
    """Call this first. The engines keep what they compile under `folder`."""
    machine.configure()
    del os.environ["TIRBRIDGE_CACHE_SIZE"]
    os.environ.update(
        TIRBRIDGE_CACHE_DIR=str(folder / "tirbridge"),
        TORCHINDUCTOR_CACHE_DIR=str(folder / "inductor"),
        ORT_DISABLE_TELEMETRY="1",
    )
    # OpenVINO imports this if it can, and sends an event at once.
    sys.modules["openvino_telemetry"] = None


def eager(model, inputs):
    import torch

    return torch.inference_mode()(partial(model, *inputs))


def compiled(backend, freezing, model, inputs):
    import torch
    import torch._inductor.config

    options = {"freezing": True} if freezing else None
    ready = torch.compile(model, backend=backend, options=options, fullgraph=True, dynamic=False)
    # Inductor's freezing also changes how dynamo traces, and dynamo reads only the global setting.
    with torch._inductor.config.patch(freezing=freezing and backend == "inductor"):
        ready(*inputs)
    return partial(ready, *inputs)


def export_onnx(model, inputs, path):
    """With static shapes, which is what both of its readers do best."""
    import torch

    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(f".{os.getpid()}")
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(model, inputs, unfinished, dynamo=False, opset_version=17)
        unfinished.rename(path)
    return path


def onnx_runtime(path, inputs, threads):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    feed = {each.name: tensor.numpy() for each, tensor in zip(session.get_inputs(), inputs)}
    return lambda: session.run(None, feed)[0]


def open_vino(path, inputs, threads):
    import openvino

    # Left to itself, it computes in bfloat16 on a CPU that can.
    options = {
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": threads,
        "PERFORMANCE_HINT": "LATENCY",
    }
    request = openvino.Core().compile_model(path, "CPU", options).create_infer_request()
    arrays = [each.numpy() for each in inputs]
    return lambda: request.infer(arrays, share_inputs=True, share_outputs=True)[0]


ON_TORCH = {
    FROZEN: partial(compiled, "tirbridge", True),
    DEFAULT: partial(compiled, "tirbridge", False),
    "eager": eager,
    "inductor": partial(compiled, "inductor", False),
    "inductor-frozen": partial(compiled, "inductor", True),
}
ON_ONNX = {"onnxruntime": onnx_runtime, "openvino": open_vino}


def build(engine, case, model, inputs, threads, folder):
    if engine in ON_TORCH:
        return ON_TORCH[engine](model, inputs)
    path = folder / "onnx" / f"{case.model}-{case.batch}x{case.size}.onnx"
    return ON_ONNX[engine](export_onnx(model, inputs, path), inputs, threads)


def check(result, expected):
    import torch

    result = torch.as_tensor(result)
    if (result.shape, result.dtype) != (expected.shape, expected.dtype):
        raise AssertionError(f"the result is wrong: {result.dtype} of shape {tuple(result.shape)}")
    error = float((result - expected).abs().max() / expected.abs().max())
    if not error <= TOLERANCE:
        raise AssertionError(f"the result is wrong, by {error:.2g} of its greatest element")
