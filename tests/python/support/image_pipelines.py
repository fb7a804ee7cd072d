"""Six image pipelines, as plain loops."""

from support.plain_programs import PlainProgram

SIZES = {"h": 1536, "w": 2560}
GAUSSIAN = 0.266, 0.213, 0.109, 0.036
"""The weights at the distances from 0 to 3."""
BINS, CELL = 10, 8
"""Of the bilateral grid: the steps of intensity, and the pixels along a cell."""


def _stage(statement, rows="h", columns="w"):
    lines = "\n            ".join(each.strip() for each in statement.strip().split("\n"))
    lines = lines.replace("\n            +", " +")
    return f"""
    for y in range({rows}):
        for x in range({columns}):
            {lines}"""


def _near(name, axis, distance):
    """The pixel at that distance, or the last one before the edge."""
    moved = f"max({axis} - {-distance}, 0)"
    if distance >= 0:
        moved = f"min({axis} + {distance}, {'h' if axis == 'y' else 'w'} - 1)" if distance else axis
    return f"{name}[{moved}, x]" if axis == "y" else f"{name}[y, {moved}]"


def _box(name, axis):
    return f"({' + '.join(_near(name, axis, at) for at in (-1, 0, 1))}) * 0.33333334"


def _gaussian(name, axis):
    pairs = (
        f"{weight} * ({_near(name, axis, -at)} + {_near(name, axis, at)})"
        for at, weight in enumerate(GAUSSIAN[1:], 1)
    )
    return f"{GAUSSIAN[0]} * {name}[y, x] + {' + '.join(pairs)}"


def _window(name):
    return " + ".join(f"{name}[y + {i}, x + {j}]" for i in range(3) for j in range(3))


def _extreme(result, source, axis, choose):
    limit = "h" if axis == "y" else "w"
    at = f"min(max({axis} + d, 0), {limit} - 1)"
    return f"""
    for y in range(h):
        for x in range(w):
            best = uint8({255 if choose == "min" else 0})
            for d in range(-2, 3):
                best = {choose}(best, {source}[{f"{at}, x" if axis == "y" else f"y, {at}"}])
            {result}[y, x] = best"""


def _smooth(result, source, axis, extents):
    """Along one axis of the grid, by the weights 1, 4, 6, 4, 1."""
    own = f"{source}[c, z, y, x]"
    terms = (
        f"{weight}.0 * {own.replace(', ' + axis, f', {axis} + {at}')}"
        for at, weight in enumerate((1, 4, 6, 4, 1))
    )
    return f"""
    for c in range(2):
        for z in range({extents[0]}):
            for y in range({extents[1]}):
                for x in range({extents[2]}):
                    {result}[c, z, y, x] = {" + ".join(terms)}"""


def _interpolate(channel):
    def mix(low, high, weight):
        return f"({low} * (1.0 - {weight}) + {high} * {weight})"

    def plane(z):
        rows = [
            mix(*(f"smooth[{channel}, {z}, {y}, {x}]" for x in ("x // 8", "x // 8 + 1")), "fx")
            for y in ("y // 8", "y // 8 + 1")
        ]
        return mix(*rows, "fy")

    return mix(plane("z"), plane("z + 1"), "fz")


_GRAY = "gray[y, x] = 0.299 * image[0, y, x] + 0.587 * image[1, y, x] + 0.114 * image[2, y, x]"

