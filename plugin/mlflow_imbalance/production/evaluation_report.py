"""One model's full report on labelled rows, for the command and for MLflow's evaluator."""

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
from mlflow_imbalance.report.artifacts import Series, make_artifacts
from mlflow_imbalance.report.pages import evaluation_page
from mlflow_imbalance.report.text import ONE_PROBABILITY, dearer_than_no_model

MODEL = "the model"
PREFIX = "eval"
FEWEST_TO_EVALUATE = 2


@dataclass(frozen=True)
class EvaluationReport:
    evaluation: Evaluation
    metrics: dict[str, float]
    files: Mapping[str, bytes]
    series: Mapping[str, Series]
    warnings: list[str]
    lines: list[str]


def evaluation_report(
    name: str,
    eval_set: EvalSet,
    output: ModelOutput,
    subgroups: Sequence[str] = (),
    threshold: float | None = None,
    all_rows: bool = False,
) -> EvaluationReport:
    require_columns(eval_set.source.frame, "--subgroups", subgroups)
    output = output if threshold is None else with_threshold(output, threshold)
    evaluation = evaluate_outputs(eval_set, {MODEL: output}, all_rows)
    way_out = "Give new labelled rows" + ", or score these anyway with --all-rows" * bool(
        evaluation.left_out
    )
    evaluation.require_rows(FEWEST_TO_EVALUATE, f"{way_out}.")
    eval_set, prediction = evaluation.eval_set, evaluation.output[MODEL].prediction
    outcomes, policy, labels = eval_set.outcomes, eval_set.policy, eval_set.roles.labels
    groups = {column: eval_set.source.frame[column] for column in subgroups}
    figures = evaluation.metrics(MODEL)
    figures |= subgroup_metrics(break_down(groups, outcomes, prediction, policy))
    baseline = baseline_metrics(outcomes, outcomes, policy)
    chance = permutation_p_value(outcomes, prediction.scores, seed=0)
    against = prefixed("baseline", baseline) | {"chance_p_value": chance}

    warnings = evaluation.notes + [
        f"The model {each}." for each in violations(policy.constraints, figures)
    ]
    if all_rows and evaluation.trained_on[MODEL]:
        trained = evaluation.trained_on[MODEL]
        warnings.append(f"The model was trained on {trained:,} of these rows: the figures flatter.")
    if figures.get("savings", 0.0) < 0:
        warnings.append(dearer_than_no_model(figures["savings"]))
    if output.gives == "probabilities" and is_constant(prediction.probability):
        warnings.append(ONE_PROBABILITY)
    if chance > SIGNIFICANCE:
        warnings.append(f"The model is no better than chance (permutation test, p = {chance:.2f}).")
    shown = make_artifacts(outcomes, prediction, policy, output.rule, labels)
    shown_as = prefixed("test", figures) | against
    page = evaluation_page(
        name, outcomes, prediction, policy, labels, shown_as, output.rule, groups
    )
    lines = evaluation.metric_lines({"model": figures, "no model": baseline})
    files = {**shown.files, "report.html": page}
    return EvaluationReport(
        evaluation, prefixed(PREFIX, figures) | against, files, shown.series, warnings, lines
    )
