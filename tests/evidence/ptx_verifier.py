"""Runs SentryWard, a static verifier of PTX, on the kernel of a schedule."""

import json
import math
import re
from typing import NamedTuple

import sentryward

import tirbridge as tb
from tirbridge.ir.dtypes import bytes_of
from tirbridge.ir.structure import body_of, dtype_of, value_name

_SECONDS = 600


class Array(NamedTuple):
    name: str
    shape: list[int]
    dtype: str

    @property
    def allocation(self):
        return f"6:global{len(self.name)}:{self.name}"

    @property
    def width(self):
        return bytes_of(self.dtype)

    @property
    def strides(self):
        return [self.width * math.prod(self.shape[at + 1 :]) for at in range(len(self.shape))]


class Launch(NamedTuple):
    ptx: str
    grid: list[int]
    block: list[int]
    arrays: list[Array]
    """The function's parameters. The last is its output."""
    pointers: list[Array]
    """The kernel's parameters."""


def compile_launch(program, arch, **options):
    """Schedule a function of constant sizes, and take its kernel for aligned arrays."""
    sch = tb.auto_schedule(program, f"cuda -arch={arch}")
    ptx = tb.compile(sch, f"cuda -arch={arch}", **options).source("ptx")
    ptx = ".visible .entry".join(ptx.split(".visible .entry")[:2])
    values = body_of(sch.func.operation).arguments
    arrays = [Array(value_name(each), list(each.type.shape), dtype_of(each)) for each in values]

    # The simulator's module is the same up to its launches, which it still shows.
    host = tb.compile(sch, f"gpusim -arch={arch}", **options).source()
    launch = re.search(r"launch_func.* blocks in (.*) threads in (\(.*?\)).* args(.*)", host)
    grid, block = (list(map(int, re.findall(r"%c(\d+)", launch[at]))) for at in (1, 2))
    views = dict(re.findall(r"(%\w+) = memref.reinterpret_cast (%arg\d+)", host))
    given = (views.get(each, each) for each in re.findall(r"%\w+", launch[3]))
    return Launch(ptx, grid, block, arrays, [arrays[int(each[4:])] for each in given])


def without_each(launch, instruction):
    """A broken kernel for each line that has this instruction, with that line deleted."""
    for found in re.finditer(rf"^\s*{re.escape(instruction)}\b.*;$", launch.ptx, re.M):
        yield launch._replace(ptx=launch.ptx[: found.start()] + launch.ptx[found.end() :])


def _describe(launch):
    declarations = [
        {"parameter": at, "type": "pointer", "space": "global", "object": name, "name": name}
        for at, (name, *_) in enumerate(launch.pointers)
    ]
    return {
        "schema": "spverify.kernel-input/v1",
        "launch": {"grid_dim": launch.grid, "block_dim": launch.block},
        "declarations": declarations,
    }


def _placing(array, *sides):
    """The array is dense on both sides of a mapping."""
    fields = {"shape": array.shape, "element_bytes": array.width}
    for side in sides:
        fields |= {f"{side}_offset": 0, f"{side}_strides_bytes": array.strides}
    return fields


def _bind(launch):
    *inputs, output = launch.arrays
    known = {
        "allocations": {each.allocation: each.name for each in inputs},
        "layouts": {each.allocation: _placing(each, "source", "target") for each in inputs},
        "parameters": {},
    }
    arguments = [{"name": a.name, "allocation": a.allocation, "dtype": a.dtype} for a in inputs]
    return {
        "schema": "spverify.equivalence-mapping.v1",
        "output_value_semantics": "ideal_real",
        "reference": {"arguments": arguments},
        **dict.fromkeys(["left_inputs", "right_inputs"], known),
        "outputs": {
            "kind": "dense_tensor",
            **dict.fromkeys(["left_allocation", "right_allocation"], output.allocation),
            **_placing(output, "left", "right"),
        },
    }


def verify(launch, folder, formula=None):
    """SentryWard's report. `formula` gives the output by methods of the input tensors."""
    ptx, description, reference = (folder / name for name in ("k.ptx", "input.json", "formula.py"))
    ptx.write_text(launch.ptx)
    description.write_text(json.dumps(_describe(launch)))
    if formula:
        names = ", ".join(each.name for each in launch.arrays[:-1])
        reference.write_text(f"def reference({names}):\n    return {formula}\n")
        (folder / "reference_binding.json").write_text(json.dumps(_bind(launch)))
    return sentryward.verify(
        ptx, input=description, reference=reference if formula else None, timeout_seconds=_SECONDS
    )
