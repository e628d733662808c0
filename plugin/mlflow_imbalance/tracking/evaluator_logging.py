"""Runs an evaluation on MLflow's dataset and config, and logs the report to MLflow's run."""

import logging
from collections.abc import Iterable
from typing import Any

import numpy as np
from mlflow.models.evaluation import EvaluationResult
from mlflow.models.evaluation.artifacts import (
    ImageEvaluationArtifact,
    JsonEvaluationArtifact,
    TextEvaluationArtifact,
)

from mlflow_imbalance.errors import InputError
from mlflow_imbalance.model.schema import as_frame
from mlflow_imbalance.production.classifiers import Classifier
from mlflow_imbalance.production.eval_set import (
    EvalOptions,
    EvalSet,
    frame_source,
    make_eval_set,
    run_model,
)
from mlflow_imbalance.production.evaluation_report import make_evaluation_report
from mlflow_imbalance.production.external_outputs import (
    as_model_output,
    parse_outputs,
    with_fair_threshold,
)
from mlflow_imbalance.tracking.external_models import ExternalModel
from mlflow_imbalance.tracking.model_loading import as_native_model
from mlflow_imbalance.tracking.store import Run, Store

ARTIFACT_FOLDER = "imbalance"
ARTIFACT_TYPES = {"png": ImageEvaluationArtifact, "json": JsonEvaluationArtifact}
# A flat config reaches every evaluator, so it may hold the built-in ones' keys.
BUILT_IN_KEYS = (
    *("log_", "explainability_", "metric_prefix", "max_classes_", "average", "label_list"),
    *("col_mapping", "sample_weights"),
)
WEIGHT, PREDICTION = "(sample_weights)", "(predictions)"


def evaluate_dataset(
    model: Any, dataset: Any, config: dict[str, Any], run_id: str, mlflow_logs_metrics: bool
) -> EvaluationResult:
    """Evaluates a model, or a column of predictions, and logs the result to the run.

    `mlflow_logs_metrics` is true when the model has an id, since MLflow then logs the returned
    metrics itself.
    """
    threshold, all_rows = config.pop("threshold", None), config.pop("all_rows", False)
    target = dataset.targets_name or "(targets)"
    extra = {target: dataset.labels_data}
    if config.get("sample_weights") is not None:
        extra[WEIGHT], config["weight"] = np.asarray(config["sample_weights"]), WEIGHT
    if model is None:
        if not dataset.has_predictions:
            raise InputError("Give a model, or name the column of its output with predictions=.")
        extra[PREDICTION] = dataset.predictions_data
    our_config = {key: value for key, value in config.items() if not key.startswith(BUILT_IN_KEYS)}
    options = EvalOptions.parse({**our_config, "target": target})
    features = dataset.features_data
    source = frame_source(dataset.name, as_frame(features).assign(**extra), options)

    classifier: Classifier | None = model and (as_native_model(model) or ExternalModel(model))
    eval_set = make_eval_set(source, classifier, options)
    if isinstance(classifier, ExternalModel) and not classifier.has_named_inputs:
        # The caller has already arranged the features as the model expects them.
        rows = eval_set.roles.read(source.frame, eval_set.source.parser)[0]
        classifier.fixed_features = getattr(features, "iloc", features)[rows]
    output = get_output(classifier, eval_set, threshold, all_rows)
    name = getattr(model, "model_id", None) or "model"
    report = make_evaluation_report(name, eval_set, output, options.subgroups, threshold, all_rows)
    for warning in report.warnings:
        logging.getLogger(__name__).warning(warning)

    store = Store()
    run = Run(store, entity := store.client.get_run(run_id))
    files = {f"{ARTIFACT_FOLDER}/{file}": content for file, content in report.files.items()}
    run.log_files(files)
    run.log(metrics={} if mlflow_logs_metrics else report.metrics, series=report.series)
    return EvaluationResult(report.metrics, as_artifacts(entity.info.artifact_uri, files), run_id)


def get_output(
    classifier: Classifier | None, eval_set: EvalSet, threshold: float | None, all_rows: bool
) -> Any:
    """Returns the model's output on `eval_set`, or the predictions column if there is no model."""
    if classifier is None:
        raw = parse_outputs(eval_set.source.frame[PREDICTION].infer_objects(), eval_set.roles)
        output = as_model_output(raw, eval_set.roles, eval_set.outcomes.y)
        return with_fair_threshold(output, eval_set.outcomes, eval_set.policy, threshold)
    return run_model(eval_set, classifier, threshold, all_rows)


def as_artifacts(root: str, paths: Iterable[str]) -> dict[str, Any]:
    """Describes logged files as MLflow's evaluation artifacts, by their path under `root`."""
    return {
        path: ARTIFACT_TYPES.get(path.rpartition(".")[2], TextEvaluationArtifact)(f"{root}/{path}")
        for path in paths
    }
