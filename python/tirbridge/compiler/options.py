"""The choices that `tb.compile` takes beside the target."""

from typing import NamedTuple


class Options(NamedTuple):
    check_bounds: bool = True
    fast_math: bool = False
    debug: bool = False
    profile: bool = False
    remarks: bool = False
    dump_ir: str | None = None
