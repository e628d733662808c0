"""Evaluates out-of-fold scores by cross-fitting. No learner is fitted here.

A calibrator and a threshold are fitted on labels too, so scoring them on the same rows would be
optimistic. Cross-fitting takes one *step* for each fold: it fits both on the out-of-fold scores of
the other folds (only earlier ones, with time-series folds) and applies them to that fold. The
calibrator and threshold that are served are then fitted on all out-of-fold scores.
"""

import time
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from mlflow_imbalance.components.base import Calibrator
from mlflow_imbalance.components.calibrators import calibrate
from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.decision.thresholds import ChosenRule, choose_rule
from mlflow_imbalance.evaluation.logged_metrics import compute_metrics
from mlflow_imbalance.evaluation.metrics import Metrics, Prediction
from mlflow_imbalance.model.array_types import Floats, Ints
from mlflow_imbalance.model.calibration import CalibrationMap, shift_prior
from mlflow_imbalance.model.rules import Rule
from mlflow_imbalance.search.base_rates import fold_ranks
from mlflow_imbalance.search.fold_data import FoldData


@dataclass(frozen=True)
class RankKey:
    """Holds what is needed to rank a candidate (a trial or a blend) against the others.

    Attributes
    ----------
    score : The objective, signed so that higher is better.
    shortfall : By how much its best threshold violates the constraints; 0 if it meets them.
    in_bag, out_of_bag : The score on each bootstrap resample, and on the rows that it left out.
        They are used to estimate selection bias.
    step_scores : The score on each cross-fitting step's calibration rows, by which a blend
        shortlists trials without seeing the step's own fold.
    """

    score: float
    shortfall: float
    log_loss: float
    in_bag: Floats
    out_of_bag: Floats
    step_scores: Floats

    @property
    def sort_key(self) -> tuple[float, float, float]:
        """Sorts the best first. Log loss decides between trials that differ only in calibrator."""
        return self.shortfall, -self.score, self.log_loss


@dataclass(frozen=True)
class CVResult:
    """Holds a candidate's cross-fitted metrics, and the calibrator and decision rule to serve.

    Those two are fitted on all out-of-fold scores. `seconds` is the CPU time of the evaluation.
    """

    metrics: dict[str, float]
    rank_key: RankKey
    calibrator: CalibrationMap
    rule: Rule
    seconds: float = 0.0


def at_prevalence(data: FoldData, probability: Floats) -> Floats:
    """Shifts probabilities to the prevalence that the user stated, if any."""
    return shift_prior(probability, data.policy.prior_shift(data.oof_outcomes))


def cross_fit(
    data: FoldData, method: Calibrator, by_step: Iterable[Floats]
) -> tuple[Prediction, Floats]:
    """Predicts each fold with a calibrator and a decision rule fitted on the other folds.

    `by_step` gives all out-of-fold scores once for each step. Also returns `RankKey.step_scores`.
    """
    probabilities, decisions, step_scores = [], [], []
    for step, ((train, held_out), scores) in enumerate(zip(data.folds.steps, by_step, strict=True)):
        outcomes = data.calibration_outcomes(step, scores)
        calibrator = calibrate(method, scores[train], outcomes.y, outcomes.weight)
        probability = at_prevalence(data, calibrator(scores))
        fitted = probability[train]
        rule = rule_for(data, outcomes, train, fitted).rule
        probabilities.append(probability[held_out])
        decisions.append(
            rule.decide(probability[held_out], data.oof_outcomes.take(held_out).amounts)
        )
        ranks = fold_ranks(data.fold_ids[train], fitted) if data.folds.is_time_series else None
        in_sample = Prediction(fitted, rule.decide(fitted, outcomes.amounts), ranks)
        step_scores.append(Metrics(data.oof_outcomes.take(train), in_sample, data.policy).score[0])
    prediction = Prediction(np.concatenate(probabilities), np.concatenate(decisions))
    return prediction, np.array(step_scores)


