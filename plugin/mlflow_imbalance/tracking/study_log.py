"""Writes a study: one parent run, and a child for each trial, the blend and the baseline."""

import io
import json
import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import psutil
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric

from mlflow_imbalance.evaluation.scoring import prefixed, rule_metrics
from mlflow_imbalance.model.predictor import Predictor
from mlflow_imbalance.model.storage import FORMAT_VERSION
from mlflow_imbalance.production.study_metadata import final_metadata, study_metadata
from mlflow_imbalance.redaction import redact
from mlflow_imbalance.report.artifacts import Artifacts, make_artifacts
from mlflow_imbalance.search.blend import Blend
from mlflow_imbalance.search.cross_validation import CVResult
from mlflow_imbalance.search.final_model import FinalModel
from mlflow_imbalance.search.fit_cache import FitCache
from mlflow_imbalance.search.fold_data import FoldData
from mlflow_imbalance.search.problem import Problem
from mlflow_imbalance.search.selection import blend_predictor, trial_predictor
from mlflow_imbalance.search.trials import Trial
from mlflow_imbalance.settings import options_with
from mlflow_imbalance.tracking.leaderboard import IMAGE_GRID_TAGS, image_grid_files
from mlflow_imbalance.tracking.model_logging import MODEL_URI_TAG, log_model
from mlflow_imbalance.tracking.resume import COORDINATOR_TAG, coordinator_name
from mlflow_imbalance.tracking.store import (
    LONGEST_REASON,
    REASON_TAG,
    ROLE_TAG,
    Run,
    constraints_tag,
)
from mlflow_imbalance.tracking.study_record import (
    NUMBER_TAG,
    RECORD_TAG,
    SCORES_FILE,
    STATE_TAG,
    STUDY_FILE,
    VERSION_TAG,
    changeable_options,
    study_record,
    trial_record,
)

SCORED_TAG = "imbalance.scored_after_trials"

SUPERSEDED_TAG = "imbalance.superseded"
RULE_METRICS = {"threshold", "gain_threshold"}


def as_json(value: Any) -> bytes:
    return json.dumps(value, indent=1, ensure_ascii=False).encode()


