"""Judges out-of-fold scores. No learner is fitted here: it is all arithmetic on the scores."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mlflow_imbalance.components.base import Calibrator
from mlflow_imbalance.components.calibrators import calibrate
from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.decision.thresholds import ChosenRule, choose_rule
from mlflow_imbalance.evaluation.metrics import Measures, Prediction
from mlflow_imbalance.evaluation.scorecard import scorecard
from mlflow_imbalance.model.arrays import Floats, Ints
from mlflow_imbalance.model.calibration import ScoreMap, shift_prior
from mlflow_imbalance.model.rules import Rule
from mlflow_imbalance.search.base_rates import ranks_within
from mlflow_imbalance.search.workbench import Workbench


@dataclass(frozen=True)
class Standing:
    """How a candidate compares with others.

    Attributes
    ----------
    merit : The objective, signed so that higher is better.
    shortfall : By how much its best cut misses the limits; 0 when it meets them.
    drawn, left_out : The merit on each selection resample, and on the rows that it left out.
    step_merits : The merit on the rows that each judging step may learn from.
    """

    merit: float
    shortfall: float
    log_loss: float
    drawn: Floats
    left_out: Floats
    step_merits: Floats

    @property
    def rank(self) -> tuple[float, float, float]:
        """Lower is better. Trials that share a fit tie on AP, and log loss decides."""
        return self.shortfall, -self.merit, self.log_loss


@dataclass(frozen=True)
class Assessment:
    """`calibrator` and `rule` are fitted on all scores, and are the ones that are served."""

    metrics: dict[str, float]
    standing: Standing
    calibrator: ScoreMap
    rule: Rule
    seconds: float = 0.0


@dataclass(frozen=True)
class CrossFit:
    """For each judging step: its learning rows, their probabilities, and those of its own rows."""

    known: Sequence[Outcomes]
    learnt: Sequence[Floats]
    own: Sequence[Floats]


def fit_map(method: Calibrator, scores: Floats, known: Outcomes) -> ScoreMap:
    return calibrate(method, scores, known.y, known.weight)


def at_prevalence(bench: Workbench, probability: Floats) -> Floats:
    return shift_prior(probability, bench.policy.prior_shift(bench.scored))


def cross_fit(bench: Workbench, method: Calibrator, scores_by_step: Iterable[Floats]) -> CrossFit:
    known, learnt, own = [], [], []
    for step, ((learn, judge), scores) in enumerate(
        zip(bench.folds.steps, scores_by_step, strict=True)
    ):
        known.append(bench.learning_outcomes(step, scores))
        probability = at_prevalence(bench, fit_map(method, scores[learn], known[-1])(scores))
        learnt.append(probability[learn])
        own.append(probability[judge])
    return CrossFit(known, learnt, own)


def assess_scores(
    bench: Workbench, method: Calibrator, raw: np.ndarray
) -> tuple[Assessment, Prediction]:
    started, scores = time.thread_time(), bench.levelled(raw, None)
    by_step = (bench.levelled(raw, step) for step in range(len(bench.folds.steps)))
    crossed = cross_fit(bench, method, by_step)
    # Each fold's calibrator differs a little, which would blur the ranking across folds.
    ranking = scores[bench.folds.judged] if scores.ndim == 1 else None
    assessment, prediction = assess(bench, crossed, method, scores, ranking)
    return replace(assessment, seconds=time.thread_time() - started), prediction


def on_served_scale(
    bench: Workbench, calibrator: ScoreMap, scores: Floats, prediction: Prediction
) -> Floats:
    """The judged rows' probabilities as the served calibrator gives them, to choose its cut by.

    They keep the cross-fitted order, which owes nothing to a blend's weights from the same rows.
    """
    served = at_prevalence(bench, calibrator(scores[bench.folds.judged]))
    if served.ndim > 1:
        return served
    # Over time, that order is known only within each fold.
    period = bench.period[bench.folds.judged] * bench.folds.forward
    for each in np.unique(period):
        rows, order = period == each, prediction.scores[period == each]
        served[rows] = np.sort(served[rows])[np.searchsorted(np.sort(order), order)]
    return served


def rule_for(bench: Workbench, known: Outcomes, rows: Ints, probability: Floats) -> ChosenRule:
    """Limits count the rows as they came; any other cut is chosen for a steady base rate."""
    as_they_came = bench.policy.limits or bench.policy.capacity
    return choose_rule(
        bench.policy, bench.scored.take(rows) if as_they_came else known, probability
    )


def assess(
    bench: Workbench,
    crossed: CrossFit,
    method: Calibrator,
    scores: Floats,
    ranking: Floats | None,
) -> tuple[Assessment, Prediction]:
    """Each fold is judged with a calibrator and a threshold from the others."""
    policy, judged, forward = bench.policy, bench.judged, bench.folds.forward
    decisions, step_merits = [], []
    for (learn, judge), known, learnt, own in zip(
        bench.folds.steps, crossed.known, crossed.learnt, crossed.own, strict=True
    ):
        rule = rule_for(bench, known, learn, learnt).rule
        decisions.append(rule.decide(own, bench.scored.take(judge).amounts))
        ranks = ranks_within(bench.period[learn], learnt) if forward else None
        in_sample = Prediction(learnt, rule.decide(learnt, known.amounts), ranks)
        step_merits.append(Measures(bench.scored.take(learn), in_sample, policy).merit[0])
    prediction = Prediction(np.concatenate(crossed.own), np.concatenate(decisions), ranking)
    if forward:
        ranks = ranks_within(bench.period[bench.folds.judged], prediction.scores)
        prediction = replace(prediction, ranking=ranks)
    metrics = scorecard(judged, prediction, policy)
    known = bench.learning_outcomes(None, scores)
    calibrator = fit_map(method, scores, known)
    served = at_prevalence(bench, calibrator(scores))
    chosen = rule_for(bench, known, bench.learning_rows(None), served)
    compared = prediction
    if policy.limits:
        # Cross-fitted cuts land on either side of a limit, and missing it would look like merit.
        probability = on_served_scale(bench, calibrator, scores, prediction)
        pooled = choose_rule(policy, judged, probability).rule
        compared = replace(prediction, decision=pooled.decide(probability, judged.amounts))
    merit = float(Measures(judged, compared, policy).merit[0])
    if not np.isfinite(merit):
        raise ArithmeticError(f"the objective {policy.objective.metric} is {merit}")
    metrics["objective"] = policy.objective.sign * merit
    if policy.limits:
        metrics["limit_shortfall"] = chosen.shortfall
    drawn, left_out = np.split(
        Measures(judged, compared, policy, bench.selection_resamples).merit, 2
    )
    standing = Standing(
        merit, chosen.shortfall, metrics["log_loss"], drawn, left_out, np.array(step_merits)
    )
    return Assessment(metrics, standing, calibrator, chosen.rule), prediction
