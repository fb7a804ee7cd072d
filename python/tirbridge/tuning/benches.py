"""One set of arguments in the memory of a CPU or a GPU, and the clock of that processor."""

import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tirbridge.kernel import Kernel
from tirbridge.runtime.arrays import Array
from tirbridge.runtime.calls import Parameter, as_argument
from tirbridge.runtime.device_arrays import copy_on_gpu, download, upload
from tirbridge.runtime.gpu_timer import time_cold_calls
from tirbridge.runtime.gpus import synchronize
from tirbridge.tuning.inputs import Inputs

Call = Callable[[], object]

# A shorter call is first made untimed, or it would pay for what its rival left in the caches.
_LONG_CALL = 0.01
_MOST_GPU_CALLS = 9
# An empty kernel may seem to take no time, since events tell apart nothing finer.
_EVENT_RESOLUTION = 5e-7


class HostBench:
    def __init__(self, inputs: Inputs, arguments: Sequence[Any]) -> None:
        """It takes `arguments` over."""
        self._inputs, self._arguments = inputs, list(arguments)
        parameters = inputs.signature.parameters
        self._initial = {
            at: arguments[at].copy() for at, p in enumerate(parameters) if p.is_written
        }
        self._placed = self._place_all()

    def _place_all(self) -> list[Any]:
        pairs = zip(self._inputs.signature.parameters, self._arguments)
        return [self._place(each, value) if each.is_buffer else value for each, value in pairs]

    def _place(self, parameter: Parameter, array: Array) -> Any:
        return as_argument(array, parameter.dtype) if parameter.dtype == "bfloat16" else array

    def bind(self, kernel: Kernel) -> Call:
        """With its own packed copy of each argument that it lays out."""
        assert kernel._signature is not None
        placed = list(self._placed)
        for at, each in enumerate(self._inputs.signature.parameters):
            if added := self._inputs.packings_added(kernel._signature, each.name):
                packed = self._inputs.pack(each.name, added, self._arguments[at])
                placed[at] = self._place(each, packed)
        return partial(kernel, *placed)

    def move(self) -> None:
        """Put the arrays at other addresses. Calls must then be bound again."""
        for at, each in enumerate(self._inputs.signature.parameters):
            if each.is_buffer:
                old, self._arguments[at] = self._arguments[at], self._inputs.allocate(each)
                self._arguments[at][...] = old
        self._placed = self._place_all()

    def sample(self, call: Call, calls: int = 1, about: float = _LONG_CALL) -> float:
        """The seconds of one call, which are `about` so many. It starts from the first outputs."""
        for at, contents in self._initial.items():
            self._arguments[at][...] = contents
        if about < _LONG_CALL:
            call()
        start = time.perf_counter()
        for _ in range(calls):
            call()
        return (time.perf_counter() - start) / calls

    def summarize(self, samples: Sequence[float]) -> float:
        """The least, since whatever disturbs a sample only makes it longer."""
        return min(samples)

    def read(self) -> list[Any]:
        """The arguments as the last call left them."""
        return self._arguments


class GpuBench(HostBench):
    def __init__(self, inputs: Inputs, arguments: Sequence[Any]) -> None:
        super().__init__(inputs, arguments)
        parameters = inputs.signature.parameters
        self._saved = {at: self._place(parameters[at], arguments[at]) for at in self._initial}
        self._initial = {}

    def _place(self, parameter: Parameter, array: Array) -> Any:
        return upload(np.asarray(array), 0, parameter.dtype)

    def move(self) -> None:
        self._placed = self._place_all()

    def sample(self, call: Call, calls: int = 1, about: float = _LONG_CALL) -> float:
        for at, saved in self._saved.items():
            copy_on_gpu(self._placed[at], saved, self._arguments[at])
        # The first call of a kernel assembles it, so only later samples are worth anything.
        seconds = time_cold_calls(call, min(calls, _MOST_GPU_CALLS))
        synchronize()
        return max(statistics.median(seconds), _EVENT_RESOLUTION)

    def summarize(self, samples: Sequence[float]) -> float:
        """The median, since a GPU's clock rate goes up as well as down."""
        return statistics.median(samples)

    def read(self) -> list[Any]:
        for at in self._saved:
            download(self._placed[at], self._arguments[at])
        return self._arguments


def make_bench(kernel: Kernel, inputs: Inputs, is_signed: bool) -> HostBench:
    """For the processor that `kernel` runs on."""
    kind = GpuBench if str(kernel._code.target).startswith("cuda") else HostBench
    return kind(inputs, inputs.make_arguments(is_signed))
