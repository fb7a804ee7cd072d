"""Writes a figure of matplotlib to a file."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

from tirbridge.errors import Error
from tirbridge.runtime.files import is_file_in_folder, write_atomically


def check_plot(path: str) -> None:
    """Before the measuring, whose time would be wasted."""
    if not path.endswith((".svg", ".png", ".pdf")):
        raise Error(f"the plot {path} must end in .svg, .png or .pdf")
    if not is_file_in_folder(path):
        raise Error(f"cannot write the plot to {path}, which is not a file in a folder")
    if not find_spec("matplotlib"):
        raise Error("a plot needs matplotlib: pip install 'tirbridge[plot]'")


def to_label(text: str, most: int = 80) -> str:
    return "".join(each if each.isprintable() else "?" for each in text[:most])


@contextmanager
def drawing(path: str, width: float, height: float) -> Iterator[Any]:
    # It takes most of a second.
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context({"svg.fonttype": "none", "text.parse_math": False}):
        yield (figure := Figure(figsize=(width, height), layout="constrained"))
        figure.savefig(stream := io.BytesIO(), format=path[-3:])
    write_atomically(path, stream.getvalue())
