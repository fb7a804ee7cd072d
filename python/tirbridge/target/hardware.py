"""The sizes that a schedule is fitted to: a CPU's cores and caches, and a GPU's limits."""

import os
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from tirbridge import _native
from tirbridge.runtime.loader import shared_runtime

_CPUS = "/sys/devices/system/cpu"


class Caches(NamedTuple):
    """Bytes of data, as one core sees them. A level that is absent has the size of the last."""

    l1: int
    l2: int
    l3: int
    line: int


class GpuLimits(NamedTuple):
    warp_size: int
    threads: int
    grid: tuple[int, ...]
    block: tuple[int, ...]
    shared_bytes: int


class GpuChip(NamedTuple):
    """A typical GPU of an architecture. All but the first figure are for one multiprocessor."""

    multiprocessors: int
    threads: int
    fma: int
    """The float32 multiply-adds in a cycle."""
    tensor: int
    """Those of float16 into float32, by `mma.sync`."""


_CHIPS = {
    75: GpuChip(40, 1024, 64, 512),  # T4
    80: GpuChip(108, 2048, 64, 1024),  # A100
    86: GpuChip(84, 1536, 128, 512),  # A40
    87: GpuChip(16, 1536, 128, 1024),  # AGX Orin
    89: GpuChip(142, 1536, 128, 512),  # L40
    90: GpuChip(132, 2048, 128, 1024),  # H100
    100: GpuChip(148, 2048, 128, 1024),  # B200
    120: GpuChip(170, 1536, 128, 256),  # RTX 5090
}

# KiB at each level, by how a CPU's name starts. The first match counts. The size of the last
# level varies from chip to chip, so these are modest.
_FAMILIES = (
    (("sapphirerapids", "emeraldrapids", "graniterapids"), (48, 2048, 32768)),
    (("icelake-server", "tigerlake", "alderlake", "raptorlake"), (48, 1280, 12288)),
    (("icelake", "rocketlake"), (48, 512, 8192)),
    (("skylake-avx512", "skx", "cascadelake", "cooperlake", "x86-64-v4"), (32, 1024, 16384)),
    (("znver5",), (48, 1024, 32768)),
    (("znver4",), (32, 1024, 32768)),
    (("znver",), (32, 512, 16384)),
    (("neoverse", "grace"), (64, 1024, 32768)),
)
_OTHERS = 32, 256, 8192


def typical_caches(cpu: str) -> Caches:
    l1, l2, l3 = next((sizes for names, sizes in _FAMILIES if cpu.startswith(names)), _OTHERS)
    return Caches(l1 << 10, l2 << 10, l3 << 10, 64)


@cache
def count_host_cores() -> int:
    """Those that the process may use, or its cgroup's quota if that is less."""
    return int(shared_runtime().tirbridge_count_cores())


@cache
def host_caches() -> Caches | None:
    """Some virtual machines and containers do not say."""
    folder, sizes, line = f"{_CPUS}/cpu{min(os.sched_getaffinity(0))}/cache", {}, 0

    def read(index: str, name: str) -> str:
        with open(f"{folder}/{index}/{name}") as file:
            return file.read().strip()

    for index in os.listdir(folder) if os.path.isdir(folder) else ():
        with suppress(OSError, ValueError):
            if read(index, "type") != "Instruction":
                sizes[int(read(index, "level"))] = int(read(index, "size").removesuffix("K")) << 10
                line = int(read(index, "coherency_line_size"))
    if not (sizes.get(1) and sizes.get(2) and line):
        return None
    return Caches(sizes[1], sizes[2], sizes.get(3) or sizes[2], line)


def capability_of(arch: str) -> int:
    """90 for `sm_90` and for `sm_90a`."""
    return int(arch.removeprefix("sm_").rstrip("a"))


def typical_chip(arch: str) -> GpuChip:
    return _CHIPS[capability_of(arch)]


@cache
def gpu_limits(arch: str) -> GpuLimits:
    """Those that the lowering enforces."""
    warp, threads, extents, shared_kib = _native.gpu_limits()
    shared = shared_kib[capability_of(arch)] << 10
    return GpuLimits(warp, threads, tuple(extents[:3]), tuple(extents[3:]), shared)
