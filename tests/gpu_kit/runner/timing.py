"""Times a kernel in turns with torch."""

import statistics
import time
from collections import deque
from functools import partial

import torch

from .checks import evaluate

_ROUNDS, _CALLS = 9, 10
# Between two uses of an array, this many times the L2 cache's size goes through it.
_CACHE_FACTOR, _MOST_SETS = 3, 64


def _capture(calls):
    """A graph of several calls, so that the host's share is out of the time, and their number."""
    calls[0]()
    # Results are kept for a turn, or torch would write them all to one place in the cache.
    graph, results = torch.cuda.CUDAGraph(), deque(maxlen=len(calls))
    sequence = calls * -(-_CALLS // len(calls))
    with torch.cuda.graph(graph):
        results.extend(call() for call in sequence)
    return graph, len(sequence)


def race(*rivals):
    """The median microseconds of one call of each. They take turns, so they see the same clocks.

    Each rival is a list of calls, one for each set of arrays.
    """
    graphs, samples = list(map(_capture, rivals)), [[] for _ in rivals]
    for _ in range(1 + _ROUNDS):
        for (graph, count), times in zip(graphs, samples):
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            # The first replay keeps the GPU busy while the host queues the one that counts.
            graph.replay()
            start.record()
            graph.replay()
            end.record()
            end.synchronize()
            times.append(start.elapsed_time(end) * 1000 / count)
    return [statistics.median(times[1:]) for times in samples]


def _cache_bytes():
    return torch.cuda.get_device_properties(0).L2_cache_size


def _copies(size, count, device):
    """Two ways to move `size` bytes, half in and half out: the driver's, and a kernel's."""
    sources = [torch.randn(size // 8, device=device) for _ in range(count)]
    pairs = [(each, torch.empty_like(each)) for each in sources]
    by_driver = [partial(target.copy_, source) for source, target in pairs]
    return by_driver, [partial(torch.neg, source, out=target) for source, target in pairs]


def benchmark(kit, name, device="cuda"):
    case, kernel, arguments = kit.cases[name], kit.kernel(name), kit.arguments(name, device)
    expected = kit.expected(name, arguments)
    kernel(*arguments)
    error = kit.compare(name, arguments, expected)
    size = sum(each.nbytes for each in arguments)
    count = min(-(-_CACHE_FACTOR * _cache_bytes() // size), _MOST_SETS)
    sets = [arguments, *(kit.arguments(name, device) for _ in range(count - 1))]
    own, peer, *copies = race(
        [partial(kernel, *each) for each in sets],
        [partial(evaluate, case["peer"], **kit.by_name(name, each)) for each in sets],
        *(_copies(size, count, device) if case["unit"] == "of a copy" else ()),
    )
    # A race among its threads may show only once in many calls.
    error = max(error, kit.compare(name, arguments, expected))
    figures = {"us": own, "torch us": peer, "speed": peer / own, "GB/s": size / own / 1000}
    if case["flops"]:
        figures["TFLOP/s"] = case["flops"] / own / 1e6
    if copies:
        figures["of a copy"] = min(copies) / own
    return {"error": error, **figures}


def ceilings(kit, name):
    size = 1 << 30
    figures = {"copy GB/s": size / min(race(*_copies(size, 1, "cuda"))) / 1000}
    small = "add 37 36"
    if small in kit.cases:
        kernel, (x, b, y) = kit.kernel(small), kit.arguments(small)
        for key, call in ("call us", lambda: kernel(x, b, y)), ("torch call us", lambda: x + b):
            call()
            start = time.perf_counter()
            for _ in range(5000):
                call()
            figures[key] = (time.perf_counter() - start) / 5000 * 1e6
    return figures
