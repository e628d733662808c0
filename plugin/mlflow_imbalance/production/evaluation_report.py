"""Builds one model's full report, for the `evaluate` command and for MLflow's evaluator."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from mlflow_imbalance.data.roles import require_columns
from mlflow_imbalance.evaluation.logged_metrics import baseline_metrics, prefixed
from mlflow_imbalance.evaluation.permutation_test import permutation_p_value
from mlflow_imbalance.evaluation.subgroups import break_down, subgroup_metrics
from mlflow_imbalance.production.classifiers import ModelOutput
from mlflow_imbalance.production.eval_set import EvalSet, Evaluation, evaluate_outputs
from mlflow_imbalance.production.external_outputs import with_threshold
from mlflow_imbalance.production.gate import violations
from mlflow_imbalance.report.artifacts import MetricSeries, make_artifacts
from mlflow_imbalance.report.context import ModelContext, ScoredRows
from mlflow_imbalance.report.findings import BASELINE, result_warnings
from mlflow_imbalance.report.pages import report_page

MODEL = "the model"
MIN_TO_EVALUATE = 2


@dataclass(frozen=True)
class EvaluationReport:
    """Holds the metrics, files and curves to log, and the warnings and `lines` to print."""

    evaluation: Evaluation
    metrics: dict[str, float]
    files: Mapping[str, bytes]
    series: Mapping[str, MetricSeries]
    warnings: list[str]
    lines: list[str]


def make_evaluation_report(
    name: str,
    eval_set: EvalSet,
    output: ModelOutput,
    subgroups: Sequence[str] = (),
    threshold: float | None = None,
    all_rows: bool = False,
) -> EvaluationReport:
    """Evaluates one model's output against the baseline, and renders the report titled `name`.

    `threshold` replaces the model's decision rule, and `all_rows` keeps its training rows.
    """
    require_columns(eval_set.source.frame, "--subgroups", subgroups)
    output = output if threshold is None else with_threshold(output, threshold)
    evaluation = evaluate_outputs(eval_set, {MODEL: output}, all_rows)
    or_else = ", or score these anyway with --all-rows" if evaluation.excluded else ""
    evaluation.require_rows(MIN_TO_EVALUATE, f"Give new labelled rows{or_else}.")
    eval_set, prediction = evaluation.eval_set, evaluation.output[MODEL].prediction
    outcomes, policy, labels = eval_set.outcomes, eval_set.policy, eval_set.roles.labels
    groups = {column: eval_set.source.frame[column] for column in subgroups}
    breakdowns = break_down(groups, outcomes, prediction, policy)
    metrics = evaluation.metrics(MODEL) | subgroup_metrics(breakdowns)
    baseline = baseline_metrics(outcomes, outcomes, policy)
    p_value = permutation_p_value(outcomes, prediction.scores, seed=0)
    reference = prefixed("baseline", baseline) | {"chance_p_value": p_value}
    logged = prefixed("eval", metrics) | reference

    warnings = evaluation.notes
    warnings += [f"The model {each}." for each in violations(policy.constraints, metrics)]
    if all_rows and (seen := evaluation.trained_on[MODEL]):
        warnings.append(f"The metrics are optimistic: {seen:,} of these are training rows.")
    probability = prediction.probability if output.kind == "probabilities" else None
    warnings += result_warnings(metrics.get("savings", 0.0), probability, p_value)

    artifacts = make_artifacts(outcomes, prediction, policy, output.rule, labels)
    rows = ScoredRows("evaluated", outcomes, prediction, policy, output.rule)
    model = ModelContext(name, tuple(map(str, labels)), logged, "eval", rows, rows)
    files = {**artifacts.files, "report.html": report_page(model, breakdowns)}
    lines = [*evaluation.metric_lines({"model": metrics, "baseline": baseline}), BASELINE]
    return EvaluationReport(evaluation, logged, files, artifacts.series, warnings, lines)
