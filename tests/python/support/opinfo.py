"""Runs samples of torch's ops through the back end, and compares them with eager.

Compiling is what costs, so several samples share one compiled function, and a sample of which
nothing would be native is not compiled at all.
"""

import copy
import random
import warnings
from collections import Counter
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import torch
from torch._functorch.aot_autograd import aot_function, make_boxed_func
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

import tirbridge as tb
from tirbridge.bridges.torch.fast_paths import all_decompositions
from tirbridge.bridges.torch.partition import Partition, name_op

SAMPLES_IN_A_FUNCTION = 12
TOLERANCES = {torch.float64: 1e-9, torch.float32: 2e-5, torch.float16: 2e-3, torch.bfloat16: 2e-2}
# What these return is partly memory that nothing has written.
UNINITIALIZED = ("empty", "new_empty", "resize")


class Mode(NamedTuple):
    dtype: torch.dtype = torch.float32
    is_symbolic: bool = False
    has_gradients: bool = False


class OpCase(NamedTuple):
    name: str
    function: Callable
    """Takes the tensors, and returns a list of tensors."""
    tensors: list
    is_repeatable: bool = True


@cache
def all_ops():
    from torch.testing._internal.common_methods_invocations import op_db

    return {op.full_name: op for op in op_db}


def _without_ties(op, arguments, named):
    """torch may order equal elements in any way, so their indices are replaced by themselves."""
    result = op(*arguments, **named)
    if op.name != "topk" or not arguments[0].dim():
        return result
    dim = arguments[2] if len(arguments) > 2 else named.get("dim", -1)
    return [each.sort(dim)[0] for each in (result[0], arguments[0].gather(dim, result[1]))]


def _as_case(op, number, sample):
    leaves, layout = tree_flatten(((sample.input, *sample.args), sample.kwargs))
    places = [at for at, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]

    def function(*tensors):
        given = dict(zip(places, tensors))
        arguments, named = tree_unflatten([given.get(*each) for each in enumerate(leaves)], layout)
        if op.name == "argsort" or (op.name == "sort" and "stable" not in named):
            named["stable"] = True
            named |= dict(zip(["dim", "descending"], arguments[1:]))
            arguments = arguments[:1]
        results = tree_leaves(_without_ties(op, arguments, named))
        return [each for each in results if isinstance(each, torch.Tensor)]

    is_repeatable = not (op.has_nondeterministic_output or op.name.startswith(UNINITIALIZED))
    return OpCase(
        f"{op.full_name}[{number}]", function, [leaves[at] for at in places], is_repeatable
    )


def draw_cases(name, mode, count=None, seed=0):
    """`count` of the op's samples, or all. There are none if it does not take that mode."""
    op = all_ops()[name]
    dtypes = (
        op.supported_backward_dtypes("cpu") if mode.has_gradients else op.supported_dtypes("cpu")
    )
    if mode.dtype not in dtypes:
        return []
    samples = list(enumerate(op.sample_inputs("cpu", mode.dtype, mode.has_gradients)))
    if count is not None and count < len(samples):
        samples = random.Random(f"{name} {seed}").sample(samples, count)
    return [_as_case(op, *each) for each in samples]


def _copies(tensors, dtype=None):
    """They keep their strides and offsets, unless floats are converted to `dtype`."""
    plain = copy.deepcopy([each.detach() for each in tensors])
    plain = [each.to(dtype) if dtype and each.is_floating_point() else each for each in plain]
    return [new.requires_grad_(old.requires_grad) for new, old in zip(plain, tensors)]


def _observe(results, inputs):
    """Each sample's results, what became of its inputs, and the gradients of any that ask."""
    losses = [
        (each * torch.arange(1.0, each.numel() + 1).cos().view(each.shape)).sum()
        for each in tree_leaves(results)
        if each.requires_grad
    ]
    if losses:
        sum(losses).backward()
    seen = []
    for outputs, tensors in zip(results, inputs):
        learned = [each for each in tensors if each.requires_grad]
        gradients = [torch.zeros_like(x) if x.grad is None else x.grad for x in learned]
        seen.append([each.detach() for each in [*outputs, *tensors, *gradients]])
    return seen


def _run_alone(case, function, dtype=None):
    tensors = _copies(case.tensors, dtype)
    return _observe([function(*tensors)], [tensors])[0]


