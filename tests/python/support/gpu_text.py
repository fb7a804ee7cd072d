"""Modules of the `gpu` dialect, written by hand, for the simulator."""

import re

from tirbridge.ir.context import parse_text
from tirbridge.simulate.gpu import simulate

SHARED = "#gpu.address_space<workgroup>"


def _prelude(text):
    """`%c4` is the index 4, `%i4` an i32 and `%f4` an f32."""
    kinds = {"c": " : index", "i": " : i32", "f": ".0 : f32"}
    found = sorted(set(re.findall(r"%([cif])(\d+)\b", text)))
    return " ".join(f"%{k}{n} = arith.constant {n}{kinds[k]}" for k, n in found)


def kernel(body, buffers="A: 64xf32, B: 64xf32", grid=1, block=64, shared="", dynamic=0, **options):
    """Launches `body` once. `%t` and `%b` are the thread and the block, and `%g` counts both.

    `A[%t]` gets its type, and line n of `body` is line n of `kernel.mlir`.
    """
    params = dict(each.split(": ") for each in buffers.split(", "))
    types = {name: f"memref<{kind}>" for name, kind in params.items()}
    scratch = dict(each.split(": ") for each in shared.split(", ") if each)
    types |= {name: f"memref<{kind}, {SHARED}>" for name, kind in scratch.items()}
    body = re.sub(r"\b(load|store)( (?:%\w+, )?)(\w+)(\[.*?\](?: {.*?})?)", lambda m: (
        f"{m[1]}{m[2]}%{m[3]}{m[4]} : {types[m[3]]}"
    ), body)  # fmt: skip
    body = re.sub(r"(?<![.\w])(load|store) ", r"memref.\1 ", body).replace("SHARED", SHARED)

    def declare(names):
        return ", ".join(f'%{name}: {types[name]} {{tir.name = "{name}"}}' for name in names)

    sizes = [
        (*each, 1, 1)[:3] if isinstance(each, tuple) else (each, 1, 1) for each in (grid, block)
    ]
    grid, block = (", ".join(f"%c{size}" for size in each) for each in sizes)
    launch = (
        f"gpu.launch_func @kernels::@kernel blocks in ({grid}) threads in ({block}) "
        f"dynamic_shared_memory_size %i{dynamic} "
        f"args({', '.join(f'%{name} : {types[name]}' for name in params)})"
    )
    attributions = f"workgroup({declare(scratch)})" if scratch else ""
    text = (
        "module attributes {gpu.container_module} { gpu.module @kernels { "
        f"gpu.func @kernel({declare(params)}) {attributions} kernel {{ {_prelude(body)} "
        "%t = gpu.thread_id x %b = gpu.block_id x %width = gpu.block_dim x "
        f"%start = arith.muli %b, %width : index %g = arith.addi %start, %t : index {body}\n"
        f"gpu.return }} }}\nfunc.func @main({declare(params)}) {{ {_prelude(launch)}\n{launch}\n"
        "return } }"
    )
    return from_text(text, **options)


def from_text(text, **options):
    return simulate(parse_text(text, "kernel.mlir"), "main", **options)
