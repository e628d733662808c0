"""Writes a study: one parent run, and a child for each trial, the blend and the baseline."""

import io
import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import psutil
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric

from mlflow_imbalance.evaluation.logged_metrics import baseline_metrics, prefixed, rule_metrics
from mlflow_imbalance.model.predictor import Predictor
from mlflow_imbalance.model.storage import FORMAT_VERSION
from mlflow_imbalance.production.classifiers import NativeModel
from mlflow_imbalance.production.metadata import ModelMetadata
from mlflow_imbalance.production.study_metadata import final_metadata, study_metadata
from mlflow_imbalance.redaction import redact
from mlflow_imbalance.report.artifacts import Artifacts, make_artifacts
from mlflow_imbalance.search.blend import Blend, BlendMember
from mlflow_imbalance.search.cross_validation import CVResult
from mlflow_imbalance.search.final_model import FinalModel
from mlflow_imbalance.search.fit_cache import FitCache
from mlflow_imbalance.search.fitting import FitStats
from mlflow_imbalance.search.fold_data import FoldData
from mlflow_imbalance.search.problem import Problem
from mlflow_imbalance.search.selection import make_predictor
from mlflow_imbalance.search.trials import Trial
from mlflow_imbalance.settings import options_with
from mlflow_imbalance.tracking.leaderboard import IMAGE_GRID_TAGS, image_grid_files
from mlflow_imbalance.tracking.model_logging import (
    MODEL_URI_TAG,
    TESTED_URI_TAG,
    log_model,
    with_tested_model,
)
from mlflow_imbalance.tracking.resume import COORDINATOR_TAG, coordinator_name
from mlflow_imbalance.tracking.store import ROLE_TAG, Run, constraints_tag, reason_tag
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


def json_bytes(value: Any) -> bytes:
    return json.dumps(value, indent=1, ensure_ascii=False).encode()


