"""Proposes trial configs, with Optuna. A proposal depends only on its number and its history."""

import itertools
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import optuna
from optuna import distributions
from optuna.exceptions import ExperimentalWarning
from optuna.trial import FrozenTrial, TrialState

from mlflow_imbalance.components.ranges import OneOf, Range
from mlflow_imbalance.components.search_space import (
    Choice,
    SearchSpace,
    TrialConfig,
    proposal_values,
)
from mlflow_imbalance.decision.policy import Objective
from mlflow_imbalance.evaluation.intervals import paired_effect
from mlflow_imbalance.search.fold_data import FoldData
from mlflow_imbalance.search.portfolio import plan
from mlflow_imbalance.search.trials import Trial, rank_trials

STARTUP_TRIALS = 5
FIRST_PAIR, PAIR_EVERY = 7, 3
STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}


class Sampler:
    """Proposes configs by TPE, at random or from a grid.

    With TPE, `planned` holds the portfolio's starting and ablation configs by trial number. Those
    in `independent` need no history. A trial's history ends `lag` trials before it.
    """

    def __init__(self, data: FoldData, sampler: str, lag: int) -> None:
        self.space, self.seed, self.kind = data.space, data.seed, sampler
        self.objective = data.policy.objective
        self.planned: dict[int, TrialConfig] = {}
        self.independent: set[int] = set()
        self._feature_trials: list[int] = []
        self._grid = enumerate(self.space.grid())
        if sampler == "tpe":
            starts, pairs = plan(data)
            paired_numbers = itertools.count(min(len(starts), FIRST_PAIR), PAIR_EVERY)
            paired = dict(zip(paired_numbers, pairs, strict=False))
            other_numbers = (number for number in itertools.count() if number not in paired)
            self.planned = dict(zip(other_numbers, starts, strict=False)) | paired
            self._feature_trials = [
                number
                for number, config in self.planned.items()
                if config.features != starts[0].features
                and replace(config, features=starts[0].features) == starts[0]
            ]
            known_from = max(self._feature_trials, default=math.inf) + lag
            self.independent = {n for n in self.planned if n < known_from or n in paired}

    def propose(self, number: int, history: list[Trial]) -> TrialConfig | None:
        """Returns a trial's config, or None once a grid is exhausted. Numbers must increase."""
        if self.kind == "grid":
            return next((config for position, config in self._grid if position == number), None)
        if number in self.independent:
            return self.planned[number]
        if number in self.planned:
            config = self.planned[number]
            return replace(config, features=self._winning_features(history) or config.features)
        seed = int(np.random.SeedSequence([self.seed, number]).generate_state(1)[0])
        with quiet_optuna():
            if self.kind == "random":
                study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))
            else:
                study = self._tpe_study(history, seed)
            pending = study.ask()
            return self.space.sample(lambda name, domain: suggest(pending, name, domain))

    def _winning_features(self, history: list[Trial]) -> Choice | None:
        """Returns the best feature step, if it made the first trial significantly better."""
        compared = rank_trials([t for t in history if t.number in (0, *self._feature_trials)])
        first = next((trial for trial in compared[1:] if trial.number == 0), None)
        if first is None:
            return None
        best, plain = compared[0].result.rank_key, first.result.rank_key
        gain, draws = best.score - plain.score, best.in_bag - plain.in_bag
        effect = paired_effect(gain, draws, sign=1, family=len(self._feature_trials))
        return compared[0].config.features if effect.low > 0 else None

    def _tpe_study(self, history: list[Trial], seed: int) -> optuna.Study:
        """Returns a new Optuna study that holds `history`, with each trial's rank as its value."""
        sampler = optuna.samplers.TPESampler(seed=seed, group=True, n_startup_trials=STARTUP_TRIALS)
        study = optuna.create_study(sampler=sampler, direction="minimize")
        # TPE needs only an order. Ranks also reflect constraints, tie-breaks and failures.
        rank = {trial.number: index for index, trial in enumerate(rank_trials(history))}
        for trial in history:
            value = rank.get(trial.number, len(history))
            study.add_trial(frozen_trial(self.space, trial.config, TrialState.COMPLETE, value))
        return study


@contextmanager
def quiet_optuna() -> Iterator[None]:
    """Silences Optuna's log and its warnings about experimental features."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)


def plain_value(value: Any) -> Any:
    """Returns a value that Optuna can store: the value itself, or else its repr."""
    return value if isinstance(value, bool | int | float | str | None) else repr(value)


def distribution(domain: Range) -> distributions.BaseDistribution:
    if isinstance(domain, OneOf):
        return distributions.CategoricalDistribution(list(map(plain_value, domain.values)))
    if domain.whole:
        return distributions.IntDistribution(int(domain.low), int(domain.high), log=domain.log)
    return distributions.FloatDistribution(domain.low, domain.high, log=domain.log)


def suggest(trial: optuna.Trial, name: str, domain: Range) -> Any:
    if isinstance(domain, OneOf):
        choices = list(map(plain_value, domain.values))
        return domain.values[choices.index(trial.suggest_categorical(name, choices))]
    if domain.whole:
        return trial.suggest_int(name, int(domain.low), int(domain.high), log=domain.log)
    return trial.suggest_float(name, domain.low, domain.high, log=domain.log)


def frozen_trial(
    space: SearchSpace, config: TrialConfig, state: TrialState, value: float | None
) -> FrozenTrial:
    """Returns a config as a finished Optuna trial."""
    values, used = proposal_values(config), {}

    def look_up(name: str, domain: Range) -> Any:
        used[name] = distribution(domain)
        return values[name]

    space.sample(look_up)
    params = {name: plain_value(values[name]) for name in used}
    return optuna.trial.create_trial(state=state, value=value, params=params, distributions=used)


def as_optuna_study(
    space: SearchSpace, objective: Objective, trials: Sequence[Trial]
) -> optuna.Study:
    """Returns all the trials as an Optuna study, for Optuna's own plots and tools."""
    with quiet_optuna():
        study = optuna.create_study(direction="maximize" if objective.sign > 0 else "minimize")
        for trial in trials:
            value = trial.result.metrics["objective"] if trial.state == "complete" else None
            record = frozen_trial(space, trial.config, STATES[trial.state], value)
            record.set_user_attr("name", trial.name)
            if trial.state == "complete" and "limit_shortfall" in trial.result.metrics:
                record.set_constraint("limits", trial.result.rank_key.shortfall)
            study.add_trial(record)
    return study
