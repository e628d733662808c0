"""Judges out-of-fold scores. No learner is fitted here: it is all arithmetic on the scores."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mlflow_imbalance.components.base import Calibrator
from mlflow_imbalance.components.calibrators import calibrate
from mlflow_imbalance.decision.thresholds import choose_rule
from mlflow_imbalance.evaluation.metrics import Measures, Prediction
from mlflow_imbalance.evaluation.scorecard import scorecard
from mlflow_imbalance.model.arrays import Floats, Ints
from mlflow_imbalance.model.calibration import ScoreMap, shift_prior
from mlflow_imbalance.model.rules import Rule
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
    """For each judging step, probabilities of its learning rows and of its own rows."""

    learnt: Sequence[Floats]
    own: Sequence[Floats]


def fit_map(bench: Workbench, method: Calibrator, scores: Floats, rows: Ints | slice) -> ScoreMap:
    return calibrate(method, scores[rows], bench.scored.y[rows], bench.scored.weight[rows])


def at_prevalence(bench: Workbench, probability: Floats) -> Floats:
    return shift_prior(probability, bench.policy.prior_shift(bench.scored))


def cross_fit(bench: Workbench, method: Calibrator, scores_by_step: Sequence[Floats]) -> CrossFit:
    learnt, own = [], []
    for (learn, judge), scores in zip(bench.folds.steps, scores_by_step, strict=True):
        probability = at_prevalence(bench, fit_map(bench, method, scores, learn)(scores))
        learnt.append(probability[learn])
        own.append(probability[judge])
    return CrossFit(learnt, own)


def assess_scores(
    bench: Workbench, method: Calibrator, raw: np.ndarray
) -> tuple[Assessment, Prediction]:
    started, scores = time.thread_time(), raw.astype(np.float64)
    crossed = cross_fit(bench, method, [scores] * len(bench.folds.steps))
    # Each fold's calibrator differs a little, which would blur the ranking across folds.
    ranking = scores[bench.folds.judged] if scores.ndim == 1 else None
    calibrator = fit_map(bench, method, scores, slice(None))
    assessment, prediction = assess(bench, crossed, calibrator, scores, ranking)
    return replace(assessment, seconds=time.thread_time() - started), prediction


def assess(
    bench: Workbench,
    crossed: CrossFit,
    calibrator: ScoreMap,
    scores: Floats,
    ranking: Floats | None,
) -> tuple[Assessment, Prediction]:
    """Each fold is judged with a calibrator and a threshold from the others."""
    policy, judged = bench.policy, bench.judged
    decisions, step_merits = [], []
    for (learn, judge), learnt, own in zip(
        bench.folds.steps, crossed.learnt, crossed.own, strict=True
    ):
        known = bench.scored.take(learn)
        rule = choose_rule(policy, known, learnt).rule
        decisions.append(rule.decide(own, bench.scored.take(judge).amounts))
        in_sample = Prediction(learnt, rule.decide(learnt, known.amounts))
        step_merits.append(Measures(known, in_sample, policy).merit[0])
    prediction = Prediction(np.concatenate(crossed.own), np.concatenate(decisions), ranking)
    metrics = scorecard(judged, prediction, policy)

    chosen = choose_rule(policy, bench.scored, at_prevalence(bench, calibrator(scores)))
    compared = prediction
    if policy.limits:
        # Cross-fitted cuts land on either side of a limit, and missing it would look like merit.
        pooled = choose_rule(policy, judged, prediction.probability).rule
        compared = replace(
            prediction, decision=pooled.decide(prediction.probability, judged.amounts)
        )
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
