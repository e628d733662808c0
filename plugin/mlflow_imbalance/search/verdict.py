"""Freezes the chosen model, sets its promised cut, and scores it once on the held-out rows."""

import math
from dataclasses import dataclass, replace

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.data.parts import Part
from mlflow_imbalance.decision.promises import Promise
from mlflow_imbalance.decision.proofs import keep_promise, plain_limits
from mlflow_imbalance.evaluation.baseline import baseline_scorecard, trivial_prediction
from mlflow_imbalance.evaluation.chance import SIGNIFICANCE, permutation_p_value
from mlflow_imbalance.evaluation.intervals import paired_difference
from mlflow_imbalance.evaluation.metrics import Prediction
from mlflow_imbalance.evaluation.scorecard import defined, prefixed, scorecard_with_intervals
from mlflow_imbalance.model.arrays import Floats
from mlflow_imbalance.model.predictor import Predictor
from mlflow_imbalance.report.headline import rule_metrics
from mlflow_imbalance.search.assessment import on_served_scale
from mlflow_imbalance.search.blend import mixed
from mlflow_imbalance.search.new_entities import NewEntityScore, score_new_entities
from mlflow_imbalance.search.problem import Problem
from mlflow_imbalance.search.selection import Selection, blend_predictor, trial_predictor
from mlflow_imbalance.search.shelf import Shelf
from mlflow_imbalance.search.trials import Trial
from mlflow_imbalance.search.workbench import Workbench


@dataclass(frozen=True)
class Scored:
    outcomes: Outcomes
    prediction: Prediction


@dataclass(frozen=True)
class Verdict:
    """The frozen model, and how it did.

    Attributes
    ----------
    validation : The cross-fitted prediction of the training rows.
    tuning_probability : Those rows' probabilities on the scale of the served calibrator.
    limit_probability : The model's probabilities for the rows that set its promised cut.
    metrics : All that the parent run logs, under their logged names.
    """

    name: str
    predictor: Predictor
    validation: Scored
    test: Scored | None
    promise: Promise | None
    tuning_probability: Floats
    limit_probability: Floats | None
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


def reach_verdict(
    problem: Problem, bench: Workbench, trials: list[Trial], selection: Selection, shelf: Shelf
) -> Verdict:
    policy, seed = problem.policy, problem.settings.seed
    assessment, prediction = selection.judged
    if selection.blend is not None and selection.serves_blend:
        name = selection.blend.name
        predictor = blend_predictor(problem, bench, shelf, selection.blend)
        scores = mixed(bench, shelf, selection.blend.ingredients, None)
    else:
        calibration = replace(selection.best.recipe.calibration, name=selection.calibration)
        name = replace(
            selection.best, recipe=replace(selection.best.recipe, calibration=calibration)
        ).name
        predictor = trial_predictor(problem, bench, shelf, selection.best, assessment)

        scores = bench.levelled(shelf.scores(selection.best.fit_key), None)
    tuning = on_served_scale(bench, assessment.calibrator, scores, prediction)
    promise = limit_probability = None
    if problem.limit is not None:
        limit_probability = predictor.probability(problem.limit.inputs)
        promise = keep_promise(
            policy, bench.judged, tuning, problem.limit.outcomes, limit_probability
        )
        predictor = replace(predictor, rule=promise.rule)
        decision = promise.rule.decide(tuning, bench.judged.amounts)
        prediction = replace(prediction, decision=decision)
    elif policy.limits:
        promise = plain_limits(policy, bench.judged, tuning)
        predictor = replace(predictor, rule=promise.rule)

    validation = Scored(bench.judged, prediction)
    test = score_part(predictor, problem.test) if problem.test else None
    cv = figures(validation, problem)
    cv |= corrected(cv, problem, selection.optimism)
    new_entities = score_new_entities(problem, bench, selection.best)
    cv |= new_entities.metrics if new_entities else {}
    metrics = prefixed("cv", cv) | rule_metrics(predictor)
    metrics |= prefixed("test", figures(test, problem)) if test else {}
    headline = test or validation
    metrics |= against_baseline(problem, headline)
    tries = 1 if test else len({trial.fit_key for trial in trials}) + selection.serves_blend
    metrics["chance_p_value"] = permutation_p_value(
        headline.outcomes, headline.prediction.scores, seed, tries
    )
    return Verdict(
        name, predictor, validation, test, promise, tuning, limit_probability, metrics, new_entities
    )


def score_part(predictor: Predictor, part: Part) -> Scored:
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
    return scorecard_with_intervals(*arguments, problem.settings.seed, split_from(problem, scored))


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
    trained_on, judged = problem.train.outcomes, scored.outcomes
    metrics = prefixed("baseline", baseline_scorecard(trained_on, judged, policy))
    if problem.test is None:
        return metrics
    trivial = trivial_prediction(trained_on, judged, policy)
    drawing = problem.settings.seed, split_from(problem, scored)
    gap = paired_difference(judged, scored.prediction, trivial, policy, metric, *drawing)
    ends = {"": gap.value, "_low": gap.low, "_high": gap.high}
    return metrics | defined({f"test/{metric}_minus_baseline{end}": v for end, v in ends.items()})
