"""The back end that `torch.compile(model, backend="tirbridge")` calls."""

import logging
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch._aot_autograd.descriptors import PlainAOTInput
from torch._guards import TracingContext, detect_fake_mode
from torch.fx import GraphModule, Node

from tirbridge.bridges.torch.aliasing import base_of, is_mutation, value_of
from tirbridge.bridges.torch.explanation import GraphReport, describe_fallbacks
from tirbridge.bridges.torch.fast_paths import all_decompositions
from tirbridge.bridges.torch.mutation import narrow_writes
from tirbridge.bridges.torch.partition import Partition
from tirbridge.bridges.torch.sizes import is_static
from tirbridge.bridges.torch.wrapper import Wrapper
from tirbridge.compiler.options import Options

_log = logging.getLogger("tirbridge")


class _Settings(NamedTuple):
    freezing: bool = False
    fast_math: bool = False


def _read_settings(mode: str | None, options: Mapping[str, object]) -> _Settings:
    known = " and ".join(map(repr, _Settings._fields))
    if mode not in (None, "default"):
        raise ValueError(f"the tirbridge back end has no mode {mode!r}; its options are {known}")
    for name, value in options.items():
        if name not in _Settings._fields:
            raise ValueError(f"the tirbridge back end has no option {name!r}; it has {known}")
        if value not in (True, False):
            raise TypeError(f"the option {name!r} must be True or False, not {value!r:.60}")
    return _Settings(**{name: bool(value) for name, value in options.items()})


def compile_fx(
    module: GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, object] | None = None,
) -> Callable[..., Any]:
    """Compile a graph that dynamo has traced, and its backward graph once that is needed."""
    settings = _read_settings(mode, options or {})
    # An inference tensor has no version, so that no change to it could be seen.
    untracked = {
        PlainAOTInput(at)
        for at, value in enumerate(example_inputs)
        if isinstance(value, torch.Tensor) and value.is_inference()
    }
    compile_as = partial(_compile_aten, settings, untracked)
    backend = aot_autograd(
        inference_compiler=partial(compile_as, "inference"),
        fw_compiler=partial(compile_as, "forward"),
        bw_compiler=partial(compile_as, "backward"),
        decompositions=all_decompositions(),
        keep_inference_input_mutations=True,
    )
    function: Callable[..., Any] = backend(module, example_inputs)
    return function


def _compile_aten(
    settings: _Settings, untracked: set[Any], kind: str, module: GraphModule, inputs: Sequence[Any]
) -> Callable[[list[Any]], Any]:
    _prepare(module, inputs)
    if kind == "forward" and (donated := TracingContext.get().fw_metadata.bw_donated_idxs):
        # No kernel writes over a saved tensor, so torch need not refuse `retain_graph`.
        donated.clear()
    weights = set() if kind == "backward" else _find_weights(module, kind == "forward")
    frozen = {
        node for node in weights if settings.freezing and node.meta.get("desc") not in untracked
    }
    partition = Partition(module.graph, weights)
    wrapper = Wrapper(module, partition, frozen, Options(fast_math=settings.fast_math))
    function = wrapper.build(is_differentiable=kind == "forward")
    report = GraphReport(kind, wrapper.calls, wrapper.fallbacks)
    for line in describe_fallbacks(report.fallbacks):
        _log.warning("%s", line)
    _log.info("%s", report)

    def run(arguments: list[Any]) -> Any:
        report.note_run()
        return function(arguments)

    run._boxed_call = True  # type: ignore[attr-defined]
    return run


def _prepare(module: GraphModule, inputs: Sequence[Any]) -> None:
    graph = module.graph
    for node in graph.find_nodes(op="get_attr"):
        constant = operator.attrgetter(node.target)(module)
        if isinstance(constant, torch.Tensor) and (fake_mode := detect_fake_mode(inputs)):
            node.meta["val"] = fake_mode.from_tensor(constant, static_shapes=True)
    # Tracing has checked these.
    checks = torch.ops.aten._assert_tensor_metadata.default
    for node in graph.find_nodes(op="call_function", target=checks):
        graph.erase_node(node)
    narrow_writes(graph)


def _find_weights(module: GraphModule, is_differentiable: bool) -> set[Node]:
    """The parameters, buffers and constants that the graph neither changes nor differentiates."""
    graph, context = module.graph, TracingContext.try_get()
    if context is None:
        return set()
    facts, arguments = context.fw_metadata, graph.find_nodes(op="placeholder")
    # Effect tokens come before the inputs.
    described = dict(zip(arguments[len(facts.tokens) :], facts.input_info))
    weights = {
        node
        for node in (arguments[at] for at in facts.static_input_indices)
        if (info := described.get(node)) and not (info.mutates_data or info.mutates_metadata)
        if not (is_differentiable and info.requires_grad)
    }
    weights.update(graph.find_nodes(op="get_attr"))
    weights -= {base_of(node.args[0]) for node in graph.nodes if is_mutation(node)}
    tensors = (node for node in weights if isinstance(value_of(node), torch.Tensor))
    return {node for node in tensors if is_static(*value_of(node).shape)}
