"""Logs a model with another decision rule, which can be traced to the one that it came from."""

from collections.abc import Sequence

from mlflow_imbalance.errors import InputError
from mlflow_imbalance.evaluation.scoring import prefixed, rule_metrics
from mlflow_imbalance.model.rules import Rule, ThresholdRule, probability_threshold
from mlflow_imbalance.production import retuning
from mlflow_imbalance.production.options import CONSTRAINTS, COSTS, EvalOptions
from mlflow_imbalance.report.text import metric_table
from mlflow_imbalance.settings import DecisionOptions, flag_name
from mlflow_imbalance.tracking.model_loading import StoredModel
from mlflow_imbalance.tracking.model_logging import MODEL_URI_TAG, log_model
from mlflow_imbalance.tracking.store import RunContext, constraints_tag
from mlflow_imbalance.workflows.input_tables import Table, scoring_source, table_name
from mlflow_imbalance.workflows.results import RetuneResult, RowCounts, warning_lines


def retune(
    context: RunContext,
    stored: StoredModel,
    data: Table | None,
    options: EvalOptions,
    recalibrate: bool,
    unset: Sequence[str],
) -> RetuneResult:
    if data is None and not unset and not options.given(DecisionOptions):
        raise InputError(
            "Say what changes: costs, a limit, --prevalence, or --data to recalibrate."
        )
    old = stored.native("Only a study's model can be retuned.")
    source = None if data is None else scoring_source(data, old, options)
    new = retuning.retune(old, options, source, recalibrate, unset)
    predictor, metadata = new.model.predictor, new.model.metadata
    origin = f"models:/{stored.description.model_id}"
    name = f"retuned · {metadata.name.removeprefix('retuned · ')}"
    tags = {"imbalance.retuned_from": origin, "imbalance.study": metadata.study_run_id}
    if new.guarantee is not None:
        tags |= constraints_tag(new.guarantee.met)
    recalibrated = data is not None and recalibrate
    told = {k: v for k, v in metadata.options(DecisionOptions).items() if v is not None}
    params = {
        **told,
        "data": None if data is None else table_name(data),
        "recalibrated": recalibrated,
    }
    metrics = prefixed("tuning", new.metrics) | rule_metrics(predictor)
    with context.run("retune", name, tags) as run:
        lineage = {"name": name, "retuned_from": origin, "retune_run_id": run.id}
        uri = log_model(run, name, predictor, metadata.updated(**lineage))
        limits = metadata.limits
        warnings = [limits["text"]] if limits and not limits["met"] else []
        warnings += new.evaluation.notes if new.evaluation else []
        lines = summary_lines(old.predictor.rule, new, recalibrated) + warning_lines(warnings)
        result = RetuneResult(
            model_uri=uri,
            run_id=run.id,
            retuned_from=origin,
            threshold=probability_threshold(predictor.rule),
            recalibrated=recalibrated,
            limits=limits,
            metrics=metrics,
            data=RowCounts(**new.evaluation.describe()) if new.evaluation else None,
            warnings=warnings,
            summary="\n".join([*lines, "", f"Model: {uri}", f"Run:   {run.id}"]),
        )
        run.log_files(result.files("retune"))
        run.log({f"retune.{k}": v for k, v in params.items()}, metrics, {MODEL_URI_TAG: uri})
    return result


def summary_lines(old_rule: Rule, new: retuning.Retuned, recalibrated: bool) -> list[str]:
    metadata, lines = new.model.metadata, []
    if new.evaluation is not None:
        lines.append(
            f"{'Recalibrated' if recalibrated else 'Tuned'} on {new.evaluation.rows_line}."
        )
    told = metadata.options(DecisionOptions)
    names = [name for name in told if name in {*COSTS, *CONSTRAINTS, "objective", "prevalence"}]
    terms = " ".join(f"{flag_name(name)} {told[name]}" for name in names if told[name] is not None)
    lines.append(f"Decides {how(new.model.predictor.rule)}; before, {how(old_rule)}.")
    lines.append(f"Chosen for: {terms or 'F1'}")
    if metadata.limits and metadata.limits["met"]:
        lines.append(metadata.limits["text"])
    if new.metrics:
        lines += ["", "On the rows that it was tuned on (for a test, use `evaluate`):"]
        lines += metric_table(new.policy, {"": new.metrics})[1:]
    return lines


def how(rule: Rule) -> str:
    if not isinstance(rule, ThresholdRule):
        return "by the least expected cost"
    if rule.row_costs is not None:
        return "by each row's expected gain"
    return f"at a probability of {rule.threshold:.3g}"
