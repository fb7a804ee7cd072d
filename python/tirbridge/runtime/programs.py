"""A model as plain data: its buffers, and the calls of kernels on them."""

from typing import NamedTuple

from tirbridge.runtime.calls import Size


class ModelBuffer(NamedTuple):
    """Dense, row-major memory. Its shape is in terms of the program's symbolic sizes."""

    name: str
    dtype: str
    shape: tuple[Size, ...]


class ShapedBuffer(NamedTuple):
    """All of the buffer with this number, under a shape that has as many elements."""

    buffer: int
    shape: tuple[Size, ...]


class KernelCall(NamedTuple):
    kernel: int
    arguments: tuple[ShapedBuffer | Size, ...]
    """One for each parameter of the kernel."""
    writes: tuple[int, ...]
    """The buffers that it writes. It may read them too."""
    label: str
    """The ops that it computes, for people."""


class SizeCheck(NamedTuple):
    """A call is refused with `message` if `size` is negative."""

    size: Size
    message: str


class ModelProgram(NamedTuple):
    """A buffer that is no input, weight or result lives in the arena."""

    buffers: tuple[ModelBuffer, ...]
    inputs: tuple[int | str, ...]
    """A buffer, or the name of a size that the caller passes as an integer. Every other symbolic
    size is a whole dimension of some input."""
    weights: tuple[int, ...]
    """Buffers that are bound once, and never written."""
    results: tuple[ShapedBuffer, ...]
    """Each has a buffer of its own, which the calls write."""
    calls: tuple[KernelCall, ...]
    checks: tuple[SizeCheck, ...] = ()
