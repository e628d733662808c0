"""Selects the model to serve, and estimates the selection bias in its cross-validated score."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mlflow_imbalance.components.base import Calibrator
from mlflow_imbalance.components.calibrators import CALIBRATORS
from mlflow_imbalance.evaluation.intervals import paired_effect
from mlflow_imbalance.evaluation.metrics import Prediction
from mlflow_imbalance.model.array_types import Floats
from mlflow_imbalance.model.predictor import Member, Predictor
from mlflow_imbalance.model.serialization import Serialized
from mlflow_imbalance.search.blend import (
    FINAL_CALIBRATOR,
    Blend,
    BlendMember,
    blend_trials,
    blended_scores,
)
from mlflow_imbalance.search.cross_validation import CVResult, RankKey, evaluate_scores
from mlflow_imbalance.search.fit_cache import FitCache
from mlflow_imbalance.search.fold_data import FoldData
from mlflow_imbalance.search.problem import Problem
from mlflow_imbalance.search.trials import Trial, rank_trials

UNLISTED_PENALTY = 1.05

Evaluated = tuple[CVResult, Prediction]


@dataclass(frozen=True)
class Selection:
    """Holds the best trial, the blend, and which of them is served.

    Attributes
    ----------
    calibrations : The best trial's results under every calibrator of the space, and under none.
    calibration : The name of the calibrator that did best.
    method : The chosen model's last calibrator: that one, or the blend's own.
    optimism : The selection bias: how much picking the best of many raised the chosen score.
    """

    best: Trial
    calibrations: Mapping[str, Evaluated]
    calibration: str
    method: Calibrator
    blend: Blend | None
    serves_blend: bool
    optimism: float

    @property
    def chosen(self) -> Evaluated:
        if self.blend is not None and self.serves_blend:
            return self.blend.cv_result, self.blend.prediction
        return self.calibrations[self.calibration]

    @property
    def members(self) -> Sequence[BlendMember]:
        """Returns the trials of the chosen model, which is one trial unless it is the blend."""
        if self.blend is not None and self.serves_blend:
            return self.blend.members
        return [BlendMember(self.best, self.chosen[0].calibrator, 1.0)]

    @property
    def name(self) -> str:
        if self.blend is not None and self.serves_blend:
            return self.blend.name
        calibration = replace(self.best.config.calibration, name=self.calibration)
        return replace(self.best, config=replace(self.best.config, calibration=calibration)).name

    def scores(self, data: FoldData, fit_cache: FitCache) -> Floats:
        """Returns the chosen model's out-of-fold scores, before its last calibrator."""
        if self.serves_blend:
            return blended_scores(data, fit_cache, self.members, None)
        return data.align(fit_cache.scores(self.best.fit_key), None)


def select(data: FoldData, trials: list[Trial], fit_cache: FitCache, may_blend: bool) -> Selection:
    """Picks the best trial and its calibrator, and serves a blend unless that is clearly worse."""
    complete = rank_trials(trials)
    best = complete[0]
    scores = fit_cache.scores(best.fit_key)
    listed = {name: each.component for name, each in data.space.entries["calibration"].items()}
    methods = listed if "none" in listed else {**listed, "none": CALIBRATORS["none"]}
    calibrations = {name: evaluate_scores(data, each, scores) for name, each in methods.items()}
    calibration = best_calibration(data, calibrations, listed)
    single = calibrations[calibration][0].rank_key
    blend = blend_trials(data, complete, fit_cache) if may_blend else None
    # The chosen model must be among the candidates, or its real lead would count as bias.
    rank_keys = [*(trial.result.rank_key for trial in complete), single]
    rank_keys += [blend.cv_result.rank_key] if blend else []
    serves_blend = blend is not None and not is_clearly_worse(rank_keys[-1], single)
    bias = optimism(rank_keys, rank_keys[-1] if serves_blend else single)
    method = FINAL_CALIBRATOR if serves_blend else methods[calibration]
    return Selection(best, calibrations, calibration, method, blend, serves_blend, bias)


def is_clearly_worse(blend: RankKey, single: RankKey) -> bool:
    """Tells whether a blend is further from the constraints, or significantly behind a trial.

    A small lead means little, as the best trial was picked on these same rows.
    """
    if blend.shortfall != single.shortfall:
        return blend.shortfall > single.shortfall
    gain = blend.score - single.score
    effect = paired_effect(gain, blend.in_bag - single.in_bag, sign=1, family=1)
    return not effect.high >= 0


def best_calibration(
    data: FoldData, calibrations: Mapping[str, Evaluated], listed: Collection[str]
) -> str:
    """Returns the name of the best calibrator.

    Uncalibrated scores always compete, but must clearly win if the space does not list them.
    """
    objective = data.policy.objective.metric

    def rank(name: str) -> tuple[float, ...]:
        cv_result = calibrations[name][0]
        if objective == "custom":
            return (name not in listed, *cv_result.rank_key.sort_key)
        # A proper scoring rule tells calibrators apart; differences in cost or F1 are mostly noise.
        loss = cv_result.metrics["brier" if objective == "brier" else "log_loss"]
        return cv_result.rank_key.shortfall, loss if name in listed else loss * UNLISTED_PENALTY

    return min(calibrations, key=rank)


def optimism(candidates: Sequence[RankKey], chosen: RankKey) -> float:
    """Estimates the selection bias in the chosen candidate's score, by bootstrap.

    Selection is repeated on each resample, and its pick is scored on the out-of-bag rows. The bias
    is the chosen candidate's mean lead over those picks on the same rows. Comparing with its score
    on all rows instead would hide bias, since AP is higher on fewer rows.
    """
    least = min(each.shortfall for each in candidates)
    eligible = [each for each in candidates if each.shortfall == least]
    in_bag = np.nan_to_num([each.in_bag for each in eligible], nan=-np.inf)
    out_of_bag = np.array([each.out_of_bag for each in eligible])
    lost = chosen.out_of_bag - out_of_bag[in_bag.argmax(axis=0), np.arange(in_bag.shape[1])]
    lost = lost[np.isfinite(lost)]
    return max(float(lost.mean()), 0.0) if len(lost) else 0.0


def make_predictor(
    problem: Problem,
    data: FoldData,
    chosen: Sequence[BlendMember],
    fits: Sequence[Serialized],
    cv_result: CVResult,
) -> Predictor:
    """Returns the models in `fits` as a predictor, with the calibrator and rule of `cv_result`."""
    is_blend = len(chosen) > 1
    members = [
        Member(fit, each.calibrator if is_blend else cv_result.calibrator, each.weight)
        for each, fit in zip(chosen, fits, strict=True)
    ]
    return Predictor(
        problem.schema,
        problem.roles.labels,
        members,
        cv_result.rule,
        final_calibrator=cv_result.calibrator if is_blend else None,
        prior_shift=problem.policy.prior_shift(data.oof_outcomes),
        cost_columns=problem.roles.costs if problem.policy.row_costs else (),
    )
