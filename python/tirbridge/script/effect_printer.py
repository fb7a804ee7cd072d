"""The script's text for atomics, collectives, external calls and printing."""

from collections.abc import Iterator

from mlir import ir
from mlir.dialects import arith

from tirbridge.ir.attributes import case_of, fill_in, window_of
from tirbridge.ir.equality import significant_attributes
from tirbridge.ir.ops import Role, names_with
from tirbridge.ir.printing import printf_format
from tirbridge.ir.structure import constant_of, declared_access, name_of, owner_of
from tirbridge.script.atomics import REDUCERS
from tirbridge.script.expr_printer import (
    SUM,
    ExprPrinter,
    ExprText,
    call_text,
    infix,
    quoted,
    refuse,
    script_type,
)
from tirbridge.script.warps import SHUFFLES, WARP

EFFECTS = (
    *("memref.atomic_rmw", "tir.atomic_cas", "tir.barrier", "tir.print"),
    *names_with(Role.COLLECTIVE, Role.FOREIGN),
)
_OWN_ATTRIBUTES = {
    *("kind", "mode", "width", "reducer", "across", "callee", "access", "is_pure", "texts"),
    *("unsigned_values", "formats"),
}


def _find_reducer(op: ir.OpView, kind: str) -> tuple[str, bool | None]:
    """Its name in the script, and whether it needs unsigned operands."""
    for name, (signed, unsigned, real) in REDUCERS.items():
        if kind in (signed, unsigned, real):
            return name, None if signed == unsigned or kind == real else kind == unsigned
    return ("exchange", None) if kind == "assign" else refuse(op, f"the reducer `{kind}`")


def _plain(text: str) -> ExprText:
    return ExprText(text, "")


class EffectPrinter(ExprPrinter):
    def spell(self, op: ir.OpView, is_unsigned: bool | None = None, wide: bool = False) -> ExprText:
        if name_of(op) in EFFECTS:
            return self.spell_effect(op)
        return super().spell(op, is_unsigned, wide)

    def spell_effect(self, op: ir.OpView) -> ExprText:
        for key in sorted(significant_attributes(op).keys() - _OWN_ATTRIBUTES):
            refuse(op, f"the attribute `{key}`")
        phrase: ExprText = getattr(self, "_" + name_of(op).partition(".")[2])(op)
        return phrase._replace(loads=True)

    def _update(self, op: ir.OpView, name: str, count: int, sign: bool | None = None) -> ExprText:
        buffer, *indices = list(op.operands)[count:]
        element = self.subscript(buffer, indices)
        is_unsigned = element.dtype.startswith("u")
        if sign not in (None, is_unsigned):
            refuse(op, f"an atomic that reads {element.dtype} with the other sign")
        values = [self.loose(value, is_unsigned) for value in list(op.operands)[:count]]
        return call_text(f"T.atomic_{name}", element.dtype, [element, *values])

    def _atomic_rmw(self, op: ir.OpView) -> ExprText:
        name, sign = _find_reducer(op, str(arith.AtomicRMWKind(op.attributes["kind"].value)))
        return self._update(op, name, 1, sign)

    def _atomic_cas(self, op: ir.OpView) -> ExprText:
        return self._update(op, "cas", 2)

    def _barrier(self, op: ir.OpView) -> ExprText:
        return _plain('T.tvm_storage_sync("shared")')

    def _warp_shuffle(self, op: ir.OpView) -> ExprText:
        ending = {mode: end for end, mode in SHUFFLES.items()}[case_of(op.attributes["mode"])]
        parts = [self.typed(op.operands[0]), self.loose(op.operands[1], False)]
        parts += (
            [_plain(f"width={width}")] if (width := op.attributes["width"].value) != WARP else []
        )
        return call_text(f"T.warp_shuffle{ending}", parts[0].dtype, parts)

    def _warp_ballot(self, op: ir.OpView) -> ExprText:
        return call_text("T.warp_ballot", "uint32", [self.loose(op.operands[0])])

    def _all_reduce(self, op: ir.OpView) -> ExprText:
        name, sign = _find_reducer(op, op.attributes["reducer"].value)
        value = self.typed(op.operands[0], sign)
        tags = [_plain(quoted(tag.value)) for tag in op.attributes["across"]]
        return call_text("T.all_reduce", value.dtype, [value, *tags], quoted(name))

    def _print(self, op: ir.OpView) -> ExprText:
        if "formats" in op.attributes:
            unsigned = list(op.attributes.get("unsigned_values") or ())
            values = [self.typed(value, at in unsigned) for at, value in enumerate(op.operands)]
            return call_text("T.cuda.printf", "", values, quoted(printf_format(op)))
        texts = [_plain(quoted(text.value)) for text in op.attributes["texts"]]
        unsigned, parts = list(op.attributes.get("unsigned_values") or ()), texts[:1]
        for at, value in enumerate(op.operands):
            parts += [self.typed(value, at in unsigned), texts[at + 1]]
        parts = [part for part in parts if part.text != '""']
        return call_text("T.print", "", [*parts, _plain('sep=""'), _plain('end=""')])

    def _region(self, op: ir.OpView, buffer: ir.Value) -> str:
        if buffer in self.names:
            return self.names[buffer].text
        view = owner_of(buffer)
        if name_of(view) != "memref.subview" or view.operands[0] not in self.names:
            refuse(op, "a buffer that is computed")
        offsets, sizes, steps = window_of(view)
        if set(steps) != {1} or len(sizes) != buffer.type.rank:
            refuse(op, "a subview that has steps or drops axes")
        dynamic = (self.loose(value, wide=True) for value in list(view.operands)[1:])
        starts, lengths = (
            [_plain(str(each)) if isinstance(each, int) else each for each in fill_in(own, dynamic)]
            for own in (offsets, sizes)
        )
        spans = (f"{a.text}:{infix(a, '+', n, SUM, a.dtype).text}" for a, n in zip(starts, lengths))
        return f"{self.names[view.operands[0]].text}[{', '.join(spans)}]"

    def _foreign_operands(self, op: ir.OpView) -> Iterator[ExprText]:
        modes = declared_access(op)
        for at, value in enumerate(op.operands):
            if at in modes:
                offset = op.operands[at + 1]
                shift = f", offset={self.loose(offset, wide=True).text}" * (
                    constant_of(offset) != 0
                )
                yield _plain(f"T.access_ptr({self._region(op, value)}, {quoted(modes[at])}{shift})")
            elif at - 1 not in modes:
                yield self.typed(value)
        yield from [_plain("pure=True")] if "is_pure" in op.attributes else ()

    def _call_extern(self, op: ir.OpView) -> ExprText:
        dtype = script_type(op, op.result.type) if op.results else "void"
        texts = quoted(dtype), quoted(op.attributes["callee"].value)
        return call_text("T." + name_of(op)[4:], dtype, list(self._foreign_operands(op)), *texts)

    _inline_ptx = _call_extern