def evaluate_scores(
    data: FoldData, method: Calibrator, raw: np.ndarray
) -> tuple[CVResult, Prediction]:
    """Evaluates one fit's out-of-fold scores under a calibration method."""
    started, scores = time.thread_time(), data.align(raw, None)
    by_step = (data.align(raw, step) for step in range(len(data.folds.steps)))
    # Each fold's calibrator differs a little, which would add noise to a ranking across folds.
    ranking = scores[data.folds.evaluated] if scores.ndim == 1 else None
    cv_result, prediction = evaluate_cross_fit(data, method, by_step, scores, ranking)
    return replace(cv_result, seconds=time.thread_time() - started), prediction


def on_served_scale(
    data: FoldData, calibrator: CalibrationMap, scores: Floats, prediction: Prediction
) -> Floats:
    """Returns the evaluated rows' probabilities on the served calibrator's scale.

    The served threshold is chosen on these. Binary probabilities are rearranged into the
    cross-fitted order, which does not depend on blend weights fitted on the same rows.
    """
    served = at_prevalence(data, calibrator(scores[data.folds.evaluated]))
    if served.ndim > 1:
        return served
    # With time-series folds, that order is known only within each fold.
    fold_ids = (
        data.fold_ids[data.folds.evaluated] if data.folds.is_time_series else np.zeros(len(served))
    )
    for each in np.unique(fold_ids):
        rows, order = fold_ids == each, prediction.scores[fold_ids == each]
        served[rows] = np.sort(served[rows])[np.searchsorted(np.sort(order), order)]
    return served


def rule_for(data: FoldData, outcomes: Outcomes, rows: Ints, probability: Floats) -> ChosenRule:
    """Chooses the decision rule on some out-of-fold rows.

    Constraints and capacity count the rows as observed. Any other rule is chosen on `outcomes`,
    which are weighted to a constant base rate.
    """
    observed = data.policy.constraints or data.policy.capacity
    return choose_rule(
        data.policy, data.oof_outcomes.take(rows) if observed else outcomes, probability
    )


def fit_calibrator_and_rule(
    data: FoldData, method: Calibrator, scores: Floats
) -> tuple[CalibrationMap, ChosenRule]:
    """Fits the calibrator and the decision rule to serve, on all out-of-fold scores."""
    outcomes = data.calibration_outcomes(None, scores)
    calibrator = calibrate(method, scores, outcomes.y, outcomes.weight)
    served = at_prevalence(data, calibrator(scores))
    return calibrator, rule_for(data, outcomes, data.calibration_rows(None), served)


def evaluate_cross_fit(
    data: FoldData,
    method: Calibrator,
    by_step: Iterable[Floats],
    scores: Floats,
    ranking: Floats | None,
) -> tuple[CVResult, Prediction]:
    """Computes the cross-fitted metrics, and fits the calibrator and rule to serve.

    `by_step` gives the scores for each step, and `scores` those for the served model. Ranking
    metrics use `ranking`, or the cross-fitted probabilities if it is None.
    """
    policy, evaluated = data.policy, data.evaluated
    prediction, step_scores = cross_fit(data, method, by_step)
    prediction = replace(prediction, ranking=ranking)
    if data.folds.is_time_series:
        ranks = fold_ranks(data.fold_ids[data.folds.evaluated], prediction.scores)
        prediction = replace(prediction, ranking=ranks)
    metrics = compute_metrics(evaluated, prediction, policy)
    calibrator, chosen = fit_calibrator_and_rule(data, method, scores)
    compared = prediction
    if policy.constraints:
        metrics["limit_shortfall"] = chosen.shortfall
        # Cross-fitted thresholds land on either side of a constraint, and violating it would
        # raise the score. So candidates are compared at one threshold for all folds.
        probability = on_served_scale(data, calibrator, scores, prediction)
        pooled = choose_rule(policy, evaluated, probability).rule
        compared = replace(prediction, decision=pooled.decide(probability, evaluated.amounts))
    score = float(Metrics(evaluated, compared, policy).score[0])
    if not np.isfinite(score):
        raise ArithmeticError(f"the objective {policy.objective.metric} is {score}")
    metrics["objective"] = policy.objective.sign * score
    resampled = Metrics(evaluated, compared, policy, data.selection_resamples).score
    in_bag, out_of_bag = np.split(resampled, 2)
    key = RankKey(score, chosen.shortfall, metrics["log_loss"], in_bag, out_of_bag, step_scores)
    return CVResult(metrics, key, calibrator, chosen.rule), prediction
