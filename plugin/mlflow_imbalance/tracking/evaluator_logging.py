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
from mlflow_imbalance.production.classifiers import Classifier
from mlflow_imbalance.production.eval_set import EvalSet, frame_source, make_eval_set, model_output
from mlflow_imbalance.production.evaluation_report import evaluation_report
from mlflow_imbalance.production.external_outputs import (
    as_model_output,
    parse_outputs,
    with_fair_threshold,
)
from mlflow_imbalance.production.options import EvalOptions
from mlflow_imbalance.tracking.external_models import ExternalModel
from mlflow_imbalance.tracking.model_loading import native_model_in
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
    options = EvalOptions.parse({**own, "target": target})
    source = frame_source(dataset.name, as_frame(dataset.features_data).assign(**extra), options)

    classifier: Classifier | None = model and (native_model_in(model) or ExternalModel(model))
    eval_set = make_eval_set(source, classifier, options)
    output = output_of(classifier, eval_set, dataset.features_data, source.frame, threshold)
    name = getattr(model, "model_id", None) or "model"
    report = evaluation_report(name, eval_set, output, options.subgroups, threshold, all_rows)
    for warning in report.warnings:
        logging.getLogger(__name__).warning(warning)

    store = Store()
    info = store.client.get_run(run_id).info
    run = Run(store, run_id, info.experiment_id)
    run.log_files({f"{FOLDER}/{file}": content for file, content in report.files.items()})
    run.log(metrics={} if logs_metrics else report.metrics, series=report.series)
    return EvaluationResult(report.metrics, artifacts(info.artifact_uri, report.files), run_id)


def output_of(
    classifier: Classifier | None,
    eval_set: EvalSet,
    features: Any,
    table: pd.DataFrame,
    threshold: float | None,
) -> Any:
    if classifier is None:
        raw = parse_outputs(eval_set.source.frame[PREDICTION].infer_objects(), eval_set.roles)
        output = as_model_output(raw, eval_set.roles, eval_set.outcomes.y)
        return with_fair_threshold(output, eval_set.outcomes, eval_set.policy, threshold)
    if isinstance(classifier, ExternalModel) and not classifier.names_its_inputs:
        # The caller has already put the features as the model wants them.
        rows = eval_set.roles.read(table, eval_set.source.parser)[0]
        classifier.as_given = getattr(features, "iloc", features)[rows]
    return model_output(eval_set, classifier, threshold)


def artifacts(root: str, files: Mapping[str, bytes]) -> dict[str, Any]:
    return {
        f"{FOLDER}/{file}": ARTIFACTS.get(file.rpartition(".")[2], TextEvaluationArtifact)(
            f"{root}/{FOLDER}/{file}"
        )
        for file in files
    }
