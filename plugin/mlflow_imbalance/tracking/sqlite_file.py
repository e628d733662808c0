"""Creates a SQLite store atomically, even with a kill, a second study or a reader meanwhile."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from filelock import FileLock

from mlflow_imbalance.tracking.mlflow_internals import create_tables, has_latest_schema

SQLITE_URI = "sqlite:///"
# MLflow's migrations never leave a database untouched for this long.
MAX_MIGRATION_PAUSE = 5.0


def sqlite_file(uri: str) -> Path | None:
    """Returns the file of a SQLite tracking URI, or None for any other store."""
    if not uri.startswith(SQLITE_URI):
        return None
    from sqlalchemy import make_url

    name = make_url(uri).database
    return None if name in (None, "", ":memory:") else Path(str(name)).resolve()


@contextmanager
def prepare_database(path: Path) -> Iterator[None]:
    """Creates the database if need be, and holds a lock while MLflow opens it.

    Two processes that migrate a database at once corrupt it.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        if is_empty(path):
            create_database(path)
        while time.time() - MAX_MIGRATION_PAUSE < path.stat().st_mtime <= time.time():
            if not is_being_migrated(path):
                break
            time.sleep(0.2)
        yield


def connect(path: Path) -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(path, timeout=60))


def is_empty(path: Path) -> bool:
    with connect(path) as database:
        return database.execute("SELECT 1 FROM sqlite_master").fetchone() is None


def create_database(path: Path) -> None:
    """Runs MLflow's migrations in memory, and then writes the result in one transaction."""
    with closing(sqlite3.connect(":memory:")) as in_memory:
        create_tables(in_memory)
        if is_empty(path):
            with connect(path) as database:
                in_memory.backup(database)


def is_being_migrated(path: Path) -> bool:
    """Tells whether the schema is incomplete, as while `mlflow ui` creates it without our lock."""
    with connect(path) as database:
        return not has_latest_schema(database)
