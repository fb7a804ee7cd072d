"""What the torch.compile back end made of the graphs that a call runs."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple

# `from tirbridge import *` must not need torch.
if TYPE_CHECKING:
    from tirbridge.bridges.torch.native_call import NativeCall


class Fallback(NamedTuple):
    op: str
    reason: str


def describe_fallbacks(fallbacks: Sequence[Fallback]) -> list[str]:
    return [
        f"{op}{f' ({count} times)' * (count > 1)} runs in torch: {reason}"
        for (op, reason), count in Counter(fallbacks).items()
    ]


class GraphReport:
    def __init__(self, kind: str, calls: Sequence["NativeCall"], fallbacks: list[Fallback]) -> None:
        self.kind, self.calls, self.fallbacks = kind, calls, fallbacks

    def note_run(self) -> None:
        if (reports := _reports.get()) is not None and self not in reports:
            reports.append(self)

    def __str__(self) -> str:
        calls, ops = _count(self.calls, "native call"), _count(self.fallbacks, "op")
        lines = [f"{self.kind} graph: {calls}, and {ops} in torch"]
        lines += [f"  {line}" for line in describe_fallbacks(self.fallbacks)]
        for number, call in enumerate(self.calls, 1):
            lines.append(f"  native call {number}:")
            lines += [f"    {line}".rstrip() for line in call.compiled.explain().splitlines()]
        return "\n".join(lines)


def _count(things: Sequence[object], noun: str) -> str:
    return f"{len(things)} {noun}{'s' * (len(things) != 1)}"


_reports: ContextVar[list[GraphReport] | None] = ContextVar("reports", default=None)


class Explanation:
    """It prints as a list of each graph's kernels, and of the ops that it leaves to torch."""

    def __init__(self, result: Any, graphs: Sequence[GraphReport]) -> None:
        self.result = result
        """What the function returned."""
        self.graphs = graphs

    @property
    def fallbacks(self) -> list[str]:
        """The name of each op that ran in torch, such as `aten.native_dropout.default`."""
        return [fallback.op for graph in self.graphs for fallback in graph.fallbacks]

    @property
    def linalg(self) -> list[str]:
        """The text of each native call, which `Graph.from_linalg` reads."""
        return [call.linalg() for graph in self.graphs for call in graph.calls]

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.graphs)) or "no graph of the tirbridge back end ran"

    __repr__ = __str__


def explain(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Explanation:
    """Call a function or a module that uses `torch.compile`, and report the graphs that ran."""
    reports: list[GraphReport] = []
    token = _reports.set(reports)
    try:
        return Explanation(function(*args, **kwargs), reports)
    finally:
        _reports.reset(token)
