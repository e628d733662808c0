"""Fits one trial config on every fold: preprocessing, resampling, then the weighted learner."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from mlflow_imbalance.components.base import FitContext, IterativeLearner, Learner
from mlflow_imbalance.components.calibrators import fit_sigmoid
from mlflow_imbalance.components.resamplers import Sample
from mlflow_imbalance.components.search_space import TrialConfig
from mlflow_imbalance.components.sklearn_adapter import export_classifier, fit_weighted
from mlflow_imbalance.evaluation.metrics import row_log_loss
from mlflow_imbalance.model.array_types import Floats, Ints
from mlflow_imbalance.model.calibration import Temperature
from mlflow_imbalance.model.predictor import FoldModel
from mlflow_imbalance.model.scorers import Scorer
from mlflow_imbalance.model.serialization import Serialized, serialize
from mlflow_imbalance.search.base_rates import upper_half_mean
from mlflow_imbalance.search.fold_data import FoldData, Scores
from mlflow_imbalance.search.pruning import FOLDS_BEFORE_PRUNING, prune_if_behind

# A stage must lower the loss by this share to count as progress.
MIN_IMPROVEMENT = 5e-4
# Late progress is slow, so patience grows by one stage for every this many before the best.
PATIENCE_GROWTH = 6
MAX_SLOPE = 1.5
TIMED_ROWS = 1000


@dataclass(frozen=True)
class FitStats:
    """Holds the sizes and timings of a fit.

    Attributes
    ----------
    counts_before, counts_after : The training rows of each class before and after subsampling and
        resampling, averaged over the folds.
    stages : The stage at which an iterative learner was stopped; None for other learners.
    seconds : The CPU time, since the first trials share the cores with the study's start-up.
    """

    counts_before: list[float]
    counts_after: list[float]
    stages: int | None
    seconds: float
    scoring_seconds_per_row: float = 0.0


@dataclass(frozen=True)
class Fit:
    """Holds a fit's uncalibrated out-of-fold scores, and its models."""

    scores: Scores
    models: Serialized
    stats: FitStats


class FoldFit:
    """Fits one fold's learner. An iterative learner is trained only as far as is asked for."""

    def __init__(self, data: FoldData, config: TrialConfig, fold: int) -> None:
        learner: Learner = data.space.component("learner", config.learner)
        self.fold, self.view = fold, learner.view_for(config.learner.params)
        with data.lock:
            self.encoder, generated = data.preprocessing(fold, config.features)
            sample = data.training_sample(fold, config, self.encoder, generated)
            validation = data.validation_matrix(fold, self.encoder, self.view)
        original = data.outcomes.take(data.rows(fold)[0])
        self.counts_before, self.counts_after = original.counts, np.bincount(sample.y)

        totals = np.bincount(sample.y, sample.weight)
        class_weight = data.space.component("class_weight", config.class_weight)
        by_class = class_weight.of(config.class_weight.params, totals)
        if learner.balances_itself:
            # It balances numbers of rows, so weights may only differ within a class.
            by_class = self.counts_after / totals
        weight = learner_weights(sample, by_class, original.weight.mean())
        effective = np.ones(len(totals)) if learner.balances_itself else totals * by_class
        self.offset = prior_offset(original.shares, effective) if learner.gives_log_odds else 0.0

        matrix = self.encoder.matrix(sample.inputs, self.view)
        numbers, codes = sample.inputs.numbers.shape[1], sample.inputs.codes.shape[1]
        categorical = range(numbers, numbers + codes) if self.view == "native" else range(0)
        width, seed = np.prod(matrix.shape[1:], dtype=int), (data.seed + fold) % 2**31
        context = FitContext(self.counts_after, categorical, width, seed)
        built = learner.build(config.learner.params, context)
        self.history: list[Scores] = []
        self.iterative = built if isinstance(built, IterativeLearner) else None
        if self.iterative is not None:
            self.iterative.start(matrix, sample.y, weight, validation)
            return
        fit_weighted(built, matrix, sample.y, weight, seed)
        export = learner.export or partial(export_classifier, classes=len(totals))
        self.scorer: Scorer = export(built, matrix)
        self._record(self.scorer(validation))

    def _record(self, scores: Floats) -> None:
        if not np.isfinite(scores).all():
            raise ArithmeticError("the learner gave scores that are not finite")
        self.history.append((scores + self.offset).astype(np.float32))

    def scores(self, stage: int) -> Scores:
        """Returns the validation rows' scores after `stage` stages, training further if needed."""
        while self.iterative is not None and len(self.history) < stage:
            self._record(self.iterative.advance())
        return self.history[stage - 1]

    def model(self, stage: int) -> FoldModel:
        """Returns the fold's model as it was after `stage` stages."""
        self.scores(stage)
        scorer = self.scorer if self.iterative is None else self.iterative.scorer(stage)
        return FoldModel(self.fold, self.encoder, self.view, scorer, self.offset)


def learner_weights(sample: Sample, by_class: Floats, mean_weight: float) -> Floats | None:
    """Returns the row weights to give the learner, or None if they are all equal.

    They sum to the number of rows that the sample represents, because penalties are relative to
    that sum. With a mean of 1, a sample of one negative in thirty would be regularised thirty times
    as hard as the whole table.
    """
    weight = sample.weight * by_class[sample.y]
    if np.ptp(weight) <= 1e-12 * weight.max():
        return None
    return weight * (sample.weight.sum() / mean_weight / weight.sum())


