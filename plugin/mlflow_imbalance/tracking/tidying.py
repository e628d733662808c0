"""Clears away what an interrupted write, or an earlier ending, left in a study."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from mlflow.entities import Metric

from mlflow_imbalance.tracking.store import Run
from mlflow_imbalance.tracking.study_record import NUMBER_TAG, STATE_TAG
from mlflow_imbalance.tracking.tags import ROLE_TAG

SUPERSEDED_TAG = "imbalance.superseded"
RULE_METRICS = {"threshold", "gain_threshold"}


def tidy_children(study: Run, children: Iterable[Any]) -> dict[int, Any]:
    """Ends the runs that are whole and deletes the others. Returns the trials' runs by number."""
    trials: dict[int, Any] = {}
    for child in children:
        tags, run = child.data.tags, Run(study.store, child.info.run_id, study.experiment_id)
        if ROLE_TAG not in tags or (tags[ROLE_TAG] != "trial" and child.info.status != "RUNNING"):
            continue
        if STATE_TAG not in tags:
            for model in models_of(run):
                study.store.client.delete_logged_model(model.model_id)
            discard(run)
        elif NUMBER_TAG in tags and trials.setdefault(int(tags[NUMBER_TAG]), child) is not child:
            discard(run)
        elif child.info.status == "RUNNING":
            run.end("FAILED" if tags[STATE_TAG] == "failed" else "FINISHED")
    return trials


def discard(run: Run) -> None:
    run.end("KILLED")
    run.store.client.delete_run(run.id)


def models_of(run: Run) -> list[Any]:
    return run.store.client.search_logged_models([run.experiment_id], f"source_run_id = '{run.id}'")


@contextmanager
def replacing_ending(study: Run) -> Iterator[None]:
    """Leaves only the blend, baseline, chosen model and metrics that are logged inside it."""
    client = study.store.client
    for role in ("blend", "baseline"):
        for child in study.children(f"tags.`{ROLE_TAG}` = '{role}'"):
            discard(Run(study.store, child.info.run_id, study.experiment_id))
    earlier_models = models_of(study)
    # The latest value of a metric is the one with the latest time, whichever clock told it.
    study.not_before = max((each.timestamp + 1 for each in latest_metrics(study)), default=0)
    yield
    for model in earlier_models:
        if model.status == "READY":
            # It may be in service, so it stays loadable.
            client.set_logged_model_tags(model.model_id, {SUPERSEDED_TAG: "true"})
        else:
            client.delete_logged_model(model.model_id)
    if study.not_before:
        blank_stale_metrics(study)


def latest_metrics(run: Run) -> list[Metric]:
    """Returns each metric's latest value, with the time and step that `data.metrics` leaves out."""
    data = run.store.client.get_run(run.id).data
    return [Metric.from_proto(each) for each in data.to_proto().metrics]


def blank_stale_metrics(study: Run) -> None:
    """MLflow cannot delete a metric, so one that only an earlier ending had becomes NaN."""
    latest = latest_metrics(study)
    fresh = {each.key for each in latest if each.timestamp >= study.not_before}
    families = {key.partition("/")[0] for key in fresh} | RULE_METRICS
    stale = {
        each.key: {each.step: math.nan}
        for each in latest
        if each.key not in fresh and each.key.partition("/")[0] in families
    }
    study.log(series=stale)
