"""Freezes the chosen model, sets its promised cut, and scores it once on the held-out rows."""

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
from mlflow_imbalance.evaluation.metrics import Prediction
from mlflow_imbalance.evaluation.permutation_test import SIGNIFICANCE, permutation_p_value
from mlflow_imbalance.evaluation.scoring import (
    baseline_metrics,
    defined,
    metrics_with_intervals,
    prefixed,
    rule_metrics,
    trivial_prediction,
)
from mlflow_imbalance.model.array_types import Floats
from mlflow_imbalance.model.predictor import Predictor
from mlflow_imbalance.search.blend import blended_scores
from mlflow_imbalance.search.cross_validation import on_served_scale
from mlflow_imbalance.search.fit_cache import FitCache
from mlflow_imbalance.search.fold_data import FoldData
from mlflow_imbalance.search.problem import Problem
from mlflow_imbalance.search.selection import Selection, blend_predictor, select, trial_predictor
from mlflow_imbalance.search.study import Study
from mlflow_imbalance.search.trials import Trial
from mlflow_imbalance.search.unseen_entities import NewEntityScore, score_new_entities


@dataclass(frozen=True)
class Scored:
    outcomes: Outcomes
    prediction: Prediction


@dataclass(frozen=True)
class FinalModel:
    """The frozen model, and how it did.

    Attributes
    ----------
    validation : The cross-fitted prediction of the training rows.
    tuning_probability : Those rows' probabilities on the scale of the served calibrator.
    threshold_probability : The model's probabilities for the rows that set its promised cut.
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
        return self.test or self.validation

    @property
    def prefix(self) -> str:
        """Of the headline's metrics."""
        return "test" if self.test else "cv"

    @property
    def beats_chance(self) -> bool:
        return self.metrics["chance_p_value"] <= SIGNIFICANCE


def finalize(
    problem: Problem,
    fold_data: FoldData,
    trials: list[Trial],
    selection: Selection,
    fit_cache: FitCache,
) -> FinalModel:
    policy, seed = problem.policy, problem.settings.seed
    cv_result, prediction = selection.chosen
    if selection.blend is not None and selection.serves_blend:
        name = selection.blend.name
        predictor = blend_predictor(problem, fold_data, fit_cache, selection.blend)
        scores = blended_scores(fold_data, fit_cache, selection.blend.members, None)
    else:
        calibration = replace(selection.best.config.calibration, name=selection.calibration)
        name = replace(
            selection.best, config=replace(selection.best.config, calibration=calibration)
        ).name
        predictor = trial_predictor(problem, fold_data, fit_cache, selection.best, cv_result)

        scores = fold_data.levelled(fit_cache.scores(selection.best.fit_key), None)
    tuning = on_served_scale(fold_data, cv_result.calibrator, scores, prediction)
    guarantee = threshold_probability = None
    if problem.threshold_set is not None:
        threshold_probability = predictor.probability(problem.threshold_set.inputs)
        guarantee = guaranteed_threshold(
            policy,
            fold_data.evaluated,
            tuning,
            problem.threshold_set.outcomes,
            threshold_probability,
        )
        predictor = replace(predictor, rule=guarantee.rule)
        decision = guarantee.rule.decide(tuning, fold_data.evaluated.amounts)
        prediction = replace(prediction, decision=decision)
    elif policy.constraints:
        guarantee = empirical_threshold(policy, fold_data.evaluated, tuning)
        predictor = replace(predictor, rule=guarantee.rule)

    validation = Scored(fold_data.evaluated, prediction)
    test = score_part(predictor, problem.test) if problem.test else None
    cv = figures(validation, problem)
    cv |= corrected(cv, problem, selection.optimism)
    new_entities = score_new_entities(problem, fold_data, selection.best)
    cv |= new_entities.metrics if new_entities else {}
    metrics = prefixed("cv", cv) | rule_metrics(predictor)
    metrics |= prefixed("test", figures(test, problem)) if test else {}
    headline = test or validation
    metrics |= against_baseline(problem, headline)
    tries = 1 if test else len({trial.fit_key for trial in trials}) + selection.serves_blend
    metrics["chance_p_value"] = permutation_p_value(
        headline.outcomes, headline.prediction.scores, seed, tries
    )
    return FinalModel(
        name,
        predictor,
        validation,
        test,
        guarantee,
        tuning,
        threshold_probability,
        metrics,
        new_entities,
    )


def score_part(predictor: Predictor, part: Subset) -> Scored:
    probability = predictor.probability(part.inputs)
    decision = predictor.rule.decide(probability, part.outcomes.amounts)
    return Scored(part.outcomes, Prediction(probability, decision))


def split_from(problem: Problem, scored: Scored) -> int | None:
    """The size of the table that these rows were split from; None for a test file's rows."""
    if problem.test is not None and scored.outcomes is problem.test.outcomes:
        return problem.test_drawn_from
    return int(problem.counts.sum())


def figures(scored: Scored, problem: Problem) -> dict[str, float]:
    arguments = scored.outcomes, scored.prediction, problem.policy
    return metrics_with_intervals(*arguments, problem.settings.seed, split_from(problem, scored))


def corrected(cv: dict[str, float], problem: Problem, optimism: float) -> dict[str, float]:
    """The objective and its interval, less what picking the best of many added."""
    metric, sign = problem.policy.objective.metric, problem.policy.objective.sign
    floor = -math.inf if sign < 0 or metric == "custom" else 0.0
    # Resamples share training rows with the rows that they leave out, so some luck goes unseen.
    worse, better = ("_low", "_high")[::sign]
    return {
        f"{metric}_corrected{end}": max(cv[metric + end] - sign * optimism * times, floor)
        for end, times in (("", 1), (worse, 2), (better, 1))
        if metric + end in cv
    }


def against_baseline(problem: Problem, scored: Scored) -> dict[str, float]:
    """The trivial rule on the headline rows, and the model's paired gain over it."""
    policy, metric = problem.policy, problem.policy.objective.metric
    trained_on, evaluated = problem.train.outcomes, scored.outcomes
    metrics = prefixed("baseline", baseline_metrics(trained_on, evaluated, policy))
    if problem.test is None:
        return metrics
    trivial = trivial_prediction(trained_on, evaluated, policy)
    drawing = problem.settings.seed, split_from(problem, scored)
    gap = paired_difference(evaluated, scored.prediction, trivial, policy, metric, *drawing)
    ends = {"": gap.value, "_low": gap.low, "_high": gap.high}
    return metrics | defined({f"test/{metric}_minus_baseline{end}": v for end, v in ends.items()})


@dataclass(frozen=True)
class StudyResult:
    problem: Problem
    trials: list[Trial]
    selection: Selection
    final: FinalModel

    @property
    def trial_counts(self) -> dict[str, int]:
        states = [trial.state for trial in self.trials]
        return {state: states.count(state) for state in ("complete", "pruned", "failed")}


def finish_study(problem: Problem, study: Study, trials: list[Trial]) -> StudyResult:
    selection = select(
        study.fold_data, trials, study.fit_cache, may_blend=not problem.settings.no_blend
    )
    final = finalize(problem, study.fold_data, trials, selection, study.fit_cache)
    return StudyResult(problem, trials, selection, final)
