"""A kernel as an op of torch's dispatcher."""

import keyword
import re
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

import torch

from tirbridge.kernel import Kernel
from tirbridge.runtime.arrays import evaluate, symbols_of
from tirbridge.runtime.calls import Parameter, Size

_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def _symbols_in(sizes: Sequence[Size]) -> list[str]:
    return [symbol for size in sizes for symbol in sorted(symbols_of(size))]


class _OpCaller:
    """Calls a kernel on an op's arguments, and allocates its results."""

    def __init__(self, kernel: Kernel, name: str, mutated: Collection[str], zeroes: bool) -> None:
        if kernel._signature is None:
            raise TypeError('the kernel has several functions; choose one, as in kernel["name"]')
        self._kernel, self._signature, self._zeroes = kernel, kernel._signature, zeroes
        self.name, parameters, shapes = name, self._signature.parameters, self._signature.shapes
        written = [each.name for each in parameters if each.is_written]
        for wrong in (each for each in mutated if each not in written):
            raise ValueError(f"the kernel does not write {wrong!r:.60}; it writes {written}")
        self._inputs = [each for each in parameters if not each.is_written or each.name in mutated]
        self.results = [each for each in parameters if each not in self._inputs]
        for each in (each for each in self.results if each.name not in shapes):
            raise ValueError(
                f"the shape of `{each.name}` is not known before the call; "
                "list it in `mutates_args`, and pass a tensor for it"
            )

        # The argument that gives each size, and the axis of it if it is a tensor.
        places: dict[str, tuple[int, int | None]] = {}
        for at, each in enumerate(self._inputs):
            if not each.is_buffer:
                places[each.name] = at, None
            for axis, size in enumerate(shapes.get(each.name, ())):
                if isinstance(size, str):
                    places.setdefault(size, (at, axis))
        needed = _symbols_in([size for each in self.results for size in shapes[each.name]])
        self._free_sizes = [symbol for symbol in dict.fromkeys(needed) if symbol not in places]
        for at, symbol in enumerate(self._free_sizes, len(self._inputs)):
            places[symbol] = at, None
        self._places = places

        tensors = [(at, each) for at, each in enumerate(self._inputs) if each.is_buffer]
        self._first_tensor = tensors[0][0] if tensors else None
        self.mutated = [at for at, each in tensors if each.is_written]
        self._dense = [at for at, each in tensors if each.name not in self._signature.strides]
        self._allocations = [
            (parameters.index(each), shapes[each.name], self._strides_of(each), _dtype_of(each))
            for each in self.results
        ]

    def _strides_of(self, result: Parameter) -> list[Size] | None:
        """Those that a result declares, unless one is the caller's to choose."""
        declared = self._signature.strides.get(result.name, [None])
        known = [size for size in declared if size is not None]
        is_fixed = len(known) == len(declared) and self._places.keys() >= set(_symbols_in(known))
        return known if is_fixed else None

    @property
    def schema(self) -> str:
        def type_of(at: int, each: Parameter) -> str:
            if each.is_buffer:
                return f"Tensor(a{at}!)" if each.is_written else "Tensor"
            return (
                "float" if "float" in each.dtype else "bool" if each.dtype == "bool" else "SymInt"
            )

        types = [type_of(*pair) for pair in enumerate(self._inputs)]
        types += ["SymInt"] * len(self._free_sizes)
        names = [each.name for each in self._inputs] + self._free_sizes
        if not all(_IDENTIFIER.fullmatch(name) and not keyword.iskeyword(name) for name in names):
            names = [f"arg{at}" for at in range(len(names))]
        results = ", ".join(["Tensor"] * len(self.results))
        results = results if len(self.results) == 1 else f"({results})"
        return f"({', '.join(map(' '.join, zip(types, names)))}) -> {results}"

    def _read_sizes(self, arguments: Sequence[Any]) -> dict[str, Any]:
        return {
            symbol: arguments[at] if axis is None else arguments[at].shape[axis]
            for symbol, (at, axis) in self._places.items()
        }

    def _check_types(self, arguments: Sequence[Any]) -> None:
        for each, value in zip(self._inputs, arguments):
            shape = self._signature.shapes.get(each.name)
            if each.is_buffer and value.dtype != _dtype_of(each):
                wanted = f"have dtype {each.dtype}"
                raise TypeError(self._signature.refusal(each, wanted, str(value.dtype)))
            if shape is not None and value.ndim != len(shape):
                wanted = f"have rank {len(shape)}"
                raise ValueError(self._signature.refusal(each, wanted, f"rank {value.ndim}"))

    def _allocate(
        self, arguments: Sequence[Any], sizes: Mapping[str, Any], zeroes: bool
    ) -> list[Any]:
        if self._first_tensor is None:
            device = "cuda" if self._kernel.target.kind == "cuda" else "cpu"
        else:
            device = arguments[self._first_tensor].device
        results = []
        for _, shape, strides, dtype in self._allocations:
            extents = [evaluate(size, sizes) for size in shape]
            if strides is None:
                result = torch.empty(extents, dtype=dtype, device=device)
            else:
                steps = [evaluate(stride, sizes) for stride in strides]
                result = torch.empty_strided(extents, steps, dtype=dtype, device=device)
            results.append(result.zero_() if zeroes else result)
        return results

    def run(self, *arguments: Any) -> Any:
        try:
            sizes = self._read_sizes(arguments)
        except IndexError:
            self._check_types(arguments)
            raise
        results = self._allocate(arguments, sizes, self._zeroes)
        values = list(arguments[: len(self._inputs)])
        for at in self._dense:
            values[at] = values[at].contiguous()
        copied = [(arguments[at], values[at]) for at in self.mutated]
        for (at, *_), result in zip(self._allocations, results):
            values.insert(at, result)
        self._kernel(*values)
        for given, dense in copied:
            if dense is not given:
                given.copy_(dense)
        return _pack(results)

    def fake(self, *arguments: Any) -> Any:
        self._check_types(arguments)
        sizes = self._read_sizes(arguments)
        for each, value in zip(self._inputs, arguments):
            for axis, size in enumerate(self._signature.shapes.get(each.name, ())):
                if symbols_of(size) <= sizes.keys():
                    message = f"{self.name}: axis {axis} of `{each.name}` has the wrong size"
                    torch._check(value.shape[axis] == evaluate(size, sizes), partial(str, message))
        return _pack(self._allocate(arguments, sizes, zeroes=False))

    def lack_of_gradient(self) -> RuntimeError:
        return RuntimeError(
            f"{self.name} has no gradient; give it one with `register_autograd`, "
            "or call it under `torch.no_grad()`"
        )


