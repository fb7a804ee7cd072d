"""Unlike an exported library, a pickle does not bring the runtime that its code calls."""

from typing import Any

from tirbridge.errors import Error


def _version() -> str:
    from importlib.metadata import version

    return version("tirbridge")


def dump_parts(*parts: object) -> tuple[str, bytes]:
    import pickle

    return _version(), pickle.dumps(parts)


def load_parts(what: str, version: str, data: bytes) -> Any:
    import pickle

    if version != _version():
        raise Error(f"tirbridge {version} pickled this {what}; compile it again, or export it")
    return pickle.loads(data)
