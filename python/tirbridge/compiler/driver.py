"""From a program to a kernel."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast, overload

from tirbridge.compiler.cache import Compiled, load_or_build
from tirbridge.compiler.options import Options
from tirbridge.compiler.simulated import SimulatedKernel
from tirbridge.errors import CompileError
from tirbridge.ir.devices import has_placements
from tirbridge.kernel import Kernel
from tirbridge.script.program import to_module
from tirbridge.target.target import Target

if TYPE_CHECKING:
    from tirbridge.compiler.planning import Devices

Result = TypeVar("Result")
_TargetLike = str | Mapping[str, object] | Target


class Compilable(ABC, Generic[Result]):
    """A program of a higher layer, which `compile` hands back to that layer."""

    @abstractmethod
    def _compile(self, target: Target, options: Options) -> Result: ...


@overload
def compile(  # type: ignore[overload-overlap]
    program: Compilable[Result],
    target: _TargetLike = ...,
    *,
    debug: bool = ...,
    check_bounds: bool = ...,
    fast_math: bool = ...,
) -> Result: ...
@overload
def compile(
    program: object,
    target: _TargetLike = ...,
    devices: "Devices | None" = ...,
    debug: bool = ...,
    *,
    check_bounds: bool = ...,
    fast_math: bool = ...,
) -> Kernel: ...
def compile(
    program: object,
    target: _TargetLike = "cpu",
    devices: "Devices | None" = None,
    debug: bool = False,
    *,
    check_bounds: bool = True,
    fast_math: bool = False,
) -> Any:
    """Compile a `PrimFunc`, a `Module` or a `Schedule` to a `Kernel`, or a `Graph` to a `Model`.

    An access that is provably out of bounds is a `CompileError`.
    Any other access that would leave its buffer raises `BoundsError`, unless `check_bounds` is
    false. With `debug`, a call waits for each GPU kernel, so that an error comes from its own call.
    With `devices`, each top-level statement runs on one of those.
    """
    options = Options(bool(check_bounds or debug), bool(fast_math), bool(debug))
    # `isinstance` would ask a stored schedule for its class, which imports all the steps.
    if issubclass(type(program), Compilable):
        if devices is not None:
            raise CompileError("a graph is compiled for one target, so it takes no `devices`")
        return cast(Compilable[Any], program)._compile(Target(target), options)
    if any(each.__module__.startswith("torch.") for each in type(program).__mro__):
        raise TypeError("compile takes a model of torch as a Graph; see `Graph.from_torch`")
    functions, machine = to_module(program, "compile"), Target(target)
    if not functions:
        raise CompileError("the module has no function to compile")
    if devices is not None or any(has_placements(each.operation) for each in functions.values()):
        from tirbridge.compiler.multi_device import compile_multi_device

        return compile_multi_device(functions, machine, devices, options)

    def build(notes: list[str]) -> Compiled:
        # Importing the checks takes many times as long as a hit in the cache.
        from tirbridge.compiler.lowering import compile_functions

        return compile_functions(functions, machine, options, notes)

    modules = [function._module for function in functions.values()]
    code, signatures = load_or_build(modules, machine, options, build)
    return (SimulatedKernel if machine.kind == "gpusim" else Kernel)(code, signatures)
