"""Measures the effect of each kind of component, other than the learner, against using none."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mlflow_imbalance.components.search_space import NONE, SearchSpace, TrialConfig
from mlflow_imbalance.decision.metric_properties import METRICS
from mlflow_imbalance.decision.policy import Objective
from mlflow_imbalance.evaluation.bootstrap import WeightedSums, bootstrap
from mlflow_imbalance.evaluation.intervals import Ablation, paired_effect
from mlflow_imbalance.evaluation.metrics import row_log_loss
from mlflow_imbalance.model.array_types import Floats
from mlflow_imbalance.search.fold_data import FoldData
from mlflow_imbalance.search.trials import Trial

REBALANCING = ("class_weight", "resampler")
RESAMPLES = 200
# A tiny change to every row can be significant. Below this share of log loss it is "slight".
SLIGHT_CHANGE = 0.02
Pair = tuple[Trial, Trial]


def ranks_only(objective: Objective, classes: int) -> bool:
    """Returns whether calibration cannot change the objective, as with binary AP or AUC."""
    return METRICS[objective.metric].ranks_only and classes == 2


def paired_trials(
    trials: Sequence[Trial], kinds: Sequence[str], ranking_only: bool
) -> dict[tuple[str, str], list[Pair]]:
    """Pairs each trial that uses one method of these kinds with its control, which uses none.

    The two are otherwise equal; with `ranking_only` their calibrators may differ. The result is
    keyed by the method's kind and name.
    """

    def key(config: TrialConfig) -> str:
        compared = replace(config, calibration=NONE) if ranking_only else config
        return json.dumps(compared.flat(), default=repr, sort_keys=True)

    distinct = {key(trial.config): trial for trial in trials if trial.state != "failed"}
    nones: dict[str, Any] = dict.fromkeys(kinds, NONE)
    pairs = defaultdict(list)
    for trial in distinct.values():
        control = distinct.get(key(replace(trial.config, **nones)))
        used = [kind for kind in kinds if getattr(trial.config, kind).name != "none"]
        if len(used) != 1 or control is None or control.state != "complete":
            continue
        if used != ["resampler"] or not had_no_effect(trial, control):
            pairs[used[0], getattr(trial.config, used[0]).name].append((trial, control))
    return dict(sorted(pairs.items()))


def had_no_effect(trial: Trial, control: Trial) -> bool:
    """Returns whether a resampler changed no class count, as when subsampling passed its ratio."""
    if trial.stats is None or control.stats is None:
        return False
    return trial.stats.counts_after == control.stats.counts_after


def method_effects(data: FoldData, trials: Sequence[Trial], kinds: Sequence[str]) -> list[Ablation]:
    """Returns the effect on the objective of each method of these kinds with a complete pair."""
    objective = data.policy.objective
    ranking_only = ranks_only(objective, data.outcomes.classes)
    found = {
        method: pairs
        for method, pairs in paired_trials(trials, kinds, ranking_only).items()
        if any(trial.state == "complete" for trial, _ in pairs)
    }
    return [
        measure_ablation(*each, pairs, objective.sign, len(found)) for each, pairs in found.items()
    ]


def measure_ablation(
    kind: str, name: str, pairs: Sequence[Pair], sign: int, comparisons: int
) -> Ablation:
    """Returns a method's mean gain over its controls, with a paired bootstrap interval.

    `comparisons` is the number of methods measured, for the multiple-comparison correction.
    """
    complete = [pair for pair in pairs if pair[0].state == "complete"]
    rank_keys = [(trial.result.rank_key, control.result.rank_key) for trial, control in complete]
    gain = float(np.mean([treated.score - control.score for treated, control in rank_keys]))
    draws = np.mean([treated.in_bag - control.in_bag for treated, control in rank_keys], axis=0)
    effect, pruned = paired_effect(gain, draws, sign, comparisons), len(pairs) - len(complete)
    # The effect is optimistic if bad pairs were pruned, or if it comes from violating a constraint.
    biased = pruned or any(treated.shortfall > control.shortfall for treated, control in rank_keys)
    if biased and effect.finding == "better":
        effect = replace(effect, finding="unclear")
    learners = sorted({trial.config.learner.name for trial, _ in complete})
    control_value = sign * float(np.mean([control.score for _, control in rank_keys]))
    return Ablation(kind, name, learners, len(complete), pruned, control_value, effect)


def untested_methods(space: SearchSpace, tested: Sequence[Ablation]) -> list[tuple[str, str]]:
    """Returns the kind and name of each rebalancing method whose effect was not measured."""
    known = {(each.kind, each.name) for each in tested}
    return [
        (kind, name)
        for kind in REBALANCING
        for name in space.entries[kind]
        if name != "none" and (kind, name) not in known
    ]


def calibration_effects(
    data: FoldData, probabilities: Mapping[str, Floats], learner: str
) -> list[Ablation]:
    """Returns each calibrator's effect on log loss, against uncalibrated scores.

    `probabilities` holds the cross-fitted probabilities under each calibrator, and under "none".
    """
    evaluated, weight = data.evaluated, data.policy.weights(data.evaluated)
    resamples = bootstrap(evaluated, RESAMPLES, data.seed)
    sums = WeightedSums(evaluated, resamples, data.policy.prevalence)
    losses = {name: row_log_loss(each, evaluated.y) for name, each in probabilities.items()}
    control, found = losses.pop("none"), []
    control_value = float(np.average(control, weights=weight))
    for name, loss in losses.items():
        gain = control_value - float(np.average(loss, weights=weight))
        effect = paired_effect(gain, sums.mean(control - loss), -1, len(losses))
        if effect.finding != "unclear" and abs(gain) < SLIGHT_CHANGE * control_value:
            effect = replace(effect, finding="slight")
        found.append(Ablation("calibration", name, [learner], 1, 0, control_value, effect))
    return found
