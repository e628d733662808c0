"""Reads a study back from its runs, in order to resume it."""

import io
import json
import re
import socket
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import psutil
import yaml
from mlflow.exceptions import MlflowException

from mlflow_imbalance.errors import InputError
from mlflow_imbalance.model.serialization import Serialized
from mlflow_imbalance.model.storage import FORMAT_VERSION
from mlflow_imbalance.production import format_1
from mlflow_imbalance.production.classifiers import NativeModel
from mlflow_imbalance.redaction import HIDDEN
from mlflow_imbalance.search.fit_cache import FitCache
from mlflow_imbalance.search.fold_data import FoldData
from mlflow_imbalance.search.problem import Problem, ResumeState
from mlflow_imbalance.search.trials import Trial
from mlflow_imbalance.settings import Settings, flag_name, options_with
from mlflow_imbalance.tracking.model_loading import StoredModel
from mlflow_imbalance.tracking.model_logging import MODEL_URI_TAG
from mlflow_imbalance.tracking.retries import Retrier, is_transient
from mlflow_imbalance.tracking.store import ROLE_TAG, Run, Store, get_or_none
from mlflow_imbalance.tracking.study_record import (
    SCORES_FILE,
    STATE_TAG,
    STUDY_FILE,
    VERSION_TAG,
    read_trial,
    require_same_settings,
    require_same_study,
    resume_state_of,
)

COORDINATOR_TAG = "imbalance.coordinator"


def coordinator_name(process: psutil.Process) -> str:
    """Identifies a study's main process by host, id and start time, since ids are reused."""
    return f"{socket.gethostname()} {process.pid} {process.create_time():.0f}"


@dataclass(frozen=True)
class StoredStudy:
    """Holds what the store knows of a study that is to be resumed.

    `record` is None for a study that was killed before it had stored its settings.
    """

    run: Run
    status: str
    tags: Mapping[str, str]
    record: dict[str, Any] | None

    @classmethod
    def find(cls, store: Store, run_id: str) -> "StoredStudy":
        """Reads the study of a run id, or raises InputError if it cannot be resumed."""
        found = find_run(store, run_id)
        run, tags = Run(store, found), found.data.tags
        if tags.get(ROLE_TAG) != "study":
            parent = tags.get("mlflow.parentRunId") if ROLE_TAG in tags else None
            hint = f"Its study is {parent}." if parent else "Give the id that `tune` printed."
            raise InputError(f"The run {run_id} is not a study. {hint}")
        if found.info.lifecycle_stage != "active":
            raise InputError(f"The study {run_id} is deleted. Restore it to resume it.")
        if int(tags.get(VERSION_TAG, 0)) > FORMAT_VERSION:
            raise InputError(
                f"The study {run_id} has format version {tags[VERSION_TAG]}, and this release "
                f"reads up to {FORMAT_VERSION}. Upgrade mlflow-imbalance."
            )
        record = json.loads(read_required(run, STUDY_FILE)) if VERSION_TAG in tags else None
        if record is not None and tags[VERSION_TAG] == "1":
            record = format_1.convert_study(record)
        return cls(run, found.info.status, tags, record)

    def settings(self, given: Mapping[str, Any]) -> Settings:
        """Returns the stored options, overridden by those that are given now."""
        if self.record is None:
            return Settings.parse(given)
        stored = {name: v for name, v in self.record["settings"].items() if name != "experiment"}
        defaults = Settings.parse({}).recorded()
        # The record holds the search space itself, and not only the name of its file.
        for name in sorted(set(options_with("may_change", "path")) - {"search_space"}):
            stored[name] = self.tags.get(f"study.{name}") or defaults[name]
            if HIDDEN in (stored[name] or "") and name not in given:
                raise InputError(
                    f"{stored[name]} was stored without its secret. Give it again, as "
                    f"{'DATA' if name == 'data' else flag_name(name)}."
                )
        if stored["data"] is None:
            raise InputError(
                f"The study {self.run.id} was started from Python. Resume it there, with "
                f"ImbalancedSearchCV(..., resume={self.run.id!r})."
            )
        stored |= yaml.safe_load(self.record["documents"])
        # A stored time budget must not stop a study that is given a new number of trials.
        stopping = options_with("stopping")
        if given.keys() & set(stopping):
            stored |= dict.fromkeys(stopping)
        settings = Settings.parse(stored | dict(given))
        require_same_settings(self.record, settings)
        return settings

    def resume_state(self) -> ResumeState | None:
        """Returns the decisions that the study began with, and its first model's schema.

        New trials are blended with the earlier ones, so they must read the table alike.
        """
        if self.record is None:
            return None
        earlier = resume_state_of(self.record)
        complete = f"tags.`{STATE_TAG}` = 'complete' AND tags.`{ROLE_TAG}` = 'trial'"
        for trial in islice(self.run.children(complete), 1):
            model = load_trial_model(trial.data.tags[MODEL_URI_TAG])
            return replace(earlier, schema=model.predictor.schema, roles=model.metadata.roles)
        return earlier

    def check(self, problem: Problem) -> None:
        """Raises InputError if `problem` differs from the study, or the study is still running."""
        if self.record is not None:
            require_same_study(self.record, problem)
        experiment = self.run.experiment_name()
        if problem.settings.experiment not in (None, experiment):
            raise InputError(f"The study is in the experiment {experiment!r}. Omit --experiment.")
        if self.status == "RUNNING" and (other := self._running_coordinator()):
            raise InputError(
                f"The study {self.run.id} is still running here, as process {other}. "
                "Let it finish, or stop it first."
            )

    def _running_coordinator(self) -> int | None:
        """Returns the id of another process on this machine that is running the study, or None."""
        name = self.tags.get(COORDINATOR_TAG, "- 0 0")
        try:
            process = psutil.Process(int(name.split()[-2]))
            alive = coordinator_name(process) == name and process.status() != psutil.STATUS_ZOMBIE
        except psutil.Error:
            return None
        return process.pid if alive and process != psutil.Process() else None


