"""Takes the steps that the ops `transform.tir.*` ask for. As a program, it serves `tir-opt`."""

import inspect
import os
import signal
import struct
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from mlir import ir

from tirbridge.auto.driver import auto_schedule
from tirbridge.dialects import tir
from tirbridge.errors import Error, ScheduleError
from tirbridge.ir.context import copy_module, create_context, to_bytecode
from tirbridge.ir.locations import Quotation, recording_quotes
from tirbridge.ir.structure import name_of, ops_in
from tirbridge.schedule import operands
from tirbridge.schedule.handles import Block, Handle, Loop
from tirbridge.schedule.methods import SIGNATURES
from tirbridge.schedule.nests import UPSTREAM_LOOPS
from tirbridge.schedule.schedule import Schedule
from tirbridge.schedule.step import ID, forget_ids
from tirbridge.schedule.trace import TraceStep
from tirbridge.schedule.transform_text import from_argument, kind_of
from tirbridge.script.program import Module, PrimFunc
from tirbridge.target.target import Target

Results = list[list[int]]
"""The ids of the ops in each result."""

_LENGTH = struct.Struct("=Q")
_CONVERT_FIRST = "steps do not see into linalg ops; run `--convert-linalg-to-tir` first"


class _Payload(Schedule):
    """The ids on its ops are those by which the interpreter knows them."""

    _keeps_ids = True

    def take_handle(self, number: int) -> Handle:
        name = self._function_name()
        with self._look(name, "take this handle") as step:
            ops = (op for op in ops_in(step.function) if ID in op.attributes)
            op = next((op for op in ops if op.attributes[ID].value == number), None)
            kind = "func.func" if not number else name_of(op) if op else "arithmetic"
        if kind in UPSTREAM_LOOPS and self.infer_blocks():
            return self.take_handle(number)
        if kind not in ("tir.for", "tir.block", "func.func"):
            reason = f"a step takes loops, blocks and functions, not `{kind}`"
            if kind in UPSTREAM_LOOPS:
                reason = f"this `{kind}` cannot become a `tir` loop, since it is unsigned, "
                reason += "lies in a block or a GPU kernel, or carries more than numbers"
            raise ScheduleError(reason)
        self._enrol(handle := (Loop if kind == "tir.for" else Block)(name, number))
        return handle


def _bind(signature: inspect.Signature, given: list[list[Handle]]) -> Iterator[dict[str, Any]]:
    """The handles of each call. A step that takes one op is applied to each op of a handle."""
    whole: dict[str, Any] = {}
    each: dict[str, list[Any]] = {}
    left = list(given)
    for name, parameter in signature.parameters.items():
        if not left or (kind := kind_of(parameter)) is None:
            continue
        annotation = str(parameter.annotation).replace("tirbridge.schedule.handles.", "")
        if kind in (operands.ONE, operands.OPTIONAL):
            # `compute_at` takes the function by its name.
            each[name] = ["root" if not x._id and name == "loop" else x for x in left.pop(0)]
            continue
        flat = [handle for group in left for handle in group]
        is_single = annotation.startswith("Loop |") and list(map(type, flat)) == [Loop]
        whole[name] = left if kind == operands.GROUPS else flat[0] if is_single else flat
        left = []
    if len(counts := {len(handles) for handles in each.values()} - {1}) > 1:
        raise ScheduleError(f"its handles hold different numbers of ops: {sorted(counts)}")
    for at in range(max(counts, default=1)):
        yield whole | {name: handles[at % len(handles)] for name, handles in each.items()}


def _find_step(sch: Schedule, name: str) -> tuple[inspect.Signature, Callable[[Any], Any]]:
    if name in SIGNATURES:

        def call(arguments: dict[str, Any]) -> Any:
            positional, keywords = TraceStep(name, arguments, None).call(lambda value: value)
            return getattr(sch, name)(*positional, **keywords)

        return SIGNATURES[name], call
    # Most schedules do without the rules, which are slow to import.
    from tirbridge.auto.tensorizing import auto_tensorize

    return inspect.signature(auto_tensorize), lambda arguments: auto_tensorize(sch, **arguments)


