"""Writes a study: one parent run, and a child for each trial, the blend and the baseline."""

import io
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import psutil
from mlflow.entities import Dataset, DatasetInput, InputTag

from mlflow_imbalance.evaluation.scorecard import prefixed
from mlflow_imbalance.model.predictor import Predictor
from mlflow_imbalance.redaction import redact
from mlflow_imbalance.report.exhibits import Exhibits, exhibit
from mlflow_imbalance.report.headline import rule_metrics
from mlflow_imbalance.search.assessment import Assessment
from mlflow_imbalance.search.blend import Blend
from mlflow_imbalance.search.problem import Problem
from mlflow_imbalance.search.selection import blend_predictor, trial_predictor
from mlflow_imbalance.search.shelf import Shelf
from mlflow_imbalance.search.trials import Trial
from mlflow_imbalance.search.verdict import Verdict
from mlflow_imbalance.search.workbench import Workbench
from mlflow_imbalance.settings import options_with
from mlflow_imbalance.tracking.cards import ModelCards
from mlflow_imbalance.tracking.models import MODEL_URI_TAG, log_model
from mlflow_imbalance.tracking.resumption import COORDINATOR_TAG, coordinator_name
from mlflow_imbalance.tracking.store import LONGEST_REASON, REASON_TAG, Run
from mlflow_imbalance.tracking.study_record import (
    NUMBER_TAG,
    RECORD_TAG,
    SCORES_FILE,
    STATE_TAG,
    STUDY_FILE,
    STUDY_FORMAT_VERSION,
    VERSION_TAG,
    sitting_options,
    study_record,
    trial_record,
)
from mlflow_imbalance.tracking.tags import ROLE_TAG, limits_tag
from mlflow_imbalance.tracking.tidying import tidy_children
from mlflow_imbalance.tracking.views import IMAGE_GRID_TAGS, image_grid_files

SCORED_TAG = "imbalance.scored_after_trials"


def as_json(value: Any) -> bytes:
    return json.dumps(value, indent=1, ensure_ascii=False).encode()


