"""Fits one recipe on every fold: preparation, resampler, then the weighted learner."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlflow_imbalance.components.base import FitContext, IterativeLearner, Learner
from mlflow_imbalance.components.calibrators import fit_sigmoid
from mlflow_imbalance.components.estimators import export_classifier, fit_weighted
from mlflow_imbalance.components.resampling import Sample
from mlflow_imbalance.components.search_space import TrialConfig
from mlflow_imbalance.evaluation.metrics import row_log_loss
from mlflow_imbalance.model.array_types import Floats, Ints
from mlflow_imbalance.model.calibration import Temperature
from mlflow_imbalance.model.predictor import FoldModel
from mlflow_imbalance.model.scorers import Scorer
from mlflow_imbalance.model.serialization import Serialized, serialize
from mlflow_imbalance.search.base_rates import score_level
from mlflow_imbalance.search.fold_data import FoldData
from mlflow_imbalance.search.pruning import FOLDS_BEFORE_PRUNING, prune_if_behind

# A stage must lower the loss by this share to count as progress.
LEAST_PROGRESS = 5e-4
# Late progress is slow, so one more stage is waited for every so many that have helped.
PATIENCE_GROWTH = 6
TIMED_ROWS = 1000


@dataclass(frozen=True)
class FitStats:
    """Class counts are means over the folds' training rows."""

    counts_before: list[float]
    counts_after: list[float]
    stages: int | None
    seconds: float
    scoring_seconds_per_row: float = 0.0


@dataclass(frozen=True)
class Fit:
    """Raw out-of-fold scores, and the models that are served."""

    scores: NDArray[np.float32]
    models: Serialized
    stats: FitStats


class FoldFit:
    """One fold's learner, from its training matrix to its scorer."""

    def __init__(self, fold_data: FoldData, config: TrialConfig, fold: int) -> None:
        learner: Learner = fold_data.space.component("learner", config.learner)
        self.fold, self.view = fold, learner.view_for(config.learner.params)
        self.encoder, generated = fold_data.preprocessing(fold, config.features)
        natural = fold_data.outcomes.take(fold_data.rows(fold)[0])
        sample = fold_data.training_sample(fold, config, self.encoder, generated)
        self.counts_before, self.counts_after = natural.counts, np.bincount(sample.y)

        totals = np.bincount(sample.y, sample.weight)
        class_weight = fold_data.space.component("class_weight", config.class_weight)
        by_class = class_weight.of(config.class_weight.params, totals)
        if learner.balances_itself:
            # It balances numbers of rows, so weights may only differ within a class.
            by_class = self.counts_after / totals
        weight = learner_weights(sample, by_class, natural.weight.mean())
        seen = np.ones(len(totals)) if learner.balances_itself else totals * by_class
        self.offset = prior_offset(natural.shares, seen) if learner.gives_log_odds else 0.0

        matrix = self.encoder.matrix(sample.inputs, self.view)
        validation = fold_data.validation_matrix(fold, self.encoder, self.view)
        numbers, codes = sample.inputs.numbers.shape[1], sample.inputs.codes.shape[1]
        categorical = range(numbers, numbers + codes * (self.view == "native"))
        seed = (fold_data.seed + fold) % 2**31
        context = FitContext(
            self.counts_after, categorical, np.prod(matrix.shape[1:], dtype=int), seed
        )
        built = learner.build(config.learner.params, context)
        self.history: list[NDArray[np.float32]] = []
        self.stages = built if isinstance(built, IterativeLearner) else None
        if self.stages is not None:
            self.stages.start(matrix, sample.y, weight, validation)
            return
        fit_weighted(built, matrix, sample.y, weight, seed)
        export = learner.export or partial(export_classifier, classes=len(totals))
        self.scorer: Scorer = export(built, matrix)
        self._record(self.scorer(validation))

    def _record(self, scores: Floats) -> None:
        if not np.isfinite(scores).all():
            raise ArithmeticError("the learner gave scores that are not finite")
        self.history.append((scores + self.offset).astype(np.float32))

    def scores(self, stage: int) -> NDArray[np.float32]:
        while self.stages is not None and len(self.history) < stage:
            self._record(self.stages.advance())
        return self.history[stage - 1]

    def model(self, stage: int) -> FoldModel:
        self.scores(stage)
        scorer = self.scorer if self.stages is None else self.stages.scorer(stage)
        return FoldModel(self.fold, self.encoder, self.view, scorer, self.offset)


def learner_weights(sample: Sample, by_class: Floats, usual_weight: float) -> Floats | None:
    """Their sum is the number of rows that the sample stands for. None if they are all equal.

    Penalties are relative to that sum. With a mean of 1, a sample of one negative in thirty
    would be regularised thirty times as hard as the whole table.
    """
    weight = sample.weight * by_class[sample.y]
    if np.ptp(weight) <= 1e-12 * weight.max():
        return None
    return weight * (sample.weight.sum() / usual_weight / weight.sum())


