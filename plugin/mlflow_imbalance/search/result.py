"""A finished study, and its account in JSON."""

import shlex
from dataclasses import dataclass
from typing import Any

from mlflow_imbalance.evaluation.calibration import is_constant
from mlflow_imbalance.evaluation.surprises import negative_heft
from mlflow_imbalance.model.rules import probability_threshold
from mlflow_imbalance.report.wording import (
    ONE_PROBABILITY,
    dearer_than_no_model,
    no_better_than_chance,
    number,
    with_interval,
)
from mlflow_imbalance.search import new_entities
from mlflow_imbalance.search.problem import Problem
from mlflow_imbalance.search.selection import Selection, select
from mlflow_imbalance.search.study import Study
from mlflow_imbalance.search.trials import Trial
from mlflow_imbalance.search.verdict import Verdict, reach_verdict

# When one negative weighs this share of all the positives, AP is about a tenth too high.
NOTABLE_HEFT = 0.1


@dataclass(frozen=True)
class StudyResult:
    problem: Problem
    trials: list[Trial]
    selection: Selection
    verdict: Verdict

    @property
    def trial_counts(self) -> dict[str, int]:
        states = [trial.state for trial in self.trials]
        return {state: states.count(state) for state in ("complete", "pruned", "failed")}

    @property
    def warnings(self) -> list[str]:
        found, verdict = list(self.problem.warnings), self.verdict
        failed = [trial for trial in self.trials if trial.state == "failed"]
        if failed:
            first = failed[0]
            found.append(f"{len(failed)} trials failed. The first, {first.name}: {first.reason}")
        if verdict.promise is not None and not verdict.promise.met:
            found.append(verdict.promise.describe(self.problem.roles))
        found += self._contradictions() + self._thin_negatives() + self._recalled_entities()
        if (savings := verdict.metrics.get(f"{verdict.prefix}/savings", 0.0)) < 0:
            found.append(dearer_than_no_model(savings))
        if verdict.test is not None and is_constant(verdict.test.prediction.probability):
            found.append(ONE_PROBABILITY)
        if not verdict.beats_chance:
            found.append(no_better_than_chance(verdict.metrics["chance_p_value"]))
        return found

    def _contradictions(self) -> list[str]:
        """Limits that the held-out rows miss by more than their own uncertainty."""
        promise, metrics = self.verdict.promise, self.verdict.metrics
        if promise is None or not promise.met or self.verdict.test is None:
            return []
        found = []
        for limit in self.problem.policy.limits:
            key = f"test/{limit.metric}"
            if limit.clearly_missed(metrics, "test/"):
                found.append(
                    f"The held-out rows clearly miss the limit {limit}, with "
                    f"{with_interval(metrics, key)}. Do not rely on it: they may differ from the "
                    "rows that set the threshold."
                )
        return found

    def _recalled_entities(self) -> list[str]:
        score = self.verdict.new_entities
        if score is None or not score.rests_on_entities:
            return []
        if score.metrics:
            finding = (
                f"These figures rest on knowing the {score.column!r} of a row from training. The "
                f"best trial's cross-validated average precision is {number(score.as_validated)}, "
                f"but {with_interval(score.metrics, new_entities.METRIC)} on unseen ones, against "
                f"{number(score.chance)} with no model."
            )
        else:
            finding = (
                f"Rows with the same {score.column!r} tend to share their label, so these figures "
                "may not hold for unseen ones."
            )
        return [f"{finding} If it is to score new ones, pass --group {shlex.quote(score.column)}."]

    def _thin_negatives(self) -> list[str]:
        outcomes = self.verdict.headline.outcomes
        heft = negative_heft(outcomes, self.problem.policy)
        if heft < max(2, NOTABLE_HEFT * outcomes.counts[1]):
            return []
        return [
            f"Each negative row weighs as much as {heft:,.0f} positives, so there are too few to "
            "measure high precision, and average precision comes out too high. Go by its "
            "interval, or add negatives."
        ]

    def describe(self) -> dict[str, Any]:
        promise = self.verdict.promise
        return {
            "chosen": self.verdict.name,
            "objective": self.problem.policy.objective.metric,
            "threshold": probability_threshold(self.verdict.predictor.rule),
            "trials": self.trial_counts,
            "best_trial": self.selection.best.recipe.flat(),
            "beats_chance": self.verdict.beats_chance,
            "limits": promise and promise.as_dict(self.problem.roles),
            "metrics": self.verdict.metrics,
            "data": self.problem.describe(),
            "warnings": self.warnings,
        }


def conclude(problem: Problem, study: Study, trials: list[Trial]) -> StudyResult:
    selection = select(study.bench, trials, study.shelf, may_blend=not problem.settings.no_blend)
    verdict = reach_verdict(problem, study.bench, trials, selection, study.shelf)
    return StudyResult(problem, trials, selection, verdict)
