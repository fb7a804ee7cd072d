"""Compiles a program for several devices: each one's stages, and the code that calls them."""

import ctypes
from collections.abc import Mapping
from typing import Any

from mlir import ir

from tirbridge.compiler.checks import check_function
from tirbridge.compiler.lowering import compile_module, lay_out_and_link
from tirbridge.compiler.machine_code import MachineCode
from tirbridge.compiler.options import Options
from tirbridge.compiler.planning import Devices, complete_devices, plan_devices
from tirbridge.compiler.simulated import SimulatedCode, SimulatedStage
from tirbridge.errors import CompileError, DeviceError
from tirbridge.ir.context import apply_passes, copy_module, create_context, to_bytecode
from tirbridge.ir.devices import DEVICE, DEVICES, device_fields
from tirbridge.ir.signature import signature_of
from tirbridge.ir.structure import body_of, collect, name_of
from tirbridge.kernel import Kernel
from tirbridge.runtime.calls import Signature
from tirbridge.runtime.code import Code
from tirbridge.runtime.devices import find_device
from tirbridge.runtime.executor import Linked, MultiDeviceCode, Simulated
from tirbridge.runtime.forks import create_lock
from tirbridge.runtime.library import write_manifest
from tirbridge.runtime.loader import shared_runtime
from tirbridge.runtime.plan import Plan
from tirbridge.script.program import Module
from tirbridge.target.target import Target
from tirbridge.target.virtual_device import VirtualDevice

_ATTRIBUTES = "tir.attrs"
_CALL_CHECKS = (
    "tir-isolate-wrapping,tir-init-empty-reductions,lower-affine,tir-lower-inits,tir-lower-blocks,"
    "tir-normalize-loops,tir-simplify-indices,cse,tir-check-bounds{only-at-call}"
)


def compile_multi_device(
    functions: Module, target: Target, given: Devices | None, options: Options
) -> Kernel:
    """With no devices given, they are those that the module lists, or else `target` alone."""
    module, signatures = lay_out_and_link(functions)
    if given is None:
        listed = module.operation.attributes.get(DEVICES) or ()
        given = [VirtualDevice(**device_fields(each)) for each in listed] or [target]
    devices = complete_devices(given, target)
    # While the function is whole, since a stage alone knows less of its sizes.
    for name in signatures:
        check_function(ir.SymbolTable(module.operation)[name], "cpu")
    checks = (
        apply_passes(copy_module(module.operation), _CALL_CHECKS) if options.check_bounds else None
    )
    plans = plan_devices(module, signatures, devices)
    _pass_attributes_on(module, plans)
    targets = {str(device.name): Target(device.target or target) for device in devices}
    return Kernel(_Compiled(module, checks, plans, targets, signatures, options), signatures)


def _pass_attributes_on(module: ir.Module, plans: Mapping[str, Plan]) -> None:
    """The features that a function asks for are needed where its statements now are."""
    symbols = ir.SymbolTable(module.operation)
    for name, plan in plans.items():
        if _ATTRIBUTES in (attributes := symbols[name].attributes):
            for stage in plan.stages:
                symbols[stage.symbol].attributes[_ATTRIBUTES] = attributes[_ATTRIBUTES]
            del attributes[_ATTRIBUTES]


def _prepend(checks: ir.Module, host: ir.Module, names: list[str]) -> None:
    """A stage checks its own bounds too, but only once the stages before it have written."""
    for name in names:
        source, target = (body_of(ir.SymbolTable(each.operation)[name]) for each in (checks, host))
        for old, new in zip(source.arguments, target.arguments):
            old.replace_all_uses_with(new)
        first = target.operations[0]
        for op in list(source.operations)[:-1]:
            if name_of(op) == "tir.match_shape":
                op.erase()
            else:
                op.move_before(first)


def _isolate_stages(planned: ir.Module, hosts: list[str], stages: list[str]) -> ir.Module:
    module = copy_module(planned.operation)
    symbols = ir.SymbolTable(module.operation)
    del module.operation.attributes[DEVICES]
    for name in stages:
        attributes = symbols[name].attributes
        del attributes[DEVICE], attributes["sym_visibility"]
        attributes["tir.stage"] = ir.UnitAttr.get(module.context)
    for name in hosts:
        symbols.erase(symbols[name])
    return apply_passes(module, "symbol-dce")


