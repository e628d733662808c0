"""Creates a SQLite store so that no kill, second study or reader finds it half made."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from filelock import FileLock

from mlflow_imbalance.tracking.mlflow_internals import create_tables, has_latest_schema

SQLITE = "sqlite:///"
# MLflow's migrations never leave a database untouched for this long.
SECONDS_OF_CALM = 5.0


def sqlite_file(uri: str) -> Path | None:
    """None for any other store."""
    if not uri.startswith(SQLITE):
        return None
    from sqlalchemy import make_url

    name = make_url(uri).database
    return None if name in (None, "", ":memory:") else Path(str(name)).resolve()


@contextmanager
def ready_database(path: Path) -> Iterator[None]:
    """Holds a lock while MLflow opens it, since two processes that migrate at once corrupt it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        if is_empty(path):
            create_database(path)
        while time.time() - SECONDS_OF_CALM < path.stat().st_mtime <= time.time():
            if not is_being_migrated(path):
                break
            time.sleep(0.2)
        yield


def is_empty(path: Path) -> bool:
    with closing(sqlite3.connect(path, timeout=60)) as database:
        return database.execute("SELECT 1 FROM sqlite_master").fetchone() is None


def create_database(path: Path) -> None:
    """MLflow's own migrations, run in memory and then written in one transaction."""
    with closing(sqlite3.connect(":memory:")) as made:
        create_tables(made)
        if is_empty(path):
            with closing(sqlite3.connect(path, timeout=60)) as database:
                made.backup(database)


def is_being_migrated(path: Path) -> bool:
    """As it is by `mlflow ui`, when that was started first and knows nothing of our lock."""
    with closing(sqlite3.connect(path, timeout=60)) as database:
        return not has_latest_schema(database)
