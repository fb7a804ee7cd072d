"""From a program to a kernel."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast, overload

from tirbridge.compiler.cache import Compiled, load_or_build
from tirbridge.compiler.options import Options
from tirbridge.compiler.simulated import SimulatedKernel
from tirbridge.errors import CompileError
from tirbridge.ir.devices import has_placements
from tirbridge.kernel import Kernel
from tirbridge.script.program import Module, to_module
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
    profile: bool = ...,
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
    profile: bool = ...,
    dump_ir: str | os.PathLike[str] | None = ...,
) -> Kernel: ...
def compile(
    program: object,
    target: _TargetLike = "cpu",
    devices: "Devices | None" = None,
    debug: bool = False,
    *,
    check_bounds: bool = True,
    fast_math: bool = False,
    profile: bool = False,
    dump_ir: str | os.PathLike[str] | None = None,
) -> Any:
    """Compile a `PrimFunc`, a `Module` or a `Schedule` to a `Kernel`, or a `Graph` to a `Model`.

    An access that is provably out of bounds is a `CompileError`.
    Any other access that would leave its buffer raises `BoundsError`, unless `check_bounds` is
    false. With `debug`, a call waits for each GPU kernel, so that an error comes from its own call.
    With `devices`, each top-level statement runs on one of those.

    With `profile`, each call times its stages, and the result's `profile()` reports them.
    `dump_ir` is a folder, which gets the IR after each pass.
    """
    options = Options(bool(check_bounds or debug), bool(fast_math), bool(debug), bool(profile))
    options = options._replace(dump_ir=None if dump_ir is None else os.fspath(dump_ir))
    if profile and Target(target).kind != "cpu":
        raise CompileError(
            "`profile` is for CPUs; on a GPU, Nsight shows the kernels' source lines"
        )
    # `isinstance` would ask a stored schedule for its class, which imports all the steps.
    if issubclass(type(program), Compilable):
        if devices is not None:
            raise CompileError("a graph is compiled for one target, so it takes no `devices`")
        if dump_ir is not None:
            raise CompileError("`dump_ir` is for a kernel, and a graph has many")
        return cast(Compilable[Any], program)._compile(Target(target), options)
    if any(each.__module__.startswith("torch.") for each in type(program).__mro__):
        raise TypeError("compile takes a model of torch as a Graph; see `Graph.from_torch`")
    functions, machine = to_module(program, "compile"), Target(target)
    if not functions:
        raise CompileError("the module has no function to compile")
    if devices is not None or any(has_placements(each.operation) for each in functions.values()):
        from tirbridge.compiler.multi_device import compile_multi_device

        if profile:
            raise CompileError("`profile` is for one target, and not for virtual devices")
        return compile_multi_device(functions, machine, devices, options)
    if profile:
        from tirbridge.compiler.profiling.recording import ProfiledCode
        from tirbridge.compiler.profiling.stages import Probe

        probes = {name: Probe(each) for name, each in functions.items()}
        functions = Module({name: each.instrument() for name, each in probes.items()})

    def build(notes: list[str]) -> Compiled:
        # Importing the checks takes many times as long as a hit in the cache.
        from tirbridge.compiler.lowering import compile_functions

        return compile_functions(functions, machine, options, notes)

    modules = [function._module for function in functions.values()]
    code, signatures = load_or_build(modules, machine, options, build)
    if profile:
        return Kernel(ProfiledCode(code, list(probes.values())), signatures)
    return (SimulatedKernel if machine.kind == "gpusim" else Kernel)(code, signatures)
