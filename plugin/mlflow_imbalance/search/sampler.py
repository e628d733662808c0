"""Proposes trials. A proposal depends only on its number and on the trials told before it."""

import itertools
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import FrozenTrial, TrialState

from mlflow_imbalance.components.ranges import OneOf, Range
from mlflow_imbalance.components.search_space import SearchSpace, TrialConfig, proposal_values
from mlflow_imbalance.decision.policy import Objective
from mlflow_imbalance.search.fold_data import FoldData
from mlflow_imbalance.search.portfolio import plan
from mlflow_imbalance.search.trials import Trial, ranked

STARTUP_TRIALS = 5
FIRST_PAIR, PAIR_EVERY = 7, 3
STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}


class Sampler:
    def __init__(self, fold_data: FoldData, sampler: str) -> None:
        self.space, self.seed, self.kind = fold_data.space, fold_data.seed, sampler
        self.objective = fold_data.policy.objective
        self.planned: dict[int, TrialConfig] = {}
        self._grid = enumerate(self.space.grid())
        if sampler == "tpe":
            starts, pairs = plan(fold_data)
            paired_numbers = itertools.count(min(len(starts), FIRST_PAIR), PAIR_EVERY)
            paired = dict(zip(paired_numbers, pairs, strict=False))
            other_numbers = (number for number in itertools.count() if number not in paired)
            self.planned = dict(zip(other_numbers, starts, strict=False)) | paired

    def propose(self, number: int, history: list[Trial]) -> TrialConfig | None:
        """None once a grid is exhausted. Numbers must rise from call to call."""
        if self.kind == "grid":
            return next((config for place, config in self._grid if place == number), None)
        if number in self.planned:
            return self.planned[number]
        seed = int(np.random.SeedSequence([self.seed, number]).generate_state(1)[0])
        with quiet_optuna():
            if self.kind == "random":
                study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))
            else:
                study = self._informed_study(history, seed)
            pending = study.ask()
            return self.space.sample(lambda name, among: suggest(pending, name, among))

    def _informed_study(self, history: list[Trial], seed: int) -> optuna.Study:
        sampler = optuna.samplers.TPESampler(seed=seed, group=True, n_startup_trials=STARTUP_TRIALS)
        study = optuna.create_study(sampler=sampler, direction="minimize")
        # TPE only needs an order, and this one also knows of limits, ties and failures.
        place = {trial.number: index for index, trial in enumerate(ranked(history))}
        for trial in history:
            value = place.get(trial.number, len(history))
            study.add_trial(frozen(self.space, trial.config, TrialState.COMPLETE, value))
        return study


@contextmanager
def quiet_optuna() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(
            action="ignore", category=optuna.exceptions.ExperimentalWarning
        ):
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)


def shown(value: Any) -> Any:
    """Optuna stores only plain values."""
    return value if isinstance(value, bool | int | float | str | None) else repr(value)


def distribution(among: Range) -> BaseDistribution:
    if isinstance(among, OneOf):
        return CategoricalDistribution([shown(value) for value in among.values])
    if among.whole:
        return IntDistribution(int(among.low), int(among.high), log=among.log)
    return FloatDistribution(among.low, among.high, log=among.log)


def suggest(trial: optuna.Trial, name: str, among: Range) -> Any:
    if isinstance(among, OneOf):
        choices = [shown(value) for value in among.values]
        return among.values[choices.index(trial.suggest_categorical(name, choices))]
    if among.whole:
        return trial.suggest_int(name, int(among.low), int(among.high), log=among.log)
    return trial.suggest_float(name, among.low, among.high, log=among.log)


def frozen(
    space: SearchSpace, config: TrialConfig, state: TrialState, value: float | None
) -> FrozenTrial:
    values, distributions = proposal_values(config), {}

    def note(name: str, among: Range) -> Any:
        distributions[name] = distribution(among)
        return values[name]

    space.sample(note)
    params = {name: shown(values[name]) for name in distributions}
    return optuna.trial.create_trial(
        state=state, value=value, params=params, distributions=distributions
    )


def as_optuna_study(
    space: SearchSpace, objective: Objective, trials: Sequence[Trial]
) -> optuna.Study:
    """The whole study, for Optuna's own plots and tools."""
    with quiet_optuna():
        study = optuna.create_study(direction="maximize" if objective.sign > 0 else "minimize")
        for trial in trials:
            value = trial.result.metrics["objective"] if trial.state == "complete" else None
            record = frozen(space, trial.config, STATES[trial.state], value)
            record.set_user_attr("name", trial.name)
            if trial.state == "complete" and "limit_shortfall" in trial.result.metrics:
                record.set_constraint("limits", trial.result.rank_key.shortfall)
            study.add_trial(record)
    return study
