"""Fits the chosen trials once more, on all the rows that the served model may learn from."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from joblib import Parallel, cpu_count, delayed

from mlflow_imbalance.components.search_space import NONE
from mlflow_imbalance.data.features import fit_schema
from mlflow_imbalance.data.subsets import make_subset
from mlflow_imbalance.data.type_inference import infer_column
from mlflow_imbalance.model.predictor import FoldModel
from mlflow_imbalance.model.serialization import Serialized, serialize
from mlflow_imbalance.search.base_rates import upper_half_mean
from mlflow_imbalance.search.fit_cache import FitCache
from mlflow_imbalance.search.fitting import FoldFit, base_rate_shifts
from mlflow_imbalance.search.fold_data import FoldData
from mlflow_imbalance.search.holdout import split_for_refit
from mlflow_imbalance.search.problem import Problem
from mlflow_imbalance.search.trials import Trial


def will_refit(problem: Problem) -> bool:
    """Tells whether the study refits. A time-series trial already ends with one fit on its rows."""
    is_redundant = problem.folds.is_time_series and not problem.splits_off_test
    return not (problem.settings.no_refit or is_redundant)


def thread_count(problem: Problem) -> int:
    """Returns how many models to fit at once. A user's own pipeline may not be thread-safe."""
    return 1 if problem.schema.keeps_raw else min(problem.settings.jobs or cpu_count(), cpu_count())


def with_all_rows(problem: Problem) -> Problem:
    """Returns the problem with its test set among the training rows, unless that is a test file.

    The original training rows come first, so the folds and the out-of-fold scores still apply. The
    schema is fitted again, to learn the levels that only the added rows have.
    """
    if not problem.splits_off_test:
        return problem
    source, held = problem.train.source, problem.threshold_set
    labelled, outcomes = problem.roles.read(source.frame)
    before = [part and np.searchsorted(labelled, part.rows) for part in (problem.train, held)]
    positions = split_for_refit(problem.policy, problem.splitter, outcomes, *before)  # type: ignore[arg-type]
    train, threshold_rows = (
        None if each is None else (labelled[each], outcomes.take(each)) for each in positions
    )
    assert train is not None
    columns = [
        infer_column(each.name, source.frame[each.name], problem.settings, "category")
        if each.kind == "category"
        else each
        for each in problem.schema.columns
    ]
    schema = fit_schema(source, columns, *train, problem.schema.keeps_raw)
    values = source.parser.parse(schema.columns, source.frame)
    return replace(
        problem,
        schema=schema,
        train=make_subset(source, schema, values, *train),
        threshold_set=threshold_rows and make_subset(source, schema, values, *threshold_rows),
        test=None,
    )


def refit_data(problem: Problem, tuned_on: FoldData) -> FoldData:
    """Returns the fold data of `with_all_rows`, with its limits on rows raised in proportion.

    The refit then sees the classes in the same ratio as the models whose scores calibrate it.
    """
    last = len(tuned_on.folds.splits)
    folds = [last] if tuned_on.folds.is_time_series else range(last)
    usual_rows = np.mean([len(tuned_on.rows(fold)[0]) for fold in folds])
    return replace(FoldData.of(problem), growth=len(problem.train.rows) / float(usual_rows))


def refit_trials(
    data: FoldData, tuned_on: FoldData, trials: Sequence[Trial], cache: FitCache, threads: int
) -> list[Serialized]:
    """Fits each trial on all rows of `data`, and returns its models.

    Threads of this process do the work, as the workers were stopped in the middle of their trials.
    """

    def fit(trial: Trial) -> list[FoldModel]:
        stages, first = trial.stats.stages if trial.stats else None, len(data.folds.splits)
        # Each number past the folds' means all rows, with another seed.
        draws = range(first, first + draw_count(data, trial))
        return [FoldFit(data, trial.config, draw).model(stages or 1) for draw in draws]

    slowest_first = sorted(trials, key=lambda each: -each.stats.seconds if each.stats else 0)
    fitted = Parallel(threads, backend="threading")(map(delayed(fit), slowest_first))
    by_number = {trial.number: models for trial, models in zip(slowest_first, fitted, strict=True)}
    if data.folds.is_time_series:
        for trial in trials:
            (refit,), (tested,) = by_number[trial.number], cache.models(trial.fit_key).load()
            by_number[trial.number] = [at_base_rate(refit, tested, data, tuned_on)]
    return [serialize(by_number[trial.number]) for trial in trials]


def draw_count(data: FoldData, trial: Trial) -> int:
    """Returns how many fits a trial's refit averages.

    If its resampler drops most rows, its fold models are an ensemble of several draws. A single
    draw would be worse than the model that was tested.
    """
    if trial.stats is None or trial.config.resampler == NONE or data.folds.is_time_series:
        return 1
    offered = min(max(trial.stats.counts_before), data.space.negatives_cap(trial.config) or np.inf)
    return len(data.folds.splits) if max(trial.stats.counts_after) < offered / 2 else 1


def at_base_rate(
    refit: FoldModel, tested: FoldModel, data: FoldData, tuned_on: FoldData
) -> FoldModel:
    """Shifts a time-series refit's scores to match its base rate, as the tested model's were."""
    level = upper_half_mean(tested.score(tuned_on.reference_inputs(tested.fold), {}))
    first_level = level - (tuned_on.prior_scores[-1] - tuned_on.prior_scores[0])
    return replace(refit, offset=refit.offset + base_rate_shifts(data, [refit], first_level)[0])
