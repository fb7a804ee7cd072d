"""Checks a linked module, and lowers it to code for one target."""

from collections.abc import Mapping
from contextlib import nullcontext

from mlir import ir

from tirbridge.compiler.cache import Compiled, load_or_build
from tirbridge.compiler.checks import check_bounds, check_constants, check_function
from tirbridge.compiler.diagnostics import collect_warnings
from tirbridge.compiler.instruction_checks import check_instructions, try_intrinsics
from tirbridge.compiler.interrupts import run_passes
from tirbridge.compiler.machine_code import CudaCode, MachineCode
from tirbridge.compiler.options import Options
from tirbridge.compiler.signatures import signature_with_packings
from tirbridge.compiler.simulated import SimulatedCode
from tirbridge.errors import CompileError
from tirbridge.ir.context import reported_as
from tirbridge.ir.layouts import has_pending_layouts
from tirbridge.runtime.calls import Signature
from tirbridge.runtime.code import Code
from tirbridge.script.program import Module, to_laid_out
from tirbridge.target.target import Target


def compile_module(
    module: ir.Module, signatures: Mapping[str, Signature], target: Target, options: Options
) -> Code:
    """The code of the functions that `signatures` names, from the cache if it is there.

    It takes `module` over, and may change it.
    """

    def build(notes: list[str]) -> Compiled:
        return lower_module(module, signatures, target, options, notes), signatures

    return load_or_build([module], target, options, build, extra=list(signatures.items()))[0]


def lay_out_and_link(functions: Module) -> tuple[ir.Module, dict[str, Signature]]:
    """The module is a copy, which the passes may change."""
    for function in filter(has_pending_layouts, functions.values()):
        # A layout could move a stray access into padding.
        check_bounds(function.operation)
    functions = to_laid_out(functions, "compile")
    signatures = {name: signature_with_packings(each.operation) for name, each in functions.items()}
    return functions._link(), signatures


def compile_functions(
    functions: Module, target: Target, options: Options, notes: list[str]
) -> Compiled:
    """Never from the cache. Warnings are added to `notes`."""
    module, signatures = lay_out_and_link(functions)
    return lower_module(module, signatures, target, options, notes), signatures


def lower_module(
    module: ir.Module,
    signatures: Mapping[str, Signature],
    target: Target,
    options: Options,
    notes: list[str],
) -> MachineCode | SimulatedCode:
    unproven = check_instructions(module, target)
    check_constants(module)
    symbols = ir.SymbolTable(module.operation)
    for name in signatures:
        check_function(symbols[name], target.kind)
    pipeline = "tir-to-gpu" if target.kind == "gpusim" else "tir-to-llvm"
    flags = f"arch={target.arch}" if target.arch else f"vector-bits={target.vector_bits}"
    flags += f" check-bounds={'true' if options.check_bounds else 'false'}"
    flags += " fast-math=true" * options.fast_math
    flags += " remarks=true" * options.remarks
    flags += " debug=true" * (options.debug and target.kind == "cuda")
    flags += " simulated=true" * (target.kind == "gpusim")
    # A caller that wants remarks takes the warnings with them.
    warnings = nullcontext() if options.remarks else collect_warnings(module.context, notes)
    with reported_as(CompileError), warnings:
        # To verify after each pass takes as long as the passes do.
        run_passes(module, f"{pipeline}{{{flags}}}", options.debug, options.dump_ir)
    if target.kind == "gpusim":
        return SimulatedCode(module, target, signatures)
    try_intrinsics(module, target, unproven)
    return (CudaCode if target.kind == "cuda" else MachineCode)(module, target)
