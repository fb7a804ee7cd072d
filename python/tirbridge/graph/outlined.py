"""A graph after fusion: distinct kernels that are not yet scheduled, and the calls of them."""

from typing import NamedTuple

from tirbridge.runtime.programs import ModelProgram


class KernelSource(NamedTuple):
    text: str
    """A module with one public `tir` function, `@kernel`. Equal work gives equal text."""
    constants: tuple[str, ...] = ()
    """The parameters that every call gives a weight, and whose layouts the rules may choose."""


class Outlined(NamedTuple):
    kernels: tuple[KernelSource, ...]
    """Those of both programs."""
    literals: tuple[bytes, ...]
    """The data of the constants that the module holds."""
    setup: ModelProgram
    """It has no inputs. Its weights are the frozen arguments in order, and then the literals.
    Its results are the folded constants."""
    main: ModelProgram
    """Its inputs are the other arguments in order."""
    sources: tuple[int, ...]
    """For each weight of `main`, its place among the weights and then the results of `setup`."""
    donated: dict[int, int]
    """For each result that is computed in place, the input whose memory a call must give it."""
