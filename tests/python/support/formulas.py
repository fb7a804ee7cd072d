"""Programs of one formula for each stage, which NumPy also evaluates, in double precision."""

import re
from types import SimpleNamespace

import numpy as np

from support.running import noise, numpy_type, script

LOWEST, NO_SCORE = 'T.min_value("float32")', 'T.float32("-inf")'
CAUSAL = f"T.if_then_else(j <= i, {{}}, {NO_SCORE})"
_STAGE = re.compile(r"(\w+)\[(.*?)\] (=|\+=|max=|min=) (.*)")
_STARTS = {"+=": 0.0, "max=": -np.inf, "min=": np.inf}
_NUMPY = SimpleNamespace(
    **{name: getattr(np, name) for name in ("exp", "exp2", "log", "tanh", "abs")},
    **dict.fromkeys(["float16", "bfloat16", "float32", "int32"], np.float64),
    **dict.fromkeys(["Select", "if_then_else"], np.where),
    And=np.logical_and,
    Or=np.logical_or,
    max=np.maximum,
    min_value=lambda dtype: float(np.finfo(dtype).min),
)


class Formulas:
    """Each line is like `Z[i] += E[i, j]`, and `max=` and `min=` reduce too.

    `inputs` gives the axes of each, as in `{"X": "i j"}`. The sizes of the axes that are
    `symbolic` are unknown to the function. The last stage and those in `outputs` are parameters.
    """

    def __init__(self, lines, inputs, sizes, symbolic="", dtypes=(), outputs=()):
        self.stages = [
            _STAGE.fullmatch(each.strip()).groups() for each in lines.strip().split("\n")
        ]
        self.sizes, self.symbolic, self.dtypes = dict(sizes), symbolic.split(), dict(dtypes)
        self.inputs = {name: axes.split() for name, axes in inputs.items()}
        self.results = {name: re.findall(r"\w+", axes) for name, axes, _, _ in self.stages}
        self.outputs = [*outputs, self.stages[-1][0]]

    def _extent(self, axis):
        return f"n{axis}" if axis in self.symbolic else str(self.sizes[axis])

    def _dtype(self, name):
        return self.dtypes.get(name, "float32")

    def _axes(self, name, value):
        used = [each for each in re.findall(r"\b[a-z]\b", value) if each in self.sizes]
        return list(dict.fromkeys(self.results[name] + used))

    def function(self):
        def declare(name, axes, quote):
            shape = (self._extent(each) for each in axes)
            shape = "".join(
                f"{each if each.isdigit() else quote + each + quote}, " for each in shape
            )
            return f'({shape}), "{self._dtype(name)}"'

        given = self.inputs | {name: self.results[name] for name in self.outputs}
        parameters = [
            f"{name}: T.Buffer({declare(name, axes, chr(34))})" for name, axes in given.items()
        ]
        lines = [
            f"{name} = T.alloc_buffer({declare(name, axes, '')})"
            for name, axes in self.results.items()
            if name not in given
        ]
        for name, subscripts, how, value in self.stages:
            axes, target = self._axes(name, value), f"{name}[{subscripts or '()'}]"
            loops, own = ", ".join(each * 2 for each in axes), len(self.results[name])
            kinds = "S" * own + "R" * (len(axes) - own)
            lines += [
                f"for {loops}, in T.grid({', '.join(map(self._extent, axes))}):",
                f'    with T.block("{name}"):',
                f'        {", ".join(axes)} = T.axis.remap("{kinds}", [{loops}])',
            ]
            if how != "=":
                start = "0" if how == "+=" else f'T.{self._dtype(name)}("{_STARTS[how]}")'
                lines += ["        with T.init():", f"            {target} = {start}"]
                value = f"{target} + {value}" if how == "+=" else f"T.{how[:3]}({target}, {value})"
            lines.append(f"        {target} = {value}")
        return script(", ".join(parameters), "\n".join(lines))

    def arguments(self, **given):
        """Random inputs where none is given, and outputs that are full of a number."""
        arrays = {}
        for at, (name, axes) in enumerate(self.inputs.items()):
            shape, kind = [self.sizes[each] for each in axes], numpy_type(self._dtype(name))
            array = given.get(name, noise(*shape, seed=at))
            arrays[name] = np.broadcast_to(array, shape).astype(kind, order="C")
        for name in self.outputs:
            shape = [self.sizes[each] for each in self.results[name]]
            arrays[name] = np.full(shape, 77, numpy_type(self._dtype(name)))
        return arrays

    def evaluate(self, arrays):
        values = {"T": _NUMPY}
        for name in self.inputs:
            is_float = "float" in self._dtype(name)
            values[name] = arrays[name].astype("float64") if is_float else arrays[name]
        for name, _, how, value in self.stages:
            axes = self._axes(name, value)
            shape = [self.sizes[each] for each in axes]
            with np.errstate(all="ignore"):
                terms = eval(value, values | dict(zip(axes, np.indices(shape, sparse=True))))
                terms = np.broadcast_to(terms, shape)
                reducer = {"max=": np.maximum, "min=": np.minimum}.get(how, np.add)
                reduced = tuple(range(len(self.results[name]), len(axes)))
                values[name] = reducer.reduce(terms, reduced, initial=_STARTS.get(how, 0))
        return values

    def check(self, run, tolerance=2e-5, **given):
        arrays = self.arguments(**given)
        run(*arrays.values())
        expected = self.evaluate(arrays)
        for name in self.outputs:
            got = arrays[name].astype("float64")
            np.testing.assert_allclose(got, expected[name], tolerance, tolerance, err_msg=name)


SOFTMAX = """
    M[{0}] max= R[{0}, j]
    E[{0}, j] = T.exp(R[{0}, j] - M[{0}])
    Z[{0}] += E[{0}, j]
    P[{0}, j] = {1}(E[{0}, j] / Z[{0}])"""


def attention(
    score="{}", more=(), symbolic="", dtype="float32", dtypes=(), cache="h // {}, j", **sizes
):
    """`score` is a formula of the scaled product. `g` counts the heads of the keys and values."""
    sizes = {"h": 2, "i": 21, "j": 37, "k": 12} | sizes
    sizes = {"g": sizes["h"], "v": sizes["k"]} | sizes
    row = cache.format(sizes["h"] // sizes["g"]).replace(" // 1,", ",")
    lines = f"""
        S[h, i, j] += T.float32(Q[h, i, k]) * T.float32(K[{row}, k])
        R[h, i, j] = {score.format(f"S[h, i, j] * {sizes['k'] ** -0.5}")}"""
    lines += SOFTMAX.format("h, i", f"T.{dtype}")
    lines += f"\nO[h, i, v] += T.float32(P[h, i, j]) * T.float32(V[{row}, v])"
    inputs = {"Q": "h i k", "K": "g j k", "V": "g j v"} | dict(more)
    return Formulas(lines, inputs, sizes, symbolic, dict.fromkeys("QKVP", dtype) | dict(dtypes))
