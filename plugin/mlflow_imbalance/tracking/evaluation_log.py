"""The evaluator's work: from MLflow's dataset and config to our appraisal, and back."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from mlflow.models.evaluation import EvaluationResult
from mlflow.models.evaluation.artifacts import (
    ImageEvaluationArtifact,
    JsonEvaluationArtifact,
    TextEvaluationArtifact,
)

from mlflow_imbalance.errors import InputError
from mlflow_imbalance.model.schema import as_frame
from mlflow_imbalance.production.appraisal import appraise
from mlflow_imbalance.production.classifiers import Classifier
from mlflow_imbalance.production.exam import Exam, ask
from mlflow_imbalance.production.foreign_cuts import with_fair_cut
from mlflow_imbalance.production.options import ExamOptions
from mlflow_imbalance.production.outputs import as_answers, parse_outputs
from mlflow_imbalance.production.terms import frame_source, set_exam
from mlflow_imbalance.tracking.foreign import ForeignModel
from mlflow_imbalance.tracking.opening import own_model_in
from mlflow_imbalance.tracking.store import Run, Store

FOLDER = "imbalance"
ARTIFACTS = {"png": ImageEvaluationArtifact, "json": JsonEvaluationArtifact}
# A flat config reaches every evaluator, so it may hold the built-in ones' keys.
BUILT_IN_KEYS = (
    *("log_", "explainability_", "metric_prefix", "max_classes_", "average", "label_list"),
    *("col_mapping", "sample_weights"),
)
WEIGHT, PREDICTION = "(sample_weights)", "(predictions)"


def evaluate_dataset(
    model: Any, dataset: Any, config: dict[str, Any], run_id: str, logs_metrics: bool
) -> EvaluationResult:
    """MLflow itself logs the returned metrics when the model has an id: `logs_metrics`."""
    threshold, all_rows = config.pop("threshold", None), config.pop("all_rows", False)
    target = dataset.targets_name or "(targets)"
    extra = {target: dataset.labels_data}
    if config.get("sample_weights") is not None:
        extra[WEIGHT], config["weight"] = np.asarray(config["sample_weights"]), WEIGHT
    if model is None:
        if not dataset.has_predictions:
            raise InputError("Give a model, or name the column of its output with predictions=.")
        extra[PREDICTION] = dataset.predictions_data
    own = {key: value for key, value in config.items() if not key.startswith(BUILT_IN_KEYS)}
    options = ExamOptions.parse({**own, "target": target})
    source = frame_source(dataset.name, as_frame(dataset.features_data).assign(**extra), options)

    classifier: Classifier | None = model and (own_model_in(model) or ForeignModel(model))
    exam = set_exam(source, classifier, options)
    answers = answers_of(classifier, exam, dataset.features_data, source.frame, threshold)
    name = getattr(model, "model_id", None) or "model"
    appraisal = appraise(name, exam, answers, options.subgroups, threshold, all_rows)
    for warning in appraisal.warnings:
        logging.getLogger(__name__).warning(warning)

    store = Store()
    info = store.client.get_run(run_id).info
    run = Run(store, run_id, info.experiment_id)
    run.log_files({f"{FOLDER}/{file}": content for file, content in appraisal.files.items()})
    run.log(metrics={} if logs_metrics else appraisal.metrics, series=appraisal.series)
    return EvaluationResult(
        appraisal.metrics, artifacts(info.artifact_uri, appraisal.files), run_id
    )


def answers_of(
    classifier: Classifier | None,
    exam: Exam,
    features: Any,
    table: pd.DataFrame,
    threshold: float | None,
) -> Any:
    if classifier is None:
        outputs = parse_outputs(exam.source.frame[PREDICTION].infer_objects(), exam.roles)
        answers = as_answers(outputs, exam.roles, exam.outcomes.y)
        return with_fair_cut(answers, exam.outcomes, exam.policy, threshold)
    if isinstance(classifier, ForeignModel) and not classifier.names_its_inputs:
        # The caller has already put the features as the model wants them.
        rows = exam.roles.read(table, exam.source.parser)[0]
        classifier.as_given = getattr(features, "iloc", features)[rows]
    return ask(exam, classifier, threshold)


def artifacts(root: str, files: Mapping[str, bytes]) -> dict[str, Any]:
    return {
        f"{FOLDER}/{file}": ARTIFACTS.get(file.rpartition(".")[2], TextEvaluationArtifact)(
            f"{root}/{FOLDER}/{file}"
        )
        for file in files
    }
