"""Runs a kernel for AArch64 under qemu-user, as a program without a C library."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

_TOOLS = {
    "qemu-aarch64": "qemu-user",
    "aarch64-linux-gnu-as": "binutils-aarch64-linux-gnu",
    "aarch64-linux-gnu-ld": "binutils-aarch64-linux-gnu",
}

# It calls the kernel, and prints all the arrays. In the place of the runtime, `tirbridge_call`
# passes on slots that are already filled.
_HARNESS = """
    .text
    .globl _start, tirbridge_call, memset, memcpy
_start:
    ldr x1, =slots
    bl __tvm_ffi_{name}
    mov x0, 1
    ldr x1, =arrays
    ldr x2, =end
    sub x2, x2, x1
    mov x8, 64  // write
    svc 0
    mov x0, 0
    mov x8, 93  // exit
    svc 0
tirbridge_call:
    mov x0, x4
    br x3
1:  strb w1, [x0, x2]
memset:
    subs x2, x2, 1
    b.hs 1b
    ret
1:  ldrb w3, [x1, x2]
    strb w3, [x0, x2]
memcpy:
    subs x2, x2, 1
    b.hs 1b
    ret

    .data
    .balign 64
slots:
    .quad {slots}
arrays:
    .incbin "arrays"
end:
"""


def missing_tool():
    """Why nothing can be emulated here, if that is so."""
    for tool, package in _TOOLS.items():
        if shutil.which(tool) is None:
            return f"there is no {tool}, which Debian's {package} has"
    return None


def emulate(kernel, *arrays):
    """Calls a serial kernel of dense buffers without heap scratch, on the CPU that it is for."""
    (name,) = kernel._signatures
    contents, starts, slots = b"", [], []
    for array in arrays:
        starts.append(len(contents))
        slots += [f"arrays + {len(contents)}", *map(str, array.shape)]
        contents += array.tobytes() + bytes(-array.nbytes % 8)
    processor = "max" if kernel.target.has("dotprod") else "cortex-a53"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "arrays").write_bytes(contents)
        kernel.export(Path(folder, "kernel.o"))
        Path(folder, "harness.s").write_text(_HARNESS.format(name=name, slots=", ".join(slots)))
        for command in (
            ["aarch64-linux-gnu-as", "harness.s", "-o", "harness.o"],
            ["aarch64-linux-gnu-ld", "harness.o", "kernel.o", "-o", "program"],
            ["qemu-aarch64", "-cpu", processor, "program"],
        ):
            done = subprocess.run(command, cwd=folder, capture_output=True, timeout=60)
            assert done.returncode == 0, f"{command[0]}: {done.stderr.decode()}"
    for array, start in zip(arrays, starts):
        array[...] = np.frombuffer(done.stdout, array.dtype, array.size, start).reshape(array.shape)
