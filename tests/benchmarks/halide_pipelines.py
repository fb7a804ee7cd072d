"""The image pipelines of `support.image_pipelines` in Halide, scheduled by its autoschedulers."""

import os
from functools import cache, reduce
from pathlib import Path

import halide as hl

from support.image_pipelines import BINS, CELL, GAUSSIAN

AUTOSCHEDULERS = "Adams2019", "Mullapudi2016", "Li2018"
x, y, z, c = map(hl.Var, "xyzc")


def define(value, *variables):
    function = hl.Func()
    function[variables or (x, y)] = value
    return function


def gray_of(image):
    weights = map(hl.f32, (0.299, 0.587, 0.114))
    return define(reduce(hl.Expr.__add__, (w * image[x, y, at] for at, w in enumerate(weights))))


def blur(image, h, w):
    third, edged = hl.f32(0.33333334), hl.BoundaryConditions.repeat_edge(image)
    rows = define((edged[x - 1, y] + edged[x, y] + edged[x + 1, y]) * third)
    return define((rows[x, y - 1] + rows[x, y] + rows[x, y + 1]) * third)


def harris(image, h, w):
    # Its sliding windows may start before the image.
    g, scale = gray_of(hl.BoundaryConditions.repeat_edge(image)), hl.f32(0.083333336)
    across = g[x + 2, y] - g[x, y] + g[x + 2, y + 2] - g[x, y + 2]
    down = g[x, y + 2] - g[x, y] + g[x + 2, y + 2] - g[x + 2, y]
    dx = define((across + 2 * (g[x + 2, y + 1] - g[x, y + 1])) * scale)
    dy = define((down + 2 * (g[x + 1, y + 2] - g[x + 1, y])) * scale)
    products = (define(f[x, y] * g[x, y]) for f, g in ((dx, dx), (dy, dy), (dx, dy)))
    a, b, both = (
        define(reduce(hl.Expr.__add__, (f[x + j, y + i] for i in range(3) for j in range(3))))[x, y]
        for f in products
    )
    return define(a * b - both * both - hl.f32(0.04) * ((a + b) * (a + b)))


def unsharp_mask(image, h, w):
    def gaussian(at):
        terms = (hl.f32(weight) * (at(-d) + at(d)) for d, weight in enumerate(GAUSSIAN[1:], 1))
        return define(sum(terms, hl.f32(GAUSSIAN[0]) * at(0)))

    gray = gray_of(hl.BoundaryConditions.repeat_edge(image))
    columns = gaussian(lambda d: gray[x, y + d])
    blurred = gaussian(lambda d: columns[x + d, y])
    ratio = define((2 * gray[x, y] - blurred[x, y]) / gray[x, y])
    return define(ratio[x, y] * image[x, y, c], x, y, c)


def equalization(image, h, w):
    row, rows, values = (hl.RDom([(0, n)]) for n in (w, h, 256))
    # A histogram for each row leaves the autoschedulers something to vectorize or share out.
    each = define(0, x, y)
    each[hl.i32(image[row.x, y]), y] += 1
    counts, below = define(0, x), define(0, x)
    counts[x] += each[x, rows.x]
    below[values.x] = below[values.x - 1] + counts[values.x]
    table = define(hl.u8(hl.f32(below[x]) * 255 / (h * w)), x)
    return define(table[hl.i32(image[x, y])])


def bilateral_grid(image, h, w):
    def smooth(at):
        return define(at(-2) + 4 * at(-1) + 6 * at(0) + 4 * at(1) + at(2), x, y, z, c)

    cell, grid = hl.RDom([(0, CELL), (0, CELL)]), define(hl.f32(0), x, y, z, c)
    column, row = x * CELL + cell.x - CELL // 2, y * CELL + cell.y - CELL // 2
    value = hl.clamp(hl.BoundaryConditions.repeat_edge(image)[column, row], 0, 1)
    is_inside = (column >= 0) & (column < w) & (row >= 0) & (row < h)
    term = hl.select(is_inside, hl.select(c == 0, value, 1), 0)
    grid[x, y, hl.clamp(hl.i32(value * BINS + hl.f32(0.5)), 0, BINS), c] += term
    along_z = smooth(lambda d: grid[x, y, z + d, c])
    along_x = smooth(lambda d: along_z[x + d, y, z, c])
    blurred = smooth(lambda d: along_x[x, y + d, z, c])
    level = hl.clamp(image[x, y], 0, 1) * BINS
    low, (fx, fy) = hl.clamp(hl.i32(level), 0, BINS), (hl.f32(v % CELL) / CELL for v in (x, y))

    def plane(at):
        rows = (
            hl.lerp(*(blurred[x / CELL + j, y / CELL + i, at, c] for j in (0, 1)), fx)
            for i in (0, 1)
        )
        return hl.lerp(*rows, fy)

    sliced = define(hl.lerp(plane(low), plane(low + 1), level - low), x, y, c)
    return define(sliced[x, y, 0] / sliced[x, y, 1])


def opening(image, h, w):
    for choose in hl.min, hl.max:
        edged = hl.BoundaryConditions.repeat_edge(image, [(0, w), (0, h)])
        rows = define(reduce(choose, (edged[x + d, y] for d in range(-2, 3))))
        image = define(reduce(choose, (rows[x, y + d] for d in range(-2, 3))))
    return image


@cache
def _load(autoscheduler):
    (path,) = Path(hl.__file__).parent.rglob(f"libautoschedule_{autoscheduler.lower()}.so")
    hl.load_plugin(str(path))


def build(name, autoscheduler, image, out, threads):
    """Returns a call that takes arrays of these shapes, which are constants to Halide too."""
    os.environ["HL_NUM_THREADS"] = str(threads)
    _load(autoscheduler)
    given = hl.ImageParam(hl.Buffer(image).type(), image.ndim)
    result = globals()[name.replace(" ", "_")](given, *image.shape[-2:])
    for buffer, array in (given, image), (result.output_buffer(), out):
        for at, size in enumerate(array.shape[::-1]):
            buffer.dim(at).set_bounds(0, size).set_stride(array.strides[-1 - at] // array.itemsize)
    given.set_estimates([(0, size) for size in image.shape[::-1]])
    result.set_estimates([(0, size) for size in out.shape[::-1]])
    pipeline, target = hl.Pipeline(result), hl.get_host_target()
    settings = {"parallelism": str(threads)}
    if (name, autoscheduler) == ("bilateral grid", "Adams2019"):
        # Its default beam searches for many minutes.
        settings["beam_size"] = "1"
    options = hl.AutoschedulerParams(autoscheduler, settings)
    pipeline.apply_autoscheduler(target, options)
    call = pipeline.compile_to_callable([given], target)
    return lambda image, out: call(hl.Buffer(image), hl.Buffer(out))