def find_run(store: Store, run_id: str) -> Any:
    is_id = re.fullmatch(r"\w[\w-]*", run_id, re.ASCII)
    if is_id and (found := get_or_none(store.client.get_run, run_id)):
        return found
    raise InputError(
        f"--resume is {run_id!r}, but {store.display_uri} has no such run. Check the id, and set "
        "MLFLOW_TRACKING_URI to the study's store."
    )


def read_required(run: Run, name: str) -> bytes:
    """Reads an artifact that resuming needs. Raises InputError unless a retry may succeed."""
    try:
        return run.read_file(name)
    except (MlflowException, OSError) as error:
        if is_transient(error):
            raise
        where = run.fetch().info.artifact_uri
        raise InputError(
            f"The study cannot be resumed without {where}/{name}, which cannot be read from here. "
            "Resume it on a machine that can read its artifacts."
        ) from error


def restore_trial(
    store: Store, child: Any, fold_data: FoldData, fit_cache: FitCache, retrier: Retrier
) -> Trial:
    """Returns the trial that a fully logged child run records, and adds its fit to the cache."""
    tags = child.data.tags
    trial = read_trial(fold_data, tags, child.info.start_time / 1000)
    if trial.state == "complete" and trial.fit_key not in fit_cache:
        stored = retrier.call(partial(read_required, Run(store, child), SCORES_FILE))
        fetch = partial(retrier.call, partial(load_fold_models, tags[MODEL_URI_TAG]))
        fit_cache.put_resumed(trial.fit_key, np.load(io.BytesIO(stored)), fetch)
    return trial


def load_trial_model(uri: str) -> NativeModel:
    return StoredModel(uri).require_native(
        "Delete its trial's run, and the trial will be repeated."
    )


def load_fold_models(uri: str) -> Serialized:
    return load_trial_model(uri).predictor.members[0].fit
