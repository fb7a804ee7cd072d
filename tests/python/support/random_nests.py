"""Random nests of plain loops, with triangles, shifts, variables and guards, on integers."""

from support.plain_programs import PlainProgram

_SHAPES = {"A": 2, "B": 2, "C": 2, "u": 1, "v": 1}


class _Writer:
    def __init__(self, rng):
        self.rng, self.lines, self.count = rng, [], 0

    def index(self, loops):
        """Arrays have 2 more elements at each end."""
        rng, name = self.rng, self.rng.choice(loops[-2:] * 2 + loops)
        if rng.random() < 0.08:
            return rng.choice(
                [f"min(max({name} + {rng.randint(-4, 4)}, 0), n)", f"n - {name}", "2"]
            )
        return f"{name} + {rng.choice([2, 2, 2, 2, 1, 3, 0, 4])}"

    def element(self, loops, names="ABCuv"):
        name = self.rng.choice(names)
        return f"{name}[{', '.join(self.index(loops) for _ in range(_SHAPES[name]))}]"

    def value(self, loops, variables):
        rng = self.rng
        first, second = (rng.choice([self.element(loops)] * 3 + variables[-1:]) for _ in "ab")
        forms = [first, f"{first} + {second}", f"{first} * {second}", f"max({first}, {second}) - 1"]
        return rng.choice(forms)

    def statement(self, indent, loops, variables):
        rng, value = self.rng, self.value(loops, variables)
        if rng.random() < 0.15:
            self.count += 1
            variables.append(f"s{self.count}")
            self.lines.append(f"{indent}{variables[-1]} = {value}")
            return
        if rng.random() < 0.12:
            self.lines.append(
                f"{indent}if {rng.choice([self.index(loops), self.element(loops)])} > 4:"
            )
            indent += "    "
        target = rng.choice(
            [self.element(loops[: rng.randint(1, len(loops))])] * 3 + variables[-1:]
        )
        self.lines.append(f"{indent}{target} {rng.choice(['=', '+=', '+='])} {value}")

    def loop(self, indent, loops, variables):
        rng, name = self.rng, "ijk"[len(loops)]
        ranges = ["n"] * 4 + ["1, n", "n - 1, -1, -1", "0, n, 2"]
        ranges += [each for x in loops for each in (x, f"{x} + 1", f"{x}, n", f"{x} + 1, n")]
        self.lines.append(f"{indent}for {name} in range({rng.choice(ranges)}):")
        variables = list(variables)
        for _ in range(rng.choice([1, 1, 1, 2, 2, 3])):
            write = (
                self.loop
                if len(loops) < 2 and rng.random() < 0.65 - 0.2 * len(loops)
                else self.statement
            )
            write(indent + "    ", [*loops, name], variables)


def random_nests(rng, size):
    writer = _Writer(rng)
    for _ in range(rng.choice([1, 1, 2])):
        writer.loop("    ", [], [])
    buffers = "; ".join(f"{name}: {'n+5 ' * rank}int32" for name, rank in _SHAPES.items())
    return PlainProgram({"n": size}, f"size: n int32; {buffers}", "\n" + "\n".join(writer.lines))
