"""Trials in a SQLite file, each committed as it comes."""

import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import astuple, fields
from pathlib import Path
from typing import NamedTuple

from tirbridge.errors import Error
from tirbridge.tuning.trials import Trial, read_trial

FORMAT_VERSION = 1
_APPLICATION = int.from_bytes(b"tirb")
_SCHEMA = f"""
BEGIN IMMEDIATE;
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE IF NOT EXISTS trials (
    id INTEGER PRIMARY KEY,
    function TEXT NOT NULL, target TEXT NOT NULL, arguments TEXT NOT NULL,
    decisions TEXT NOT NULL, status TEXT NOT NULL, program TEXT NOT NULL, trace TEXT NOT NULL,
    seconds REAL, ratio REAL, error TEXT NOT NULL,
    baseline TEXT NOT NULL, rules TEXT NOT NULL, elapsed REAL NOT NULL
);
CREATE INDEX IF NOT EXISTS by_key ON trials (function, target, arguments);
COMMIT;
"""
_COLUMNS = [each.name for each in fields(Trial)]


class Key(NamedTuple):
    function: str
    target: str
    arguments: str


def _has_contents(path: str) -> bool:
    """Judges the header first, since SQLite may roll back or checkpoint a file that it opens."""
    if not os.path.exists(path):
        return False
    if not os.path.isfile(path):
        raise Error(f"{path} is not a file, so it cannot be a tuning database")
    if not os.path.getsize(path):
        return False
    # Closing a descriptor that SQLite does not know would drop this process's locks on the file.
    untouched = f"{Path(path).absolute().as_uri()}?mode=ro&immutable=1"
    with closing(sqlite3.connect(untouched, uri=True)) as connection:
        try:
            # Or a file that is shorter than its header says, as in a commit, counts as damaged.
            connection.execute("PRAGMA writable_schema = ON")
            (application,) = connection.execute("PRAGMA application_id").fetchone()
            (version,) = connection.execute("PRAGMA user_version").fetchone()
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_NOTADB:
                raise
            application = None
    if application != _APPLICATION:
        raise Error(f"{path} is not a tuning database")
    if version > FORMAT_VERSION:
        raise Error(
            f"{path} has version {version}, but this tirbridge reads up to {FORMAT_VERSION}"
        )
    return True


class Database:
    """With no path, it lasts for one run."""

    def __init__(self, path: str | os.PathLike[str] | None) -> None:
        self._name = ":memory:" if path is None else os.fspath(path)
        with self._reporting():
            is_old = path is not None and _has_contents(self._name)
            place = self._name if path is None else os.path.abspath(path)
            self._connection = sqlite3.connect(place, timeout=60, isolation_level=None)
            try:
                self._connection.execute("PRAGMA trusted_schema = OFF")
                if not is_old:
                    self._connection.executescript(_SCHEMA)
                elif self._connection.execute("PRAGMA integrity_check(1)").fetchone() != ("ok",):
                    raise ValueError("it fails SQLite's integrity check")
            except BaseException:
                self.close()
                raise

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            raise Error(f"cannot use the tuning database {self._name}: {error!s:.120}") from None
        except (sqlite3.Error, ValueError, TypeError, RecursionError) as error:
            raise Error(f"the tuning database {self._name} is damaged: {error!s:.120}") from None

    def read(self, key: Key) -> list[Trial]:
        """Oldest first."""
        query = f"SELECT {', '.join(_COLUMNS)} FROM trials"
        where = "WHERE function = ? AND target = ? AND arguments = ? ORDER BY id"
        with self._reporting():
            rows = self._connection.execute(f"{query} {where}", key).fetchall()
            return [read_trial(json.loads(decisions), *others) for decisions, *others in rows]

    def list_targets(self, key: Key) -> list[str]:
        """Those for which the function of `key` has trials with its arguments."""
        query = "SELECT DISTINCT target FROM trials WHERE function = ? AND arguments = ?"
        with self._reporting():
            rows = self._connection.execute(query, (key.function, key.arguments)).fetchall()
        return sorted(str(target) for (target,) in rows)

    def has_other_functions(self, key: Key) -> bool:
        """Whether any trial has the target and the arguments of `key`."""
        query = "SELECT 1 FROM trials WHERE target = ? AND arguments = ? LIMIT 1"
        with self._reporting():
            return self._connection.execute(query, key[1:]).fetchone() is not None

    def add(self, key: Key, trial: Trial) -> None:
        names, values = [*key._fields, *_COLUMNS], astuple(trial)
        with self._reporting():
            self._connection.execute(
                f"INSERT INTO trials ({', '.join(names)}) VALUES ({', '.join('?' * len(names))})",
                (*key, json.dumps([each[:3] for each in trial.decisions]), *values[1:]),
            )

    def close(self) -> None:
        self._connection.close()
