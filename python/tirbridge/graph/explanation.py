"""What `Model.explain` says about the kernels of a graph."""

from collections import Counter
from collections.abc import Iterator, Sequence

from tirbridge.graph.building import BuiltKernel
from tirbridge.runtime.programs import KernelCall, ModelProgram, ShapedBuffer
from tirbridge.runtime.sizes import spell_size


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _describe(program: ModelProgram, kernel: BuiltKernel, call: KernelCall) -> Iterator[str]:
    signature = kernel.stage.signature
    for parameter, argument in zip(signature.parameters, call.arguments):
        if not isinstance(argument, ShapedBuffer):
            continue
        role = "weight" if argument.buffer in program.weights else "reads"
        role = "writes" if parameter.is_written else role
        line = f"{role:6} {parameter.dtype}[{', '.join(map(spell_size, argument.shape))}]"
        maps = [each.index_map for each in signature.packings.get(parameter.name, ())]
        yield f"{line}, packed by {', and then by '.join(maps)}" if maps else line
    if kernel.failure:
        yield f"It runs unscheduled, since its schedule failed with {kernel.failure}"
    yield from (f"Note: {note}".partition("\n")[0] for note in kernel.notes)


def explain(setup: ModelProgram, main: ModelProgram, kernels: Sequence[BuiltKernel]) -> str:
    """`main` has its weights as they were before packing."""
    calls: dict[int, list[KernelCall]] = {}
    for call in main.calls:
        calls.setdefault(call.kernel, []).append(call)
    lines = [f"{_count(len(main.calls), 'call')} of {_count(len(calls), 'kernel')}"]
    if setup.calls:
        lines[0] += f", after {_count(len(setup.calls), 'call')} to fold constants"
    for number, (kernel, own) in enumerate(calls.items()):
        label = Counter(call.label for call in own).most_common(1)[0][0]
        lines.append(f"kernel {number}, {_count(len(own), 'call')}: {label}")
        lines += (f"  {line}" for line in _describe(main, kernels[kernel], own[0]))
    return "\n".join(lines)
