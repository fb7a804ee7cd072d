"""A tensor-program compiler on MLIR whose schedules never change the result."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tirbridge.errors import (
    BoundsError,
    CompileError,
    DeviceError,
    Error,
    LayoutError,
    ScheduleError,
    ScriptError,
    SimulationError,
)
from tirbridge.runtime import shutdown as _shutdown  # noqa: F401 - it guards every daemon thread

if TYPE_CHECKING:
    from tirbridge.auto.rules import auto_schedule
    from tirbridge.bridges.linalg import from_linalg
    from tirbridge.bridges.tvm.exporter import to_tvm
    from tirbridge.bridges.tvm.importer import from_tvm
    from tirbridge.compiler.driver import compile
    from tirbridge.dialects.tir import register
    from tirbridge.kernel import Kernel, load
    from tirbridge.layout.index_map import IndexMap
    from tirbridge.runtime.devices import Device
    from tirbridge.runtime.gpus import synchronize
    from tirbridge.runtime.threads import get_num_threads, set_num_threads
    from tirbridge.schedule.intrinsic import TensorIntrin
    from tirbridge.schedule.schedule import Schedule
    from tirbridge.schedule.trace import Trace
    from tirbridge.script.program import Module, PrimFunc, parse, structural_equal
    from tirbridge.simulate.interpreter import interpret
    from tirbridge.target.target import Target
    from tirbridge.target.virtual_device import VirtualDevice
    from tirbridge.tensorize.auto import auto_tensorize
    from tirbridge.tensorize.mapping import TensorizeInfo, get_tensorize_loop_mapping
    from tirbridge.tuning.tuner import tune

__all__ = [
    "BoundsError",
    "CompileError",
    "Device",
    "DeviceError",
    "Error",
    "IndexMap",
    "Kernel",
    "LayoutError",
    "Module",
    "PrimFunc",
    "Schedule",
    "ScheduleError",
    "ScriptError",
    "SimulationError",
    "Target",
    "TensorIntrin",
    "TensorizeInfo",
    "Trace",
    "VirtualDevice",
    "auto_schedule",
    "auto_tensorize",
    "compile",
    "from_linalg",
    "from_tvm",
    "get_num_threads",
    "get_tensorize_loop_mapping",
    "interpret",
    "load",
    "parse",
    "register",
    "set_num_threads",
    "structural_equal",
    "synchronize",
    "to_tvm",
    "tune",
]

# Imported on first use, so that running a kernel does not load MLIR.
_HOMES = {
    "Device": "runtime.devices",
    "IndexMap": "layout.index_map",
    "Kernel": "kernel",
    "Module": "script.program",
    "PrimFunc": "script.program",
    "Schedule": "schedule.schedule",
    "Target": "target.target",
    "TensorIntrin": "schedule.intrinsic",
    "TensorizeInfo": "tensorize.mapping",
    "Trace": "schedule.trace",
    "auto_schedule": "auto.rules",
    "auto_tensorize": "tensorize.auto",
    "VirtualDevice": "target.virtual_device",
    "compile": "compiler.driver",
    "from_linalg": "bridges.linalg",
    "from_tvm": "bridges.tvm.importer",
    "get_num_threads": "runtime.threads",
    "get_tensorize_loop_mapping": "tensorize.mapping",
    "interpret": "simulate.interpreter",
    "load": "kernel",
    "parse": "script.program",
    "register": "dialects.tir",
    "set_num_threads": "runtime.threads",
    "structural_equal": "script.program",
    "synchronize": "runtime.gpus",
    "to_tvm": "bridges.tvm.exporter",
    "tune": "tuning.tuner",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name == "script":
        return import_module(f"{__name__}.script")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
