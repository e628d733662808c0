"""Logs the full report of any MLflow classifier."""

from pathlib import PurePath

from mlflow_imbalance.production.eval_set import EvalOptions, run_model
from mlflow_imbalance.production.evaluation_report import make_evaluation_report
from mlflow_imbalance.tracking.model_loading import StoredModel
from mlflow_imbalance.tracking.store import RunContext
from mlflow_imbalance.workflows.input_tables import Table, read_eval_set, table_name
from mlflow_imbalance.workflows.results import EvaluationResult, RowCounts, warning_lines


def evaluate(
    context: RunContext,
    model: StoredModel,
    data: Table,
    options: EvalOptions,
    threshold: float | None,
    all_rows: bool,
) -> EvaluationResult:
    """Evaluates the model on `data`, and logs its metrics and report to a run."""
    eval_set = read_eval_set(model.classifier, data, options)
    output = run_model(eval_set, model.classifier, threshold, all_rows)
    report = make_evaluation_report(
        model.title, eval_set, output, options.subgroups, threshold, all_rows
    )
    name = f"evaluate on {PurePath(table_name(data)).name}"
    tags = {f"imbalance.{key}": str(value) for key, value in model.identity.items() if value}
    with context.run("evaluation", name, {"imbalance.evaluated": model.shown, **tags}) as run:
        lines = [f"Model: {model.title}", *report.lines, *warning_lines(report.warnings), ""]
        lines.append(f"Report: report.html in run {run.id}")
        result = EvaluationResult(
            run_id=run.id,
            experiment_id=run.experiment_id,
            model_uri=model.shown,
            **model.identity,
            metrics=report.metrics,
            data=RowCounts(**report.evaluation.row_counts()),
            warnings=report.warnings,
            summary="\n".join(lines),
        )
        given = options.model_dump(exclude_unset=True)
        given |= {"data": table_name(data), "threshold": threshold}
        params = {f"evaluate.{k}": v for k, v in given.items() if v is not None}
        run.log_files({**report.files, **result.files("evaluation")})
        run.log(params, report.metrics, series=report.series)
    return result