def prior_offset(original: Floats, effective: Floats) -> Any:
    """Returns the shift in log-odds that undoes the effect of rebalancing on the class prior."""
    offset = np.log(original) - np.log(effective / effective.sum())
    return float(offset[1] - offset[0]) if len(offset) == 2 else offset


def pool_scores(fits: Sequence[FoldFit], stage: int) -> Scores:
    return np.concatenate([fit.scores(stage) for fit in fits])


def stage_loss(scores: Floats, y: Ints, weight: Floats) -> float:
    """Returns log loss after Platt scaling, so that miscalibration does not stop a learner.

    A steep slope is penalised. It would magnify the chance differences between the fold models and
    a refit, whose probabilities would then be far off.
    """
    calibrator = fit_sigmoid(scores, y, weight) if scores.ndim == 1 else Temperature(1, np.zeros(1))
    penalty = max(calibrator.slope / MAX_SLOPE, 1)
    return float(weight @ row_log_loss(calibrator(scores), y)) * penalty


def best_stage(data: FoldData, fits: Sequence[FoldFit], first: int = 1) -> int:
    """Returns the early-stopping stage with the lowest out-of-fold loss, from `first` on.

    All folds share it: stopping each at its own best stage would make the scores optimistic.
    """
    learner = fits[0].iterative
    if learner is None:
        return 1
    best, lowest, stage = first, np.inf, first
    while stage <= min(best + learner.patience + best // PATIENCE_GROWTH, learner.last_stage):
        scores = pool_scores(fits, stage).astype(np.float64)
        y, weight = data.oof_outcomes.y[: len(scores)], data.oof_outcomes.weight[: len(scores)]
        # Time-series folds differ in base rate, so each gets its own sigmoid.
        starts = np.flatnonzero(np.diff(data.fold_ids[: len(y)])) + 1
        edges = starts.tolist() if data.folds.is_time_series else []
        loss = sum(map(stage_loss, *(np.split(each, edges) for each in (scores, y, weight))))
        if loss < lowest * (1 - MIN_IMPROVEMENT):
            best, lowest = stage, loss
        stage += 1
    return best


def fit_trial(data: FoldData, config: TrialConfig, best_scores: Scores | None) -> Fit:
    """Fits a config on every fold, and returns its out-of-fold scores and the trial's models.

    Those are the fold models, except with time-series folds, where one more model is fitted on all
    rows. Raises `TrialPruned` if the first folds are clearly behind `best_scores`.
    """
    started, count = time.thread_time(), len(data.folds.splits)
    fits: list[FoldFit] = []
    first = 1
    if best_scores is not None and count > FOLDS_BEFORE_PRUNING:
        fits = [FoldFit(data, config, fold) for fold in range(FOLDS_BEFORE_PRUNING)]
        stage = best_stage(data, fits)
        prune_if_behind(data, pool_scores(fits, stage), best_scores)
        first = max(stage // 2, 1)
    fits += [FoldFit(data, config, fold) for fold in range(len(fits), count)]
    stage = best_stage(data, fits, first)
    scores, models = pool_scores(fits, stage), [fit.model(stage) for fit in fits]
    if data.folds.is_time_series:
        last = FoldFit(data, config, count).model(stage)
        first_level = upper_half_mean(models[0].score(data.reference_inputs(None), {}))
        shifts = base_rate_shifts(data, [*models, last], first_level)
        scores = (scores + shifts[data.fold_ids]).astype(np.float32)
        models = [replace(last, offset=last.offset + shifts[-1])]
    packed, per_row = serialize(models), scoring_time(data, models[0]) * len(models)
    stats = FitStats(
        np.mean([fit.counts_before for fit in fits], axis=0).tolist(),
        np.mean([fit.counts_after for fit in fits], axis=0).tolist(),
        stage if fits[0].iterative else None,
        time.thread_time() - started,
        per_row,
    )
    return Fit(scores, packed, stats)


def base_rate_shifts(data: FoldData, models: Sequence[FoldModel], first_level: Any) -> Floats:
    """Returns the shift that makes each forward model's scores match its training base rate.

    A model whose training rows end in a burst would otherwise score all later rows as part of the
    burst, which a calibrator fitted on the other models' scores cannot correct. The models are
    compared by how high they score the same reference rows, which is `first_level` for the first
    fold's model.
    """
    reference = data.reference_inputs(None)
    rise = data.prior_scores[[model.fold for model in models]] - data.prior_scores[0]
    moved = [data.reference_inputs(model.fold) for model in models]
    scores = [model.score(rows, {}) for model, rows in zip(models, moved, strict=True)]
    shifts = first_level + rise - np.array([upper_half_mean(each) for each in scores])
    # Generated columns act as clocks too, since a training row's come from the rows before it.
    has_clock = models[0].encoder.features is not None or not all(
        np.array_equal(each.numbers, reference.numbers, equal_nan=True) for each in moved
    )
    if not has_clock:
        # With no clock column, a model's scores have followed the base rate fully, partly or not
        # at all. A shift outside that range is noise, and so is a small change in the base rate.
        noise = 2 / np.sqrt(data.outcomes.take(data.rows(0)[0]).counts.min())
        rise = np.where(np.abs(rise) > noise, rise, 0)
        return np.clip(shifts, np.minimum(rise, 0), np.maximum(rise, 0))
    return shifts


def scoring_time(data: FoldData, model: FoldModel) -> float:
    """Returns the seconds that scoring one row takes, so that the budget can reserve time."""
    rows, started = data.inputs.take(slice(TIMED_ROWS)), time.thread_time()
    model.score(rows, {})
    return (time.thread_time() - started) / len(rows)
