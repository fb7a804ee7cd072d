"""Which axes of a block run along memory."""

from collections.abc import Sequence

from tirbridge.schedule.computation import Nest, Use

_LINE = 64


def contiguous_run(nest: Nest, inner: int, among: list[int], uses: Sequence[Use] = ()) -> list[int]:
    """`inner`, and before it the axes with which `uses`, or all accesses, go on where it ends."""
    run = [inner]
    while (outer := run[0] - 1) in among and nest.axes[run[0]].is_constant:
        pairs = ((u.stride(outer), u.stride(run[0])) for u in uses or nest.outputs + nest.inputs)
        if not all(b is not None and a == b * nest.axes[run[0]].size for a, b in pairs):
            break
        run.insert(0, outer)
    return run


def output_axis(nest: Nest) -> int | None:
    """The spatial axis that takes the shortest steps through the output."""
    moving = [at for at in nest.spatial if nest.axes[at].size > 1]
    return min(moving[::-1], key=lambda at: abs(nest.outputs[0].stride(at) or _LINE), default=None)


def crossing_axis(nest: Nest, lane: int) -> int | None:
    """For a transpose, the axis along which the input that `lane` crosses is contiguous."""
    crossed = (use for use in nest.inputs if abs(use.stride(lane) or 0) > 4)
    pairs = ((use, at) for use in crossed for at in nest.spatial if nest.axes[at].size > 1)
    return next((at for use, at in pairs if use.stride(at) == 1), None)


def output_order(nest: Nest) -> list[int]:
    """The spatial axes, from the longest steps through the output to the shortest."""
    output = nest.outputs[0]

    def place(axis: int) -> int:
        moved = (at for at in range(len(output.shape)) if axis in output.axes_in(slice(at, None)))
        return max(moved, default=-1)

    return sorted(nest.spatial, key=place)
