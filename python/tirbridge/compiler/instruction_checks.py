"""Whether a target has the instructions that a program asks for."""

import sys
from contextlib import suppress

from mlir import ir

from tirbridge.analysis.accesses import Analysis, UndecidedError
from tirbridge.analysis.isl_encoding import budget
from tirbridge.compiler.machine_code import CudaCode, MachineCode
from tirbridge.errors import CompileError
from tirbridge.intrinsics import find
from tirbridge.ir.context import create_context, to_bytecode
from tirbridge.ir.structure import collect
from tirbridge.runtime.subprocesses import start_python
from tirbridge.schedule.intrinsic_matching import MismatchError
from tirbridge.schedule.tensorized import features_of, instruction_of, mark, tensorized_blocks
from tirbridge.target.target import Target

_tried: set[tuple[frozenset[str], Target]] = set()


def check_instructions(module: ir.Module, target: Target) -> frozenset[str]:
    """Refuse what `target` lacks. Returns the intrinsics that only LLVM can judge."""
    functions = collect(module.operation, "func.func")
    names: dict[str, str] = {}
    for function in functions:
        for block in tensorized_blocks(function):
            name, desc, impl = instruction_of(block)
            names[impl] = name
            try:
                with module.context, budget():
                    mark(Analysis(function), block, name, desc, impl)
            except (MismatchError, UndecidedError) as error:
                cause = f"block `{block.block_name.value}` does not match `{name}`: {error}"
                raise CompileError(cause) from None
    unproven = set()
    for function in functions:
        symbol = function.attributes["sym_name"].value
        name = names.get(symbol, symbol)
        if missing := [each for each in features_of(function) if not target._offers(each)]:
            cause = (
                f"`{name}` needs {' and '.join(missing)}, which the target {str(target)!r} lacks"
            )
            raise CompileError(cause)
        calls = _calls(function)
        entry = find(name) if symbol in names and calls else None
        if not entry or features_of(entry[1].operation) != features_of(function):
            unproven |= calls
        else:
            unproven |= calls - _calls(entry[1].operation)
    return frozenset(unproven)


def _calls(function: ir.OpView) -> set[str]:
    return {
        f"{op.attributes['callee'].value}({', '.join(str(each.type) for each in op.operands)})"
        for op in collect(function, "tir.intrinsic")
        if op.attributes["callee"].value.startswith("llvm.")
    }


def try_intrinsics(lowered: ir.Module, target: Target, calls: frozenset[str]) -> None:
    """LLVM ends the process when it cannot select an intrinsic, so another process tries first."""
    if not calls or (calls, target) in _tried:
        return
    with start_python("-m", __name__, target._in_full()) as child:
        try:
            child.communicate(to_bytecode(lowered.operation))
        finally:
            child.kill()
    if child.returncode != 0:
        listed = " or ".join(f"`{call.partition('(')[0]}`" for call in sorted(calls))
        raise CompileError(f"the target {str(target)!r} has no instruction for {listed:.400}")
    _tried.add((calls, target))


def _emit_from_input() -> None:
    module, target = ir.Module.parse(sys.stdin.buffer.read(), create_context()), Target(sys.argv[1])
    # The caller meets such an error again, and reports it.
    with suppress(CompileError):
        (CudaCode if target.kind == "cuda" else MachineCode)(module, target)


if __name__ == "__main__":
    _emit_from_input()