class StudyLog:
    def __init__(self, run: Run, problem: Problem, bench: Workbench, shelf: Shelf) -> None:
        self.run, self.problem, self.bench, self.shelf = run, problem, bench, shelf
        self.cards = ModelCards(problem, run.id)
        self.run_ids: dict[int, str] = {}

    def begin(self, is_new: bool) -> None:
        """The version tag is written last, so a study that has it can be resumed."""
        options = sitting_options(self.problem)
        tags = {f"study.{name}": value for name, value in options.items() if value}
        if is_new:
            self._describe_study()
        else:
            before = self.run.store.client.get_run(self.run.id).data.tags
            for name in options:
                if f"study.{name}" in before.keys() - tags.keys():
                    self.run.store.client.delete_tag(self.run.id, f"study.{name}")
        tags[COORDINATOR_TAG] = coordinator_name(psutil.Process())
        self.run.log(tags={**tags, VERSION_TAG: str(STUDY_FORMAT_VERSION)})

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

    def tidy(self, everything: bool = False) -> dict[int, Any]:
        """Settles the children that were left running. Returns the whole trials that it saw."""
        children = self.run.children(None if everything else "attributes.status = 'RUNNING'")
        trials = tidy_children(self.run, children)
        self.run_ids |= {number: child.info.run_id for number, child in trials.items()}
        return trials

    def count_scoring(self, trials: int) -> int:
        """Of the held-out rows. Scoring the same trials' model again shows nothing new."""
        before = self.run.store.client.get_run(self.run.id).data.tags.get(SCORED_TAG, "")
        sizes = dict.fromkeys([*before.split(), str(trials)])
        self.run.log(tags={SCORED_TAG: " ".join(sizes)})
        return len(sizes)

    def log_trial(self, trial: Trial, exhibits: Exhibits | None) -> None:
        record = trial_record(self.bench, trial)
        tags = {ROLE_TAG: "trial", NUMBER_TAG: str(trial.number), RECORD_TAG: record}
        if trial.reason:
            tags[REASON_TAG] = redact(trial.reason)[:LONGEST_REASON]
        child = self.run.child(trial.name, tags, trial.started_at)
        params = trial.recipe.flat()
        if trial.assessment is None or exhibits is None:
            child.log(params, prefixed("partial", trial.partial), {STATE_TAG: trial.state})
        else:
            predictor = trial_predictor(
                self.problem, self.bench, self.shelf, trial, trial.assessment
            )
            scores = io.BytesIO()
            np.save(scores, self.shelf.scores(trial.fit_key))
            metrics, files = self._fit_facts(trial)
            files[SCORES_FILE] = scores.getvalue()
            self._log_candidate(
                child, trial.name, params, predictor, trial.assessment, exhibits, metrics, files
            )
        self.run_ids[trial.number] = child.id
        child.end(
            "FAILED" if trial.state == "failed" else "FINISHED", trial.started_at + trial.seconds
        )

    def _fit_facts(self, trial: Trial) -> tuple[dict[str, float], dict[str, bytes]]:
        assert trial.facts is not None
        metrics, counts = {"seconds": trial.seconds}, {}
        for when, each in (
            ("before", trial.facts.counts_before),
            ("after", trial.facts.counts_after),
        ):
            # Labels are users' text, which metric keys cannot hold.
            names = (
                ["negatives", "positives"]
                if len(each) == 2
                else [f"class_{k}" for k in range(len(each))]
            )
            metrics |= {f"rows/{name}_{when}": rows for name, rows in zip(names, each, strict=True)}
            counts[when] = dict(zip(map(str, self.bench.labels), each, strict=True))
        return metrics, {"class_counts.json": as_json(counts)}

    def _log_candidate(
        self,
        child: Run,
        name: str,
        params: Mapping[str, Any],
        predictor: Predictor,
        assessment: Assessment,
        exhibits: Exhibits,
        metrics: Mapping[str, float],
        files: Mapping[str, bytes],
    ) -> None:
        """The state tag is written last, so a run that has it is whole."""
        child.log_files({**exhibits.files, **image_grid_files(exhibits.files), **files})
        uri = log_model(child, name, predictor, *self.cards.for_trial(name))
        metrics = {**prefixed("cv", assessment.metrics), **rule_metrics(predictor), **metrics}
        tags = {**IMAGE_GRID_TAGS, MODEL_URI_TAG: uri, STATE_TAG: "complete"}
        child.log(params, metrics, tags, exhibits.series)

    def log_blend(self, blend: Blend) -> None:
        weights = {each.trial.name: each.weight for each in blend.ingredients}
        params = {"learner": "blend"} | {
            f"blend.trial_{e.trial.number}": round(e.weight, 4) for e in blend.ingredients
        }
        bench = self.bench
        self._log_candidate(
            child := self.run.child(blend.name, {ROLE_TAG: "blend"}),
            blend.name,
            params,
            blend_predictor(self.problem, bench, self.shelf, blend),
            blend.assessment,
            exhibit(
                bench.judged, blend.prediction, bench.policy, blend.assessment.rule, bench.labels
            ),
            {},
            {"blend.json": as_json(weights)},
        )
        child.end()

    def log_baseline(self, metrics: dict[str, float]) -> None:
        child = self.run.child("baseline: no model", {ROLE_TAG: "baseline"})
        child.log({"learner": "none"}, prefixed("cv", metrics), {STATE_TAG: "complete"})
        child.end()

    def log_verdict(self, verdict: Verdict) -> str:
        """Returns the chosen model's URI."""
        predictor, shown = verdict.predictor, verdict.headline
        exhibits = exhibit(
            shown.outcomes, shown.prediction, self.bench.policy, predictor.rule, self.bench.labels
        )
        self.run.log_files(
            {f"{verdict.prefix}/{name}": content for name, content in exhibits.files.items()}
        )
        uri = log_model(
            self.run, f"chosen · {verdict.name}", predictor, *self.cards.for_verdict(verdict)
        )
        tags = {MODEL_URI_TAG: uri, "imbalance.chosen": verdict.name}
        if verdict.promise is not None:
            tags |= limits_tag(verdict.promise.met)
        self.run.log(metrics=verdict.metrics, tags=tags)
        return uri
