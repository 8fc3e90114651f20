"""Databases that run an exported query on a frame."""

import os
import shutil
import socket
import sqlite3
import subprocess
import tempfile
from contextlib import closing, contextmanager
from datetime import datetime
from pathlib import Path

import duckdb
import pandas as pd
import psycopg
import pytest

TYPES = {"f": "DOUBLE PRECISION", "i": "INTEGER", "b": "BOOLEAN", "M": "TIMESTAMP"}


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


class Database:
    def __init__(self, dialect, connection):
        self.dialect, self.connection = dialect, connection

    def run(self, query, rows, table="rows", types=None):
        """Return what the query gives for the rows, which it finds in a table of this name."""
        rows = rows.assign(position=range(len(rows)))
        kinds = {
            name: TYPES.get(dtype.kind, "TEXT") + "TZ" * isinstance(dtype, pd.DatetimeTZDtype)
            for name, dtype in rows.dtypes.items()
        } | (types or {})
        columns = ", ".join(f"{quoted(name)} {kind}" for name, kind in kinds.items())
        self.connection.execute(f"DROP TABLE IF EXISTS {quoted(table)}")
        self.connection.execute(f"CREATE TABLE {quoted(table)} ({columns})")
        self._insert(quoted(table), rows.astype(object).where(rows.notna(), None))
        cursor = self.connection.execute(query)
        found = pd.DataFrame(cursor.fetchall(), columns=[about[0] for about in cursor.description])
        assert list(found)[: rows.shape[1]] == list(rows)
        return found.sort_values("position").iloc[:, rows.shape[1] :].astype(float)

    def _insert(self, table, rows):
        if self.dialect == "duckdb":
            self.connection.register("given", rows.reset_index(drop=True))
            self.connection.execute(f"INSERT INTO {table} SELECT * FROM given")
            return
        cells = [
            [cell.isoformat() if isinstance(cell, datetime) else cell for cell in row]
            for row in rows.to_numpy().tolist()
        ]
        if self.dialect == "sqlite":
            marks = ", ".join("?" * rows.shape[1])
            self.connection.executemany(f"INSERT INTO {table} VALUES ({marks})", cells)
            return
        with self.connection.cursor().copy(f"COPY {table} FROM STDIN") as copy:
            for row in cells:
                copy.write_row(row)


@contextmanager
def opened(dialect):
    if dialect == "postgres":
        with _postgres() as connection:
            yield Database(dialect, connection)
    else:
        with closing(
            (duckdb if dialect == "duckdb" else sqlite3).connect(":memory:")
        ) as connection:
            yield Database(dialect, connection)


@contextmanager
def _postgres():
    """Start a server on loopback, from the folder that GRADFIT_POSTGRES names or from the path."""
    if not (initdb := shutil.which("initdb", path=os.environ.get("GRADFIT_POSTGRES"))):
        pytest.skip("PostgreSQL is not installed")
    programs, is_root = Path(initdb).resolve().parent, os.name == "posix" and os.geteuid() == 0
    with tempfile.TemporaryDirectory() as folder, socket.socket() as free:
        if is_root:  # PostgreSQL refuses to run as root.
            shutil.chown(folder, "nobody")

        def run(program, *arguments):
            command = [programs / program, "-D", f"{folder}/data", *arguments]
            subprocess.run(command, check=True, cwd=folder, user="nobody" if is_root else None)

        Path(folder, "password").write_text(password := os.urandom(16).hex())
        access = ["-U", "test", "-A", "scram-sha-256", "--pwfile", "password"]
        run("initdb", *access, "-E", "UTF8", "--no-locale", "--no-sync")
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
        free.close()
        settings = f"-h 127.0.0.1 -p {port} -c unix_socket_directories= -F"
        run("pg_ctl", "-o", settings, "-l", "log", "-w", "start")
        try:
            address = {"host": "127.0.0.1", "port": port, "user": "test", "dbname": "postgres"}
            with psycopg.connect(**address, password=password, autocommit=True) as connection:
                yield connection
        finally:
            run("pg_ctl", "-m", "immediate", "stop")
