"""Random steps on random programs whose accesses go through views, vectors, loops and calls."""

import random
import re
from collections import Counter
from itertools import count

import tirbridge as tb
from support import random_steps
from support.random_programs import Program
from support.scheduling import assert_same_results
from support.seeds import seeds
from tirbridge.simulate.control import Control

ACCESS = re.compile(
    r"(?:(%\w+) = memref.load|memref.store (%\w+),) (%\w+)\[(.+)\] : (memref<\S+x(\w+)>)$", re.M
)


def disguise(rng, text):
    """The same program, with some of its loads and stores said in another way."""
    callees, numbers = [], count()

    def rewrite(match):
        result, value, buffer, indices, kind, element = match.groups()
        new, rank, vector = f"%new{next(numbers)}", indices.count(",") + 1, f"vector<1x{element}>"

        def access(buffer, indices, kind, value=value):
            head = f"{result} = memref.load" if result else f"memref.store {value},"
            return f"{head} {buffer}[{indices}] : {kind}"

        form = rng.choice(["view", "vector", "call", "while", *["plain"] * 12])
        if form == "view":
            ones, cell = ", ".join(["1"] * rank), f"memref<{element}, strided<[], offset: ?>>"
            view = f"{new} = memref.subview {buffer}[{indices}][{ones}][{ones}] : {kind} to {cell}"
            return f"{view}\n{access(new, '', cell)}"
        if form == "vector" and result:
            load = f"{new} = vector.load {buffer}[{indices}] : {kind}, {vector}"
            return f"{load}\n{result} = vector.extract {new}[0] : {element} from {vector}"
        if form == "vector":
            store = f"vector.store {new}, {buffer}[{indices}] : {kind}, {vector}"
            return f"{new} = vector.broadcast {value} : {element} to {vector}\n{store}"
        if form == "call" and value:
            names, kinds = [f"%i{at}" for at in range(rank)], [element, kind, *["index"] * rank]
            head = ", ".join(map(": ".join, zip(["%x", "%B", *names], kinds)))
            body = access("%B", ", ".join(names), kind, "%x")
            callees.append(f"func.func private @{new[1:]}({head}) {{ {body}\nreturn }}\n")
            return (
                f"func.call @{new[1:]}({value}, {buffer}, {indices}) : ({', '.join(kinds)}) -> ()"
            )
        if form == "while" and value:
            return f"""{new}t = arith.constant true {new}f = arith.constant false
            scf.while ({new} = {new}t) : (i1) -> () {{ scf.condition({new}) }}
            do {{ {match[0]}\nscf.yield {new}f : i1 }}"""
        return match[0]

    head, _, rest = ACCESS.sub(rewrite, text).partition("\n")
    return "\n".join([head, *callees, rest])


def a_layout_target(rng, sch, block):
    """The usual one reads the script, which cannot say these programs."""
    info = sch.get(block)
    name = rng.choice([*info.reads, *info.writes] or ["none"])
    declared = re.search(rf"%{name}(?::| = tir.alloc.*:) memref<(\S*)", str(sch.func))
    return name, declared[1].count("x") if declared else 1


def test_steps_keep_the_result(monkeypatch):
    forwards, tally = Control._range, Counter()

    def backwards(self, op, *bounds):
        is_concurrent = getattr(op, "kind", None) in ("parallel", "vectorized")
        return forwards(self, op, *bounds)[:: -1 if is_concurrent else 1]

    monkeypatch.setattr(random_steps, "a_layout_target", a_layout_target)
    monkeypatch.setattr(Control, "_range", backwards)
    for seed in (drawn := seeds(4, 200)):
        rng = random.Random(seed)
        program = Program(rng)
        original = program.function()
        sch = tb.Schedule(tb.parse(disguise(rng, str(original))))
        try:
            random_steps.take_steps(
                rng, sch, tally, favourites=[random_steps.fold_views] * (seed % 2)
            )
            runners = {"compiled": tb.compile(sch), "backwards": tb.interpret(sch)}
            assert_same_results(program, original, runners, seed)
        except Exception as error:
            steps = [line for line in sch.trace.as_python() if ".get_" not in line]
            error.add_note("\n".join([f"seed {seed}", *steps, str(sch.func)]))
            raise
    assert sum(count for (_, fate), count in tally.items() if fate == "accepted") > len(drawn)