def trace_case(case, mode):
    """Whether anything would be native, whether it draws random numbers, and what torch runs."""
    graphs = []

    def keep(module, _inputs):
        graphs.append(module.graph)
        return make_boxed_func(module.forward)

    options = {"decompositions": all_decompositions(), "dynamic": mode.is_symbolic}
    try:
        _run_alone(case, aot_function(case.function, keep, **options))
    except Exception as error:
        # As for a shape that depends on data. No back end would be given this op.
        return False, False, [f"torch cannot trace it: {type(error).__name__}"]
    partitions = [Partition(graph, ()) for graph in graphs]
    tags = [
        tag for each in graphs for node in each.nodes for tag in getattr(node.target, "tags", ())
    ]
    return (
        any(is_native for each in partitions for is_native, _ in each.in_order()),
        torch.Tag.nondeterministic_seeded in tags,
        [f"{name_op(node)}: {why}" for each in partitions for node, why in each.reasons.items()],
    )


def run_compiled(cases, mode):
    # dynamo then hands each sample to the back end whole, and cannot run a part of one itself.
    functions = [torch.compiler.allow_in_graph(case.function) for case in cases]

    def together(inputs):
        return [function(*tensors) for function, tensors in zip(functions, inputs)]

    torch.compiler.reset()
    inputs = [_copies(case.tensors) for case in cases]
    compiled = torch.compile(
        together, backend="tirbridge", fullgraph=True, dynamic=mode.is_symbolic
    )
    report = tb.explain(lambda: _observe(compiled(inputs), inputs))
    assert any(graph.calls for graph in report.graphs), report
    assert "did not compile" not in str(report), report
    return report.result


def _is_close(found, expected, exact=None):
    """Where `found` is as good as `expected`. With an `exact` answer, that allows eager's error."""
    if not expected.is_floating_point() and not expected.is_complex():
        return found == expected
    tolerance = TOLERANCES.get(expected.dtype, 1e-4)
    found, expected = (x.cdouble() if x.is_complex() else x.double() for x in (found, expected))
    if exact is None:
        return torch.isclose(found, expected, tolerance, tolerance, equal_nan=True)
    error = (expected - exact).abs().nan_to_num(0, 0, 0).max().item()
    return torch.isclose(found, exact.to(found.dtype), tolerance, tolerance + 4 * error)


def find_difference(case, results):
    """How `results` differ from eager's, if they do."""
    wanted = _run_alone(case, case.function)
    for at, (found, expected) in enumerate(zip(results, wanted, strict=True)):
        if (found.shape, found.dtype) != (expected.shape, expected.dtype):
            return (
                f"tensor {at} is {found.dtype}{found.shape}, not {expected.dtype}{expected.shape}"
            )
        if not case.is_repeatable or (is_close := _is_close(found, expected)).all():
            continue
        if expected.is_floating_point():
            exact = _run_alone(case, case.function, torch.float64)[at]
            is_close |= _is_close(found, expected, exact)
        if not is_close.all():
            return f"tensor {at} has {found[~is_close][:4]}, not {expected[~is_close][:4]}"
    return None


class Tally:
    def __init__(self):
        self.counts = Counter()
        """Of `samples`, and of those that were `compiled`, had `no fallback` or were `wrong`."""
        self.fallbacks = Counter()
        self.faults = []

    def check(self, cases, mode):
        runnable = []
        with warnings.catch_warnings():
            # Samples use what torch has deprecated.
            warnings.simplefilter("ignore")
            for case in cases:
                is_native, is_random, fallbacks = trace_case(case, mode)
                self.counts.update(["samples", *["no fallback"] * (not fallbacks)])
                self.fallbacks.update(set(fallbacks))
                if is_native:
                    runnable.append(
                        case._replace(is_repeatable=case.is_repeatable and not is_random)
                    )
            self.counts["compiled"] += len(runnable)
            for start in range(0, len(runnable), SAMPLES_IN_A_FUNCTION):
                self._run(runnable[start : start + SAMPLES_IN_A_FUNCTION], mode)
        return self

    def _run(self, cases, mode):
        try:
            faults = list(map(find_difference, cases, run_compiled(cases, mode)))
        except Exception as error:
            if len(cases) > 1:
                self._run(cases[: len(cases) // 2], mode)
                self._run(cases[len(cases) // 2 :], mode)
                return
            faults = [f"{type(error).__name__}: {error}"]
        for case, fault in zip(cases, faults):
            if fault:
                self.counts["wrong"] += 1
                self.faults.append(f"{case.name} in {mode}: {fault}")
