"""The ways out of a program: C functions, PTX and printing."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tirbridge.ir.dtypes import INTEGERS, bits_of, split_lanes
from tirbridge.script.buffers import Address, Buffer, Region
from tirbridge.script.conversions import convert, read_value_type
from tirbridge.script.diagnostics import fail
from tirbridge.script.effects import Command, effect
from tirbridge.script.expressions import (
    INDEX,
    Readable,
    Value,
    describe,
    fits,
    is_unsigned,
    read_operand,
    settle,
    type_of,
)
from tirbridge.script.forms import read_text
from tirbridge.script.pointers import address_of, pass_address
from tirbridge.script.vectors import pick

_POINTERS = (Address, Buffer, Region)
_PRINTF_FIELD = re.compile(r"(%[-+ #0-9.*]*)([hlz]*[a-zA-Z%])")


def to_scalar(value: object) -> Value:
    """As in C, an integer literal is an `int32` if it fits one."""
    number = read_operand(value)
    dtype = getattr(number, "dtype", None) or type_of(number)
    if dtype == INDEX:
        dtype = "int32" if isinstance(number, int) and fits(number, "int32") else "int64"
    return convert(number, settle(dtype))


def _call_foreign(
    op: str, dtype: object, callee: object, arguments: Sequence[object], is_pure: bool
) -> Value | Command:
    operands, access = list[Value](), []
    for argument in arguments:
        if isinstance(argument, _POINTERS):
            address = address_of(argument)
            operands += pass_address(address)
            access.append(address.access or "rw")
            continue
        value = to_scalar(argument)
        # C passes these as an `int`, by their own sign.
        is_short = value.dtype in INTEGERS and bits_of(value.dtype) < 32 and op.endswith("extern")
        operands.append(convert(value, "int32") if is_short or value.dtype == "bool" else value)
    attributes: dict[str, Any] = {"callee": read_text(callee, "the callee"), "access": access}
    attributes |= {"is_pure": True} if is_pure else {}
    if dtype in ("void", "", None):
        return Command(op, tuple(operands), attributes)
    element, lanes = split_lanes(read_value_type(dtype))
    if element == INDEX:
        fail("a result needs a type of a known width, such as int64")
    if is_pure and set(access) <= {"r"}:
        return Value(element, op, tuple(operands), attributes, loads=True, lanes=lanes)
    return effect(element, op, *operands, lanes=lanes, **attributes)


def call_extern(*arguments: object, dtype: object = ..., pure: bool = False) -> Value | Command:
    """The result's type, the name and the operands. Old TVM scripts give the type by keyword."""
    given = arguments if dtype is ... else (dtype, *arguments)
    if len(given) < 2:
        fail('an external call needs the type of its result, or "void", and a function\'s name')
    return _call_foreign("tir.call_extern", given[0], given[1], given[2:], pure)


def call_pure_extern(*arguments: object, dtype: object = ...) -> Value | Command:
    """As in TVM, it writes nothing, unless a pointer says that it does."""
    given = (address_of(each) if isinstance(each, _POINTERS) else each for each in arguments)
    read = (x.allowing(x.access or "r") if isinstance(x, Address) else x for x in given)
    return call_extern(*read, dtype=dtype, pure=True)


def inline_ptx(dtype: object, text: object, *operands: object, pure: bool = False) -> object:
    return _call_foreign("tir.inline_ptx", dtype, text, operands, pure)


@dataclass(frozen=True)
class Text:
    """An f-string that holds values of the kernel."""

    parts: tuple[Any, ...]


def _spell_out(item: object) -> Iterator[Any]:
    item = item.read() if isinstance(item, Readable) else item
    if isinstance(item, Text):
        yield from (part for each in item.parts for part in _spell_out(each))
    elif isinstance(item, Value) and item.lanes:
        for lane in range(item.lanes):
            yield from (", " if lane else "[", pick(item, lane))
        yield "]"
    elif isinstance(item, Value):
        yield to_scalar(item)
    elif isinstance(item, str | int | float):
        yield read_text(str(item), "what is printed")
    else:
        fail(f"T.print takes text and numbers, but got {describe(item)}; print its elements")


def _print(text: Text, formats: Sequence[str] = ()) -> Command:
    texts, values = [""], list[Value]()
    for part in _spell_out(text):
        if isinstance(part, str):
            texts[-1] += part
        else:
            values.append(part)
            texts.append("")
    attributes: dict[str, Any] = {"texts": texts}
    attributes |= {"formats": list(formats)} if formats else {}
    if unsigned := tuple(at for at, value in enumerate(values) if is_unsigned(value.dtype)):
        attributes["unsigned_values"] = unsigned
    return Command("tir.print", tuple(values), attributes)


def print_values(*items: object, sep: object = " ", end: object = "\n") -> Command:
    spaced = [each for item in items for each in (read_text(sep, "`sep`"), item)][1:]
    return _print(Text((*spaced, read_text(end, "`end`"))))


def _fit_to_field(flags: str, letters: str, item: object) -> Value:
    value, letter = to_scalar(item), letters[-1]
    is_fit = letter in ("eEfgG" if "float" in value.dtype else "cdiouxX")
    if value.lanes or "*" in flags or not is_fit:
        fail(f"`{flags}{letters}` cannot print {describe(value)}")
    if letter in "eEfgG":
        return value
    # An integer keeps all its bits, and the letter says whether they have a sign.
    return convert(value, "u" * (letter not in "di") + f"int{max(bits_of(value.dtype), 32)}")


def printf(template: object, *values: object) -> Command:
    first, *pieces = _PRINTF_FIELD.split(read_text(template, "the format"))
    if (count := sum(letters != "%" for letters in pieces[1::3])) != len(values):
        fail(f"the format has {count} fields, but {len(values)} values follow it")
    parts, formats, waiting = [first], [], iter(values)
    for flags, letters, text in zip(*[iter(pieces)] * 3):
        item = "%" if letters == "%" else next(waiting)
        if isinstance(item, str) and letters in "%s" and "*" not in flags and len(flags) < 10:
            parts += [f"{flags}s" % item, text]
            continue
        parts += [_fit_to_field(flags, letters, item), text]
        formats.append(flags + letters[-1])
    return _print(Text(tuple(parts)), formats)


FOREIGN: dict[str, Callable[..., Any]] = {
    "call_extern": call_extern,
    "call_pure_extern": call_pure_extern,
    "inline_ptx": inline_ptx,
    "has_ptx": lambda: Value("bool", "tir.has_ptx"),
    "print": print_values,
}
