"""Measures how much of a study's score comes from memorising entities, such as customers."""

from dataclasses import dataclass, replace

from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.evaluation.logged_metrics import metrics_with_intervals, with_interval
from mlflow_imbalance.search.cross_validation import evaluate_scores
from mlflow_imbalance.search.fitting import fit_trial
from mlflow_imbalance.search.fold_data import FoldData
from mlflow_imbalance.search.problem import Problem
from mlflow_imbalance.search.trials import Trial

NEW_ENTITY_METRIC = "average_precision_new_entities"
# The score depends on known entities if new ones keep less than this share of its gain over chance.
KEPT_SHARE = 0.8


@dataclass(frozen=True)
class NewEntityScore:
    """Holds the best trial's AP as validated, and with each entity kept to one fold.

    `metrics` hold the second AP with its interval, and are empty if it could not be measured.
    `chance` is the AP of a random ranking.
    """

    column: str
    as_validated: float
    chance: float
    metrics: dict[str, float]

    @property
    def depends_on_entities(self) -> bool:
        """Returns whether AP is clearly lower on new entities, or could not be measured."""
        if not self.metrics:
            return True
        kept = self.metrics[NEW_ENTITY_METRIC] - self.chance
        clearly_lower = self.metrics[f"{NEW_ENTITY_METRIC}_high"] < self.as_validated
        return clearly_lower and kept < KEPT_SHARE * (self.as_validated - self.chance)


def score_new_entities(problem: Problem, data: FoldData, best: Trial) -> NewEntityScore | None:
    """Refits the best trial with folds grouped by entity. Returns None if there is no entity."""
    if problem.entity is None:
        return None
    policy = Policy(prevalence=data.policy.prevalence)
    outcomes = replace(data.outcomes, group=problem.entity.codes)
    chance = policy.shares(outcomes)[1] if outcomes.classes == 2 else 1 / outcomes.classes
    seen = best.result.metrics["average_precision"]
    score = NewEntityScore(problem.entity.column, seen, float(chance), {})
    try:
        folds = problem.splitter.folds(outcomes, len(data.folds.splits))
        grouped = replace(data, outcomes=outcomes, folds=folds, policy=policy)
        scores = fit_trial(grouped, best.config, None).scores
    except (ValueError, ArithmeticError):
        # Too few entities hold the rare class, or a user's pipeline refuses unseen levels.
        return score
    method = data.space.component("calibration", best.config.calibration)
    _, prediction = evaluate_scores(grouped, method, scores)
    metrics = metrics_with_intervals(grouped.evaluated, prediction, policy, data.seed)
    found = (metrics[f"average_precision{end}"] for end in ("", "_low", "_high"))
    return replace(score, metrics=with_interval(NEW_ENTITY_METRIC, *found))
