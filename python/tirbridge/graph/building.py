"""Schedules and compiles one kernel of a graph, in the calling process or in a worker."""

import marshal
import pickle
from typing import NamedTuple

from tirbridge.compiler.options import Options
from tirbridge.compiler.stages import CompiledStage, compile_stage
from tirbridge.graph.outlined import KernelSource
from tirbridge.ir.context import parse_text
from tirbridge.script.program import Module, PrimFunc
from tirbridge.target.target import Target


class KernelJob(NamedTuple):
    source: KernelSource
    target: Target
    options: Options
    is_scheduled: bool = True


class BuiltKernel(NamedTuple):
    stage: CompiledStage
    notes: list[str]
    """What the rules and the lowering warn of."""
    failure: str = ""
    """Why it runs unscheduled, though it was meant to be scheduled."""
    profiled: bytes = b""
    """For a profile, its pickled `Probe`."""

    def save(self) -> list[bytes]:
        return [self.stage.save(), marshal.dumps(self[1:])]

    @classmethod
    def restore(cls, parts: list[bytes]) -> "BuiltKernel":
        return cls(CompiledStage.restore(parts[0]), *marshal.loads(parts[1]))


def _compile(function: PrimFunc, job: KernelJob, notes: list[str]) -> BuiltKernel:
    profiled = b""
    if job.options.profile:
        from tirbridge.compiler.profiling.stages import Probe

        profiled, function = pickle.dumps(probe := Probe(function, True)), probe.instrument()
    stage = compile_stage(function, job.target, job.options)
    return BuiltKernel(stage, [*notes, *stage.notes], "", profiled)


class KernelBuilder:
    def __init__(self) -> None:
        # Importing the rules takes many times as long as a hit in the cache.
        from tirbridge.auto.rules import apply_rules

        self._apply_rules = apply_rules

    def wake(self) -> None:
        """A worker answers this once it has started."""

    def build(self, job: KernelJob) -> BuiltKernel:
        from tirbridge.auto.choices import Choices
        from tirbridge.auto.hints import read_hints

        (source, target, _, is_scheduled), failure = job, ""
        functions = Module._split(parse_text(source.text, None, is_ours=True), None)
        if is_scheduled:
            try:
                hints, notes = read_hints(functions, None, source.constants), list[str]()
                sch = self._apply_rules(functions, target, Choices(), hints, notes)
                return _compile(sch.func, job, notes)
            except MemoryError:
                raise
            except Exception as error:
                # A slow kernel is better than no model. If the kernel itself is at fault, the
                # second attempt says so.
                cause = str(error).partition("\n")[0]
                failure = f"{type(error).__name__}: {cause:.200}"
        return _compile(functions["main"], job, [])._replace(failure=failure)