class _Compiled(MultiDeviceCode):
    def __init__(
        self,
        planned: ir.Module,
        checks: ir.Module | None,
        plans: Mapping[str, Plan],
        targets: Mapping[str, Target],
        signatures: Mapping[str, Signature],
        options: Options,
    ) -> None:
        spelled = {name: target._in_full() for name, target in targets.items()}
        super().__init__(plans, spelled)
        self._machines, self._planned = targets, planned
        self.target = next(iter(targets.values()))
        # The module's context is not safe for threads.
        self._lock = create_lock()
        homes = {stage.symbol: stage.device for plan in plans.values() for stage in plan.stages}
        functions = {
            op.attributes["sym_name"].value: op for op in collect(planned.operation, "func.func")
        }
        self._homes = {name: homes[name] for name in functions if name in homes}
        """The device of each stage, in the order in which the executor numbers them."""
        self._codes: dict[str, Code] = {}
        for device, target in targets.items():
            if own := [name for name in self._homes if homes[name] == device]:
                module = _isolate_stages(planned, list(plans), own)
                stages = {name: signature_of(functions[name]) for name in own}
                self._codes[device] = compile_module(module, stages, target, options)
        host = apply_passes(copy_module(planned.operation), "tir-lower-plans,symbol-dce")
        if checks is not None:
            _prepend(copy_module(checks.operation, host.context), host, list(plans))
        code = compile_module(host, signatures, Target("cpu -mcpu=generic"), Options())
        assert isinstance(code, MachineCode)
        self._host = code

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            return vars(self) | {"_planned": to_bytecode(self._planned.operation), "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        planned = ir.Module.parse(state["_planned"], create_context())
        vars(self).update(state, _planned=planned, _lock=create_lock())

    @property
    def _runtime(self) -> ctypes.CDLL:
        return shared_runtime()

    @property
    def forms(self) -> tuple[str, ...]:  # type: ignore[override]
        found = (form for code in self._codes.values() for form in code.forms)
        return tuple(dict.fromkeys(["mlir", *found]))

    def source(self, form: str) -> str:
        """The planned module, or else the code of each device that has this form."""
        if form == "mlir":
            with self._lock:
                return str(self._planned)
        return "\n".join(code.source(form) for code in self._codes.values() if form in code.forms)

    def of_device(self, reference: object) -> Code:
        name = find_device(reference, self.targets)
        if name not in self._codes:
            raise ValueError(f"no stage runs on `{name}`, so it has no code")
        return self._codes[name]

    def link(self, name: str) -> Linked:
        for stage in self.plans[name].stages:
            target = self._machines[stage.device]
            if reason := target.missing_here():
                raise DeviceError(
                    f"cannot run `{name}`, whose device `{stage.device}` is compiled for "
                    f"{str(target)!r}: {reason}"
                )
        own = {stage.symbol for stage in self.plans[name].stages}
        stages = [self._link_stage(each) if each in own else 0 for each in self._homes]
        return Linked(self._host.address_of(f"__tvm_ffi_{name}"), stages)

    def _link_stage(self, name: str) -> int | Simulated:
        code = self._codes[self._homes[name]]
        if isinstance(code, MachineCode):
            return code.address_of(f"__tirbridge_stage_{name}")
        assert isinstance(code, SimulatedCode)
        return SimulatedStage(code, name)

    def library(self, signatures: Mapping[str, Signature]) -> bytes:
        parts = []
        for name, code in self._codes.items():
            if not isinstance(code, MachineCode):
                raise CompileError(
                    "a kernel with a stage on gpusim cannot be exported; "
                    f'compile the device `{name}` for "cuda"'
                )
            if reason := code.target._foreign_here():
                raise CompileError(f"a library cannot hold the device `{name}`: {reason}")
            parts.append(code)
        plans = {name: self.plans[name] for name in signatures}
        manifest = write_manifest(self.target._in_full(), signatures, self.targets, plans)
        return self._host.link_with(parts, manifest)
