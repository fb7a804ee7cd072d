"""What the lowering and LLVM could not make fast, with source lines."""

from collections.abc import Mapping
from typing import NamedTuple

from mlir import ir

from tirbridge.compiler.lowering import lay_out_and_link, lower_module
from tirbridge.compiler.machine_code import MachineCode
from tirbridge.compiler.options import Options
from tirbridge.errors import CompileError
from tirbridge.ir.devices import has_placements
from tirbridge.ir.locations import Place, find_place, point_at
from tirbridge.script.program import to_module
from tirbridge.target.target import Target


class Remark(NamedTuple):
    """`str` gives it with its source line."""

    message: str
    place: Place | None

    def __str__(self) -> str:
        return point_at(self.place, self.message)


def remarks(
    program: object,
    target: str | Mapping[str, object] | Target = "cpu",
    *,
    check_bounds: bool = True,
    fast_math: bool = False,
) -> list[Remark]:
    """Compile a function, a module or a schedule, and list what may make it slow."""
    functions, machine, found = to_module(program, "remarks"), Target(target), list[Remark]()
    if any(has_placements(each.operation) for each in functions.values()):
        raise CompileError("remarks are for one target, and this program has virtual devices")
    module, signatures = lay_out_and_link(functions)

    def keep(diagnostic: ir.Diagnostic) -> bool:
        is_error = diagnostic.severity == ir.DiagnosticSeverity.ERROR
        if not is_error:
            found.append(Remark(diagnostic.message, find_place(diagnostic.location)))
        return not is_error

    options = Options(check_bounds, fast_math, remarks=True)
    with module.context.attach_diagnostic_handler(keep):
        code = lower_module(module, signatures, machine, options, [])
    if type(code) is MachineCode:
        fields = iter(code.source("remarks").split("\0"))
        for file, line, column, message in zip(*[fields] * 4):
            found.append(Remark(message, Place(file, int(line), int(column)) if file else None))
    return sorted(dict.fromkeys(found), key=lambda each: each.place or Place("", 0, 0))
