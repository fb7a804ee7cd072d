"""CuTe's layouts as NumPy tables, evaluated by its own C++ headers."""

import subprocess
import tempfile
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

import numpy as np

_HEADERS = {
    "nvidia-cutlass": "cutlass_library/source/include",
    "nvidia-cuda-cccl": "nvidia/cu13/include/cccl",
    "nvidia-cuda-crt": "nvidia/cu13/include",
    "nvidia-cuda-runtime": "nvidia/cu13/include",
}


@cache
def _tables():
    folders = [f"-I{distribution(name).locate_file(path)}" for name, path in _HEADERS.items()]
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(__file__).with_name("cute_tables.cpp"), Path(folder, "tables")
        subprocess.run(["c++", "-std=c++17", "-w", *folders, source, "-o", program], check=True)
        lines = subprocess.run([program], check=True, capture_output=True, text=True).stdout
    tables = {}
    # CuTe also prints that a descriptor made on the host has no address in shared memory.
    for name, _, numbers in (line.partition(": ") for line in lines.splitlines()):
        if name != "ERROR":
            rows, columns, *values = map(int, numbers.split())
            tables[name] = np.reshape(values, (rows, columns))
    return tables


def _coordinates(name, rows):
    """CuTe numbers the elements of an operand by columns."""
    return np.divmod(_tables()[name], rows)[::-1]


def mma_fragment(operand, inputs="f16", sums="f32"):
    """Two tables by [lane, element] for m16n8k16: (m, k) of "a", (n, k) of "b", (m, n) of "c"."""
    return _coordinates(f"mma {inputs} {sums} {operand}", 8 if operand == "b" else 16)


def ldmatrix(tiles, transposed):
    """Two tables by [lane, element]: the lane that gave its row's address, and its column."""
    name = f"ldmatrix{'.trans' * transposed} {tiles}"
    source, destination = (
        _tables()[f"{name} {side}"][:, ::16] for side in ("source", "destination")
    )
    # With fewer than four tiles, the later lanes repeat the addresses of the first.
    places = {bit: place for place, bit in np.ndenumerate(source[: 8 * tiles])}
    return tuple(np.vectorize(places.__getitem__)(destination))


def wgmma_a(width):
    """The (m, k) of each [thread, element] of an A in registers, with elements of these bytes."""
    return _coordinates(f"wgmma a {width}", 64)


def wgmma_c(n):
    """The (m, n) of each [thread, element] of the accumulators."""
    return _coordinates(f"wgmma c {n}", 64)


def shared_layout(major, swizzle, width):
    """The byte offset of each [m or n, k] of a tile of 128 by 256 bytes of K.

    The major is "K" or "MN", and the swizzle 0, 32, 64 or 128 bytes. The tile is a row of boxes as
    TMA writes them: each is one swizzle wide (16 bytes with none) along the major side, and
    whole along the other.
    """
    return _tables()[f"shared {major} {swizzle} {width}"]


def descriptor(major, swizzle, width):
    """The leading offset, stride offset and swizzle code for all 128 rows of that tile."""
    return tuple(_tables()[f"descriptor {major} {swizzle} {width}"][0].tolist())


def address_steps(major, swizzle, width):
    """The address field for each [64 of m or n, 32 bytes of k] of that tile."""
    return _tables()[f"steps {major} {swizzle} {width}"]