def prior_offset(natural: Floats, seen: Floats) -> Any:
    offset = np.log(natural) - np.log(seen / seen.sum())
    return float(offset[1] - offset[0]) if len(offset) == 2 else offset


def pooled(fits: Sequence[FoldFit], stage: int) -> NDArray[np.float32]:
    return np.concatenate([fit.scores(stage) for fit in fits])


def stage_loss(scores: Floats, y: Ints, weight: Floats) -> float:
    """Log loss after a sigmoid, so that a weighted learner is not stopped for miscalibration."""
    calibrator = fit_sigmoid(scores, y, weight) if scores.ndim == 1 else Temperature(1, np.zeros(1))
    return float(weight @ row_log_loss(calibrator(scores), y))


def best_stage(fold_data: FoldData, fits: Sequence[FoldFit], first: int = 1) -> int:
    """One stopping point for all folds. Stopping each at its own best would flatter it."""
    stages = fits[0].stages
    if stages is None:
        return 1
    best, lowest, stage = first, np.inf, first
    while stage <= min(best + stages.patience + best // PATIENCE_GROWTH, stages.last_stage):
        scores = pooled(fits, stage).astype(np.float64)
        y, weight = fold_data.scored.y[: len(scores)], fold_data.scored.weight[: len(scores)]
        # Over time each fold has a base rate of its own, which no learner is to be stopped for.
        edges = np.flatnonzero(np.diff(fold_data.period[: len(y)]) * fold_data.folds.forward) + 1
        loss = sum(map(stage_loss, *(np.split(each, edges) for each in (scores, y, weight))))
        if loss < lowest * (1 - LEAST_PROGRESS):
            best, lowest = stage, loss
        stage += 1
    return best


def fit_trial(
    fold_data: FoldData, config: TrialConfig, best_scores: NDArray[np.float32] | None
) -> Fit:
    """Raises `TrialPruned` if the first folds fall far behind the `best_scores`'s scores."""
    started, count = time.perf_counter(), len(fold_data.folds.splits)
    fits: list[FoldFit] = []
    first = 1
    if best_scores is not None and count > FOLDS_BEFORE_PRUNING:
        fits = [FoldFit(fold_data, config, fold) for fold in range(FOLDS_BEFORE_PRUNING)]
        stage = best_stage(fold_data, fits)
        prune_if_behind(fold_data, pooled(fits, stage), best_scores)
        first = max(stage // 2, 1)
    fits += [FoldFit(fold_data, config, fold) for fold in range(len(fits), count)]
    stage = best_stage(fold_data, fits, first)
    scores, models = pooled(fits, stage), [fit.model(stage) for fit in fits]
    if fold_data.folds.forward:
        last = FoldFit(fold_data, config, count).model(stage)
        shifts = level_shifts(fold_data, [*models, last])
        scores = (scores + shifts[fold_data.period]).astype(np.float32)
        models = [replace(last, offset=last.offset + shifts[-1])]
    packed, per_row = serialize(models), scoring_time(fold_data, models[0]) * len(models)
    stats = FitStats(
        np.mean([fit.counts_before for fit in fits], axis=0).tolist(),
        np.mean([fit.counts_after for fit in fits], axis=0).tolist(),
        stage if fits[0].stages else None,
        time.perf_counter() - started,
        per_row,
    )
    return Fit(scores, packed, stats)


def level_shifts(fold_data: FoldData, models: Sequence[FoldModel]) -> Floats:
    """What each forward model's scores need, to be at the level of its training rows' base rate.

    One whose training ended in a burst would otherwise score all later rows as part of it, and a
    calibrator that was fitted on the other models' scores would not know.
    """
    as_they_were, risen = fold_data.reference(None), fold_data.levels - fold_data.levels[0]
    moved = [fold_data.reference(model.fold) for model in models]
    own = np.array([score_level(m.score(rows, {})) for m, rows in zip(models, moved, strict=True)])
    shifts = score_level(models[0].score(as_they_were, {})) + risen - own
    if all(np.array_equal(each.numbers, as_they_were.numbers, equal_nan=True) for each in moved):
        # With no column that tells the time, a model's level has followed its base rate in full,
        # in part or not at all. Anything beyond that is noise, as a small change in the rate is.
        noise = 2 / np.sqrt(fold_data.outcomes.take(fold_data.rows(0)[0]).counts.min())
        risen = np.where(np.abs(risen) > noise, risen, 0)
        return np.clip(shifts, np.minimum(risen, 0), np.maximum(risen, 0))
    return shifts


def scoring_time(fold_data: FoldData, model: FoldModel) -> float:
    """For each row, so that a time budget can leave room to score the held-out ones."""
    rows, started = fold_data.inputs.take(slice(TIMED_ROWS)), time.thread_time()
    model.score(rows, {})
    return (time.thread_time() - started) / len(rows)
