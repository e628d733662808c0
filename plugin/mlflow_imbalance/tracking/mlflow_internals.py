"""Holds every use of MLflow's private names and tables, for needs that no public call meets.

`tests/lifecycle/test_mlflow_internals.py` tests each one, so that a change in MLflow shows
there first. Imports are inside the functions because MLflow imports this module for every
evaluation, and some of them load its database layer.
"""

import re
import sqlite3
import traceback
from contextlib import AbstractContextManager, nullcontext
from typing import Any

# Only the message tells a server that is down from other failures: the class and code are shared.
OUTAGE = re.compile(r"failed with (exception|timeout|error code (5\d\d|429))|5\d\d Server Error")
# It logs a database error, with its traceback, before raising it.
DATABASE_LOGGER = "mlflow.store.db.utils"


def set_run_status(client: Any, run_id: str, status: str, end_time: int | None) -> None:
    """Sets a run's status and end time, and does nothing else.

    The public `set_terminated` also prints links to standard output and stops the user's
    asynchronous logging, and `update_run` cannot set the time.
    """
    from mlflow.entities import RunStatus

    store = client._tracking_client.store
    store.update_run_info(run_id, RunStatus.from_string(status), end_time, None)


def is_generated_run_name(name: str) -> bool:
    """Tells a name that MLflow made up, such as bright-owl-123, from one that the user gave."""
    from mlflow.utils.name_utils import _GENERATOR_NOUNS, _GENERATOR_PREDICATES

    parts = name.split("-")
    return len(parts) == 3 and parts[0] in _GENERATOR_PREDICATES and parts[1] in _GENERATOR_NOUNS


def default_run_tags() -> dict[str, str]:
    """Returns the user, source and commit tags that `mlflow.start_run` would give a run."""
    from mlflow.tracking.context.registry import resolve_tags

    return resolve_tags()


def without_autologging() -> AbstractContextManager[None]:
    """Keeps the user's autologging from recording the fits inside a study as runs of their own."""
    from mlflow.utils import autologging_utils

    # MLflow's context switches autologging on when it ends, even if it was off before.
    if autologging_utils._AUTOLOGGING_GLOBALLY_DISABLED:
        return nullcontext()
    return autologging_utils.disable_autologging()


def pyfunc_implementation(loaded: Any) -> Any:
    """Returns the object that a pyfunc's loader module made, or None for any other model."""
    return getattr(loaded, "_model_impl", None)


def evaluator_is_selected() -> bool:
    """Tells an evaluator's `can_evaluate`, which must call this directly, whether it was chosen.

    A call that names no evaluator is offered to all that are installed, and MLflow does not say
    which kind of call it is. But from `_evaluate` it asks only those that were named or have
    already accepted.
    """
    return traceback.extract_stack(limit=3)[0].name == "_evaluate"


def create_tables(database: sqlite3.Connection) -> None:
    """Runs all of MLflow's migrations on an open SQLite database, which may be in memory."""
    from mlflow.store.db.utils import _initialize_tables
    from sqlalchemy import create_engine

    _initialize_tables(create_engine("sqlite://", creator=lambda: database))


def has_latest_schema(database: sqlite3.Connection) -> bool:
    """Tells whether the installed MLflow's last migration has been applied to a SQLite database."""
    from mlflow.store.db.utils import _get_latest_schema_revision

    if not database.execute("PRAGMA table_info(alembic_version)").fetchone():
        return False
    version = database.execute("SELECT version_num FROM alembic_version").fetchone()
    return version == (_get_latest_schema_revision(),)
