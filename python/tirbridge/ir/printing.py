"""The formats of `tir.print`, in the terms of C's `printf`."""

from mlir import ir

from tirbridge.ir.dtypes import bits_of


def list_fields(op: ir.OpView) -> list[str]:
    """One for each value, with no length."""
    if "formats" in op.attributes:
        return [field.value for field in op.attributes["formats"]]
    unsigned = list(op.attributes.get("unsigned_values") or ())
    return [
        ("%.16g" if bits_of(value.type) == 64 else "%.7g")
        if isinstance(value.type, ir.FloatType)
        else ("%u" if at in unsigned or bits_of(value.type) == 1 else "%d")
        for at, value in enumerate(op.operands)
    ]


def printf_format(op: ir.OpView, length: str = "") -> str:
    """`length` goes in the field of each integer."""
    first, *texts = (text.value.replace("%", "%%") for text in op.attributes["texts"])
    fields = (each[:-1] + length * (each[-1] in "diouxX") + each[-1] for each in list_fields(op))
    return str(first + "".join(field + text for field, text in zip(fields, texts)))