class StudyLog:
    """Logs one study to its run. `run_ids` holds the logged trials' runs, by trial number."""

    def __init__(
        self, run: Run, problem: Problem, fold_data: FoldData, fit_cache: FitCache
    ) -> None:
        self.run, self.problem, self.fold_data, self.fit_cache = run, problem, fold_data, fit_cache
        self.metadata = study_metadata(problem, run.id)
        self.run_ids: dict[int, str] = {}

    def begin(self, is_new: bool) -> None:
        """Logs the study's options, and for a new study its record and its dataset.

        The version tag is written last, so a study that has it can be resumed.
        """
        options = changeable_options(self.problem)
        tags = {f"study.{name}": value for name, value in options.items() if value}
        if is_new:
            self._log_settings()
        else:
            unset = {f"study.{name}" for name in options} - tags.keys()
            for key in unset.intersection(self.run.fetch().data.tags):
                self.run.client.delete_tag(self.run.id, key)
        tags[COORDINATOR_TAG] = coordinator_name(psutil.Process())
        self.run.log(tags={**tags, VERSION_TAG: str(FORMAT_VERSION)})

    def _log_settings(self) -> None:
        problem, record = self.problem, study_record(self.problem)
        # `mlflow run` has logged its parameters under their plain names, with shell quotes.
        params = {
            f"study.{name}": value
            for name, value in problem.settings.recorded().items()
            if value not in (None, [], {}) and name not in (*options_with("may_change"), "resume")
        }
        params |= {f"data.{key}": record["data"][key] for key in ("rows", "positives", "positive")}
        self.run.log({**params, "data.digest": record["digest"]})
        self.run.log_files({STUDY_FILE: json_bytes(record)})
        name = redact(problem.train.source.name)
        dataset = Dataset(name[-200:], record["digest"], "local", json.dumps({"uri": name}))
        context = [InputTag("mlflow.data.context", "training")]
        self.run.client.log_inputs(self.run.id, [DatasetInput(dataset, context)])

    def clean_up(self, include_ended: bool = False) -> dict[int, Any]:
        """Ends or deletes the child runs that were left running.

        Returns the fully logged trials among them by number, or with `include_ended` all of the
        study's.
        """
        children = self.run.children(None if include_ended else "attributes.status = 'RUNNING'")
        trials = clean_up_children(self.run, children)
        self.run_ids |= {number: child.info.run_id for number, child in trials.items()}
        return trials

    def count_test_scorings(self, trials: int) -> int:
        """Records that the held-out rows are being scored, and returns how often they have been.

        Scoring again after the same number of trials shows nothing new, and does not count.
        """
        before = self.run.fetch().data.tags.get(SCORED_TAG, "")
        sizes = dict.fromkeys([*before.split(), str(trials)])
        self.run.log(tags={SCORED_TAG: " ".join(sizes)})
        return len(sizes)

    def log_trial(self, trial: Trial, artifacts: Artifacts | None) -> None:
        """Logs a trial as a child run, with its model and charts if it is complete."""
        record = trial_record(self.fold_data, trial)
        tags = {ROLE_TAG: "trial", NUMBER_TAG: str(trial.number), RECORD_TAG: record}
        if trial.reason:
            tags |= reason_tag(trial.reason)
        child = self.run.child(trial.name, tags, trial.started_at)
        if trial.cv_result is None or artifacts is None:
            metrics = prefixed("partial", trial.partial)
            child.log(trial.config.flat(), metrics, {STATE_TAG: trial.state})
        else:
            self._log_complete_trial(child, trial, artifacts)
        self.run_ids[trial.number] = child.id
        status = "FAILED" if trial.state == "failed" else "FINISHED"
        child.end(status, trial.started_at + trial.seconds)

    def _log_complete_trial(self, child: Run, trial: Trial, artifacts: Artifacts) -> None:
        assert trial.stats is not None
        fold_data, result = self.fold_data, trial.result
        predictor = self._predictor([BlendMember(trial, result.calibrator, 1.0)], result)
        scores = io.BytesIO()
        np.save(scores, self.fit_cache.scores(trial.fit_key))
        metrics, counts = class_counts(trial.stats, fold_data.labels)
        files = {"class_counts.json": json_bytes(counts), SCORES_FILE: scores.getvalue()}
        metrics |= {**prefixed("cv", result.metrics), "seconds": trial.seconds}
        params = trial.config.flat()
        self._log_candidate(child, trial.name, params, predictor, artifacts, metrics, files)

    def _predictor(self, members: Sequence[BlendMember], result: CVResult) -> Predictor:
        fits = [self.fit_cache.models(each.trial.fit_key) for each in members]
        return make_predictor(self.problem, self.fold_data, members, fits, result)

    def _log_candidate(
        self,
        child: Run,
        name: str,
        params: Mapping[str, Any],
        predictor: Predictor,
        artifacts: Artifacts,
        metrics: Mapping[str, float],
        files: Mapping[str, bytes],
    ) -> None:
        """Logs the files, model and metrics of a complete trial or of the blend.

        The state tag is written last, so a run that has it is fully logged.
        """
        child.log_files({**artifacts.files, **image_grid_files(artifacts.files), **files})
        uri = log_model(child, name, predictor, self.metadata.updated(name=name))
        tags = {**IMAGE_GRID_TAGS, MODEL_URI_TAG: uri, STATE_TAG: "complete"}
        child.log(params, {**metrics, **rule_metrics(predictor)}, tags, artifacts.series)

    def log_blend(self, blend: Blend) -> None:
        data, result = self.fold_data, blend.cv_result
        child = self.run.child(blend.name, {ROLE_TAG: "blend"})
        params: dict[str, Any] = {"learner": "blend"}
        params |= {f"blend.trial_{m.trial.number}": round(m.weight, 4) for m in blend.members}
        predictor = self._predictor(blend.members, result)
        artifacts = make_artifacts(
            data.evaluated, blend.prediction, data.policy, result.rule, data.labels
        )
        files = {"blend.json": json_bytes({m.trial.name: m.weight for m in blend.members})}
        metrics = prefixed("cv", result.metrics)
        self._log_candidate(child, blend.name, params, predictor, artifacts, metrics, files)
        child.end()

    def log_baseline(self) -> None:
        """Logs a child run with the metrics of predicting the same for every row."""
        data = self.fold_data
        metrics = baseline_metrics(data.outcomes, data.evaluated, data.policy)
        child = self.run.child("baseline: no model", {ROLE_TAG: "baseline"})
        child.log({"learner": "none"}, prefixed("cv", metrics), {STATE_TAG: "complete"})
        child.end()

    def log_final_model(self, final: FinalModel) -> tuple[str, str]:
        """Logs the final model, its charts and its metrics to the study's run.

        Returns the URIs of the served and the tested model, which may be the same.
        """
        data, headline, rule = self.fold_data, final.headline, final.tested.predictor.rule
        files = make_artifacts(
            headline.outcomes, headline.prediction, data.policy, rule, data.labels
        ).files
        self.run.log_files({f"{final.prefix}/{name}": content for name, content in files.items()})
        uri, tested_uri = log_served_and_tested(self.run, self.metadata, final)
        tags = {MODEL_URI_TAG: uri, TESTED_URI_TAG: tested_uri, "imbalance.chosen": final.name}
        limits = final.guarantee.as_dict(self.problem.roles) if final.guarantee else None
        self.run.log(metrics=final.metrics, tags=tags | constraints_tag(limits))
        return uri, tested_uri


