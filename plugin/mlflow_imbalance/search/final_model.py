"""Builds the models to test and to serve, sets their thresholds, and scores the test set once."""

import math
import sys
import warnings
from contextlib import redirect_stdout
from dataclasses import dataclass, replace

from joblib import Parallel, delayed
from threadpoolctl import threadpool_limits

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.data.subsets import Subset
from mlflow_imbalance.decision.guarantees import (
    Guarantee,
    empirical_threshold,
    guaranteed_threshold,
)
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.evaluation.intervals import paired_difference
from mlflow_imbalance.evaluation.logged_metrics import (
    baseline_metrics,
    baseline_prediction,
    finite_only,
    metrics_with_intervals,
    prefixed,
    rule_metrics,
    with_interval,
)
from mlflow_imbalance.evaluation.metrics import Prediction
from mlflow_imbalance.evaluation.permutation_test import SIGNIFICANCE, permutation_p_value
from mlflow_imbalance.model.array_types import Floats
from mlflow_imbalance.model.predictor import Predictor
from mlflow_imbalance.model.serialization import Serialized
from mlflow_imbalance.search.cross_validation import fit_calibrator_and_rule, on_served_scale
from mlflow_imbalance.search.fit_cache import FitCache
from mlflow_imbalance.search.fold_data import FoldData
from mlflow_imbalance.search.problem import Problem
from mlflow_imbalance.search.refit import (
    refit_data,
    refit_trials,
    thread_count,
    will_refit,
    with_all_rows,
)
from mlflow_imbalance.search.selection import Selection, make_predictor, select
from mlflow_imbalance.search.study import Study
from mlflow_imbalance.search.trials import Trial
from mlflow_imbalance.search.unseen_entities import NewEntityScore, score_new_entities
from mlflow_imbalance.workers.base import describe_error


@dataclass(frozen=True)
class Scored:
    """Holds a prediction together with the true outcomes of its rows."""

    outcomes: Outcomes
    prediction: Prediction


@dataclass(frozen=True)
class FittedModel:
    """Holds a predictor with its final threshold, and what that was set on.

    Attributes
    ----------
    problem : Has the rows that it was trained on, and its threshold set.
    tuning_probability : The cross-validated rows' probabilities, on the scale of its calibrator.
    threshold_probability : Its probabilities for the threshold set.
    """

    problem: Problem
    predictor: Predictor
    guarantee: Guarantee | None
    tuning_probability: Floats
    threshold_probability: Floats | None


@dataclass(frozen=True)
class FinalModel:
    """Holds the model that a study serves, the one that it tested, and the results.

    Attributes
    ----------
    served, tested : They are one model, unless a refit has learnt the test set.
    validation : The cross-fitted prediction of the training rows.
    metrics : All that the parent run logs, under their logged names.
    refit_error : Why a refit that was due could not be made.
    """

    name: str
    served: FittedModel
    tested: FittedModel
    validation: Scored
    test: Scored | None
    metrics: dict[str, float]
    new_entities: NewEntityScore | None
    refit_error: str | None

    @property
    def predictor(self) -> Predictor:
        return self.served.predictor

    @property
    def guarantee(self) -> Guarantee | None:
        return self.served.guarantee

    @property
    def headline(self) -> Scored:
        """Returns the results to report first: the test set's, or else the cross-validated ones."""
        return self.test or self.validation

    @property
    def prefix(self) -> str:
        """Returns the prefix of the headline metrics' names."""
        return "test" if self.test else "cv"

    @property
    def beats_chance(self) -> bool:
        """Returns whether the permutation test finds the ranking better than random."""
        return self.metrics["chance_p_value"] <= SIGNIFICANCE


def fitted_model(
    problem: Problem, data: FoldData, cache: FitCache, selection: Selection, fits: list[Serialized]
) -> FittedModel:
    """Joins the chosen trials' `fits` into one model, and sets any constrained threshold."""
    policy, evaluated, (cv_result, prediction) = problem.policy, data.evaluated, selection.chosen
    scores = selection.scores(data, cache)
    if data.folds.is_time_series:
        # A refit's later rows move the base rate that its probabilities are calibrated to.
        calibrator, chosen = fit_calibrator_and_rule(data, selection.method, scores)
        cv_result = replace(cv_result, calibrator=calibrator, rule=chosen.rule)
    predictor = make_predictor(problem, data, selection.members, fits, cv_result)
    tuning = on_served_scale(data, cv_result.calibrator, scores, prediction)
    guarantee = probability = None
    if (subset := problem.threshold_set) is not None:
        probability = predictor.probability(subset.inputs)
        guarantee = guaranteed_threshold(policy, evaluated, tuning, subset.outcomes, probability)
    elif policy.constraints:
        guarantee = empirical_threshold(policy, evaluated, tuning)
    predictor = replace(predictor, rule=guarantee.rule) if guarantee else predictor
    return FittedModel(problem, predictor, guarantee, tuning, probability)


def refitted_model(problem: Problem, study: Study, selection: Selection) -> FittedModel:
    """Fits the chosen trials on all rows that may be learnt, and returns them as one model."""
    problem, cache = with_all_rows(problem), study.fit_cache
    data, trials = refit_data(problem, study.fold_data), [m.trial for m in selection.members]
    fits = refit_trials(data, study.fold_data, trials, cache, thread_count(problem))
    return fitted_model(problem, data, cache, selection, fits)


