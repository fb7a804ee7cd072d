"""`tb.interpret`. A SIMT kernel has no serial meaning, so the simulator runs that."""

from collections.abc import Callable
from functools import cache

from tirbridge.ir.context import apply_passes, copy_module
from tirbridge.ir.meanings import is_simt
from tirbridge.ir.ops import Role, names_with
from tirbridge.ir.signature import signature_of
from tirbridge.ir.structure import collect, scope_of
from tirbridge.script.program import Module, PrimFunc, to_laid_out
from tirbridge.simulate.interpreter import Entry


def _needs_threads(function: PrimFunc) -> bool:
    """Launched threads that hand each other nothing may just as well run one by one."""
    op = function.operation
    shares = any(scope_of(each.result).startswith("shared") for each in collect(op, "tir.alloc"))
    meets = shares or collect(op, "tir.barrier", *names_with(Role.COLLECTIVE))
    is_by_hand = not {"tvm_threads", "tirx.is_scheduled", "tir.is_scheduled"}.isdisjoint(
        function.attrs
    )
    return bool(meets or is_by_hand) and is_simt(function._module)


def _prepare(function: PrimFunc) -> Callable[..., None]:
    if _needs_threads(function):
        from tirbridge.simulate.gpu import simulate

        lowered = apply_passes(copy_module(function._module.operation), "tir-to-gpu{simulated}")
        return simulate(lowered, function.name, signature_of(function.operation))
    # A reduction with no iterations still runs its init.
    if collect(function._module.operation, "tir.init"):
        module = copy_module(function._module.operation)
        function = PrimFunc._own(apply_passes(module, "tir-init-empty-reductions"))
    return Entry(function.operation)


class Interpreter:
    """What `tb.interpret` gives. It is called, and indexed by name, as a kernel is."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self._prepare = cache(lambda name: _prepare(module[name]))

    def __getitem__(self, name: str) -> Callable[..., None]:
        return self._prepare(name)

    def __call__(self, *arguments: object) -> None:
        if "main" not in self._module:
            names = list(self._module)
            raise TypeError(f'the module has the functions {names}; choose one, as in f["name"]')
        self._prepare("main")(*arguments)


def interpret(program: object) -> Interpreter:
    """Run a `PrimFunc`, a `Module` or a `Schedule` serially, checking every access.

    If it raises `SimulationError`, the arguments are as they were.
    """
    return Interpreter(to_laid_out(program, "interpret", keeps_exits=True))
