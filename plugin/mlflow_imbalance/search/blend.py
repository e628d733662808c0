"""Blends the best trials' calibrated log-odds. Its score is cross-fitted, like a trial's."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mlflow_imbalance.components.calibrators import CALIBRATORS, calibrate
from mlflow_imbalance.evaluation.metrics import Prediction
from mlflow_imbalance.model.array_types import Floats, Ints
from mlflow_imbalance.model.calibration import CalibrationMap, log_odds
from mlflow_imbalance.search.cross_validation import CVResult, cross_fit, evaluate_cross_fit
from mlflow_imbalance.search.fit_cache import FitCache
from mlflow_imbalance.search.fold_data import FoldData
from mlflow_imbalance.search.trials import Trial

BEST_OVERALL, BEST_OF_EACH_LEARNER = 10, 3
# More steps gave no better blends, only more members to score.
GREEDY_STEPS = 6
ROWS_FOR_WEIGHTS = 8000
FINISH = CALIBRATORS["temperature"]


@dataclass(frozen=True)
class BlendMember:
    trial: Trial
    calibrator: CalibrationMap
    weight: float


@dataclass(frozen=True)
class Blend:
    members: Sequence[BlendMember]
    cv_result: CVResult
    prediction: Prediction

    @property
    def name(self) -> str:
        return f"blend of {len(self.members)} trials"


def distinct_fits(trials: Sequence[Trial]) -> list[Trial]:
    """The first trial of each fit, by number: which calibrator won must not leak into a fold."""
    first: dict[str, Trial] = {}
    for trial in sorted(trials, key=lambda each: each.number):
        first.setdefault(trial.fit_key, trial)
    return list(first.values())


def blend_trials(fold_data: FoldData, trials: Sequence[Trial], fit_cache: FitCache) -> Blend | None:
    """Each fold is judged with a shortlist, calibrators and weights from the other folds."""
    trials = distinct_fits(trials)
    if len(trials) < 2:
        return None
    trial_scores = [trial.result.rank_key.score for trial in trials]
    served = choose_members(fold_data, fit_cache, shortlist(trials, trial_scores), None)
    if len(served) < 2:
        return None
    by_step = []
    for step in range(len(fold_data.folds.steps)):
        trial_scores = [trial.result.rank_key.step_scores[step] for trial in trials]
        members = choose_members(fold_data, fit_cache, shortlist(trials, trial_scores), step)
        by_step.append(blended_scores(fold_data, fit_cache, members, step))
    scores = blended_scores(fold_data, fit_cache, served, None)
    crossed = cross_fit(fold_data, FINISH, by_step)
    return Blend(
        served,
        *evaluate_cross_fit(fold_data, crossed, FINISH, scores, common_ranking(fold_data, by_step)),
    )


def shortlist(trials: Sequence[Trial], trial_scores: Sequence[float]) -> list[Trial]:
    """The best trials, and the best few of every learner: a weak but different one often helps."""
    best_first = [
        trials[i] for i in np.argsort(-np.nan_to_num(trial_scores, nan=-np.inf), kind="stable")
    ]
    seen: Counter[str] = Counter()
    chosen = []
    for place, trial in enumerate(best_first):
        seen[trial.config.learner.name] += 1
        if place < BEST_OVERALL or seen[trial.config.learner.name] <= BEST_OF_EACH_LEARNER:
            chosen.append(trial)
    return chosen


def common_ranking(fold_data: FoldData, by_step: Sequence[Floats]) -> Floats | None:
    """Each row's rank among all rows under its own fold's blend. No label is used.

    The folds' blends differ in scale, which would blur a ranking across folds. A trial's pooled
    scores have no such blur, and a blend of that trial alone now ranks exactly as it does.
    """
    if by_step[0].ndim > 1:
        return None
    ranks = []
    for (_, own), scores in zip(fold_data.folds.steps, by_step, strict=True):
        ranks.append(np.searchsorted(np.sort(scores), scores[own]))
    return np.concatenate(ranks).astype(np.float64)


def blended_scores(
    fold_data: FoldData, fit_cache: FitCache, members: Sequence[BlendMember], step: int | None
) -> Floats:
    total: Floats = np.zeros(1)
    for each in members:
        scores = fold_data.levelled(fit_cache.scores(each.trial.fit_key), step)
        total = total + each.weight * log_odds(each.calibrator(scores))
    return total


def choose_members(
    fold_data: FoldData, fit_cache: FitCache, shortlist: Sequence[Trial], step: int | None
) -> list[BlendMember]:
    rows, weight = weighted_sample(fold_data, step, fit_cache.scores(shortlist[0].fit_key))
    y = fold_data.scored.y[rows]
    method = CALIBRATORS["beta" if fold_data.scored.classes == 2 else "temperature"]
    scores = [
        fold_data.levelled(fit_cache.scores(trial.fit_key), step)[rows] for trial in shortlist
    ]
    maps = [calibrate(method, each, y, weight) for each in scores]
    logits = np.array([log_odds(fitted(each)) for fitted, each in zip(maps, scores, strict=True)])
    weights = greedy_weights(logits, y, weight)
    return [
        BlendMember(shortlist[i], maps[i], float(weights[i])) for i in weights.nonzero()[0].tolist()
    ]


def weighted_sample(
    fold_data: FoldData, step: int | None, scores: np.ndarray
) -> tuple[Ints, Floats]:
    """A weighted sample that favours rare rows and the negatives that look like them."""
    rows, known = fold_data.learning_rows(step), fold_data.learning_outcomes(step)
    y, weight = known.y, known.weight
    if len(rows) <= ROWS_FOR_WEIGHTS:
        return rows, weight
    counts = np.bincount(y)
    chance = ROWS_FOR_WEIGHTS / (len(counts) + 1) / counts[y]
    if scores.ndim == 1:
        hardest = np.quantile(scores[rows], 1 - ROWS_FOR_WEIGHTS / 6 / len(rows))
        chance[scores[rows] > hardest] = 1
    kept = np.random.default_rng(fold_data.seed).random(len(rows)) < chance
    return rows[kept], (weight / np.minimum(chance, 1))[kept]


def greedy_weights(logits: Floats, y: Ints, weight: Floats) -> Floats:
    """Caruana's selection with replacement, on log loss: AP is too noisy to steer by."""
    counts, total = np.zeros(len(logits)), np.zeros_like(logits[0])
    for size in range(1, GREEDY_STEPS + 1):
        best = int(np.argmin(row_losses((total + logits) / size, y) @ weight))
        counts[best] += 1
        total += logits[best]
    return counts / GREEDY_STEPS


def row_losses(logits: Floats, y: Ints) -> Floats:
    """Log loss of each row under each candidate's logits."""
    if logits.ndim == 2:
        return np.log1p(np.exp(logits * (1 - 2 * y)))
    return np.log(np.exp(logits).sum(axis=2)) - logits[:, np.arange(len(y)), y]
