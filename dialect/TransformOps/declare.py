"""Writes the TableGen of a transform op for each step, from the step's Python declaration.

The package cannot be imported before it is built, so this reads its source.
"""

import ast
import runpy
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path

PACKAGE = Path(__file__).parents[2] / "python/tirbridge"
OPERANDS = runpy.run_path(str(PACKAGE / "schedule/operands.py"))
HANDLE = "TransformHandleTypeInterface"
RULES = {"auto/driver": "auto_schedule", "auto/tensorizing": "auto_tensorize"}


def read(module: str) -> ast.Module:
    return ast.parse((PACKAGE / f"{module}.py").read_text(encoding="utf-8"))


def list_steps() -> Iterator[ast.FunctionDef]:
    homes = []
    for node in ast.walk(read("schedule/methods")):
        match node:
            case ast.Call(ast.Name("_method" | "_query"), [ast.Attribute(ast.Name(file), name)]):
                homes.append((f"schedule/primitives/{file}", name))
    for module, name in [*homes, *RULES.items()]:
        functions = (each for each in read(module).body if isinstance(each, ast.FunctionDef))
        yield next(each for each in functions if each.name == name)


def declare(step: ast.FunctionDef) -> str:
    given, operands, attributes = step.args, [], []
    required = given.args[: len(given.args) - len(given.defaults)]
    for each in filter(None, [*given.args, given.vararg, *given.kwonlyargs]):
        if each.arg in OPERANDS["IMPLIED"]:
            continue
        assert each.annotation
        if kind := OPERANDS["classify"](ast.unparse(each.annotation), each is given.vararg):
            forms = {"one": HANDLE, "optional": f"Optional<{HANDLE}>"}
            operands.append(f"{forms.get(kind, f'Variadic<{HANDLE}>')}:${each.arg}")
        else:
            form = "AnyAttr" if each in required else "OptionalAttr<AnyAttr>"
            attributes.append(f"{form}:${each.arg}")
    summary, _, details = (ast.get_docstring(step) or "").partition("\n\n")
    arguments = ", ".join([*(operands or [f"{HANDLE}:$function"]), *attributes])
    assert step.returns
    results = f"Variadic<{HANDLE}>:$handles" * (ast.unparse(step.returns) != "None")
    return f"""
def Tir_{step.name.title().replace("_", "")}Op : Tir_StepOp<"{step.name}"> {{
  let description = [{{
{textwrap.indent(f"{summary}{chr(10) * 2}{details}".replace("}]", "} ]"), "    ")}
  }}];
  let arguments = (ins {arguments});
  let results = (outs {results});
}}
"""


if __name__ == "__main__":
    path = Path(sys.argv[1])
    text = 'include "TransformOps/StepOp.td"\n' + "".join(map(declare, list_steps()))
    # Most edits of a primitive leave its declaration alone, and then nothing is compiled again.
    if not path.exists() or path.read_text(encoding="utf-8") != text:
        path.write_text(text, encoding="utf-8")
