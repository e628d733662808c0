"""Picks what is served, and estimates how much that choice flatters its score."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mlflow_imbalance.components.calibrators import CALIBRATORS
from mlflow_imbalance.evaluation.metrics import Prediction
from mlflow_imbalance.model.predictor import Member, Predictor
from mlflow_imbalance.search.blend import Blend, blend_trials
from mlflow_imbalance.search.cross_validation import CVResult, RankKey, evaluate_scores
from mlflow_imbalance.search.fit_cache import FitCache
from mlflow_imbalance.search.fold_data import FoldData
from mlflow_imbalance.search.problem import Problem
from mlflow_imbalance.search.trials import Trial, ranked

CLEAR_GAIN = 0.05

Evaluated = tuple[CVResult, Prediction]


@dataclass(frozen=True)
class Selection:
    """The best trial, the blend, and which of them is served.

    Attributes
    ----------
    calibrations : The best trial's fit under every calibration method of the space, and none.
    calibration : The method that did best.
    optimism : By how much picking the best of many raised the chosen merit.
    """

    best: Trial
    calibrations: Mapping[str, Evaluated]
    calibration: str
    blend: Blend | None
    serves_blend: bool
    optimism: float

    @property
    def chosen(self) -> Evaluated:
        if self.blend is not None and self.serves_blend:
            return self.blend.cv_result, self.blend.prediction
        return self.calibrations[self.calibration]


def select(
    fold_data: FoldData, trials: list[Trial], fit_cache: FitCache, may_blend: bool
) -> Selection:
    complete = ranked(trials)
    best = complete[0]
    scores = fit_cache.scores(best.fit_key)
    listed = {name: each.component for name, each in fold_data.space.entries["calibration"].items()}
    methods = listed if "none" in listed else {**listed, "none": CALIBRATORS["none"]}
    calibrations = {
        name: evaluate_scores(fold_data, each, scores) for name, each in methods.items()
    }
    calibration = best_calibration(fold_data, calibrations, listed)
    single = calibrations[calibration][0].rank_key
    blend = blend_trials(fold_data, complete, fit_cache) if may_blend else None
    serves_blend = (
        blend is not None and blend.cv_result.rank_key.sort_key[:2] <= single.sort_key[:2]
    )
    # The chosen one must be among those replayed, or its real lead would count as luck.
    rank_keys = [*(trial.result.rank_key for trial in complete), single]
    rank_keys += [blend.cv_result.rank_key] if blend else []
    chosen = rank_keys[-1] if serves_blend else single
    return Selection(
        best, calibrations, calibration, blend, serves_blend, optimism(rank_keys, chosen)
    )


def best_calibration(
    fold_data: FoldData, calibrations: Mapping[str, Evaluated], listed: Collection[str]
) -> str:
    """Uncalibrated scores always compete. If the space omits them, they must clearly win."""
    objective = fold_data.policy.objective.metric

    def rank(name: str) -> tuple[float, ...]:
        cv_result = calibrations[name][0]
        if objective == "custom":
            return (name not in listed, *cv_result.rank_key.sort_key)
        # A proper score tells calibrators apart; costs and F1 mostly tell of their luck.
        loss = cv_result.metrics["brier" if objective == "brier" else "log_loss"]
        return cv_result.rank_key.shortfall, loss * (1 + CLEAR_GAIN * (name not in listed))

    return min(calibrations, key=rank)


def optimism(candidates: Sequence[RankKey], chosen: RankKey) -> float:
    """Replays the choice on each resample, and scores its pick on the rows left out.

    The pick is compared with the real winner on those same rows. Comparing with the winner's
    full score instead would hide optimism, since AP is higher on fewer rows.
    """
    least = min(each.shortfall for each in candidates)
    rivals = [each for each in candidates if each.shortfall == least]
    in_bag = np.nan_to_num([each.in_bag for each in rivals], nan=-np.inf)
    picked = np.array([each.out_of_bag for each in rivals])[
        in_bag.argmax(axis=0), np.arange(in_bag.shape[1])
    ]
    lost = chosen.out_of_bag - picked
    lost = lost[np.isfinite(lost)]
    return max(float(lost.mean()), 0.0) if len(lost) else 0.0


def predictor_of(
    problem: Problem, fold_data: FoldData, members: Sequence[Member], cv_result: CVResult
) -> Predictor:
    row_costs = problem.policy.row_costs
    return Predictor(
        problem.schema,
        problem.roles.labels,
        members,
        cv_result.rule,
        blend=cv_result.calibrator if len(members) > 1 else None,
        prior_shift=problem.policy.prior_shift(fold_data.scored),
        cost_columns=problem.roles.costs if row_costs else (),
    )


def trial_predictor(
    problem: Problem, fold_data: FoldData, fit_cache: FitCache, trial: Trial, cv_result: CVResult
) -> Predictor:
    member = Member(fit_cache.models(trial.fit_key), cv_result.calibrator)
    return predictor_of(problem, fold_data, [member], cv_result)


def blend_predictor(
    problem: Problem, fold_data: FoldData, fit_cache: FitCache, blend: Blend
) -> Predictor:
    members = [
        Member(fit_cache.models(each.trial.fit_key), each.calibrator, each.weight)
        for each in blend.members
    ]
    return predictor_of(problem, fold_data, members, blend.cv_result)
