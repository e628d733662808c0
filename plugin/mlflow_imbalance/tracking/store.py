"""Wraps the tracking store and its runs, using a client with explicit ids and no active run."""

import hashlib
import os
import re
import shlex
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import mlflow
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag
from mlflow.exceptions import MlflowException

from mlflow_imbalance.errors import InputError
from mlflow_imbalance.redaction import redact
from mlflow_imbalance.tracking.mlflow_internals import (
    default_run_tags,
    is_generated_run_name,
    set_run_status,
)
from mlflow_imbalance.tracking.sqlite_file import SQLITE_URI, prepare_database, sqlite_file

DEFAULT_EXPERIMENT = "mlflow-imbalance"
MAX_KEY_LENGTH, MAX_PARAM_LENGTH, MAX_REASON_LENGTH = 240, 6000, 4000
ROLE_TAG, REASON_TAG = "imbalance.role", "imbalance.reason"


def milliseconds(seconds: float | None = None) -> int:
    """Returns a Unix time, by default the present, in MLflow's milliseconds."""
    return int(1000 * (time.time() if seconds is None else seconds))


class Store:
    """Opens the tracking store that MLflow is set to, creating a SQLite one if need be."""

    def __init__(self) -> None:
        self.uri: str = mlflow.get_tracking_uri()
        self.sqlite_file = database = sqlite_file(self.uri)
        with nullcontext() if database is None else prepare_database(database):
            self.client = MlflowClient(self.uri)

    @cached_property
    def _default_tags(self) -> dict[str, str]:
        return default_run_tags()

    @property
    def display_uri(self) -> str:
        """Returns a URI that is safe to print, and names the same store from any folder."""
        return redact(self.uri) if self.sqlite_file is None else f"{SQLITE_URI}{self.sqlite_file}"

    def command(self, arguments: str) -> str:
        """Returns a shell command that sets this store's URI, unless the URI holds a secret."""
        command = f"mlflow-imbalance {arguments}"
        if redact(self.uri) != self.uri:
            return command
        return f"MLFLOW_TRACKING_URI={shlex.quote(self.display_uri)} {command}"

    def experiment_id(self, name: str | None) -> str:
        """Returns the id of the named experiment, creating it if need be.

        Without a name, it is the one that MLflow is set to, or else this package's default.
        """
        if name is None:
            # `mlflow.set_experiment` sets this variable too.
            if chosen := os.environ.get("MLFLOW_EXPERIMENT_ID"):
                return chosen
            name = os.environ.get("MLFLOW_EXPERIMENT_NAME", DEFAULT_EXPERIMENT)
        if self.client.get_experiment_by_name(name) is None:
            with suppress_code("RESOURCE_ALREADY_EXISTS"):
                return self.client.create_experiment(name)
        experiment = self.client.get_experiment_by_name(name)
        if experiment.lifecycle_stage != "active":
            raise InputError(f"The experiment {name!r} is deleted. Restore it or choose another.")
        return experiment.experiment_id

    def create_run(
        self,
        experiment_id: str,
        name: str,
        tags: Mapping[str, str],
        started_at: float | None = None,
    ) -> "Run":
        """Creates a run with MLflow's default tags, and with any secrets redacted."""
        tags = {key: redact(value) for key, value in {**self._default_tags, **tags}.items()}
        start_time = milliseconds(started_at)
        return Run(self, self.client.create_run(experiment_id, start_time, tags, redact(name)))

    def start_run(
        self,
        experiment: str | None,
        name: str,
        tags: Mapping[str, str],
        launched: str | None = None,
    ) -> "Run":
        """Returns a command's run: the one that `mlflow run` launched, or else a new one.

        Inside a user's active run, the new one is its child.
        """
        if launched is not None:
            return self._reuse_run(launched, experiment, name, tags)
        active = mlflow.active_run()
        if active is None or experiment is not None:
            return self.create_run(self.experiment_id(experiment), name, tags)
        nested = {**tags, "mlflow.parentRunId": active.info.run_id}
        return self.create_run(active.info.experiment_id, name, nested)

    def end_if_running(self, run_id: str, status: str) -> None:
        if self.client.get_run(run_id).info.status == "RUNNING":
            set_run_status(self.client, run_id, status, milliseconds())

    def _reuse_run(
        self, run_id: str, experiment: str | None, name: str, tags: Mapping[str, str]
    ) -> "Run":
        entity = self.client.get_run(run_id)
        run = Run(self, entity)
        if experiment not in (None, run.experiment_name()):
            raise InputError(
                "`mlflow run` has already chosen the experiment. Give it --experiment-name "
                f"{experiment!r} in place of -P experiment."
            )
        renamed = {"mlflow.runName": name} if is_generated_run_name(entity.info.run_name) else {}
        run.log(tags={**tags, **renamed})
        return run


