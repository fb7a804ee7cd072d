"""Writes candidates into a kit: a folder that times them on a machine with no compiler."""

import io
import math
import os
import re
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from tirbridge import _calls
from tirbridge.errors import Error
from tirbridge.layout.parameter_layout import ParameterLayout
from tirbridge.runtime.arrays import Array, numpy_type
from tirbridge.runtime.binaries import runtime_library
from tirbridge.runtime.calls import Packing
from tirbridge.tuning import kit_files
from tirbridge.tuning.inputs import Inputs
from tirbridge.tuning.trials import Trial

_PACKAGE = Path(__file__).parents[1]
_CARRIED = (
    *("__init__.py", "errors.py", "kernel.py", "compiler/__init__.py", "compiler/workers.py"),
    *(f"tuning/{name}.py" for name in ("__init__", "benches", "inputs", "measuring", "trials")),
    *("tuning/kit_files.py", "tuning/kit_runner.py"),
)
_SCRIPT = """\
import sys
from pathlib import Path

from tirbridge.tuning.kit_runner import main

sys.exit(main(Path(__file__).absolute().parent))
"""
_MARK = ".tirbridge-kit"


def check_kit(folder: Path) -> None:
    """Files in a kit are replaced, so no other folder may be taken for one."""
    if not folder.exists():
        if not folder.absolute().parent.is_dir():
            raise Error(f"cannot make the kit {folder}, since {folder.parent} is not a folder")
    elif not folder.is_dir() or (any(folder.iterdir()) and not (folder / _MARK).exists()):
        raise Error(f"cannot export to {folder}, which is neither a kit nor an empty folder")


def write_runtime(folder: Path) -> None:
    """The part of tirbridge that loads, calls and times libraries, on any version of Python."""
    package = folder / "tirbridge"
    runtime = (f"runtime/{path.name}" for path in _PACKAGE.glob("runtime/*.py"))
    folder.mkdir(exist_ok=True)
    (folder / _MARK).touch()
    for name in (*_CARRIED, *runtime):
        (package / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(_PACKAGE / name, package / name)
    for binary in _calls.__file__, runtime_library():
        shutil.copy(binary, package)
    (folder / "tune.py").write_text(_SCRIPT)


def _dump_arrays(arrays: Mapping[str, Array]) -> bytes:
    """As bits, since NumPy's files cannot name the types of `ml_dtypes`."""
    bits = {
        name: each.view(f"u{each.itemsize}") if each.dtype.isbuiltin == 2 else each
        for name, each in arrays.items()
    }
    np.savez_compressed(stream := io.BytesIO(), allow_pickle=False, **bits)
    return stream.getvalue()


def dump_layout(shape: Sequence[int], dtype: str, packings: Sequence[Packing]) -> bytes:
    """Where each packed element comes from, or -1 for padding, and what the padding holds.

    The steps from one source to the next repeat, so they compress to almost nothing.
    """
    layout, count = ParameterLayout(packings), math.prod(shape)
    positions = np.arange(count, dtype="int32" if count < 2**31 else "int64").reshape(shape)
    sources = layout.map_array(positions, -1).ravel()
    steps = np.diff(sources, prepend=sources.dtype.type(0))
    padding = layout.map_array(np.zeros(shape, numpy_type(dtype)))
    return _dump_arrays({"steps": steps, "padding": padding})


def _describe_inputs(workloads: Sequence[Inputs]) -> tuple[kit_files.Fields, bytes]:
    signature, given = workloads[0].signature, workloads[0].given
    arrays = {
        str(at): given[each.name].astype(numpy_type(each.dtype))
        for at, each in enumerate(signature.parameters)
        if each.is_buffer and each.name in given
    }
    fields = {
        "parameters": signature.parameters,
        "packings": signature.packings,
        "strides": signature.strides,
        "scalars": {name: each for name, each in given.items() if name not in workloads[0].shapes},
        "workloads": [
            {"sizes": each.sizes, "shapes": each.shapes, "tolerance": each.tolerance}
            for each in workloads
        ],
    }
    return fields, _dump_arrays(arrays)


def write_candidates(
    kit: Path,
    identity: Mapping[str, str],
    arch: str,
    timeout: float,
    workloads: Sequence[Inputs],
    trials: Sequence[Trial],
    files: Mapping[str, bytes],
) -> None:
    """They replace the function's earlier ones. A trial that was built has `files` of its own."""
    fields, given = _describe_inputs(workloads)
    files = {**files, kit_files.GIVEN: given}

    def describe(trial: Trial) -> kit_files.Fields:
        name = kit_files.BASELINE if trial.program == trial.baseline else f"{trial.program}.so"
        library = name if trial.status == "built" else None
        return {"library": library, "trial": kit_files.dump_trial(trial)}

    fields |= {
        "identity": identity,
        "arch": arch,
        "timeout": timeout,
        "files": {name: kit_files.checksum(data) for name, data in files.items()},
        "candidates": list(map(describe, trials)),
    }
    files[kit_files.MANIFEST] = kit_files.dump_sealed(kit_files.CANDIDATES, fields)
    key = kit_files.checksum([identity[part] for part in ("function", "target", "arguments")])
    label = re.sub(r"\W", "_", identity["name"], flags=re.ASCII)[:40]
    write_runtime(kit)
    (parent := kit / kit_files.FOLDER).mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=parent) as scratch:
        (draft := Path(scratch, "new")).mkdir()
        for name, data in files.items():
            (draft / name).write_bytes(data)
        if (folder := parent / f"{label}-{key[:8]}").exists():
            os.rename(folder, Path(scratch, "old"))
        os.rename(draft, folder)