def _take_step(
    function: PrimFunc, name: str, arguments: dict[str, Any], ids: Results, count: int
) -> tuple[ir.Module, Results]:
    if not all(ids):
        raise ScheduleError(f"cannot {name}: its handles belong to different functions")
    sch, results = _Payload(function), [list[int]() for _ in range(count)]
    signature, call = _find_step(sch, name)
    takes_handles = any(map(kind_of, signature.parameters.values()))
    given = [list(map(sch.take_handle, group)) for group in ids if takes_handles]
    for handles in _bind(signature, given):
        made = call(arguments | handles)
        made = made if isinstance(made, list) else [made] * (made is not None)
        if count > 1 and count != len(made):
            raise ScheduleError(f"`{name}` gives {len(made)} handles here, not {count}")
        for at, handle in enumerate(made if count else ()):
            results[at % count].append(handle._id)
    return sch._drafts[function.name].copy_module(), results


def _apply_rules(
    function: PrimFunc, arguments: dict[str, Any], count: int
) -> tuple[ir.Module, Results]:
    if count > 1:
        raise ScheduleError(f"`auto_schedule` gives 1 handle, not {count}")
    if isinstance(sizes := arguments.get("sizes"), dict):
        arguments["sizes"] = {k: tuple(v) if isinstance(v, list) else v for k, v in sizes.items()}
    forget_ids(function.operation)
    sch = auto_schedule(Module({function.name: function}), **arguments)
    return copy_module(sch.func._module.operation), [[0]] * count


def _describe_refusal(message: str, quotes: list[Quotation]) -> dict[str, Any]:
    """The lines that it quotes become notes, which MLIR shows in its own way."""
    marks = []
    for text, places in quotes:
        if text and text in message:
            message = message.replace(text, "")
            marks += [ir.Location.name(note, ir.Location.file(*at)).attr for at, note in places]
    return {"refusal": message, "marks": marks}


def _work_out(module: ir.Module) -> tuple[ir.Module | None, Mapping[str, Any]]:
    name, attributes, ids, count = module.operation.attributes["tir.request"]
    del module.operation.attributes["tir.request"]
    has_linalg = any(name_of(op).startswith("linalg.") for op in ops_in(module.operation))
    if has_linalg and name.value.startswith("auto_"):
        warnings.warn(_CONVERT_FIRST, stacklevel=1)
    with recording_quotes() as quotes:
        try:
            arguments = {
                each.name: from_argument(each.name, each.attr)
                for each in attributes
                if "." not in each.name
            }
            function, fields = PrimFunc._own(module), {}
            if name.value == "auto_schedule":
                revised, results = _apply_rules(function, arguments, count.value)
                if (target := Target(arguments.get("target", "cpu"))).kind == "cpu":
                    fields["vector_bits"] = target.vector_bits
            else:
                numbers = tir.from_attribute(ids)
                revised, results = _take_step(function, name.value, arguments, numbers, count.value)
        except (Error, TypeError) as error:
            message = str(error) + f"\n{_CONVERT_FIRST}" * has_linalg
            with module.context:
                return None, _describe_refusal(message, quotes)
    return revised, {"results": results, **fields}


def answer(request: bytes) -> bytes:
    """Both are the bytecode of a module. `TransformOps/Revision.cpp` is the other side."""
    module = ir.Module.parse(request, create_context())
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        try:
            revised, fields = _work_out(module)
        except Exception as error:
            revised, fields = None, {"fault": f"the step failed: {error!r}"}
    revised = revised or ir.Module.create(ir.Location.unknown(module.context))
    with revised.context, ir.Location.unknown():
        notes = [str(each.message) for each in caught or ()]
        revised.operation.attributes["tir.answer"] = tir.to_attribute({**fields, "warnings": notes})
    return to_bytecode(revised.operation)


def serve() -> None:
    """Standard input is a socket, on which each message follows its length."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    with os.fdopen(os.dup(sys.stdin.fileno()), "wb") as answers:
        while header := sys.stdin.buffer.read(_LENGTH.size):
            reply = answer(sys.stdin.buffer.read(*_LENGTH.unpack(header)))
            answers.write(_LENGTH.pack(len(reply)) + reply)
            answers.flush()


if __name__ == "__main__":
    serve()