class Run:
    """Logs to one run synchronously, with any secrets redacted from params and tags.

    No metric is given a time before `min_timestamp`.
    """

    def __init__(self, store: Store, entity: Any) -> None:
        """Wraps `entity`, a run that MLflow's client has returned."""
        self.store, self.client = store, store.client
        self.id, self.experiment_id = entity.info.run_id, entity.info.experiment_id
        self.min_timestamp = 0

    def experiment_name(self) -> str:
        return self.client.get_experiment(self.experiment_id).name

    def fetch(self) -> Any:
        """Reads the run's current info and data from the store."""
        return self.client.get_run(self.id)

    def child(self, name: str, tags: Mapping[str, str], started_at: float | None = None) -> "Run":
        """Creates a run nested under this one."""
        tags = {**tags, "mlflow.parentRunId": self.id}
        return self.store.create_run(self.experiment_id, name, tags, started_at)

    def children(self, condition: str | None = None) -> list[Any]:
        """Returns MLflow's entities of the child runs that match `condition`, oldest first."""
        query = " AND ".join(filter(None, [f"tags.mlflow.parentRunId = '{self.id}'", condition]))
        order = ["attributes.start_time ASC"]
        return search_all(self.client.search_runs, [self.experiment_id], query, order_by=order)

    def log(
        self,
        params: Mapping[str, Any] | None = None,
        metrics: Mapping[str, float] | None = None,
        tags: Mapping[str, str] | None = None,
        series: Mapping[str, Mapping[int, float]] | None = None,
    ) -> None:
        """Logs params, metrics and tags in one batch. `series` holds metrics' values by step."""
        now = max(milliseconds(), self.min_timestamp)
        steps = {**{name: {0: value} for name, value in (metrics or {}).items()}, **(series or {})}
        points = [Metric(k, v, now, step) for k, each in steps.items() for step, v in each.items()]
        texts = {param_key(key): redact(str(value)) for key, value in (params or {}).items()}
        run_params = [Param(key, text[:MAX_PARAM_LENGTH]) for key, text in texts.items()]
        run_tags = [RunTag(key, redact(value)) for key, value in (tags or {}).items()]
        self.client.log_batch(self.id, points, run_params, run_tags, synchronous=True)

    def log_files(self, files: Mapping[str, bytes]) -> None:
        with tempfile.TemporaryDirectory() as folder:
            write_files(Path(folder), files)
            self.client.log_artifacts(self.id, folder)

    def read_file(self, name: str) -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            return Path(self.client.download_artifacts(self.id, name, folder)).read_bytes()

    def end(self, status: str = "FINISHED", ended_at: float | None = None) -> None:
        set_run_status(self.client, self.id, status, milliseconds(ended_at))

    def fail(self, status: str, error: BaseException) -> None:
        """Ends the run with `status`, and tags it with the error's message."""
        self.end(status)
        self.log(tags=reason_tag(str(error) or type(error).__name__))

    def reopen(self) -> None:
        """Marks the run as running again, and removes the reason for which it stopped."""
        set_run_status(self.client, self.id, "RUNNING", None)
        if REASON_TAG in self.fetch().data.tags:
            self.client.delete_tag(self.id, REASON_TAG)


def param_key(name: str) -> str:
    """Returns a key that every store accepts, since a pipeline's step may be named `model (l2)`."""
    key = re.sub(r"[^\w. -]", "_", name, flags=re.ASCII)[:MAX_KEY_LENGTH]
    return name if key == name else f"{key} {hashlib.sha256(name.encode()).hexdigest()[:6]}"


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


@dataclass(frozen=True)
class RunContext:
    """Says where a command logs: to the run that `mlflow run` launched, or to an experiment."""

    store: Store
    experiment: str | None = None
    launched: str | None = None

    @contextmanager
    def run(self, role: str, name: str, tags: Mapping[str, str]) -> Iterator[Run]:
        """Opens the command's run, and ends it as finished or failed on leaving the block."""
        tags, name = {ROLE_TAG: role, **tags}, name[:240]
        run = self.store.start_run(self.experiment, name, tags, self.launched)
        status = "FAILED"
        try:
            yield run
            status = "FINISHED"
        finally:
            run.end(status)


def reason_tag(reason: str) -> dict[str, str]:
    return {REASON_TAG: redact(reason)[:MAX_REASON_LENGTH]}


def constraints_tag(limits: Mapping[str, Any] | None) -> dict[str, str]:
    """Returns the tag that says whether a model's `limits` are met; none without constraints."""
    return {"imbalance.limits": "met" if limits["met"] else "not met"} if limits else {}


def open_existing_store() -> Store:
    """Opens the store, or raises InputError if its SQLite file does not exist.

    Opening it would create the database, and an empty UI would not say what went wrong.
    """
    database = sqlite_file(mlflow.get_tracking_uri())
    if database is not None and not database.exists():
        raise InputError(
            f"There is no store at {database}. Run this in the folder where the study ran, or set "
            "MLFLOW_TRACKING_URI."
        )
    return Store()


def get_or_none(get: Any, name: str) -> Any:
    """Returns `get(name)`, or None if MLflow says that there is no such resource."""
    with suppress_code("RESOURCE_DOES_NOT_EXIST"):
        return get(name)
    return None


@contextmanager
def suppress_code(error_code: str) -> Iterator[None]:
    """Suppresses an MlflowException that has this code, and lets any other through."""
    try:
        yield
    except MlflowException as error:
        if error.error_code != error_code:
            raise


def search_all(search: Any, *arguments: Any, **options: Any) -> list[Any]:
    """Returns the results on every page of one of the client's searches.

    All pages are read at once, since a caller that deletes results would shift the pages.
    """
    pages = [search(*arguments, **options)]
    while pages[-1].token:
        pages.append(search(*arguments, **options, page_token=pages[-1].token))
    return [result for page in pages for result in page]
