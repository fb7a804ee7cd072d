"""Kernels that run one instruction each, so that a GPU can show what it does to known inputs.

Operands are plain images of shared memory and of each thread's registers, so a probe assumes no
layout. The kit records the results, and `replay` holds the simulator to them.
"""

import json
import re
from typing import NamedTuple

import ml_dtypes
import numpy as np
from mlir.passmanager import PassManager

from gpu_kit.runner.probes import VERSION, pack, unpack
from support.gpu_text import from_text
from support.hopper_text import descriptor, write_module
from tirbridge.compiler.machine_code import CudaCode
from tirbridge.ir.context import apply_passes, parse_text
from tirbridge.ir.signature import signature_of
from tirbridge.ir.structure import collect
from tirbridge.kernel import Kernel
from tirbridge.target.hardware import capability_of
from tirbridge.target.target import Target

_ELEMENTS = {"float16": "f16", "bfloat16": "bf16", "float32": "f32", "int8": "i8", "int32": "i32"}
_OPERANDS = {
    "f16": "float16",
    "bf16": "bfloat16",
    "tf32": "float32",
    "s8": "int8",
    "u8": "uint8",
    "e4m3": "float8_e4m3fn",
    "e5m2": "float8_e5m2",
}
# As fractions of the largest result. The order of a sum is open, and 8-bit floats keep fewer bits.
_SUMS, _SHORT_SUMS = 1e-5, 2e-3
_IMAGE_BYTES = 8192


class Probe(NamedTuple):
    """It writes its last argument."""

    mlir: str
    arguments: list
    tolerance: float = 0


def _dtype(name):
    return np.dtype(getattr(ml_dtypes, name, name))


def _draw(seed, dtype, *shape):
    random, dtype = np.random.default_rng(seed), _dtype(dtype)
    numbers = random.integers(0, 256, shape) if dtype.kind in "iu" else random.normal(size=shape)
    return numbers.astype(dtype).view("i1" if dtype.itemsize == 1 else dtype)


def _type_of(array):
    return "x".join([*map(str, array.shape), _ELEMENTS[array.dtype.name]])


def _probe(body, arrays, shared, tolerance=0, **options):
    buffers = ", ".join(f"{name}: {_type_of(array)}" for name, array in arrays.items())
    text = write_module(body, buffers, shared, **options)
    return Probe(re.sub(" +", " ", text), list(arrays.values()), tolerance)


def _fill(target, source, count, threads):
    return f"""loop(i, {count // threads}) {{
        copy({target}[i * {threads} + t], {source}[i * {threads} + t])
        }}"""


def _registers(name, array):
    """Moves the row of each thread to `%<name>s`."""
    kind = f"memref<{_type_of(array)}>, vector<{_type_of(array[0])}>"
    return f"%{name}s = vector.load %{name}[%t, %zero] : {kind}"


def _record(vector, array):
    kind = f"memref<{_type_of(array)}>, vector<{_type_of(array[0])}>"
    return f"vector.store %{vector}, %D[%t, %zero] : {kind}"


def _mma(kind):
    shapes = {"A": (_OPERANDS[kind], 8), "B": (_OPERANDS[kind], 4), "C": ("float32", 4)}
    arrays = {name: _draw(ord(name), dtype, 32, count) for name, (dtype, count) in shapes.items()}
    pairs = [f"vector<{x.shape[1] // 2}x2x{_ELEMENTS[x.dtype.name]}>" for x in arrays.values()]
    lines = [
        f"{_registers(name, x)} %{name}2 = vector.shape_cast %{name}s "
        f": vector<{_type_of(x[0])}> to {pair}"
        for (name, x), pair in zip(arrays.items(), pairs)
    ]
    arrays["D"] = np.zeros((32, 4), "float32")
    lines += [
        "%d2 = nvgpu.mma.sync(%A2, %B2, %C2) {mmaShape = [16, 8, 16]} "
        f": ({', '.join(pairs)}) -> {pairs[2]}",
        f"%d = vector.shape_cast %d2 : {pairs[2]} to vector<4xf32>",
        _record("d", arrays["D"]),
    ]
    return _probe("\n".join(lines), arrays, "S: 1xf32", _SUMS, block=32)


