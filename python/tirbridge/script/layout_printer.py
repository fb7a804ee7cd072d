"""The script's text for the attributes that say how a buffer is laid out."""

import re
from collections.abc import Iterator, Mapping

from mlir import ir

from tirbridge.dialects import tir
from tirbridge.script.expr_printer import annotation, spell_device

_LETTERS = "ijklmn"


def _lambda(attribute: ir.Attribute) -> str:
    """Affine expressions have Python's precedences."""
    parts = tir.parameters_of(attribute)
    if "separators" not in parts or "ceildiv" in str(parts["map"]):
        return annotation(attribute)
    rank = parts["map"].value.n_dims
    names = _LETTERS[:rank] if rank <= len(_LETTERS) else [f"i{axis}" for axis in range(rank)]
    results = []
    for result in parts["map"].value.results:
        text = re.sub(r"\bd(\d+)", lambda found: names[int(found[1])], str(result))
        results.append(text.replace("floordiv", "//").replace("mod", "%"))
    for position in reversed(parts["separators"]):
        results.insert(position, "T.AXIS_SEPARATOR")
    heading = f"lambda {', '.join(names)}".rstrip()
    return f"{heading}: ({', '.join(results)}{',' * (len(results) == 1)})"


def _record(record: ir.DictAttr) -> str:
    pad = f', "pad_value": {annotation(record["pad_value"])}' if "pad_value" in record else ""
    return f'{{"map": {_lambda(record["map"])}, "shape": {list(record["shape"])}{pad}}}'


def layout_options(attributes: Mapping[str, ir.Attribute]) -> Iterator[str]:
    """The keyword arguments of `T.Buffer` that give these attributes."""
    if "tir.device" in attributes:
        yield f"device={spell_device(attributes['tir.device'])}"
    if "tir.separators" in attributes:
        yield f"axis_separators={list(attributes['tir.separators'])}"
    if "tir.layout" in attributes:
        yield f"index_map={_lambda(attributes['tir.layout'])}"
    if "tir.packed" in attributes:
        yield f"packed=[{', '.join(map(_record, attributes['tir.packed']))}]"
