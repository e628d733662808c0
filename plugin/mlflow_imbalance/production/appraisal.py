"""One model's full report on labelled rows, for the command and for MLflow's evaluator."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from mlflow_imbalance.data.roles import require_columns
from mlflow_imbalance.evaluation.baseline import baseline_scorecard
from mlflow_imbalance.evaluation.calibration import is_constant
from mlflow_imbalance.evaluation.chance import SIGNIFICANCE, permutation_p_value
from mlflow_imbalance.evaluation.scorecard import prefixed
from mlflow_imbalance.evaluation.subgroup_metrics import subgroup_metrics
from mlflow_imbalance.evaluation.subgroups import break_down
from mlflow_imbalance.production.classifiers import Answers
from mlflow_imbalance.production.exam import Exam, Sitting, sit
from mlflow_imbalance.production.foreign_cuts import cut_at
from mlflow_imbalance.production.gate import breaches
from mlflow_imbalance.report.exhibits import Series, exhibit
from mlflow_imbalance.report.page import evaluation_page
from mlflow_imbalance.report.wording import ONE_PROBABILITY, dearer_than_no_model

MODEL = "the model"
PREFIX = "eval"
FEWEST_TO_EVALUATE = 2


@dataclass(frozen=True)
class Appraisal:
    sitting: Sitting
    metrics: dict[str, float]
    files: Mapping[str, bytes]
    series: Mapping[str, Series]
    warnings: list[str]
    lines: list[str]


def appraise(
    name: str,
    exam: Exam,
    answers: Answers,
    subgroups: Sequence[str] = (),
    threshold: float | None = None,
    all_rows: bool = False,
) -> Appraisal:
    require_columns(exam.source.frame, "--subgroups", subgroups)
    answers = answers if threshold is None else cut_at(answers, threshold)
    sitting = sit(exam, {MODEL: answers}, all_rows)
    way_out = "Give new labelled rows" + ", or score these anyway with --all-rows" * bool(
        sitting.left_out
    )
    sitting.require_rows(FEWEST_TO_EVALUATE, f"{way_out}.")
    exam, prediction = sitting.exam, sitting.answers[MODEL].prediction
    outcomes, policy, labels = exam.outcomes, exam.policy, exam.roles.labels
    groups = {column: exam.source.frame[column] for column in subgroups}
    figures = sitting.metrics(MODEL)
    figures |= subgroup_metrics(break_down(groups, outcomes, prediction, policy))
    baseline = baseline_scorecard(outcomes, outcomes, policy)
    chance = permutation_p_value(outcomes, prediction.scores, seed=0)
    against = prefixed("baseline", baseline) | {"chance_p_value": chance}

    warnings = sitting.notes + [f"The model {each}." for each in breaches(policy.limits, figures)]
    if all_rows and sitting.learnt[MODEL]:
        trained = sitting.learnt[MODEL]
        warnings.append(f"The model was trained on {trained:,} of these rows: the figures flatter.")
    if figures.get("savings", 0.0) < 0:
        warnings.append(dearer_than_no_model(figures["savings"]))
    if answers.gives == "probabilities" and is_constant(prediction.probability):
        warnings.append(ONE_PROBABILITY)
    if chance > SIGNIFICANCE:
        warnings.append(f"The model is no better than chance (permutation test, p = {chance:.2f}).")
    shown = exhibit(outcomes, prediction, policy, answers.rule, labels)
    shown_as = prefixed("test", figures) | against
    page = evaluation_page(
        name, outcomes, prediction, policy, labels, shown_as, answers.rule, groups
    )
    lines = sitting.metric_lines({"model": figures, "no model": baseline})
    files = {**shown.files, "report.html": page}
    return Appraisal(
        sitting, prefixed(PREFIX, figures) | against, files, shown.series, warnings, lines
    )
