"""The tuning database, when it is damaged or shared."""

import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

import tirbridge as tb
from support.paths import SAMPLES
from tirbridge.tuning.database import Database, Key


@pytest.mark.parametrize("column", ["decisions", "trace"])
def test_a_database_cannot_hold_code(column, tmp_path, capsys):
    path = tmp_path / "tuning.db"
    path.write_bytes((SAMPLES / "v1/tuning.db").read_bytes())
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(f"UPDATE trials SET {column} = '[print(1)]'")
        key = connection.execute("SELECT function, target, arguments FROM trials").fetchone()
    with closing(Database(path)) as database, pytest.raises(tb.Error, match="damaged"):
        database.read(Key(*key))
    assert not capsys.readouterr().out


def test_opening_a_database_keeps_the_locks_of_another_connection(tmp_path):
    path = tmp_path / "a b?%#.db"
    write = "import sqlite3, sys; sqlite3.connect(sys.argv[1], 0).execute('BEGIN IMMEDIATE')"
    with closing(Database(path)) as first:
        first._connection.execute("BEGIN IMMEDIATE")
        Database(path).close()
        other = subprocess.run([sys.executable, "-c", write, path], capture_output=True, text=True)
    assert "database is locked" in other.stderr
