"""Writes plain loop nests as script text."""

import operator

from tirbridge import script as T


def _arithmetic(sign, apply):
    def method(self, other):
        if type(other) is int and other == (0 if sign in "+-" else 1):
            return self
        return Size(f"({self} {sign} {other})", apply(int(self), int(other)))

    return method


class Size(int):
    """A symbolic size. It prints as its name, and counts as the value that it has at the call."""

    def __new__(cls, text, value):
        size = super().__new__(cls, value)
        size.text = text
        return size

    def __str__(self):
        return self.text

    __add__ = __radd__ = _arithmetic("+", operator.add)
    __mul__ = __rmul__ = _arithmetic("*", operator.mul)
    __sub__ = _arithmetic("-", operator.sub)
    __floordiv__ = _arithmetic("//", operator.floordiv)


def stage(statement, spatial, reduce=None, init=0):
    """The text of a block around `statement`, given the extent of each iterator by name.

    A block of several statements takes a list of them, and another list as its `init`.
    """
    axes = spatial | (reduce or {})
    body = [statement] if isinstance(statement, str) else statement
    target = body[-1].partition("]")[0] + "]"
    kinds = "S" * len(spatial) + "R" * len(reduce or {})
    loops = ", ".join(f"{name}0" for name in axes)
    lines = [f'{", ".join(axes)} = T.axis.remap("{kinds}", [{loops}])']
    if reduce:
        starts = init if isinstance(init, list) else [f"{target} = {init}"]
        lines += ["with T.init():", *(f"    {each}" for each in starts)]
    return (
        f"    for {loops} in T.grid({', '.join(map(str, axes.values()))}):\n"
        f'        with T.block("{target.partition("[")[0]}"):\n'
    ) + "".join(f"            {line}\n" for line in [*lines, *body])


def shape_and_type(buffer):
    return buffer if buffer and isinstance(buffer[0], tuple) else (buffer, "float32")


def function(parameters, scratch, *stages):
    """Each buffer is a shape or its text, or a shape and a type."""

    def declare(buffer):
        shape, dtype = shape_and_type(buffer)
        if isinstance(shape, tuple):
            shape = tuple(str(each) if isinstance(each, Size) else each for each in shape)
        return f'(({shape}), "{dtype}")'

    listed = ", ".join(f"{name}: T.Buffer{declare(each)}" for name, each in parameters.items())
    lines = [f"    {name} = T.alloc_buffer{declare(each)}\n" for name, each in scratch.items()]
    return T.from_source(f"@T.prim_func\ndef main({listed}):\n{''.join([*lines, *stages])}")
