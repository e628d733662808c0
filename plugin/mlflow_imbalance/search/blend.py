"""Blends the best trials by a weighted average of their calibrated log-odds.

The blend's score is cross-fitted, like a trial's: no fold is scored with members or weights that
were chosen on its own labels.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mlflow_imbalance.components.calibrators import CALIBRATORS, calibrate
from mlflow_imbalance.evaluation.metrics import Prediction
from mlflow_imbalance.model.array_types import Floats, Ints
from mlflow_imbalance.model.calibration import CalibrationMap, log_odds
from mlflow_imbalance.search.cross_validation import CVResult, evaluate_cross_fit
from mlflow_imbalance.search.fit_cache import FitCache
from mlflow_imbalance.search.fold_data import FoldData
from mlflow_imbalance.search.trials import Trial

BEST_OVERALL, BEST_OF_EACH_LEARNER = 10, 3
# More rounds add members to score without improving the blend.
GREEDY_ROUNDS = 6
ROWS_FOR_WEIGHTS = 8000
FINAL_CALIBRATOR = CALIBRATORS["temperature"]


@dataclass(frozen=True)
class BlendMember:
    """Holds a trial in a blend, with its calibrator and its weight."""

    trial: Trial
    calibrator: CalibrationMap
    weight: float


@dataclass(frozen=True)
class Blend:
    """Holds the members chosen on all folds, and the blend's cross-fitted result."""

    members: Sequence[BlendMember]
    cv_result: CVResult
    prediction: Prediction

    @property
    def name(self) -> str:
        return f"blend of {len(self.members)} trials"


def distinct_fits(trials: Sequence[Trial]) -> list[Trial]:
    """Returns the lowest-numbered trial of each fit.

    Taking the best one instead would leak into each fold which calibrator won on all of them.
    """
    first: dict[str, Trial] = {}
    for trial in sorted(trials, key=lambda each: each.number):
        first.setdefault(trial.fit_key, trial)
    return list(first.values())


def blend_trials(data: FoldData, trials: Sequence[Trial], fit_cache: FitCache) -> Blend | None:
    """Builds and evaluates a blend. Returns None if it would have fewer than two members.

    Each fold is scored with a shortlist, calibrators and weights from the other folds.
    """
    trials = distinct_fits(trials)
    if len(trials) < 2:
        return None
    trial_scores = [trial.result.rank_key.score for trial in trials]
    served = choose_members(data, fit_cache, shortlist(trials, trial_scores), None)
    if len(served) < 2:
        return None
    by_step = []
    for step in range(len(data.folds.steps)):
        trial_scores = [trial.result.rank_key.step_scores[step] for trial in trials]
        members = choose_members(data, fit_cache, shortlist(trials, trial_scores), step)
        by_step.append(blended_scores(data, fit_cache, members, step))
    scores = blended_scores(data, fit_cache, served, None)
    ranking = pooled_ranking(data, by_step)
    return Blend(served, *evaluate_cross_fit(data, FINAL_CALIBRATOR, by_step, scores, ranking))


def shortlist(trials: Sequence[Trial], trial_scores: Sequence[float]) -> list[Trial]:
    """Returns the best trials, and each learner's best few: a weak but different one can help."""
    best_first = np.argsort(-np.nan_to_num(trial_scores, nan=-np.inf), kind="stable")
    seen: Counter[str] = Counter()
    chosen = []
    for rank, trial in enumerate(trials[i] for i in best_first):
        seen[trial.config.learner.name] += 1
        if rank < BEST_OVERALL or seen[trial.config.learner.name] <= BEST_OF_EACH_LEARNER:
            chosen.append(trial)
    return chosen


def pooled_ranking(data: FoldData, by_step: Sequence[Floats]) -> Floats | None:
    """Returns each row's rank among all rows under its own fold's blend; None if multiclass.

    The folds' blends differ in scale, which would add noise to a ranking across folds. A single
    trial's pooled scores have no such noise, and this way a blend of one trial ranks exactly as
    that trial does. No label is used.
    """
    if by_step[0].ndim > 1:
        return None
    steps = zip(data.folds.steps, by_step, strict=True)
    ranks = [np.searchsorted(np.sort(scores), scores[held_out]) for (_, held_out), scores in steps]
    return np.concatenate(ranks).astype(np.float64)


def blended_scores(
    data: FoldData, fit_cache: FitCache, members: Sequence[BlendMember], step: int | None
) -> Floats:
    """Returns the weighted sum of the members' calibrated out-of-fold log-odds."""
    total: Floats = np.zeros(1)
    for each in members:
        scores = data.align(fit_cache.scores(each.trial.fit_key), step)
        total = total + each.weight * log_odds(each.calibrator(scores))
    return total


def choose_members(
    data: FoldData, fit_cache: FitCache, shortlist: Sequence[Trial], step: int | None
) -> list[BlendMember]:
    """Calibrates the shortlisted trials and weights them, on a step's calibration rows."""
    rows, weight = weighted_sample(data, step, fit_cache.scores(shortlist[0].fit_key))
    y = data.oof_outcomes.y[rows]
    method = CALIBRATORS["beta" if data.oof_outcomes.classes == 2 else "temperature"]
    scores = [data.align(fit_cache.scores(trial.fit_key), step)[rows] for trial in shortlist]
    maps = [calibrate(method, each, y, weight) for each in scores]
    logits = np.array([log_odds(fitted(each)) for fitted, each in zip(maps, scores, strict=True)])
    weights = greedy_weights(logits, y, weight)
    return [BlendMember(shortlist[i], maps[i], w) for i, w in enumerate(weights.tolist()) if w]


def weighted_sample(data: FoldData, step: int | None, scores: np.ndarray) -> tuple[Ints, Floats]:
    """Returns at most about `ROWS_FOR_WEIGHTS` of a step's calibration rows, with weights.

    The sample favours rare classes and hard negatives, and the weights undo that.
    """
    rows, outcomes = data.calibration_rows(step), data.calibration_outcomes(step)
    y, weight = outcomes.y, outcomes.weight
    if len(rows) <= ROWS_FOR_WEIGHTS:
        return rows, weight
    counts = np.bincount(y)
    keep_rate = ROWS_FOR_WEIGHTS / (len(counts) + 1) / counts[y]
    if scores.ndim == 1:
        hardest = np.quantile(scores[rows], 1 - ROWS_FOR_WEIGHTS / 6 / len(rows))
        keep_rate[scores[rows] > hardest] = 1
    kept = np.random.default_rng(data.seed).random(len(rows)) < keep_rate
    return rows[kept], (weight / np.minimum(keep_rate, 1))[kept]


def greedy_weights(logits: Floats, y: Ints, weight: Floats) -> Floats:
    """Returns each candidate's weight, by Caruana's ensemble selection with replacement.

    It minimises log loss, because AP is too noisy to select on.
    """
    counts, total = np.zeros(len(logits)), np.zeros_like(logits[0])
    for size in range(1, GREEDY_ROUNDS + 1):
        best = int(np.argmin(row_losses((total + logits) / size, y) @ weight))
        counts[best] += 1
        total += logits[best]
    return counts / GREEDY_ROUNDS


def row_losses(logits: Floats, y: Ints) -> Floats:
    """Returns the log loss of each row under each candidate's logits."""
    if logits.ndim == 2:
        return np.log1p(np.exp(logits * (1 - 2 * y)))
    return np.log(np.exp(logits).sum(axis=2)) - logits[:, np.arange(len(y)), y]
