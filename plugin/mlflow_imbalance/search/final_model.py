"""Builds the final model, sets its guaranteed threshold, and scores it once on the test set."""

import math
from dataclasses import dataclass, replace

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.data.subsets import Subset
from mlflow_imbalance.decision.guarantees import (
    Guarantee,
    empirical_threshold,
    guaranteed_threshold,
)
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
from mlflow_imbalance.search.blend import blended_scores
from mlflow_imbalance.search.cross_validation import on_served_scale
from mlflow_imbalance.search.problem import Problem
from mlflow_imbalance.search.selection import Selection, blend_predictor, select, trial_predictor
from mlflow_imbalance.search.study import Study
from mlflow_imbalance.search.trials import Trial
from mlflow_imbalance.search.unseen_entities import NewEntityScore, score_new_entities


@dataclass(frozen=True)
class Scored:
    """Holds a prediction together with the true outcomes of its rows."""

    outcomes: Outcomes
    prediction: Prediction


@dataclass(frozen=True)
class FinalModel:
    """Holds the model that a study serves, and its results.

    Attributes
    ----------
    validation : The cross-fitted prediction of the training rows.
    tuning_probability : Those rows' probabilities on the scale of the served calibrator.
    threshold_probability : The model's probabilities for the threshold set.
    metrics : All that the parent run logs, under their logged names.
    """

    name: str
    predictor: Predictor
    validation: Scored
    test: Scored | None
    guarantee: Guarantee | None
    tuning_probability: Floats
    threshold_probability: Floats | None
    metrics: dict[str, float]
    new_entities: NewEntityScore | None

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


def chosen_model(
    problem: Problem, study: Study, selection: Selection
) -> tuple[str, Predictor, Floats]:
    """Returns the name, predictor and out-of-fold scores of the blend or trial to serve."""
    data, cache, best, blend = study.fold_data, study.fit_cache, selection.best, selection.blend
    if blend is not None and selection.serves_blend:
        scores = blended_scores(data, cache, blend.members, None)
        return blend.name, blend_predictor(problem, data, cache, blend), scores
    calibration = replace(best.config.calibration, name=selection.calibration)
    name = replace(best, config=replace(best.config, calibration=calibration)).name
    predictor = trial_predictor(problem, data, cache, best, selection.chosen[0])
    return name, predictor, data.align(cache.scores(best.fit_key), None)


def finalize(
    problem: Problem, study: Study, trials: list[Trial], selection: Selection
) -> FinalModel:
    """Sets the selected model's threshold, and computes the metrics that the study reports."""
    data, policy, seed = study.fold_data, problem.policy, problem.settings.seed
    evaluated = data.evaluated
    cv_result, prediction = selection.chosen
    name, predictor, scores = chosen_model(problem, study, selection)
    tuning = on_served_scale(data, cv_result.calibrator, scores, prediction)
    guarantee = probability = None
    if (subset := problem.threshold_set) is not None:
        probability = predictor.probability(subset.inputs)
        guarantee = guaranteed_threshold(policy, evaluated, tuning, subset.outcomes, probability)
        predictor = replace(predictor, rule=guarantee.rule)
        decision = guarantee.rule.decide(tuning, evaluated.amounts)
        prediction = replace(prediction, decision=decision)
    elif policy.constraints:
        guarantee = empirical_threshold(policy, evaluated, tuning)
        predictor = replace(predictor, rule=guarantee.rule)

    validation = Scored(evaluated, prediction)
    test = predict_subset(predictor, problem.test) if problem.test else None
    cv = metrics_with_intervals(evaluated, prediction, policy, seed, int(problem.counts.sum()))
    cv |= correct_for_selection(cv, problem, selection.optimism)
    new_entities = score_new_entities(problem, data, selection.best)
    cv |= new_entities.metrics if new_entities else {}
    metrics = prefixed("cv", cv) | rule_metrics(predictor)
    if test is not None:
        size = problem.test_source_size
        tested = metrics_with_intervals(test.outcomes, test.prediction, policy, seed, size)
        metrics |= prefixed("test", tested)
    headline = test or validation
    metrics |= compare_to_baseline(problem, headline)
    tries = 1 if test else len({trial.fit_key for trial in trials}) + selection.serves_blend
    metrics["chance_p_value"] = permutation_p_value(
        headline.outcomes, headline.prediction.scores, seed, tries
    )
    return FinalModel(
        name, predictor, validation, test, guarantee, tuning, probability, metrics, new_entities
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
