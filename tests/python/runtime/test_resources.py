"""What a process gives kernels and gets back: cores, threads and descriptors."""

import os
import subprocess

import pytest

import tirbridge as tb
from support.children import run_python
from support.running import script

CORES = sorted(os.sched_getaffinity(0))
needs_two_cores = pytest.mark.skipif(len(CORES) < 2, reason="it needs two cores")


def fill(value):
    return script("A: T.Buffer((64,))", f"for i in T.parallel(64):\n    A[i] = {value}")


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    paths = [tmp_path_factory.mktemp("resources") / "k.so" for _ in range(2)]
    tb.compile(fill(0)).export(paths[0])
    tb.compile(fill(1), devices=[tb.VirtualDevice("a", target="cpu")]).export(paths[1])
    return paths


DROP = """
import os, time, numpy as np, tirbridge as tb, tvm_ffi

def count():
    return np.array([len(os.listdir(f"/proc/self/{part}")) for part in ("fd", "task")])

tb.set_num_threads(4)
before, a, core = count(), np.zeros(64, "float32"), min(os.sched_getaffinity(0))
for _ in range(2):
    kernels = [tb.load(path) for path in sys.argv[1:]]
    kernels.append(kernels[1].with_devices({"a": tb.Device("cpu", cores=[core])}))
    for at, value in enumerate([0, 1, 1]):
        a[:] = -1
        kernels[at](a)
        assert (a == value).all()
    print(*count() - before)
    del kernels
    # A thread that has been joined is listed for a moment longer.
    while (count() != before).any():
        time.sleep(0.01)
"""


def test_a_dropped_library_leaves_no_thread_or_descriptor(libraries):
    assert run_python(DROP, *libraries) == "0 7\n" * 2


# Loading GCC's OpenMP, as torch does, binds the thread to the first place.
BOUND = """
import ctypes, os, numpy as np, tirbridge as tb, tvm_ffi
from tirbridge.runtime.subprocesses import start_python

cores, old = os.sched_getaffinity(0), set(os.listdir("/proc/self/task"))
ctypes.CDLL("libgomp.so.1")
assert len(os.sched_getaffinity(0)) == 1
kernel = tb.load(sys.argv[1])
tb.set_num_threads(2)
kernel(np.zeros(64, "float32"))
(worker,) = set(os.listdir("/proc/self/task")) - old
assert os.sched_getaffinity(int(worker)) == cores
tb.load(sys.argv[2]).with_devices({"a": tb.Device("cpu", cores=cores)})(np.zeros(64, "float32"))
with start_python("-S", "-c", "input()") as child:
    assert os.sched_getaffinity(child.pid) == cores
print(tb.Target("cpu").num_cores)
"""


@needs_two_cores
def test_openmp_binds_only_its_own_threads(libraries):
    output = run_python(BOUND, *libraries, OMP_PROC_BIND="true")
    assert int(output) == tb.Target("cpu").num_cores


QUOTAS = """
import os, subprocess, tirbridge as tb
from pathlib import Path
from tirbridge.runtime.loader import shared_runtime

for folder in "/sys/fs/cgroup", "/proc":
    subprocess.run(["mount", "-t", "tmpfs", "none", folder], check=True)

def count(groups, files):
    files = {f"/sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files := files | {"/proc/self/cgroup": groups}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text + "\\n")
    print(shared_runtime().tirbridge_count_cores(), end=" ")
    if "docker" in groups:
        print(tb.get_num_threads(), end=" ")
    for name in files:
        os.unlink(name)

count("0::/", {"cpu.max": "max 100000"})
count("0::/", {"cpu.max": "50000 100000"})
count("0::/", {"cpu.max": "150000 100000"})
count("0::/a/b", {"a/cpu.max": "100000 100000", "a/b/cpu.max": "max 100000"})
count("0::/a/b", {"a/c/cpu.max": "100000 100000"})
period = {"cpu/cpu.cfs_period_us": "100000"}
count("3:cpuset:/\\n2:cpu,cpuacct:/", period | {"cpu/cpu.cfs_quota_us": "-1"})
count("3:cpuset:/\\n2:cpu,cpuacct:/docker/1f", period | {"cpu/cpu.cfs_quota_us": "100000"})
"""


@needs_two_cores
def test_a_quota_limits_the_threads():
    """The cgroups are plain files, in mounts that only the child sees."""
    private = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*private, "mount", "-t", "tmpfs", "none", "/proc"]).returncode:
        pytest.skip("this user cannot have private mounts")
    every = len(CORES)
    counts = run_python(QUOTAS, before=private).split()
    assert list(map(int, counts)) == [every, 1, 2, 1, every, every, 1, 1]
