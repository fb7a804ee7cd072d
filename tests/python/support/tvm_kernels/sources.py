"""TVM's installed kernel builders, as they are or with their imports changed. None is copied."""

import ast
import importlib
import sys
from functools import cache
from pathlib import Path
from types import ModuleType, SimpleNamespace

import tvm

import tirbridge as tb
from tirbridge import script

LLM, GENERIC = "tvm.relax.frontend.nn.llm", "tvm.relax.backend.gpu_generic"
CUDA = tvm.target.Target({"kind": "cuda", "arch": "sm_80"})

_S_TIR = SimpleNamespace(Schedule=tb.Schedule)
# What a user would import in place of each name.
_REPLACED = {
    ("tvm.script", "tirx"): script,
    ("tvm", "tirx"): script,
    ("tvm", "s_tir"): _S_TIR,
    ("tvm.tirx", "PrimFunc"): tb.PrimFunc,
}


@cache
def _with_our_imports(name):
    package, path = name.rpartition(".")[0], importlib.import_module(name).__file__
    module = sys.modules["ported_" + name] = ModuleType("ported_" + name)
    module.__file__, names = path, vars(module)
    for node in ast.parse(Path(path).read_text()).body:
        if isinstance(node, ast.ImportFrom):
            source = f"{package}.{node.module}" if node.level else node.module
            home = (_with_our_imports if node.level else importlib.import_module)(source)
            for each in node.names:
                found = _REPLACED.get((source, each.name)) or getattr(home, each.name)
                names[each.asname or each.name] = found
            continue
        exec(compile(ast.Module([node], []), path, "exec"), names)
        if names.get("tvm") is tvm:
            names["tvm"] = SimpleNamespace(s_tir=_S_TIR, target=tvm.target)
    return module


def original(module, builder, *arguments, **options):
    """TVM's own `PrimFunc`."""
    with CUDA:
        return getattr(importlib.import_module(module), builder)(*arguments, **options)


def port(route, module, builder, *arguments, **options):
    if route == "from_tvm":
        return tb.from_tvm(original(module, builder, *arguments, **options))
    with CUDA:
        return getattr(_with_our_imports(module), builder)(*arguments, **options)