def log_served_and_tested(run: Run, shared: ModelMetadata, final: FinalModel) -> tuple[str, str]:
    """Logs the served model, and the tested one if that is another. Returns both URIs."""
    metadata, tested_uri = final_metadata(shared, final, final.tested), None
    if final.served is not final.tested:
        tested_uri = log_model(run, f"tested · {final.name}", final.tested.predictor, metadata)
        tested = NativeModel(final.tested.predictor, metadata)
        metadata = with_tested_model(final_metadata(shared, final, final.served), tested)
    uri = log_model(run, f"chosen · {final.name}", final.predictor, metadata)
    return uri, tested_uri or uri


def class_counts(stats: FitStats, labels: Sequence[Any]) -> tuple[dict[str, float], dict[str, Any]]:
    """Returns each class's rows before and after resampling, as metrics and by label."""
    metrics: dict[str, float] = {}
    by_label = {}
    # Labels are users' text, which metric keys cannot hold.
    classes = [f"class_{k}" for k in range(len(labels))]
    names = ["negatives", "positives"] if len(labels) == 2 else classes
    for when, counts in (("before", stats.counts_before), ("after", stats.counts_after)):
        metrics |= {f"rows/{name}_{when}": rows for name, rows in zip(names, counts, strict=True)}
        by_label[when] = dict(zip(map(str, labels), counts, strict=True))
    return metrics, by_label


def clean_up_children(study: Run, children: Iterable[Any]) -> dict[int, Any]:
    """Ends the fully logged runs and deletes the others. Returns the trials' runs by number."""
    trials: dict[int, Any] = {}
    for child in children:
        tags, run = child.data.tags, Run(study.store, child)
        if ROLE_TAG not in tags or (tags[ROLE_TAG] != "trial" and child.info.status != "RUNNING"):
            continue
        if STATE_TAG not in tags:
            for model in logged_models(run):
                study.client.delete_logged_model(model.model_id)
            discard_run(run)
        elif NUMBER_TAG in tags and trials.setdefault(int(tags[NUMBER_TAG]), child) is not child:
            discard_run(run)
        elif child.info.status == "RUNNING":
            run.end("FAILED" if tags[STATE_TAG] == "failed" else "FINISHED")
    return trials


def discard_run(run: Run) -> None:
    run.end("KILLED")
    run.client.delete_run(run.id)


def logged_models(run: Run) -> list[Any]:
    return run.client.search_logged_models([run.experiment_id], f"source_run_id = '{run.id}'")


@contextmanager
def replacing_final_results(study: Run) -> Iterator[None]:
    """Replaces a study's blend, baseline, final model and metrics with those logged inside it."""
    for role in ("blend", "baseline"):
        for child in study.children(f"tags.`{ROLE_TAG}` = '{role}'"):
            discard_run(Run(study.store, child))
    earlier_models = logged_models(study)
    # The latest value of a metric is the one with the latest time, whichever clock gave it.
    study.min_timestamp = max((each.timestamp + 1 for each in latest_metrics(study)), default=0)
    yield
    for model in earlier_models:
        if model.status == "READY":
            # It may be deployed, so it stays loadable.
            study.client.set_logged_model_tags(model.model_id, {SUPERSEDED_TAG: "true"})
        else:
            study.client.delete_logged_model(model.model_id)
    if study.min_timestamp:
        blank_stale_metrics(study)


def latest_metrics(run: Run) -> list[Metric]:
    """Returns each metric's latest value, with the time and step that `data.metrics` leaves out."""
    return [Metric.from_proto(each) for each in run.fetch().data.to_proto().metrics]


def blank_stale_metrics(study: Run) -> None:
    """Sets to NaN the metrics that only an earlier final model had, as MLflow cannot delete one."""
    latest = latest_metrics(study)
    fresh = {each.key for each in latest if each.timestamp >= study.min_timestamp}
    families = {key.partition("/")[0] for key in fresh} | RULE_METRICS
    stale = {
        each.key: {each.step: math.nan}
        for each in latest
        if each.key not in fresh and each.key.partition("/")[0] in families
    }
    study.log(series=stale)
