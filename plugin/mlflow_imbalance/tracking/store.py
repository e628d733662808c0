"""The tracking store, reached through a client with explicit ids and never an active run."""

import hashlib
import itertools
import os
import re
import shlex
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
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
from mlflow_imbalance.tracking.sqlite_file import SQLITE, ready_database, sqlite_file

DEFAULT_EXPERIMENT = "mlflow-imbalance"
LONGEST_KEY, LONGEST_PARAM, LONGEST_REASON = 240, 6000, 4000
REASON_TAG = "imbalance.reason"

ROLE_TAG = "imbalance.role"


def milliseconds(seconds: float | None = None) -> int:
    return int(1000 * (time.time() if seconds is None else seconds))


class Store:
    def __init__(self) -> None:
        self.uri: str = mlflow.get_tracking_uri()
        self.sqlite_file = database = sqlite_file(self.uri)
        with nullcontext() if database is None else ready_database(database):
            self.client = MlflowClient(self.uri)
        self._origin_tags: dict[str, str] | None = None

    @property
    def shown_uri(self) -> str:
        """Safe to print, and the same store from any folder."""
        return redact(self.uri) if self.sqlite_file is None else f"{SQLITE}{self.sqlite_file}"

    def command(self, arguments: str) -> str:
        """A line for the shell that reaches this store, unless that would print its secret."""
        command = f"mlflow-imbalance {arguments}"
        if redact(self.uri) != self.uri:
            return command
        return f"MLFLOW_TRACKING_URI={shlex.quote(self.shown_uri)} {command}"

    def experiment_id(self, name: str | None) -> str:
        """The named experiment, else the one that MLflow is set to, else this package's own."""
        if name is None:
            # `mlflow.set_experiment` sets this variable too.
            if chosen := os.environ.get("MLFLOW_EXPERIMENT_ID"):
                return chosen
            name = os.environ.get("MLFLOW_EXPERIMENT_NAME", DEFAULT_EXPERIMENT)
        if self.client.get_experiment_by_name(name) is None:
            try:
                return self.client.create_experiment(name)
            except MlflowException as error:
                if error.error_code != "RESOURCE_ALREADY_EXISTS":
                    raise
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
        if self._origin_tags is None:
            self._origin_tags = default_run_tags()
        tags = {key: redact(value) for key, value in {**self._origin_tags, **tags}.items()}
        created = self.client.create_run(
            experiment_id, milliseconds(started_at), tags, redact(name)
        )
        return Run(self, created.info.run_id, experiment_id)

    def start_run(
        self,
        experiment: str | None,
        name: str,
        tags: Mapping[str, str],
        launched: str | None = None,
    ) -> "Run":
        """A command's own run: the one that `mlflow run` launched, or a new one.

        Inside a user's active run, the new one is its child.
        """
        if launched is not None:
            return self._adopt(launched, experiment, name, tags)
        active = mlflow.active_run()
        if active is None or experiment is not None:
            return self.create_run(self.experiment_id(experiment), name, tags)
        nested = {**tags, "mlflow.parentRunId": active.info.run_id}
        return self.create_run(active.info.experiment_id, name, nested)

    def end_if_running(self, run_id: str, status: str) -> None:
        info = self.client.get_run(run_id).info
        if info.status == "RUNNING":
            Run(self, run_id, info.experiment_id).end(status)

    def _adopt(
        self, run_id: str, experiment: str | None, name: str, tags: Mapping[str, str]
    ) -> "Run":
        info = self.client.get_run(run_id).info
        if experiment not in (None, self.client.get_experiment(info.experiment_id).name):
            raise InputError(
                "`mlflow run` has already chosen the experiment. Give it --experiment-name "
                f"{experiment!r} in place of -P experiment."
            )
        run = Run(self, run_id, info.experiment_id)
        renamed = {"mlflow.runName": name} if is_generated_run_name(info.run_name) else {}
        run.log(tags={**tags, **renamed})
        return run


