"""Measures each class weight, resampler and calibrator against none, all else being equal."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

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
# A calibrator that changes next to nothing moves all rows alike, which passes for certainty.
SLIGHT_CHANGE = 0.02
Pair = tuple[Trial, Trial]


def ranks_only(objective: Objective, classes: int) -> bool:
    """Whether the objective is blind to calibration, which keeps the ranking of two classes."""
    return METRICS[objective.metric].ranks_only and classes == 2


def paired_trials(trials: Sequence[Trial], ranking_only: bool) -> dict[tuple[str, str], list[Pair]]:
    """For each correction, pairs of a trial with it and one without."""

    def key(config: TrialConfig) -> str:
        compared = replace(config, calibration=NONE) if ranking_only else config
        return json.dumps(compared.flat(), default=repr, sort_keys=True)

    distinct = {key(trial.config): trial for trial in trials if trial.state != "failed"}
    pairs = defaultdict(list)
    for trial in distinct.values():
        for kind, other in (REBALANCING, REBALANCING[::-1]):
            name = getattr(trial.config, kind).name
            if name != "none" and getattr(trial.config, other).name == "none":
                plain = distinct.get(key(replace(trial.config, class_weight=NONE, resampler=NONE)))
                if plain and plain.state == "complete" and not changed_nothing(trial, plain):
                    pairs[kind, name].append((trial, plain))
    return dict(sorted(pairs.items()))


def changed_nothing(trial: Trial, plain: Trial) -> bool:
    """A resampler finds nothing to do when thinning has already passed its ratio."""
    if trial.config.resampler.name == "none" or trial.stats is None or plain.stats is None:
        return False
    return trial.stats.counts_after == plain.stats.counts_after


def rebalancing_effects(fold_data: FoldData, trials: Sequence[Trial]) -> list[Ablation]:
    objective = fold_data.policy.objective
    ranking_only = ranks_only(objective, fold_data.outcomes.classes)
    found = {
        correction: pairs
        for correction, pairs in paired_trials(trials, ranking_only).items()
        if any(trial.state == "complete" for trial, _ in pairs)
    }
    return [measured(*each, pairs, objective.sign, len(found)) for each, pairs in found.items()]


def measured(kind: str, name: str, pairs: Sequence[Pair], sign: int, family: int) -> Ablation:
    complete = [pair for pair in pairs if pair[0].state == "complete"]
    rank_keys = [(trial.result.rank_key, plain.result.rank_key) for trial, plain in complete]
    gain = float(np.mean([one.score - plain.score for one, plain in rank_keys]))
    draws = np.mean([one.in_bag - plain.in_bag for one, plain in rank_keys], axis=0)
    effect, pruned = paired_effect(gain, draws, sign, family), len(pairs) - len(complete)
    # The survivors of pruning flatter a correction, and so does a score bought by missing a limit.
    unfair = pruned or any(one.shortfall > plain.shortfall for one, plain in rank_keys)
    if unfair and effect.finding == "better":
        effect = replace(effect, finding="unclear")
    learners = sorted({trial.config.learner.name for trial, _ in complete})
    without = sign * float(np.mean([plain.score for _, plain in rank_keys]))
    return Ablation(kind, name, learners, len(complete), pruned, without, effect)


def untested(space: SearchSpace, tested: Sequence[Ablation]) -> list[tuple[str, str]]:
    known = {(each.kind, each.name) for each in tested}
    return [
        (kind, name)
        for kind in REBALANCING
        for name in space.entries[kind]
        if name != "none" and (kind, name) not in known
    ]


def calibration_effects(
    fold_data: FoldData, versions: Mapping[str, Floats], learner: str
) -> list[Ablation]:
    evaluated, weight = fold_data.evaluated, fold_data.policy.weights(fold_data.evaluated)
    sums = WeightedSums(
        evaluated, bootstrap(evaluated, RESAMPLES, fold_data.seed), fold_data.policy.prevalence
    )
    losses = {name: row_log_loss(each, evaluated.y) for name, each in versions.items()}
    plain, found = losses.pop("none"), []
    without = float(np.average(plain, weights=weight))
    for name, loss in losses.items():
        gain = without - float(np.average(loss, weights=weight))
        effect = paired_effect(gain, sums.mean(plain - loss), -1, len(losses))
        if effect.finding != "unclear" and abs(gain) < SLIGHT_CHANGE * without:
            effect = replace(effect, finding="slight")
        found.append(Ablation("calibration", name, [learner], 1, 0, without, effect))
    return found
