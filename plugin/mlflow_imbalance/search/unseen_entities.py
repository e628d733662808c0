"""Measures how much of a study's score comes from recalling entities, such as customers."""

import warnings
from dataclasses import dataclass, replace

from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.evaluation.scoring import metrics_with_intervals
from mlflow_imbalance.search.cross_validation import evaluate_scores
from mlflow_imbalance.search.fitting import fit_trial
from mlflow_imbalance.search.fold_data import FoldData
from mlflow_imbalance.search.problem import Problem
from mlflow_imbalance.search.trials import Trial

METRIC = "average_precision_new_entities"
# The score rests on the entities when new ones keep less than this share of its gain over chance.
KEPT_SHARE = 0.8


@dataclass(frozen=True)
class NewEntityScore:
    """The best trial's AP as it was validated, and again with each entity kept to one fold.

    `metrics` hold the second with its interval, and are empty where it could not be measured.
    """

    column: str
    as_validated: float
    chance: float
    metrics: dict[str, float]

    @property
    def rests_on_entities(self) -> bool:
        if not self.metrics:
            return True
        kept = self.metrics[METRIC] - self.chance
        clearly_lower = self.metrics[f"{METRIC}_high"] < self.as_validated
        return clearly_lower and kept < KEPT_SHARE * (self.as_validated - self.chance)


def score_new_entities(problem: Problem, fold_data: FoldData, best: Trial) -> NewEntityScore | None:
    if problem.entity is None:
        return None
    policy = Policy(prevalence=fold_data.policy.prevalence)
    outcomes = replace(fold_data.outcomes, group=problem.entity.codes)
    chance = policy.shares(outcomes)[1] if outcomes.classes == 2 else 1 / outcomes.classes
    seen = best.result.metrics["average_precision"]
    score = NewEntityScore(problem.entity.column, seen, float(chance), {})
    try:
        folds = problem.splitter.folds(outcomes, len(fold_data.folds.splits))
        grouped = replace(fold_data, outcomes=outcomes, folds=folds, policy=policy)
        with warnings.catch_warnings(action="ignore"):
            scores = fit_trial(grouped, best.config, None).scores
    except (ValueError, ArithmeticError):
        # Too few entities hold the rare class, or a user's pipeline refuses unseen levels.
        return score
    method = fold_data.space.component("calibration", best.config.calibration)
    _, prediction = evaluate_scores(grouped, method, scores)
    figures = metrics_with_intervals(grouped.evaluated, prediction, policy, fold_data.seed)
    ends = ("", "_low", "_high")
    return replace(score, metrics={METRIC + e: figures[f"average_precision{e}"] for e in ends})