def _dtype_of(parameter: Parameter) -> Any:
    if not isinstance(dtype := getattr(torch, parameter.dtype, None), torch.dtype):
        raise TypeError(f"torch has no {parameter.dtype}, which is the type of `{parameter.name}`")
    return dtype


def _pack(results: Sequence[Any]) -> Any:
    return results[0] if len(results) == 1 else tuple(results) or None


class _WithoutGradient(torch.autograd.Function):  # type: ignore[misc]
    """torch would only warn, and leave this op's share out of the gradient."""

    @staticmethod
    def forward(context: Any, caller: _OpCaller, *arguments: Any) -> Any:
        context.caller = caller
        return caller.run(*arguments)

    @staticmethod
    def backward(context: Any, *gradients: Any) -> Any:
        raise context.caller.lack_of_gradient()


class _Registration:
    """A plain library op costs a call far less than a `torch.library.custom_op` does.

    A registered gradient calls the op with gradients off. So if they are on here, there is none.
    """

    def __init__(self, caller: _OpCaller) -> None:
        namespace, name = caller.name.split("::")
        self.caller, self._library = caller, torch.library.Library(namespace, "FRAGMENT")
        self._library.define(name + caller.schema, tags=[torch.Tag.pt2_compliant_tag])
        self._library.impl(name, self._run, "CompositeExplicitAutograd")
        torch.library.register_fake(caller.name, self._fake, lib=self._library)
        self.op = getattr(getattr(torch.ops, namespace), name).default
        self.op.register_autograd = partial(torch.library.register_autograd, self.op)

    def _run(self, *arguments: Any) -> Any:
        caller = self.caller
        if not (torch.is_grad_enabled() and torch._C._any_requires_grad(*arguments)):
            return caller.run(*arguments)
        if caller.mutated:
            raise caller.lack_of_gradient()
        return _WithoutGradient.apply(caller, *arguments)

    def _fake(self, *arguments: Any) -> Any:
        # Tracing would remember that there is no gradient, even after one is registered.
        self.op._dispatch_cache.clear()
        if torch.is_grad_enabled() and torch._C._any_requires_grad(*arguments):
            raise self.caller.lack_of_gradient()
        return self.caller.fake(*arguments)


_registrations: dict[str, _Registration] = {}


def torch_op(
    kernel: Kernel, name: str, *, mutates_args: Collection[str] = (), zero_results: bool = True
) -> Any:
    """Register `kernel` as the op `namespace::name`, with a fake for `torch.compile`.

    The op returns the buffers that the kernel writes, except those in `mutates_args`, which it
    takes and changes in place. A result starts as zeros, unless `zero_results` is false. A size
    that no argument gives becomes a last parameter. `register_autograd` on the op adds a gradient.
    """
    if not isinstance(kernel, Kernel):
        raise TypeError(f"torch_op needs a compiled kernel, not {type(kernel).__name__}")
    parts = name.split("::") if "::" in name else ["tirbridge", name]
    if len(parts) != 2 or not all(map(_IDENTIFIER.fullmatch, parts)):
        raise ValueError(f'an op needs a name such as "mylib::scale", not {name!r:.60}')
    mutated = [mutates_args] if isinstance(mutates_args, str) else mutates_args
    caller = _OpCaller(kernel, "::".join(parts), mutated, zero_results)
    known = _registrations.get(caller.name)
    # As when a notebook's cell runs again. Graphs may hold the op, so it is never removed.
    if known and known.caller.schema == caller.schema:
        known.caller = caller
    elif hasattr(getattr(torch.ops, parts[0]), parts[1]):
        raise ValueError(f"another op is named {caller.name}; choose a new name")
    else:
        known = _registrations[caller.name] = _Registration(caller)
    return known.op
