"""Logs the full report of any MLflow classifier."""

from pathlib import PurePath

from mlflow_imbalance.production.appraisal import appraise
from mlflow_imbalance.production.exam import ask
from mlflow_imbalance.production.options import ExamOptions
from mlflow_imbalance.redaction import redact
from mlflow_imbalance.tracking.commands import Venue
from mlflow_imbalance.tracking.opening import StoredModel
from mlflow_imbalance.workflows.later_tables import Table, exam_for, table_name
from mlflow_imbalance.workflows.results import EvaluationResult, RowCounts, warning_lines


def evaluate(
    venue: Venue,
    model: StoredModel,
    data: Table,
    options: ExamOptions,
    threshold: float | None,
    all_rows: bool,
) -> EvaluationResult:
    exam = exam_for(model.classifier, data, options)
    answers = ask(exam, model.classifier, threshold)
    appraisal = appraise(model.title, exam, answers, options.subgroups, threshold, all_rows)
    name = f"evaluate on {PurePath(table_name(data)).name}"
    tags = {f"imbalance.{key}": str(value) for key, value in model.identity.items() if value}
    with venue.run("evaluation", name, {"imbalance.evaluated": model.shown, **tags}) as run:
        lines = [f"Model: {model.title}", *appraisal.lines, *warning_lines(appraisal.warnings), ""]
        lines.append(f"Report: report.html in run {run.id}")
        result = EvaluationResult(
            run_id=run.id,
            experiment_id=run.experiment_id,
            model_uri=model.shown,
            **model.identity,
            metrics=appraisal.metrics,
            data=RowCounts(**appraisal.sitting.describe()),
            warnings=appraisal.warnings,
            summary="\n".join(lines),
        )
        params = {
            **options.model_dump(exclude_unset=True),
            "data": table_name(data),
            "threshold": threshold,
        }
        told = {f"evaluate.{k}": redact(str(v)) for k, v in params.items() if v is not None}
        run.log_files({**appraisal.files, **result.files("evaluation")})
        run.log(told, appraisal.metrics, series=appraisal.series)
    return result
