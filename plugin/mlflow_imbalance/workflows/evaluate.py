"""Logs the full report of any MLflow classifier."""

from pathlib import PurePath

from mlflow_imbalance.production.appraisal import appraise
from mlflow_imbalance.production.exam import ask
from mlflow_imbalance.production.options import ExamOptions
from mlflow_imbalance.redaction import redact
from mlflow_imbalance.tracking.commands import Venue
from mlflow_imbalance.tracking.opening import StoredModel
from mlflow_imbalance.workflows.later_tables import exam_for
from mlflow_imbalance.workflows.outcome import Outcome, record_files, warning_lines


def evaluate(
    venue: Venue,
    model: StoredModel,
    data: str,
    options: ExamOptions,
    threshold: float | None,
    all_rows: bool,
) -> Outcome:
    exam = exam_for(model.classifier, data, options)
    answers = ask(exam, model.classifier, threshold)
    appraisal = appraise(model.title, exam, answers, options.subgroups, threshold, all_rows)
    name = f"evaluate on {PurePath(redact(data)).name}"
    tags = {f"imbalance.{key}": str(value) for key, value in model.identity.items() if value}
    with venue.run("evaluation", name, {"imbalance.evaluated": model.shown, **tags}) as run:
        ids = {"run_id": run.id, "experiment_id": run.experiment_id, "model_uri": model.shown}
        facts = ids | model.identity | appraisal.describe()
        lines = [f"Model: {model.title}", *appraisal.lines, *warning_lines(appraisal.warnings), ""]
        lines.append(f"Report: report.html in run {run.id}")
        params = {**options.model_dump(exclude_unset=True), "data": data, "threshold": threshold}
        told = {f"evaluate.{k}": redact(str(v)) for k, v in params.items() if v is not None}
        run.log_files({**appraisal.files, **record_files("evaluation", facts, lines)})
        run.log(told, appraisal.metrics, series=appraisal.series)
    return Outcome(facts, lines)
