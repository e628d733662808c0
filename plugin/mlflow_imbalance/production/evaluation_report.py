"""Builds one model's full report, for the `evaluate` command and for MLflow's evaluator."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from mlflow_imbalance.data.roles import require_columns
from mlflow_imbalance.evaluation.calibration import is_constant
from mlflow_imbalance.evaluation.permutation_test import SIGNIFICANCE, permutation_p_value
from mlflow_imbalance.evaluation.scoring import baseline_metrics, prefixed
from mlflow_imbalance.evaluation.subgroups import break_down, subgroup_metrics
from mlflow_imbalance.production.classifiers import ModelOutput
from mlflow_imbalance.production.eval_set import EvalSet, Evaluation, evaluate_outputs
from mlflow_imbalance.production.external_outputs import with_threshold
from mlflow_imbalance.production.gate import violations
from mlflow_imbalance.report.artifacts import MetricSeries, make_artifacts
from mlflow_imbalance.report.pages import evaluation_page
from mlflow_imbalance.report.text import CONSTANT_PROBABILITY_WARNING, negative_savings_warning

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
    metrics = evaluation.metrics(MODEL)
    metrics |= subgroup_metrics(break_down(groups, outcomes, prediction, policy))
    baseline = baseline_metrics(outcomes, outcomes, policy)
    p_value = permutation_p_value(outcomes, prediction.scores, seed=0)
    reference = prefixed("baseline", baseline) | {"chance_p_value": p_value}

    warnings = evaluation.notes
    warnings += [f"The model {each}." for each in violations(policy.constraints, metrics)]
    if all_rows and (seen := evaluation.trained_on[MODEL]):
        warnings.append(f"The metrics are optimistic: {seen:,} of these are training rows.")
    if metrics.get("savings", 0.0) < 0:
        warnings.append(negative_savings_warning(metrics["savings"]))
    if output.kind == "probabilities" and is_constant(prediction.probability):
        warnings.append(CONSTANT_PROBABILITY_WARNING)
    if p_value > SIGNIFICANCE:
        test = f"permutation test, p = {p_value:.2f}"
        warnings.append(f"The model is no better than chance ({test}).")
    artifacts = make_artifacts(outcomes, prediction, policy, output.rule, labels)
    on_page = prefixed("test", metrics) | reference
    page = evaluation_page(name, outcomes, prediction, policy, labels, on_page, output.rule, groups)
    lines = evaluation.metric_lines({"model": metrics, "baseline": baseline})
    lines.append("The baseline predicts the same for every row.")
    files = {**artifacts.files, "report.html": page}
    logged = prefixed("eval", metrics) | reference
    return EvaluationReport(evaluation, logged, files, artifacts.series, warnings, lines)
