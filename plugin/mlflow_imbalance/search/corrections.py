"""Measures each class weight, resampler and calibrator against none, all else being equal."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from mlflow_imbalance.components.space import NONE, Recipe, Space
from mlflow_imbalance.decision.metric_properties import METRICS
from mlflow_imbalance.decision.objectives import Objective
from mlflow_imbalance.evaluation.effects import paired_effect
from mlflow_imbalance.evaluation.metrics import row_log_loss
from mlflow_imbalance.evaluation.resamples import Tally, bootstrap
from mlflow_imbalance.model.arrays import Floats
from mlflow_imbalance.report.facts import Correction
from mlflow_imbalance.report.wording import correction_name
from mlflow_imbalance.search.trials import Trial
from mlflow_imbalance.search.workbench import Workbench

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

    def key(recipe: Recipe) -> str:
        compared = replace(recipe, calibration=NONE) if ranking_only else recipe
        return json.dumps(compared.flat(), default=repr, sort_keys=True)

    distinct = {key(trial.recipe): trial for trial in trials if trial.state != "failed"}
    pairs = defaultdict(list)
    for trial in distinct.values():
        for kind, other in (REBALANCING, REBALANCING[::-1]):
            name = getattr(trial.recipe, kind).name
            if name != "none" and getattr(trial.recipe, other).name == "none":
                plain = distinct.get(key(replace(trial.recipe, class_weight=NONE, resampler=NONE)))
                if plain and plain.state == "complete" and not changed_nothing(trial, plain):
                    pairs[kind, name].append((trial, plain))
    return dict(sorted(pairs.items()))


def changed_nothing(trial: Trial, plain: Trial) -> bool:
    """A resampler finds nothing to do when thinning has already passed its ratio."""
    if trial.recipe.resampler.name == "none" or trial.facts is None or plain.facts is None:
        return False
    return trial.facts.counts_after == plain.facts.counts_after


def rebalancing_effects(bench: Workbench, trials: Sequence[Trial]) -> list[Correction]:
    objective = bench.policy.objective
    ranking_only = ranks_only(objective, bench.outcomes.classes)
    found = {
        correction: pairs
        for correction, pairs in paired_trials(trials, ranking_only).items()
        if any(trial.state == "complete" for trial, _ in pairs)
    }
    return [measured(*each, pairs, objective.sign, len(found)) for each, pairs in found.items()]


def measured(kind: str, name: str, pairs: Sequence[Pair], sign: int, family: int) -> Correction:
    complete = [pair for pair in pairs if pair[0].state == "complete"]
    standings = [(trial.judged.standing, plain.judged.standing) for trial, plain in complete]
    gain = float(np.mean([one.merit - plain.merit for one, plain in standings]))
    draws = np.mean([one.drawn - plain.drawn for one, plain in standings], axis=0)
    effect, pruned = paired_effect(gain, draws, sign, family), len(pairs) - len(complete)
    # The survivors of pruning flatter a correction, and so does a score bought by missing a limit.
    unfair = pruned or any(one.shortfall > plain.shortfall for one, plain in standings)
    if unfair and effect.finding == "better":
        effect = replace(effect, finding="unclear")
    learners = sorted({trial.recipe.learner.name for trial, _ in complete})
    without = sign * float(np.mean([plain.merit for _, plain in standings]))
    return Correction(kind, name, learners, len(complete), pruned, without, effect)


def untested(space: Space, tested: Sequence[Correction]) -> list[str]:
    known = {(each.kind, each.name) for each in tested}
    return [
        correction_name(kind, name)
        for kind in REBALANCING
        for name in space.entries[kind]
        if name != "none" and (kind, name) not in known
    ]


def calibration_effects(
    bench: Workbench, versions: Mapping[str, Floats], learner: str
) -> list[Correction]:
    judged, weight = bench.judged, bench.policy.weights(bench.judged)
    tally = Tally(judged, bootstrap(judged, RESAMPLES, bench.seed), bench.policy.prevalence)
    losses = {name: row_log_loss(each, judged.y) for name, each in versions.items()}
    plain, found = losses.pop("none"), []
    without = float(np.average(plain, weights=weight))
    for name, loss in losses.items():
        gain = without - float(np.average(loss, weights=weight))
        effect = paired_effect(gain, tally.mean(plain - loss), -1, len(losses))
        if effect.finding != "unclear" and abs(gain) < SLIGHT_CHANGE * without:
            effect = replace(effect, finding="slight")
        found.append(Correction("calibration", name, [learner], 1, 0, without, effect))
    return found