class Run:
    def __init__(self, store: Store, run_id: str, experiment_id: str) -> None:
        self.store, self.id, self.experiment_id = store, run_id, experiment_id
        self.not_before = 0

    def child(self, name: str, tags: Mapping[str, str], started_at: float | None = None) -> "Run":
        tags = {**tags, "mlflow.parentRunId": self.id}
        return self.store.create_run(self.experiment_id, name, tags, started_at)

    def children(self, condition: str | None = None) -> Iterator[Any]:
        """MLflow's records of the runs under this one, oldest first."""
        query = " AND ".join(filter(None, [f"tags.mlflow.parentRunId = '{self.id}'", condition]))
        search = partial(
            self.store.client.search_runs,
            [self.experiment_id],
            query,
            order_by=["attributes.start_time ASC"],
        )
        # Read whole, since a caller that deletes runs would shift the pages.
        pages = [search()]
        while pages[-1].token:
            pages.append(search(page_token=pages[-1].token))
        return itertools.chain.from_iterable(pages)

    def log(
        self,
        params: Mapping[str, Any] | None = None,
        metrics: Mapping[str, float] | None = None,
        tags: Mapping[str, str] | None = None,
        series: Mapping[str, Mapping[int, float]] | None = None,
    ) -> None:
        now = max(milliseconds(), self.not_before)
        steps = {**{name: {0: value} for name, value in (metrics or {}).items()}, **(series or {})}
        self.store.client.log_batch(
            self.id,
            [
                Metric(k, value, now, step)
                for k, each in steps.items()
                for step, value in each.items()
            ],
            [
                Param(param_key(key), redact(str(value))[:LONGEST_PARAM])
                for key, value in (params or {}).items()
            ],
            [RunTag(key, redact(value)) for key, value in (tags or {}).items()],
            synchronous=True,
        )

    def log_files(self, files: Mapping[str, bytes]) -> None:
        with tempfile.TemporaryDirectory() as folder:
            write_files(Path(folder), files)
            self.store.client.log_artifacts(self.id, folder)

    def read_file(self, name: str) -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            return Path(self.store.client.download_artifacts(self.id, name, folder)).read_bytes()

    def end(self, status: str = "FINISHED", ended_at: float | None = None) -> None:
        set_run_status(self.store.client, self.id, status, milliseconds(ended_at))

    def fail(self, status: str, error: BaseException) -> None:
        self.end(status)
        self.log(tags={REASON_TAG: redact(str(error) or type(error).__name__)[:LONGEST_REASON]})

    def reopen(self) -> None:
        set_run_status(self.store.client, self.id, "RUNNING", None)
        if REASON_TAG in self.store.client.get_run(self.id).data.tags:
            self.store.client.delete_tag(self.id, REASON_TAG)


def param_key(name: str) -> str:
    """A key that every store accepts. A pipeline's step may be called anything, as `model (l2)`."""
    key = re.sub(r"[^\w. -]", "_", name, flags=re.ASCII)[:LONGEST_KEY]
    return name if key == name else f"{key} {hashlib.sha256(name.encode()).hexdigest()[:6]}"


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


@dataclass(frozen=True)
class RunContext:
    """Where that run goes: into the one that `mlflow run` launched, or into an experiment."""

    store: Store
    experiment: str | None = None
    launched: str | None = None
    experiment_id: str | None = None

    @contextmanager
    def run(self, role: str, name: str, tags: Mapping[str, str]) -> Iterator[Run]:
        tags, name = {ROLE_TAG: role, **tags}, name[:240]
        if self.experiment_id is None:
            run = self.store.start_run(self.experiment, name, tags, self.launched)
        else:
            run = self.store.create_run(self.experiment_id, name, tags)
        status = "FAILED"
        try:
            yield run
            status = "FINISHED"
        finally:
            run.end(status)


def constraints_tag(met: bool) -> dict[str, str]:
    return {"imbalance.limits": "met" if met else "not met"}


def existing_store() -> Store:
    """Opening a store creates its database, and an empty UI would not say what went wrong."""
    database = sqlite_file(mlflow.get_tracking_uri())
    if database is not None and not database.exists():
        raise InputError(
            f"There is no store at {database}. Run this in the folder where the study ran, or set "
            "MLFLOW_TRACKING_URI."
        )
    return Store()


def unless_missing(get: Any, name: str) -> Any:
    try:
        return get(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return None