def _ldmatrix(tiles, transposes):
    arrays = {"A": _draw(0, "float16", 256), "D": np.zeros((32, 2 * tiles), "float16")}
    body = f"""{_fill("S", "A", 256, 32)}
        syncthreads()
        let(row, (t * 13 + 5) % 32 * 8)
        %d2 = nvgpu.ldmatrix %S[%row] {{numTiles = {tiles} : i32, transpose = {transposes}}}
          : memref<256xf16, SHARED> -> vector<{tiles}x2xf16>
        %d = vector.shape_cast %d2 : vector<{tiles}x2xf16> to vector<{2 * tiles}xf16>
        {_record("d", arrays["D"])}"""
    return _probe(body, arrays, "S: 256xf16", block=32)


def _wgmma(kinds, swizzle, transposes="", from_registers=False):
    """It has 128 columns if B is N-major, which is more than one swizzle atom holds."""
    span, columns = swizzle or 16, 128 if "b" in transposes else 32
    sums = "int32" if kinds[0] in ("s8", "u8") else "float32"
    count = _IMAGE_BYTES // _dtype(_OPERANDS[kinds[0]]).itemsize
    arrays = {name: _draw(ord(name), _OPERANDS[kind], count) for name, kind in zip("AB", kinds)}
    shared = ", ".join(f"S{name}: {_type_of(image)}" for name, image in arrays.items())
    lines = [_fill(f"S{name}", name, count, 128) for name in arrays]

    def describe(side):
        if side.lower() in transposes:
            offsets = (16 * span, 8 * span) if swizzle else (128, 256)
            return descriptor(f"S{side}", *offsets, swizzle)
        return descriptor(f"S{side} + {32 * (span > 32)}", 128, max(8 * span, 256), swizzle)

    if from_registers:
        arrays["R"] = _draw(1, _OPERANDS[kinds[0]], 128, 8)
        lines.append(_registers("R", arrays["R"]))
    arrays["D"] = _draw(2, sums, 128, columns // 2)
    a = "'Rs'" if from_registers else describe("A")
    flags = " ".join(f"transposes_{side}" for side in transposes)
    lines += [
        *(_registers("D", arrays["D"]), "proxy_fence()", "syncthreads()", "pin(c, Ds)"),
        *("wgmma_fence()", f"wgmma(flying, {a}, {describe('B')}, c, {kinds}, '{flags}')"),
        *("wgmma_commit()", "wgmma_wait(0)", "pin(d, flying)", _record("d", arrays["D"])),
    ]
    tolerance = 0 if sums == "int32" else _SHORT_SUMS if count == _IMAGE_BYTES else _SUMS
    return _probe("\n".join(lines), arrays, shared, tolerance, sums=_type_of(arrays["D"][0]))


def _tma_load(swizzle, corner, shift=0):
    """`shift` moves the box off the start of its swizzle pattern."""
    box = 16, (swizzle or 48) // 2
    count = box[0] * box[1]
    arrays = {"A": _draw(0, "float16", 24, 72), "D": np.zeros(count, "float16")}
    body = f"""when(t == 0) {{
          init(full, 1)
          init_fence()
          expect(full, {2 * count})
          tma_load(S + {shift}, full, A, {corner[0]}, {corner[1]})
        }}
        syncthreads()
        wait(full, 0)
        loop(i, {count // 128}) {{
          copy(D[i * 128 + t], S[i * 128 + t + {shift // 2}])
        }}"""
    return _probe(body, arrays, f"S: {count + shift}xf16, full: 1xi64", maps={"A": (box, swizzle)})


def _tma_store(swizzle):
    """The box crosses both edges of a window, the second in the middle of 16 bytes."""
    box = 16, (swizzle or 48) // 2
    count = box[0] * box[1]
    arrays = {"A": _draw(0, "float16", count), "D": _draw(1, "float16", 24, 72)}
    body = f"""{_fill("S", "A", count, 128)}
        proxy_fence()
        syncthreads()
        when(t == 0) {{
          tma_store(S, D, 7, 8)
          store_commit()
          store_wait(0)
        }}"""
    return _probe(body, arrays, f"S: {count}xf16", maps={"D": (box, swizzle, (20, box[1] + 5))})


def make_probes(arch):
    probes = {}
    if capability_of(arch) >= 80:
        probes |= {f"mma.sync {kind}": _mma(kind) for kind in ("f16", "bf16")}
        for tiles in 1, 2, 4:
            probes[f"ldmatrix x{tiles}"] = _ldmatrix(tiles, "false")
            probes[f"ldmatrix x{tiles} trans"] = _ldmatrix(tiles, "true")
    if arch != "sm_90a":
        return probes
    for swizzle in 0, 32, 64, 128:
        for sides in "", "ab":
            major = "MN" if sides else "K"
            probes[f"wgmma {major}-major {swizzle}"] = _wgmma(("f16", "f16"), swizzle, sides)
        probes[f"TMA load {swizzle}"] = _tma_load(swizzle, (3, 8))
        probes[f"TMA store {swizzle}"] = _tma_store(swizzle)
    for kinds in ("bf16", "bf16"), ("tf32", "tf32"), ("s8", "s8"), ("u8", "u8"), ("e4m3", "e5m2"):
        probes[f"wgmma {kinds[0]} {kinds[1]}"] = _wgmma(kinds, 128)
    return probes | {
        "wgmma from registers": _wgmma(("f16", "f16"), 128, from_registers=True),
        "TMA load before the start": _tma_load(128, (-3, -8)),
        "TMA load past the end": _tma_load(128, (15, 40)),
        "TMA load inside a pattern": _tma_load(128, (0, 0), shift=384),
    }


def compile_probe(probe, target):
    """It is in the `gpu` dialect already, so it takes only the ends of the pipeline."""
    module, target = parse_text(probe.mlir, "probe.mlir", is_ours=True), Target(target)
    (function,) = collect(module.operation, "func.func")
    signatures = {"main": signature_of(function)}
    whole = PassManager.parse(f"builtin.module(tir-to-llvm{{arch={target.arch}}})", module.context)
    entry, rest = re.search(
        r"(tir-emit-entry-points{.*?}).*(tir-lower-kernel-signatures.*)\)", str(whole), re.S
    ).groups()
    return Kernel(CudaCode(apply_passes(module, f"{entry},{rest}"), target), signatures)


def describe(probe):
    arguments = [
        {"dtype": each.dtype.name, "shape": each.shape, "bytes": pack(each.tobytes())}
        for each in probe.arguments
    ]
    return {"mlir": probe.mlir, "arguments": arguments, "tolerance": probe.tolerance}


def write_probes(folder, target):
    probes, entries = make_probes(Target(target).arch), {}
    for at, (name, probe) in enumerate(probes.items()):
        entries[name] = describe(probe) | {"library": f"kernels/probe{at}.so"}
        compile_probe(probe, target).export(folder / entries[name]["library"])
    (folder / "probes.json").write_text(json.dumps(entries))


def _to_array(argument, text):
    """Aligned as TMA needs it."""
    raw = np.frombuffer(unpack(text), np.uint8)
    room = np.empty(len(raw) + 16, np.uint8)
    array = room[-room.ctypes.data % 16 :][: len(raw)]
    array[...] = raw
    return array.view(_dtype(argument["dtype"])).reshape(argument["shape"])


def replay(path):
    """Simulates each probe of a recording. Gives how those that differ do, by their names."""
    recording, differences = json.loads(path.read_text()), {}
    assert recording["version"] == VERSION and recording["probes"]
    for name, entry in recording["probes"].items():
        arrays = [_to_array(each, each["bytes"]) for each in entry["arguments"]]
        from_text(entry["mlir"], arch="sm_90a")(*arrays)
        recorded = _to_array(entry["arguments"][-1], entry["result"]).astype(float)
        simulated = arrays[-1].astype(float)
        is_close = abs(simulated - recorded) <= entry["tolerance"] * abs(simulated).max()
        if not is_close.all():
            at = tuple(np.argwhere(~is_close)[0].tolist())
            differences[name] = f"{at} is {simulated[at]}, but {recorded[at]} was recorded"
    return differences
