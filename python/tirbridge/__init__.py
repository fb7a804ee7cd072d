"""A tensor-program compiler on MLIR whose schedules never change the result."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tirbridge.errors import BoundsError as BoundsError
from tirbridge.errors import CompileError as CompileError
from tirbridge.errors import DeviceError as DeviceError
from tirbridge.errors import Error as Error
from tirbridge.errors import LayoutError as LayoutError
from tirbridge.errors import ScheduleError as ScheduleError
from tirbridge.errors import ScriptError as ScriptError
from tirbridge.errors import SimulationError as SimulationError
from tirbridge.runtime import shutdown as _shutdown  # noqa: F401 - it guards every daemon thread

if TYPE_CHECKING:
    from tirbridge.auto.driver import auto_schedule as auto_schedule
    from tirbridge.auto.tensorizing import auto_tensorize as auto_tensorize
    from tirbridge.bridges.graph import Graph as Graph
    from tirbridge.bridges.linalg import from_linalg as from_linalg
    from tirbridge.bridges.torch.custom_op import torch_op as torch_op
    from tirbridge.bridges.torch.explanation import explain as explain
    from tirbridge.bridges.tvm.exporter import to_tvm as to_tvm
    from tirbridge.bridges.tvm.importer import from_tvm as from_tvm
    from tirbridge.compiler.driver import compile as compile
    from tirbridge.compiler.profiling.report import Profile as Profile
    from tirbridge.compiler.remarks import remarks as remarks
    from tirbridge.dialects.tir import register as register
    from tirbridge.kernel import Kernel as Kernel
    from tirbridge.kernel import load as load
    from tirbridge.layout.index_map import IndexMap as IndexMap
    from tirbridge.runtime.devices import Device as Device
    from tirbridge.runtime.gpus import synchronize as synchronize
    from tirbridge.runtime.model import Model as Model
    from tirbridge.runtime.threads import get_num_threads as get_num_threads
    from tirbridge.runtime.threads import set_num_threads as set_num_threads
    from tirbridge.schedule.intrinsic import TensorIntrin as TensorIntrin
    from tirbridge.schedule.schedule import Schedule as Schedule
    from tirbridge.schedule.trace import Trace as Trace
    from tirbridge.script.program import Module as Module
    from tirbridge.script.program import PrimFunc as PrimFunc
    from tirbridge.script.program import parse as parse
    from tirbridge.script.program import structural_equal as structural_equal
    from tirbridge.simulate.reference import interpret as interpret
    from tirbridge.target.target import Target as Target
    from tirbridge.target.virtual_device import VirtualDevice as VirtualDevice
    from tirbridge.tensorize.mapping import TensorizeInfo as TensorizeInfo
    from tirbridge.tensorize.mapping import get_tensorize_loop_mapping as get_tensorize_loop_mapping
    from tirbridge.tuning.tuner import tune as tune

# Imported on first use, so that running a kernel does not load MLIR.
_HOMES = {
    "Device": "runtime.devices",
    "Graph": "bridges.graph",
    "IndexMap": "layout.index_map",
    "Kernel": "kernel",
    "Model": "runtime.model",
    "Module": "script.program",
    "PrimFunc": "script.program",
    "Profile": "compiler.profiling.report",
    "Schedule": "schedule.schedule",
    "Target": "target.target",
    "TensorIntrin": "schedule.intrinsic",
    "TensorizeInfo": "tensorize.mapping",
    "Trace": "schedule.trace",
    "auto_schedule": "auto.driver",
    "auto_tensorize": "auto.tensorizing",
    "VirtualDevice": "target.virtual_device",
    "compile": "compiler.driver",
    "explain": "bridges.torch.explanation",
    "from_linalg": "bridges.linalg",
    "from_tvm": "bridges.tvm.importer",
    "get_num_threads": "runtime.threads",
    "get_tensorize_loop_mapping": "tensorize.mapping",
    "interpret": "simulate.reference",
    "load": "kernel",
    "parse": "script.program",
    "register": "dialects.tir",
    "remarks": "compiler.remarks",
    "set_num_threads": "runtime.threads",
    "structural_equal": "script.program",
    "synchronize": "runtime.gpus",
    "to_tvm": "bridges.tvm.exporter",
    "torch_op": "bridges.torch.custom_op",
    "tune": "tuning.tuner",
}

# A type checker would take a list that it cannot read for an empty one.
if not TYPE_CHECKING:
    __all__ = sorted([*_HOMES, *(name for name in globals() if name.endswith("Error"))])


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
    return list(globals()["__all__"])
