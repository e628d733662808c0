"""Logs a copy of a model with another decision rule, linked to the model that it came from."""

from collections.abc import Sequence

from mlflow_imbalance.errors import InputError
from mlflow_imbalance.evaluation.logged_metrics import prefixed, rule_metrics
from mlflow_imbalance.model.rules import Rule, probability_threshold
from mlflow_imbalance.production import retuning
from mlflow_imbalance.production.eval_set import CONSTRAINTS, COSTS, EvalOptions
from mlflow_imbalance.report.text import describe_rule, metric_table
from mlflow_imbalance.settings import DecisionOptions, flag_name
from mlflow_imbalance.tracking.model_loading import StoredModel
from mlflow_imbalance.tracking.model_logging import MODEL_URI_TAG, log_model, with_tested_model
from mlflow_imbalance.tracking.store import RunContext, constraints_tag
from mlflow_imbalance.workflows.input_tables import Table, read_scoring_source, table_name
from mlflow_imbalance.workflows.results import RetuneResult, RowCounts, warning_lines


def retune(
    context: RunContext,
    stored: StoredModel,
    data: Table | None,
    options: EvalOptions,
    recalibrate: bool,
    unset: Sequence[str],
) -> RetuneResult:
    """Retunes the model, and logs the new model and the result to a run."""
    if data is None and not unset and not options.given(DecisionOptions):
        raise InputError(
            "Say what changes: give costs, a constraint such as --min-recall, --prevalence, or "
            "--data to recalibrate on."
        )
    old = stored.require_native("Only a model that mlflow-imbalance trained can be retuned.")
    source = None if data is None else read_scoring_source(data, old, options)
    new = retuning.retune(old, options, source, recalibrate, unset)
    predictor, metadata = new.model.predictor, new.model.metadata
    metadata = with_tested_model(metadata, new.tested) if new.tested else metadata
    origin = f"models:/{stored.description.model_id}"
    name = f"retuned · {metadata.name.removeprefix('retuned · ')}"
    tags = {"imbalance.retuned_from": origin, "imbalance.study": metadata.study_run_id}
    tags |= constraints_tag(metadata.limits)
    recalibrated = data is not None and recalibrate
    params = {k: v for k, v in metadata.options(DecisionOptions).items() if v is not None}
    params |= {"data": None if data is None else table_name(data), "recalibrated": recalibrated}
    metrics = prefixed("tuning", new.metrics) | rule_metrics(predictor)
    with context.run("retune", name, tags) as run:
        lineage = {"name": name, "retuned_from": origin, "retune_run_id": run.id}
        uri = log_model(run, name, predictor, metadata.updated(**lineage))
        constraints = metadata.limits
        warnings = [constraints["text"]] if constraints and not constraints["met"] else []
        warnings += new.evaluation.notes if new.evaluation else []
        if old.metadata.held_out and not metadata.held_out:
            warnings.append(
                "The tested model's threshold set is too small for this constraint, so the study's "
                "test set cannot be used. Give `promote` new rows with --data."
            )
        lines = summary_lines(old.predictor.rule, new, recalibrated) + warning_lines(warnings)
        result = RetuneResult(
            model_uri=uri,
            run_id=run.id,
            retuned_from=origin,
            threshold=probability_threshold(predictor.rule),
            recalibrated=recalibrated,
            limits=constraints,
            metrics=metrics,
            data=RowCounts(**new.evaluation.row_counts()) if new.evaluation else None,
            warnings=warnings,
            summary="\n".join([*lines, "", f"Model: {uri}", f"Run:   {run.id}"]),
        )
        run.log_files(result.files("retune"))
        run.log({f"retune.{k}": v for k, v in params.items()}, metrics, {MODEL_URI_TAG: uri})
    return result


def summary_lines(old_rule: Rule, new: retuning.Retuned, recalibrated: bool) -> list[str]:
    """Returns the lines that give the new and old decision rules, and the new one's metrics."""
    metadata, lines = new.model.metadata, []
    if new.evaluation is not None:
        lines.append(f"Retuned on {new.evaluation.rows_text}.")
    if recalibrated:
        lines.append("Its probabilities are recalibrated, which alone can change predictions.")
    shown = {*COSTS, *CONSTRAINTS, "objective", "prevalence"}
    options = metadata.options(DecisionOptions).items()
    flags = " ".join(f"{flag_name(k)} {v}" for k, v in options if k in shown and v is not None)
    for label, rule in (("New", new.model.predictor.rule), ("Old", old_rule)):
        lines.append(f"{label} rule: {describe_rule(rule, metadata.roles)}")
    lines.append(f"The new rule was chosen for: {flags or 'the best F1'}")
    if metadata.limits and metadata.limits["met"]:
        lines.append(metadata.limits["text"])
    if new.metrics:
        lines += ["", "On the rows that it was tuned on (optimistic; test it with `evaluate`):"]
        lines += metric_table(new.policy, {"": new.metrics})[1:]
    return lines
