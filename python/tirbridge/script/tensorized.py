"""`T.tensorized`, by which printed text ties a block to its instruction."""

import ast
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mlir import ir

from tirbridge.dialects import tir
from tirbridge.ir.context import copy_module
from tirbridge.ir.structure import body_of
from tirbridge.script.diagnostics import fail
from tirbridge.script.expressions import describe, literal_of
from tirbridge.script.forms import Form, read_text
from tirbridge.script.program import PrimFunc


@dataclass(eq=False)
class Tensorized(Form):
    name: str
    desc: PrimFunc
    impl: PrimFunc
    windows: list[dict[str, Any]]


def _integers(items: object, count: int) -> list[Any]:
    numbers = [literal_of(item) for item in items] if isinstance(items, tuple | list) else [None]
    if len(numbers) != count or not all(type(n) is int and abs(n) < 2**63 for n in numbers):
        fail('a window has an integer "access", and one for each axis in "axes" and in "offsets"')
    return numbers


def tensorized(name: object, desc: object, impl: object, windows: object) -> Tensorized:
    if not isinstance(desc, PrimFunc) or not isinstance(impl, PrimFunc):
        wrong = impl if isinstance(desc, PrimFunc) else desc
        fail(f"T.tensorized needs two functions of the script, but got {describe(wrong)}")
    parameters = body_of(desc.operation).arguments
    if not isinstance(windows, tuple | list) or len(windows) != len(parameters):
        fail(f"T.tensorized needs a window for each of the {len(parameters)} parameters")
    entries = []
    for window, parameter in zip(windows, parameters):
        if not isinstance(window, Mapping) or window.keys() != {"access", "axes", "offsets"}:
            fail('a window is a dict with "access", "axes" and "offsets"')
        rank = getattr(parameter.type, "rank", 0)
        lists = {
            key: ir.DenseI64ArrayAttr.get(_integers(window[key], rank))
            for key in ("axes", "offsets")
        }
        entries.append({"access": _integers([window["access"]], 1)[0], **lists})
    return Tensorized(read_text(name, "the name of an intrinsic"), desc, impl, entries)


def attach(function: ir.OpView, blocks: Sequence[tuple[ir.OpView, Tensorized]]) -> None:
    """Mark the `blocks`, and copy what they name into the module of `function`."""
    used = dict.fromkeys(each for _, form in blocks for each in (form.desc, form.impl))
    taken, symbols = {function.attributes["sym_name"].value}, {}
    # In the order of their text, which the printer took from the module.
    for source in sorted(used, key=lambda f: getattr(f.operation.location, "start_line", 0)):
        module = copy_module(source.operation.operation.parent, function.context)
        if len(module.body.operations) > 1:
            fail(f"`{source.name}` uses other functions, so it cannot be part of an intrinsic")
        name, copy = source.name, module.body.operations[0]
        while name in taken:
            name += "_"
        taken.add(name)
        copy.attributes["sym_name"] = ir.StringAttr.get(name)
        copy.attributes["sym_visibility"] = ir.StringAttr.get("private")
        copy.operation.clone()
        symbols[source] = ir.FlatSymbolRefAttr.get(name)
    for block, form in blocks:
        fields = {"desc": symbols[form.desc], "impl": symbols[form.impl], "windows": form.windows}
        block.attributes["tir.tensorized"] = tir.to_attribute({"name": form.name, **fields})


def find_parts(body: Sequence[ast.stmt]) -> set[str]:
    """The names that the text passes to `T.tensorized`."""
    calls = (node for top in body for node in ast.walk(top) if isinstance(node, ast.Call))
    return {
        argument.id
        for call in calls
        if getattr(call.func, "attr", None) == "tensorized"
        for argument in (*call.args, *(keyword.value for keyword in call.keywords))
        if isinstance(argument, ast.Name)
    }
