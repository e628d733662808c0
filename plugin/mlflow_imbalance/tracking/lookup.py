"""Finds what may not be in the store."""

import re
from typing import Any

import mlflow
from mlflow.exceptions import MlflowException

from mlflow_imbalance.errors import InputError
from mlflow_imbalance.tracking.descriptions import DESCRIPTION_DIGEST_TAG
from mlflow_imbalance.tracking.sqlite_file import sqlite_file
from mlflow_imbalance.tracking.store import Run, Store


def existing_store() -> Store:
    """Opening a store creates its database, and an empty UI would not say what went wrong."""
    database = sqlite_file(mlflow.get_tracking_uri())
    if database is not None and not database.exists():
        raise InputError(
            f"There is no store at {database}. Run this in the folder where the study ran, or set "
            "MLFLOW_TRACKING_URI."
        )
    return Store()


def published_study(store: Store, run_id: str | None) -> Run | None:
    """The given run's study, or the latest study that has a leaderboard."""
    published = f"tags.`{DESCRIPTION_DIGEST_TAG}` != ''"
    experiments = [each.experiment_id for each in store.client.search_experiments()]
    if run_id is not None:
        published += f" and attributes.run_id = '{re.sub(r'[^0-9a-f]', '_', run_id)}'"
    found = store.client.search_runs(experiments, published, max_results=1)
    if run_id is not None and not found:
        raise InputError(
            f"This store has no finished study {run_id!r}. Give the run id that `tune` printed, "
            "or none for the latest study."
        )
    return Run(store, found[0].info.run_id, found[0].info.experiment_id) if found else None


def unless_missing(get: Any, name: str) -> Any:
    try:
        return get(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return None