PIPELINES = {
    "blur": PlainProgram(
        SIZES,
        "image: h w; out: h w",
        _stage(f"rows[y, x] = {_box('image', 'x')}") + _stage(f"out[y, x] = {_box('rows', 'y')}"),
        "rows: h w",
        "float32",
    ),
    "harris": PlainProgram(
        SIZES,
        "image: 3 h w; out: h-4 w-4",
        _stage(_GRAY)
        + _stage(
            """dx[y, x] = (gray[y, x + 2] - gray[y, x] + gray[y + 2, x + 2] - gray[y + 2, x]
            + 2.0 * (gray[y + 1, x + 2] - gray[y + 1, x])) * 0.083333336
            dy[y, x] = (gray[y + 2, x] - gray[y, x] + gray[y + 2, x + 2] - gray[y, x + 2]
            + 2.0 * (gray[y + 2, x + 1] - gray[y, x + 1])) * 0.083333336""",
            "h - 2",
            "w - 2",
        )
        + _stage(
            """xx[y, x] = dx[y, x] * dx[y, x]
            yy[y, x] = dy[y, x] * dy[y, x]
            xy[y, x] = dx[y, x] * dy[y, x]""",
            "h - 2",
            "w - 2",
        )
        + _stage(
            f"""a = {_window("xx")}
            b = {_window("yy")}
            c = {_window("xy")}
            out[y, x] = a * b - c * c - 0.04 * ((a + b) * (a + b))""",
            "h - 4",
            "w - 4",
        ),
        "gray: h w; " + "; ".join(f"{name}: h-2 w-2" for name in ("dx", "dy", "xx", "yy", "xy")),
        "float32",
    ),
    "unsharp mask": PlainProgram(
        SIZES,
        "image: 3 h w; out: 3 h w",
        _stage(_GRAY)
        + _stage(f"columns[y, x] = {_gaussian('gray', 'y')}")
        + _stage(f"blurred[y, x] = {_gaussian('columns', 'x')}")
        + _stage("ratio[y, x] = (2.0 * gray[y, x] - blurred[y, x]) / gray[y, x]")
        + """
    for c in range(3):
        for y in range(h):
            for x in range(w):
                out[c, y, x] = ratio[y, x] * image[c, y, x]""",
        "gray: h w; columns: h w; blurred: h w; ratio: h w",
        "float32",
    ),
    "equalization": PlainProgram(
        SIZES,
        "image: h w uint8; out: h w uint8",
        """
    for v in range(256):
        counts[v] = 0"""
        + _stage("counts[image[y, x]] += 1")
        + """
    below[0] = counts[0]
    for v in range(1, 256):
        below[v] = below[v - 1] + counts[v]
    for v in range(256):
        table[v] = uint8(real(below[v]) * 255.0 / real(h * w))"""
        + _stage("out[y, x] = table[image[y, x]]"),
        "counts: 256 int32; below: 256 int32; table: 256 uint8",
        "float32",
    ),
    "bilateral grid": PlainProgram(
        SIZES,
        "image: h w; out: h w",
        """
    for c in range(2):
        for z in range(16):
            for y in range(h // 8 + 5):
                for x in range(w // 8 + 5):
                    grid[c, z, y, x] = 0.0"""
        + _stage(
            """value = min(max(image[y, x], 0.0), 1.0)
            z = min(max(int32(value * 10.0 + 0.5), 0), 10) + 2
            grid[0, z, (y + 4) // 8 + 2, (x + 4) // 8 + 2] += value
            grid[1, z, (y + 4) // 8 + 2, (x + 4) // 8 + 2] += 1.0"""
        )
        + _smooth("along_z", "grid", "z", (12, "h // 8 + 5", "w // 8 + 5"))
        + _smooth("along_x", "along_z", "x", (12, "h // 8 + 5", "w // 8 + 1"))
        + _smooth("smooth", "along_x", "y", (12, "h // 8 + 1", "w // 8 + 1"))
        + _stage(
            f"""level = min(max(image[y, x], 0.0), 1.0) * 10.0
            z = min(max(int32(level), 0), 10)
            fz = level - real(z)
            fy = real(y % 8) * 0.125
            fx = real(x % 8) * 0.125
            out[y, x] = {_interpolate(0)} / {_interpolate(1)}"""
        ),
        "grid: 2 16 h//8+5 w//8+5; along_z: 2 12 h//8+5 w//8+5; "
        "along_x: 2 12 h//8+5 w//8+1; smooth: 2 12 h//8+1 w//8+1",
        "float32",
    ),
    "opening": PlainProgram(
        SIZES,
        "image: h w uint8; out: h w uint8",
        _extreme("thin", "image", "x", "min")
        + _extreme("eroded", "thin", "y", "min")
        + _extreme("wide", "eroded", "x", "max")
        + _extreme("out", "wide", "y", "max"),
        "thin: h w uint8; eroded: h w uint8; wide: h w uint8",
    ),
}
