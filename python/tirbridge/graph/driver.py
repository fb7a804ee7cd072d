"""From linalg on tensors to a `Model`."""

import logging
import pickle
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
from mlir import ir

from tirbridge.auto.cache import describe_rules
from tirbridge.compiler.cache import make_key
from tirbridge.compiler.options import Options
from tirbridge.compiler.stages import load_stages
from tirbridge.graph import cache
from tirbridge.graph.building import BuiltKernel, KernelJob
from tirbridge.graph.explanation import explain
from tirbridge.graph.kernels import build_kernels
from tirbridge.graph.outlined import KernelSource, Outlined
from tirbridge.graph.weights import lay_out_weights, pack_weights
from tirbridge.runtime.arrays import Array, numpy_type
from tirbridge.runtime.model import Model
from tirbridge.runtime.programs import ModelBuffer, ModelProgram
from tirbridge.target.target import Target

_log = logging.getLogger("tirbridge")


class _Runnable:
    """A program with the code of its kernels, which still lacks weights."""

    def __init__(
        self, program: ModelProgram, kernels: Sequence[BuiltKernel], target: Target
    ) -> None:
        stages = [each.stage for each in kernels]
        self.program, self.forms = lay_out_weights(program, [each.signature for each in stages])
        self.code = load_stages(stages, target)
        if any(each.profiled for each in kernels):
            from tirbridge.compiler.profiling.recording import ProfiledStages

            probes = [pickle.loads(each.profiled) for each in kernels]
            self.code = ProfiledStages(self.code, self.program, probes)


class CompiledGraph:
    """The code of a graph. It holds no weights, and can be bound to many sets of them."""

    def __init__(self, outlined: Outlined, target: Target, options: Options) -> None:
        setup, setup_sources = _own_kernels(outlined.setup, outlined.kernels)
        main, main_sources = _own_kernels(outlined.main, outlined.kernels)
        host = target if target.kind == "cpu" and not target.missing_here() else Target("cpu")
        jobs = [KernelJob(each, target, options) for each in main_sources]
        jobs += [_job_to_run_once(each, host, options) for each in setup_sources]
        built = build_kernels(jobs)
        kernels = built[: len(main_sources)]
        self._main = _Runnable(main, kernels, target)
        self._setup = _Runnable(setup, built[len(main_sources) :], host)
        self._given = [setup.buffers[at] for at in setup.weights]
        self._literals, self._sources = outlined.literals, outlined.sources
        self.donated = outlined.donated
        self._explanation = explain(setup, main, kernels)
        labels = {call.kernel: call.label for call in main.calls}
        for at, kernel in enumerate(kernels):
            if kernel.failure:
                _log.warning("the kernel of %s runs unscheduled: %s", labels[at], kernel.failure)

    def bind(self, weights: Sequence[Array], copy: bool = False) -> Model:
        """`weights` are those of the frozen arguments, in order.

        Unless `copy` is true, the model shares the memory of those that it needs as they are.
        """
        arrays = self._read_weights(weights)
        if (setup := self._setup).program.results:
            packed = pack_weights(setup.program, setup.forms, dict(enumerate(arrays)))
            arrays += Model(setup.program, setup.code, packed).run([])
            del packed
        main = self._main
        forms = [form._replace(weight=self._sources[form.weight]) for form in main.forms]
        needed = {form.weight: arrays[form.weight] for form in forms}
        del arrays
        packed = pack_weights(main.program, forms, needed, range(len(weights) if copy else 0))
        return Model(main.program, main.code, packed, self._explanation)

    def explain(self) -> str:
        """The kernels, with their ops and their layouts. A model adds its arena."""
        return self._explanation

    def _read_weights(self, weights: Sequence[Array]) -> list[Array]:
        """The weights and then the literals."""
        count = len(self._given) - len(self._literals)
        if len(weights) != count:
            raise TypeError(f"the graph has {count} weights, but got {len(weights)}")
        arrays = [_check_weight(*pair) for pair in zip(self._given, weights)]
        for buffer, data in zip(self._given[count:], self._literals):
            flat = np.frombuffer(data, numpy_type(buffer.dtype))
            arrays.append(flat.reshape(cast(Any, buffer.shape)))
        return arrays


def _check_weight(buffer: ModelBuffer, weight: Array) -> Array:
    array = np.asarray(weight)
    if str(array.dtype) != buffer.dtype:
        expected = f"have dtype {buffer.dtype}, but got {array.dtype}"
        raise TypeError(f"the weight `{buffer.name}` must {expected}")
    if array.shape != tuple(buffer.shape):
        expected = f"have shape {tuple(buffer.shape)}, but got {array.shape}"
        raise ValueError(f"the weight `{buffer.name}` must {expected}")
    return array


def _own_kernels(
    program: ModelProgram, kernels: Sequence[KernelSource]
) -> tuple[ModelProgram, list[KernelSource]]:
    """The program with the kernels that it calls, numbered in order."""
    used = dict.fromkeys(call.kernel for call in program.calls)
    numbers = {kernel: at for at, kernel in enumerate(used)}
    calls = tuple(call._replace(kernel=numbers[call.kernel]) for call in program.calls)
    return program._replace(calls=calls), [kernels[at] for at in used]


def _job_to_run_once(source: KernelSource, host: Target, options: Options) -> KernelJob:
    """Only a reduction can take longer to run as it is written than to schedule."""
    return KernelJob(
        KernelSource(source.text), host, options._replace(profile=False), "tir.init" in source.text
    )


def _outline(
    module: ir.Module, frozen: Sequence[int], target: Target, donors: Mapping[int, int]
) -> Outlined:
    key = make_key(
        [module],
        ("graph", list(frozen), sorted(donors.items()), describe_rules(target)),
        has_places=False,
    )
    if parts := cache.entries.read(key):
        # The cache holds machine code, so it is trusted already.
        return cast(Outlined, pickle.loads(parts[0]))
    # A hit imports none of the stages.
    from tirbridge.graph.lowering import lower_graph

    outlined = lower_graph(module, frozen, target, donors)
    cache.entries.write(key, [pickle.dumps(outlined)])
    return outlined


def compile_graph(
    module: ir.Module,
    frozen: Sequence[int],
    target: Target,
    options: Options = Options(),  # noqa: B008
    donors: Mapping[int, int] = {},
) -> CompiledGraph:
    """`frozen` has the positions of the arguments that are weights. `module` is not changed.

    `donors` has, for some results, an input of the same type that they may overwrite.
    """
    return CompiledGraph(_outline(module, frozen, target, donors), target, options)
