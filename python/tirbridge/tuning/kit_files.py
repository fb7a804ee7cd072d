"""The stored forms of a kit: a function's manifest, and the timings that come back."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tirbridge.errors import Error
from tirbridge.runtime.calls import Packing
from tirbridge.runtime.files import write_atomically
from tirbridge.tuning.trials import Trial, read_trial

FORMAT_VERSION = 1
CANDIDATES, TIMINGS = "tirbridge candidates", "tirbridge timings"
"""The first key of each file, whose value is its version."""
FOLDER, MANIFEST = "candidates", "manifest.json"
BASELINE, REFERENCE, GIVEN = "baseline.so", "reference.so", "inputs.npz"

_MOST_BYTES = 256 << 20

Fields = dict[str, Any]


def checksum(value: object) -> str:
    """Of bytes, or of what JSON can hold, however it is then indented."""
    data = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True).encode()
    return hashlib.blake2b(data, digest_size=16).hexdigest()


def layout_file(name: str, shape: Sequence[int], packings: Sequence[Packing]) -> str:
    return f"layout-{checksum([name, shape, packings])}.npz"


def dump_sealed(kind: str, fields: Mapping[str, object]) -> bytes:
    whole = {kind: FORMAT_VERSION, **fields}
    return json.dumps({**whole, "checksum": checksum(whole)}, indent=1).encode() + b"\n"


def write_sealed(path: Path, kind: str, fields: Mapping[str, object]) -> None:
    write_atomically(str(path), dump_sealed(kind, fields))


def read_sealed(path: Path, kind: str) -> Fields:
    try:
        with open(path, "rb") as file:
            data = file.read(_MOST_BYTES)
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from None
    foreign = Error(f"{path} is not a file of {kind}")
    try:
        fields = json.loads(data)
    except (ValueError, RecursionError):
        start, mark = b"".join(data[:200].split()), f'{{"{kind}"'.replace(" ", "").encode()
        if start[: len(mark)] != mark[: len(start)]:
            raise foreign from None
        raise Error(f"{path} is cut short or damaged; copy it again") from None
    if not isinstance(fields, dict) or not isinstance(version := fields.get(kind), int):
        raise foreign
    if version > FORMAT_VERSION:
        raise Error(
            f"{path} has version {version}, but this tirbridge reads up to {FORMAT_VERSION}"
        )
    stated = fields.pop("checksum", None)
    if stated != checksum(fields):
        raise Error(f"{path} is damaged: its contents do not match their checksum")
    return fields


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """For taking apart what `read_sealed` gave."""
    try:
        yield
    except (AttributeError, KeyError, TypeError, ValueError, RecursionError) as error:
        raise Error(f"{path} is damaged: {error!r:.120}") from None


def dump_trial(trial: Trial) -> Fields:
    return asdict(trial) | {"decisions": [list(each[:3]) for each in trial.decisions]}


def load_trial(fields: Fields) -> Trial:
    return read_trial(**fields)
