"""Random loop nests compute what the interpreter does."""

import numpy as np

import tirbridge as tb
from support.cpu_programs import TARGETS
from support.random_loops import RandomProgram
from support.seeds import each_seed
from tirbridge import script as T


@each_seed(12, 1000)
def test_random_programs_keep_their_meaning(seed):
    program = RandomProgram(seed)
    function = T.from_source(program.text())
    interpreter = tb.interpret(function)
    kernel = tb.compile(function, target=TARGETS[seed % len(TARGETS)])
    rng = np.random.default_rng(seed)
    for n, s in [(1, 0), (6, -3), (17, 5), (33, 2)]:
        shapes = [n, 4096, [program.SIDE] * 3]
        a, b, got = (rng.integers(-9, 10, shape).astype(program.dtype) for shape in shapes)
        expected = got.copy()
        interpreter(a, b, expected, s)
        kernel(a, b, got, s)
        np.testing.assert_array_equal(got, expected, f"n={n}, s={s} in\n{program.text()}")