class StudyLog:
    def __init__(
        self, run: Run, problem: Problem, fold_data: FoldData, fit_cache: FitCache
    ) -> None:
        self.run, self.problem, self.fold_data, self.fit_cache = run, problem, fold_data, fit_cache
        self.metadata = study_metadata(problem, run.id)
        self.run_ids: dict[int, str] = {}

    def begin(self, is_new: bool) -> None:
        """The version tag is written last, so a study that has it can be resumed."""
        options = changeable_options(self.problem)
        tags = {f"study.{name}": value for name, value in options.items() if value}
        if is_new:
            self._describe_study()
        else:
            before = self.run.store.client.get_run(self.run.id).data.tags
            for name in options:
                if f"study.{name}" in before.keys() - tags.keys():
                    self.run.store.client.delete_tag(self.run.id, f"study.{name}")
        tags[COORDINATOR_TAG] = coordinator_name(psutil.Process())
        self.run.log(tags={**tags, VERSION_TAG: str(FORMAT_VERSION)})

    def _describe_study(self) -> None:
        problem, record = self.problem, study_record(self.problem)
        # `mlflow run` has logged its parameters under their plain names, with shell quotes.
        params = {
            f"study.{name}": value
            for name, value in problem.settings.recorded().items()
            if value not in (None, [], {}) and name not in (*options_with("may_change"), "resume")
        }
        params |= {f"data.{key}": record["data"][key] for key in ("rows", "positives", "positive")}
        self.run.log({**params, "data.digest": record["digest"]})
        self.run.log_files({STUDY_FILE: as_json(record)})
        name = redact(problem.train.source.name)
        dataset = Dataset(name[-200:], record["digest"], "local", json.dumps({"uri": name}))
        context = [InputTag("mlflow.data.context", "training")]
        self.run.store.client.log_inputs(self.run.id, [DatasetInput(dataset, context)])

    def clean_up(self, everything: bool = False) -> dict[int, Any]:
        """Settles the children that were left running. Returns the whole trials that it saw."""
        children = self.run.children(None if everything else "attributes.status = 'RUNNING'")
        trials = clean_up_children(self.run, children)
        self.run_ids |= {number: child.info.run_id for number, child in trials.items()}
        return trials

    def count_scoring(self, trials: int) -> int:
        """Of the held-out rows. Scoring the same trials' model again shows nothing new."""
        before = self.run.store.client.get_run(self.run.id).data.tags.get(SCORED_TAG, "")
        sizes = dict.fromkeys([*before.split(), str(trials)])
        self.run.log(tags={SCORED_TAG: " ".join(sizes)})
        return len(sizes)

    def log_trial(self, trial: Trial, artifacts: Artifacts | None) -> None:
        record = trial_record(self.fold_data, trial)
        tags = {ROLE_TAG: "trial", NUMBER_TAG: str(trial.number), RECORD_TAG: record}
        if trial.reason:
            tags[REASON_TAG] = redact(trial.reason)[:LONGEST_REASON]
        child = self.run.child(trial.name, tags, trial.started_at)
        params = trial.config.flat()
        if trial.cv_result is None or artifacts is None:
            child.log(params, prefixed("partial", trial.partial), {STATE_TAG: trial.state})
        else:
            predictor = trial_predictor(
                self.problem, self.fold_data, self.fit_cache, trial, trial.cv_result
            )
            scores = io.BytesIO()
            np.save(scores, self.fit_cache.scores(trial.fit_key))
            metrics, files = self._fit_stats(trial)
            files[SCORES_FILE] = scores.getvalue()
            self._log_candidate(
                child, trial.name, params, predictor, trial.cv_result, artifacts, metrics, files
            )
        self.run_ids[trial.number] = child.id
        child.end(
            "FAILED" if trial.state == "failed" else "FINISHED", trial.started_at + trial.seconds
        )

    def _fit_stats(self, trial: Trial) -> tuple[dict[str, float], dict[str, bytes]]:
        assert trial.stats is not None
        metrics, counts = {"seconds": trial.seconds}, {}
        for when, each in (
            ("before", trial.stats.counts_before),
            ("after", trial.stats.counts_after),
        ):
            # Labels are users' text, which metric keys cannot hold.
            names = (
                ["negatives", "positives"]
                if len(each) == 2
                else [f"class_{k}" for k in range(len(each))]
            )
            metrics |= {f"rows/{name}_{when}": rows for name, rows in zip(names, each, strict=True)}
            counts[when] = dict(zip(map(str, self.fold_data.labels), each, strict=True))
        return metrics, {"class_counts.json": as_json(counts)}

    def _log_candidate(
        self,
        child: Run,
        name: str,
        params: Mapping[str, Any],
        predictor: Predictor,
        cv_result: CVResult,
        artifacts: Artifacts,
        metrics: Mapping[str, float],
        files: Mapping[str, bytes],
    ) -> None:
        """The state tag is written last, so a run that has it is whole."""
        child.log_files({**artifacts.files, **image_grid_files(artifacts.files), **files})
        uri = log_model(child, name, predictor, self.metadata.updated(name=name))
        metrics = {**prefixed("cv", cv_result.metrics), **rule_metrics(predictor), **metrics}
        tags = {**IMAGE_GRID_TAGS, MODEL_URI_TAG: uri, STATE_TAG: "complete"}
        child.log(params, metrics, tags, artifacts.series)

    def log_blend(self, blend: Blend) -> None:
        weights = {each.trial.name: each.weight for each in blend.members}
        params = {"learner": "blend"} | {
            f"blend.trial_{e.trial.number}": round(e.weight, 4) for e in blend.members
        }
        fold_data = self.fold_data
        self._log_candidate(
            child := self.run.child(blend.name, {ROLE_TAG: "blend"}),
            blend.name,
            params,
            blend_predictor(self.problem, fold_data, self.fit_cache, blend),
            blend.cv_result,
            make_artifacts(
                fold_data.evaluated,
                blend.prediction,
                fold_data.policy,
                blend.cv_result.rule,
                fold_data.labels,
            ),
            {},
            {"blend.json": as_json(weights)},
        )
        child.end()

    def log_baseline(self, metrics: dict[str, float]) -> None:
        child = self.run.child("baseline: no model", {ROLE_TAG: "baseline"})
        child.log({"learner": "none"}, prefixed("cv", metrics), {STATE_TAG: "complete"})
        child.end()

    def log_final_model(self, final: FinalModel) -> str:
        """Returns the chosen model's URI."""
        predictor, shown = final.predictor, final.headline
        artifacts = make_artifacts(
            shown.outcomes,
            shown.prediction,
            self.fold_data.policy,
            predictor.rule,
            self.fold_data.labels,
        )
        self.run.log_files(
            {f"{final.prefix}/{name}": content for name, content in artifacts.files.items()}
        )
        uri = log_model(
            self.run,
            f"chosen · {final.name}",
            predictor,
            final_metadata(self.metadata, self.problem, final),
        )
        tags = {MODEL_URI_TAG: uri, "imbalance.chosen": final.name}
        if final.guarantee is not None:
            tags |= constraints_tag(final.guarantee.met)
        self.run.log(metrics=final.metrics, tags=tags)
        return uri


def clean_up_children(study: Run, children: Iterable[Any]) -> dict[int, Any]:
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
def replacing_final_results(study: Run) -> Iterator[None]:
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
