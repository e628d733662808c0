"""Judges out-of-fold scores. No learner is fitted here: it is all arithmetic on the scores."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mlflow_imbalance.components.base import Calibrator
from mlflow_imbalance.components.calibrators import calibrate
from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.decision.thresholds import ChosenRule, choose_rule
from mlflow_imbalance.evaluation.metrics import Metrics, Prediction
from mlflow_imbalance.evaluation.scoring import compute_metrics
from mlflow_imbalance.model.array_types import Floats, Ints
from mlflow_imbalance.model.calibration import CalibrationMap, shift_prior
from mlflow_imbalance.model.rules import Rule
from mlflow_imbalance.search.base_rates import ranks_within
from mlflow_imbalance.search.fold_data import FoldData


@dataclass(frozen=True)
class RankKey:
    """How a candidate compares with others.

    Attributes
    ----------
    score : The objective, signed so that higher is better.
    shortfall : By how much its best cut misses the limits; 0 when it meets them.
    in_bag, out_of_bag : The merit on each selection resample, and on the rows that it left out.
    step_scores : The merit on the rows that each judging step may learn from.
    """

    score: float
    shortfall: float
    log_loss: float
    in_bag: Floats
    out_of_bag: Floats
    step_scores: Floats

    @property
    def sort_key(self) -> tuple[float, float, float]:
        """Lower is better. Trials that share a fit tie on AP, and log loss decides."""
        return self.shortfall, -self.score, self.log_loss


@dataclass(frozen=True)
class CVResult:
    """`calibrator` and `rule` are fitted on all scores, and are the ones that are served."""

    metrics: dict[str, float]
    rank_key: RankKey
    calibrator: CalibrationMap
    rule: Rule
    seconds: float = 0.0


@dataclass(frozen=True)
class CrossFit:
    """For each judging step: its learning rows, their probabilities, and those of its own rows."""

    known: Sequence[Outcomes]
    learnt: Sequence[Floats]
    own: Sequence[Floats]


def fit_map(method: Calibrator, scores: Floats, known: Outcomes) -> CalibrationMap:
    return calibrate(method, scores, known.y, known.weight)


def at_prevalence(fold_data: FoldData, probability: Floats) -> Floats:
    return shift_prior(probability, fold_data.policy.prior_shift(fold_data.scored))


def cross_fit(
    fold_data: FoldData, method: Calibrator, scores_by_step: Iterable[Floats]
) -> CrossFit:
    known, learnt, own = [], [], []
    for step, ((learn, judge), scores) in enumerate(
        zip(fold_data.folds.steps, scores_by_step, strict=True)
    ):
        known.append(fold_data.learning_outcomes(step, scores))
        probability = at_prevalence(fold_data, fit_map(method, scores[learn], known[-1])(scores))
        learnt.append(probability[learn])
        own.append(probability[judge])
    return CrossFit(known, learnt, own)


def evaluate_scores(
    fold_data: FoldData, method: Calibrator, raw: np.ndarray
) -> tuple[CVResult, Prediction]:
    started, scores = time.thread_time(), fold_data.levelled(raw, None)
    by_step = (fold_data.levelled(raw, step) for step in range(len(fold_data.folds.steps)))
    crossed = cross_fit(fold_data, method, by_step)
    # Each fold's calibrator differs a little, which would blur the ranking across folds.
    ranking = scores[fold_data.folds.evaluated] if scores.ndim == 1 else None
    cv_result, prediction = evaluate_cross_fit(fold_data, crossed, method, scores, ranking)
    return replace(cv_result, seconds=time.thread_time() - started), prediction


def on_served_scale(
    fold_data: FoldData, calibrator: CalibrationMap, scores: Floats, prediction: Prediction
) -> Floats:
    """The judged rows' probabilities as the served calibrator gives them, to choose its cut by.

    They keep the cross-fitted order, which owes nothing to a blend's weights from the same rows.
    """
    served = at_prevalence(fold_data, calibrator(scores[fold_data.folds.evaluated]))
    if served.ndim > 1:
        return served
    # Over time, that order is known only within each fold.
    period = fold_data.period[fold_data.folds.evaluated] * fold_data.folds.forward
    for each in np.unique(period):
        rows, order = period == each, prediction.scores[period == each]
        served[rows] = np.sort(served[rows])[np.searchsorted(np.sort(order), order)]
    return served


def rule_for(fold_data: FoldData, known: Outcomes, rows: Ints, probability: Floats) -> ChosenRule:
    """Limits count the rows as they came; any other cut is chosen for a steady base rate."""
    as_they_came = fold_data.policy.constraints or fold_data.policy.capacity
    return choose_rule(
        fold_data.policy, fold_data.scored.take(rows) if as_they_came else known, probability
    )


def evaluate_cross_fit(
    fold_data: FoldData,
    crossed: CrossFit,
    method: Calibrator,
    scores: Floats,
    ranking: Floats | None,
) -> tuple[CVResult, Prediction]:
    """Each fold is judged with a calibrator and a threshold from the others."""
    policy, evaluated, forward = fold_data.policy, fold_data.evaluated, fold_data.folds.forward
    decisions, step_scores = [], []
    for (learn, judge), known, learnt, own in zip(
        fold_data.folds.steps, crossed.known, crossed.learnt, crossed.own, strict=True
    ):
        rule = rule_for(fold_data, known, learn, learnt).rule
        decisions.append(rule.decide(own, fold_data.scored.take(judge).amounts))
        ranks = ranks_within(fold_data.period[learn], learnt) if forward else None
        in_sample = Prediction(learnt, rule.decide(learnt, known.amounts), ranks)
        step_scores.append(Metrics(fold_data.scored.take(learn), in_sample, policy).score[0])
    prediction = Prediction(np.concatenate(crossed.own), np.concatenate(decisions), ranking)
    if forward:
        ranks = ranks_within(fold_data.period[fold_data.folds.evaluated], prediction.scores)
        prediction = replace(prediction, ranking=ranks)
    metrics = compute_metrics(evaluated, prediction, policy)
    known = fold_data.learning_outcomes(None, scores)
    calibrator = fit_map(method, scores, known)
    served = at_prevalence(fold_data, calibrator(scores))
    chosen = rule_for(fold_data, known, fold_data.learning_rows(None), served)
    compared = prediction
    if policy.constraints:
        # Cross-fitted cuts land on either side of a limit, and missing it would look like merit.
        probability = on_served_scale(fold_data, calibrator, scores, prediction)
        pooled = choose_rule(policy, evaluated, probability).rule
        compared = replace(prediction, decision=pooled.decide(probability, evaluated.amounts))
    score = float(Metrics(evaluated, compared, policy).score[0])
    if not np.isfinite(score):
        raise ArithmeticError(f"the objective {policy.objective.metric} is {score}")
    metrics["objective"] = policy.objective.sign * score
    if policy.constraints:
        metrics["limit_shortfall"] = chosen.shortfall
    in_bag, out_of_bag = np.split(
        Metrics(evaluated, compared, policy, fold_data.selection_resamples).score, 2
    )
    rank_key = RankKey(
        score, chosen.shortfall, metrics["log_loss"], in_bag, out_of_bag, np.array(step_scores)
    )
    return CVResult(metrics, rank_key, calibrator, chosen.rule), prediction
