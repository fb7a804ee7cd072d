"""What an operator of the benchmarks is: a program, its data, its reference and its peers."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial

import torch

import tirbridge as tb
from nests import Size, function, shape_and_type

# The error that is allowed, as a share of the largest element. Integers must be exact.
TOLERANCES = {torch.bfloat16: 1e-2, torch.float16: 2e-3, torch.float32: 1e-5}


@dataclass
class Operator:
    title: str
    # The buffers by name, as `nests.function` takes them. The last one is the output.
    parameters: dict
    # Builds the program. A list of operators thus costs nothing until one is used.
    build: Callable
    # A function of the inputs, which are given to it in double precision.
    reference: Callable
    # Takes the inputs, packs the constant ones, and gives each peer's call by name.
    peers: Callable
    flops: int = 0
    constants: tuple = ()
    # The standard deviation of an input, where it is not 1.
    deviations: dict = field(default_factory=dict)
    # Whether it should come close to the core's peak.
    is_large_matmul: bool = False

    @cached_property
    def function(self):
        return self.build()

    @property
    def sizes(self):
        """The value at which each symbolic size is called."""
        extents = (n for each in self.parameters.values() for n in shape_and_type(each)[0])
        return {str(n): int(n) for n in extents if isinstance(n, Size) and str(n).isidentifier()}

    @property
    def name(self):
        symbols = f", symbolic {' and '.join(self.sizes)}" if self.sizes else ""
        return self.title + ", constant" * bool(self.constants) + symbols

    def _allocate(self, name):
        shape, dtype = shape_and_type(self.parameters[name])
        return torch.zeros([int(each) for each in shape], dtype=getattr(torch, dtype))

    def inputs(self):
        """Tensors for every parameter but the last."""
        rng = torch.Generator().manual_seed(0)
        tensors = {name: self._allocate(name) for name in list(self.parameters)[:-1]}
        for name, tensor in tensors.items():
            if tensor.is_floating_point():
                tensor.normal_(0, self.deviations.get(name, 1), generator=rng)
            else:
                limits = torch.iinfo(tensor.dtype)
                tensor.random_(limits.min, limits.max + 1, generator=rng)
        return list(tensors.values())

    def output(self):
        return self._allocate(list(self.parameters)[-1])

    def expected(self, inputs):
        return self.reference(*(each.double() for each in inputs))

    def is_right(self, output, expected):
        """Whether `output` has the expected values, in the program's own type and layout."""
        like = self.output()
        if (output.shape, output.dtype) != (like.shape, like.dtype) or not output.is_contiguous():
            return False
        error = (output.double() - expected).abs().max()
        return bool(error <= TOLERANCES.get(output.dtype, 0) * expected.abs().max())

    def check(self, kernel, arguments, expected):
        # A fresh allocation may well hold the previous rival's answer.
        output = self.output()
        kernel(*arguments, output.fill_(torch.nan if output.is_floating_point() else -1))
        if not self.is_right(output, expected):
            raise AssertionError(f"the result of {self.name} is wrong")

    def schedule(self, target="cpu"):
        """The rules' schedule. They get no hint of the symbolic sizes."""
        return tb.auto_schedule(self.function, target, constants=self.constants)

    def bind(self, kernel, inputs):
        """A kernel that has packed the constants, and the inputs that it still takes."""
        named = dict(zip(self.parameters, inputs))
        constants = {name: named.pop(name) for name in self.constants}
        return kernel.with_constants(**constants) if constants else kernel, list(named.values())


def from_stages(title, parameters, scratch, stages, with_torch, with_numpy=None, **more):
    """An operator whose reference is `with_torch`. By default the two functions are its peers."""

    def peers(*inputs):
        calls = {"torch": partial(with_torch, *inputs)}
        if with_numpy:
            calls["NumPy"] = partial(with_numpy, *(each.numpy() for each in inputs))
        return calls

    build = partial(function, parameters, scratch, *stages)
    return Operator(title, parameters, build, with_torch, **{"peers": peers} | more)


def show_shape(*extents):
    return "x".join(str(int(each)) for each in extents)
