"""One native stage of a graph, compiled, and called on torch's tensors."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.fx import GraphModule
from torch.utils._python_dispatch import _disable_current_modes

from tirbridge.bridges.torch.aliasing import find_overlapping
from tirbridge.bridges.torch.freezing import Instances
from tirbridge.bridges.torch.lowering import lower
from tirbridge.compiler.options import Options
from tirbridge.errors import BoundsError
from tirbridge.graph.driver import compile_graph
from tirbridge.runtime.model import Model
from tirbridge.target.target import Target


class NativeCall:
    """The last `frozen` arguments of `module` are packed once for each instance."""

    def __init__(
        self, module: GraphModule, frozen: int, options: Options, donors: Mapping[int, int]
    ) -> None:
        count = len(module.graph.find_nodes(op="placeholder"))
        self.module, self.frozen = module, range(count - frozen, count)
        self.compiled = compile_graph(lower(module), self.frozen, Target("cpu"), options, donors)
        self._instances = Instances(self.compiled.bind)
        self._model: Model | None = None if frozen else self.compiled.bind([])
        with _disable_current_modes():
            self._like = torch.empty(0, device="cpu")

    def run(self, inputs: Sequence[Any], weights: Sequence[Any]) -> list[Any]:
        if shared := find_overlapping(inputs, self.compiled.donated.values()):
            # torch does not trace again when inputs that were apart come to overlap.
            own = [each.clone() if at in shared else each for at, each in enumerate(inputs)]
            results = self.run(own, weights)
            for at in sorted(shared):
                inputs[at].copy_(own[at])
            return results
        model = self._model or self._instances.find(weights)
        try:
            return model.run(inputs, self._like, torch.get_num_threads(), self.compiled.donated)
        except BoundsError as error:
            failure = error
        # torch's form of the stage has no effects, so it can repeat it, and raise its own error.
        self.module(*inputs, *weights)
        raise failure

    def linalg(self) -> str:
        return str(lower(self.module))
