"""Picks what is served, and estimates how much that choice flatters its score."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mlflow_imbalance.components.calibrators import CALIBRATORS
from mlflow_imbalance.evaluation.metrics import Prediction
from mlflow_imbalance.model.predictor import Member, Predictor
from mlflow_imbalance.search.assessment import Assessment, Standing, assess_scores
from mlflow_imbalance.search.blend import Blend, blend_trials
from mlflow_imbalance.search.problem import Problem
from mlflow_imbalance.search.shelf import Shelf
from mlflow_imbalance.search.trials import Trial, ranked
from mlflow_imbalance.search.workbench import Workbench

CLEAR_GAIN = 0.05

Judged = tuple[Assessment, Prediction]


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
    calibrations: Mapping[str, Judged]
    calibration: str
    blend: Blend | None
    serves_blend: bool
    optimism: float

    @property
    def judged(self) -> Judged:
        if self.blend is not None and self.serves_blend:
            return self.blend.assessment, self.blend.prediction
        return self.calibrations[self.calibration]


def select(bench: Workbench, trials: list[Trial], shelf: Shelf, may_blend: bool) -> Selection:
    complete = ranked(trials)
    best = complete[0]
    scores = shelf.scores(best.fit_key)
    listed = {name: each.component for name, each in bench.space.entries["calibration"].items()}
    methods = listed if "none" in listed else {**listed, "none": CALIBRATORS["none"]}
    calibrations = {name: assess_scores(bench, each, scores) for name, each in methods.items()}
    calibration = best_calibration(bench, calibrations, listed)
    single = calibrations[calibration][0].standing
    blend = blend_trials(bench, complete, shelf) if may_blend else None
    serves_blend = blend is not None and blend.assessment.standing.rank[:2] <= single.rank[:2]
    # The chosen one must be among those replayed, or its real lead would count as luck.
    standings = [*(trial.judged.standing for trial in complete), single]
    standings += [blend.assessment.standing] if blend else []
    chosen = standings[-1] if serves_blend else single
    return Selection(
        best, calibrations, calibration, blend, serves_blend, optimism(standings, chosen)
    )


def best_calibration(
    bench: Workbench, calibrations: Mapping[str, Judged], listed: Collection[str]
) -> str:
    """Uncalibrated scores always compete. If the space omits them, they must clearly win."""
    objective = bench.policy.objective.metric

    def rank(name: str) -> tuple[float, ...]:
        assessment = calibrations[name][0]
        if objective == "custom":
            return (name not in listed, *assessment.standing.rank)
        # A proper score tells calibrators apart; costs and F1 mostly tell of their luck.
        loss = assessment.metrics["brier" if objective == "brier" else "log_loss"]
        return assessment.standing.shortfall, loss * (1 + CLEAR_GAIN * (name not in listed))

    return min(calibrations, key=rank)


def optimism(candidates: Sequence[Standing], chosen: Standing) -> float:
    """Replays the choice on each resample, and scores its pick on the rows left out.

    The pick is compared with the real winner on those same rows. Comparing with the winner's
    full score instead would hide optimism, since AP is higher on fewer rows.
    """
    least = min(each.shortfall for each in candidates)
    rivals = [each for each in candidates if each.shortfall == least]
    drawn = np.nan_to_num([each.drawn for each in rivals], nan=-np.inf)
    picked = np.array([each.left_out for each in rivals])[
        drawn.argmax(axis=0), np.arange(drawn.shape[1])
    ]
    lost = chosen.left_out - picked
    lost = lost[np.isfinite(lost)]
    return max(float(lost.mean()), 0.0) if len(lost) else 0.0


def predictor_of(
    problem: Problem, bench: Workbench, members: Sequence[Member], assessment: Assessment
) -> Predictor:
    row_costs = problem.policy.row_costs
    return Predictor(
        problem.schema,
        problem.roles.labels,
        members,
        assessment.rule,
        blend=assessment.calibrator if len(members) > 1 else None,
        prior_shift=problem.policy.prior_shift(bench.scored),
        cost_columns=problem.roles.costs if row_costs else (),
    )


def trial_predictor(
    problem: Problem, bench: Workbench, shelf: Shelf, trial: Trial, assessment: Assessment
) -> Predictor:
    member = Member(shelf.models(trial.fit_key), assessment.calibrator)
    return predictor_of(problem, bench, [member], assessment)


def blend_predictor(problem: Problem, bench: Workbench, shelf: Shelf, blend: Blend) -> Predictor:
    members = [
        Member(shelf.models(each.trial.fit_key), each.calibrator, each.weight)
        for each in blend.ingredients
    ]
    return predictor_of(problem, bench, members, blend.assessment)