def served_and_tested(
    problem: Problem, study: Study, selection: Selection
) -> tuple[FittedModel, FittedModel, str | None]:
    """Returns the model to serve, the model to test, and why a refit failed, if it did."""
    refit = error = None
    if will_refit(problem):
        try:
            refit = refitted_model(problem, study, selection)
        except Exception as failure:  # noqa: BLE001 (the tested model can still be served)
            error = str(failure) if isinstance(failure, InputError) else describe_error(failure)
    if refit is not None and not problem.splits_off_test:
        return refit, refit, None
    fits = [study.fit_cache.models(each.trial.fit_key) for each in selection.members]
    tested = fitted_model(problem, study.fold_data, study.fit_cache, selection, fits)
    return refit or tested, tested, error


def finalize(
    problem: Problem, study: Study, trials: list[Trial], selection: Selection
) -> FinalModel:
    """Builds the selected model, and computes the metrics that the study reports."""
    data, policy, seed = study.fold_data, problem.policy, problem.settings.seed
    evaluated, prediction = data.evaluated, selection.chosen[1]
    with (
        warnings.catch_warnings(action="ignore"),
        redirect_stdout(sys.stderr),
        threadpool_limits(1),
    ):
        # Learners are fitted in this process from here on, and a user's own may warn or print.
        tasks = [
            delayed(served_and_tested)(problem, study, selection),
            delayed(score_new_entities)(problem, data, selection.best),
        ]
        models, new_entities = Parallel(thread_count(problem), backend="threading")(tasks)
    served, tested, refit_error = models
    if problem.threshold_set is not None:
        decision = tested.predictor.rule.decide(tested.tuning_probability, evaluated.amounts)
        prediction = replace(prediction, decision=decision)

    validation = Scored(evaluated, prediction)
    test = predict_subset(tested.predictor, problem.test) if problem.test else None
    cv = metrics_with_intervals(evaluated, prediction, policy, seed, int(problem.counts.sum()))
    cv |= correct_for_selection(cv, problem, selection.optimism)
    cv |= new_entities.metrics if new_entities else {}
    metrics = prefixed("cv", cv) | rule_metrics(served.predictor)
    if test is not None:
        size = problem.test_source_size
        on_test = metrics_with_intervals(test.outcomes, test.prediction, policy, seed, size)
        metrics |= prefixed("test", on_test)
    headline = test or validation
    metrics |= compare_to_baseline(problem, headline)
    tries = 1 if test else len({trial.fit_key for trial in trials}) + selection.serves_blend
    metrics["chance_p_value"] = permutation_p_value(
        headline.outcomes, headline.prediction.scores, seed, tries
    )
    return FinalModel(
        selection.name, served, tested, validation, test, metrics, new_entities, refit_error
    )


def predict_subset(predictor: Predictor, subset: Subset) -> Scored:
    probability = predictor.probability(subset.inputs)
    decision = predictor.rule.decide(probability, subset.outcomes.amounts)
    return Scored(subset.outcomes, Prediction(probability, decision))


def correct_for_selection(cv: dict[str, float], problem: Problem, bias: float) -> dict[str, float]:
    """Returns the objective and its interval, corrected for selection bias."""
    metric, sign = problem.policy.objective.metric, problem.policy.objective.sign
    floor = -math.inf if sign < 0 or metric == "custom" else 0.0
    # In-bag and out-of-bag scores come from the same fitted models, so the bootstrap
    # underestimates the bias. The worse end of the interval is therefore moved twice as far.
    worse, better = ("_low", "_high")[::sign]
    return {
        f"{metric}_corrected{end}": max(cv[metric + end] - sign * bias * times, floor)
        for end, times in (("", 1), (worse, 2), (better, 1))
        if metric + end in cv
    }


def compare_to_baseline(problem: Problem, scored: Scored) -> dict[str, float]:
    """Returns the baseline's metrics and, given a test set, the model's paired gain over it.

    The baseline is the best that can be done without the features.
    """
    policy, metric = problem.policy, problem.policy.objective.metric
    trained_on, evaluated = problem.train.outcomes, scored.outcomes
    metrics = prefixed("baseline", baseline_metrics(trained_on, evaluated, policy))
    if problem.test is None:
        return metrics
    trivial = baseline_prediction(trained_on, evaluated, policy)
    seed, size = problem.settings.seed, problem.test_source_size
    gain = paired_difference(evaluated, scored.prediction, trivial, policy, metric, seed, size)
    gains = with_interval(f"test/{metric}_minus_baseline", gain.value, gain.low, gain.high)
    return metrics | finite_only(gains)


@dataclass(frozen=True)
class StudyResult:
    """Holds everything that a finished study produced."""

    problem: Problem
    trials: list[Trial]
    selection: Selection
    final: FinalModel

    @property
    def trial_counts(self) -> dict[str, int]:
        states = [trial.state for trial in self.trials]
        return {state: states.count(state) for state in ("complete", "pruned", "failed")}


def finish_study(problem: Problem, study: Study, trials: list[Trial]) -> StudyResult:
    """Selects the model to serve from the finished trials, and evaluates it."""
    may_blend = not problem.settings.no_blend
    selection = select(study.fold_data, trials, study.fit_cache, may_blend)
    return StudyResult(problem, trials, selection, finalize(problem, study, trials, selection))
