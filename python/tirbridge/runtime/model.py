"""Compiled models. Loading and calling one imports only `runtime`, and so no MLIR."""

import json
import operator
import os
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from tirbridge.runtime.arena import describe_arena
from tirbridge.runtime.arrays import Array, evaluate, view_as_numpy
from tirbridge.runtime.calls import describe
from tirbridge.runtime.model_calls import Runner, Weights
from tirbridge.runtime.nesting import Interface, Slot, from_json, list_slots, to_json
from tirbridge.runtime.pickles import dump_parts, load_parts
from tirbridge.runtime.programs import ModelProgram
from tirbridge.runtime.slabs import Slab
from tirbridge.runtime.stages import StageCode
from tirbridge.runtime.tables import find_sources

_EXAMPLE_SIZE = 64


def _read_weights(program: ModelProgram, given: Sequence[Any]) -> Weights:
    if len(given) != len(program.weights):
        raise TypeError(f"the model has {len(program.weights)} weights, but got {len(given)}")
    arrays = []
    for value, buffer in zip(given, (program.buffers[at] for at in program.weights)):
        array = np.asarray(value) if isinstance(value, np.generic) else value
        if not hasattr(array, "__dlpack__"):
            raise TypeError(f"the weight `{buffer.name}` must be an array, not {describe(value)}")
        array, shape = view_as_numpy(array), tuple(evaluate(each, {}) for each in buffer.shape)
        if str(array.dtype) != buffer.dtype or array.shape != shape:
            kind = ValueError if str(array.dtype) == buffer.dtype else TypeError
            raise kind(
                f"the weight `{buffer.name}` must be {buffer.dtype}{shape}, "
                f"but got {array.dtype}{array.shape}"
            )
        arrays.append(np.asarray(array, order="C"))
    return Weights(arrays)


def _name_inputs(runner: Runner) -> Interface:
    parameters: dict[str, Any] = {}
    for at, (name, *_) in enumerate(runner.inputs.parameters):
        while name in parameters:
            name += "_"
        parameters[name] = Slot(at)
    results = tuple(map(Slot, range(len(runner.program.results))))
    return Interface(parameters, results[0] if len(results) == 1 else results)


class Model:
    """What `tb.compile` gives for a `tb.Graph`. A call returns its results."""

    def __init__(
        self, program: ModelProgram, code: StageCode, weights: Sequence[Any], explanation: str = ""
    ) -> None:
        """`weights` are packed already. Those that are contiguous are shared, and not copied."""
        self._runner, self._weights = Runner(program, code), _read_weights(program, weights)
        self._explanation, self._metadata = explanation, "null"
        self._interface = _name_inputs(self._runner)

    @property
    def program(self) -> ModelProgram:
        return self._runner.program

    @property
    def metadata(self) -> Any:
        """What `with_metadata` was given, or `None`."""
        return json.loads(self._metadata)

    def __call__(self, /, *inputs: object, **named: object) -> Any:
        flat = self._interface.flatten(inputs, named)
        return self._interface.nest(self._runner.run(self._weights, flat, None, 0))

    def run(
        self,
        inputs: Sequence[object],
        like: object = None,
        threads: int = 0,
        donated: Mapping[int, int] = {},
    ) -> list[Any]:
        """A call with no names and no nesting.

        The results are arrays of the kind of `like`, which defaults to the inputs'. `threads`
        overrides `tb.set_num_threads` for this call alone. `donated` is that of the compiled graph.
        """
        return self._runner.run(self._weights, inputs, like, threads, donated)

    def _replace(self, **fields: object) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self), **fields)
        return other

    def with_interface(self, parameters: Mapping[str, Any], result: Any) -> Self:
        """The same model, with its flat inputs and results nested as these trees of `Slot`s."""
        interface = Interface(*from_json(to_json([dict(parameters), result])))
        if set(list_slots(interface.parameters)) != set(range(len(self.program.inputs))):
            raise ValueError(f"the parameters must hold all {len(self.program.inputs)} inputs")
        if set(list_slots(interface.result)) - set(range(len(self.program.results))):
            raise ValueError(f"the model has only {len(self.program.results)} results")
        return self._replace(_interface=interface)

    def with_metadata(self, data: object) -> Self:
        """The same model, with data that JSON can hold, and that an export keeps."""
        return self._replace(_metadata=json.dumps(data))

    def explain(self, sizes: Mapping[str, int] | None = None) -> str:
        """The kernels, their layouts and the arena. A size that `sizes` leaves out is 64."""
        chosen = dict.fromkeys(find_sources(self.program), _EXAMPLE_SIZE)
        for name, size in (sizes or {}).items():
            if name not in chosen:
                raise ValueError(f"the model has no size {name!r:.60}; it has {list(chosen)}")
            if operator.index(size) < 0:
                raise ValueError(f"the size {name!r:.60} cannot be {size}")
            chosen[name] = operator.index(size)
        arena = describe_arena(self.program, chosen, self._runner.code.runtime)
        return f"{self._explanation.rstrip()}\n\n{arena}".lstrip("\n")

    def profile(self, reset: bool = False) -> Any:
        """The `tb.Profile` of the calls so far. With `reset`, the next starts afresh."""
        return self._runner.code.profile(reset)

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write a shared library, and the weights beside it: `m.so` and `m.safetensors`."""
        from tirbridge.runtime.model_files import write_model

        code, arrays = self._runner.code, self._weights.arrays
        write_model(os.fspath(path), self.program, code, arrays, self._save_notes())

    def _save_notes(self) -> dict[str, Any]:
        interface = to_json(list(self._interface))
        return {"explanation": self._explanation, "interface": interface, "data": self.metadata}

    @classmethod
    def _restore(
        cls,
        program: ModelProgram,
        code: StageCode,
        weights: Sequence[Any],
        notes: Mapping[str, Any],
    ) -> Self:
        model = cls(program, code, weights, notes["explanation"]).with_metadata(notes["data"])
        return model.with_interface(*from_json(notes["interface"]))

    def __reduce__(self) -> tuple[object, ...]:
        parts = dump_parts(self.program, self._runner.code, self._save_notes())
        return _unpickle, (*parts, self._weights.arrays)

    def __repr__(self) -> str:
        target = self._runner.code.target.partition(" -mattr")[0]
        heading = self._interface.heading.removeprefix("model")
        return f"<Model{heading} of {len(self.program.calls)} calls for {target}>"


def _unpickle(version: str, data: bytes, weights: Sequence[Array]) -> Model:
    program, code, notes = load_parts("model", version, data)
    slab = Slab(program.buffers[at] for at in program.weights)
    return Model._restore(program, code, list(map(slab.copy, weights)), notes)
