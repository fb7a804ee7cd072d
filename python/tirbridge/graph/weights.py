"""Gives each kernel its weights in the layouts that its schedule chose."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from tirbridge.runtime.arrays import Array
from tirbridge.runtime.calls import Packing, Signature, Size
from tirbridge.runtime.programs import KernelCall, ModelProgram, ShapedBuffer
from tirbridge.runtime.slabs import Slab


class WeightForm(NamedTuple):
    """One of the weights that a program was outlined with, in one layout."""

    weight: int
    packings: tuple[Packing, ...] = ()


def lay_out_weights(
    program: ModelProgram, signatures: Sequence[Signature]
) -> tuple[ModelProgram, list[WeightForm]]:
    """A program with a weight for each form that its calls take, and those forms in order."""
    weights = {buffer: at for at, buffer in enumerate(program.weights)}
    kept = [at for at in range(len(program.buffers)) if at not in weights]
    buffers, numbers = [program.buffers[at] for at in kept], {at: n for n, at in enumerate(kept)}
    forms: dict[WeightForm, int] = {}

    def place(
        argument: ShapedBuffer | Size, signature: Signature, name: str
    ) -> ShapedBuffer | Size:
        if not isinstance(argument, ShapedBuffer):
            return argument
        if argument.buffer not in weights:
            return argument._replace(buffer=numbers[argument.buffer])
        buffer, given = program.buffers[argument.buffer], signature.packings.get(name, ())
        packings = tuple(each._replace(shape=tuple(each.shape)) for each in given)
        shape = tuple(signature.shapes[name]) if packings else argument.shape
        if (form := WeightForm(weights[argument.buffer], packings)) not in forms:
            forms[form] = len(buffers)
            buffers.append(buffer._replace(shape=shape) if packings else buffer)
        return ShapedBuffer(forms[form], shape)

    def rewrite(call: KernelCall) -> KernelCall:
        signature = signatures[call.kernel]
        pairs = zip(call.arguments, signature.parameters, strict=True)
        arguments = tuple(place(each, signature, parameter.name) for each, parameter in pairs)
        return call._replace(arguments=arguments, writes=tuple(numbers[at] for at in call.writes))

    calls = tuple(map(rewrite, program.calls))
    laid_out = program._replace(
        buffers=tuple(buffers),
        inputs=tuple(each if isinstance(each, str) else numbers[each] for each in program.inputs),
        weights=tuple(forms.values()),
        results=tuple(each._replace(buffer=numbers[each.buffer]) for each in program.results),
        calls=calls,
    )
    return laid_out, list(forms)


def pack_weights(
    program: ModelProgram,
    forms: Sequence[WeightForm],
    arrays: dict[int, Array],
    borrowed: Sequence[int] = (),
) -> list[Array]:
    """An array for each form. None shares memory with the weights that are `borrowed`.

    Each weight leaves `arrays` after its last form, so that it can be freed before the next.
    """
    left, packed = Counter(form.weight for form in forms), []
    slab = Slab(program.buffers[at] for at in program.weights)
    for weight, packings in forms:
        left[weight] -= 1
        array = arrays[weight] if left[weight] else arrays.pop(weight)
        if packings:
            array = _pack(array, packings, slab)
        elif weight in borrowed or not array.flags.c_contiguous:
            array = slab.copy(array)
        packed.append(array)
    return packed


def _pack(array: Array, packings: Sequence[Packing], slab: Slab) -> Array:
    # It imports isl, which a model with no packed weights can do without.
    from tirbridge.layout.parameter_layout import ParameterLayout

    return ParameterLayout(packings)._pack(array.reshape(packings[0].shape), slab.allocate)
