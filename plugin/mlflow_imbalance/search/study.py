"""Runs a study: proposes trials in order, hands them to workers, and collects the results."""

import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from mlflow_imbalance.components.search_space import TrialConfig
from mlflow_imbalance.errors import StudyError
from mlflow_imbalance.redaction import redact
from mlflow_imbalance.search.budget import Budget
from mlflow_imbalance.search.fit_cache import FitCache
from mlflow_imbalance.search.fold_data import FoldData
from mlflow_imbalance.search.sampler import Sampler
from mlflow_imbalance.search.trials import BestTrials, Render, Trial, TrialOutput, run_trial
from mlflow_imbalance.settings import Settings
from mlflow_imbalance.workers import TaskFailed, Workers

# Trials in flight for each worker: enough that one slow trial does not idle the others.
LAG_PER_WORKER = 4
# A lone worker waits for no other, and only needs its next trial at hand.
LAG_OF_ONE_WORKER = 2
# Trials that depend on no earlier result may fill the queue to this many times the lag.
QUEUE_LAGS = 3
POLL_SECONDS = 1.0
# TPE sees the best and the latest trials, so that a proposal costs the same in a long study.
HISTORY_BEST, HISTORY_LATEST = 20, 30
OnTrial = Callable[[Trial, Any], None]


class EveryTrialFailed(StudyError):
    """Signals that no trial completed, so resuming the study would not help."""


@dataclass(frozen=True)
class PendingTrial:
    """Holds an unfinished trial. `best_key` names the fit that it may be pruned against."""

    number: int
    config: TrialConfig
    fit_key: str
    best_key: str | None


class History:
    """Holds what the sampler sees: the best and the latest of the first `count` trials."""

    def __init__(self) -> None:
        self.count = 0
        self.best = BestTrials(HISTORY_BEST)
        self._latest: deque[Trial] = deque(maxlen=HISTORY_LATEST)

    def add(self, trial: Trial) -> None:
        self.count += 1
        self.best.add(trial)
        self._latest.append(trial)

    @property
    def trials(self) -> list[Trial]:
        by_number = {trial.number: trial for trial in (*self.best.trials, *self._latest)}
        return [by_number[number] for number in sorted(by_number)]


class Study:
    """Schedules trials on workers, and fits only once for trials that share a fit key.

    Trial n is proposed from exactly the trials up to n - lag, so a study is reproducible however
    long each trial takes. Results are passed to `on_trial` as they arrive, in any order.
    """

    def __init__(
        self,
        data: FoldData,
        settings: Settings,
        workers: Workers,
        fit_cache: FitCache,
        budget: Budget,
        render: Render | None,
    ) -> None:
        self.fold_data, self.settings, self.workers = data, settings, workers
        self.fit_cache, self.budget, self.render = fit_cache, budget, render
        self.lag = LAG_OF_ONE_WORKER if workers.count == 1 else LAG_PER_WORKER * workers.count
        self.sampler = Sampler(data, settings.sampler, self.lag)
        self.finished: dict[int, Trial] = {}
        self._by_fit: dict[str, Trial] = {}
        self._history = History()
        self._running: dict[Future[TrialOutput], PendingTrial] = {}
        self._waiting_for_fit: dict[str, list[PendingTrial]] = {}
        self._unreported: deque[tuple[Trial, Any]] = deque()
        self._next = 0
        self._exhausted = False
        workers.share(data)

    def resume(self, earlier: Sequence[Trial]) -> list[Trial]:
        """Adopts the trials of an interrupted study, and evaluates their cached scores again."""
        for start in range(0, len(earlier), self.lag):
            batch = earlier[start : start + self.lag]
            futures = {t.number: self._evaluate_again(t) for t in batch if t.state == "complete"}
            while waiting := [future for future in futures.values() if not future.done()]:
                self.workers.wait(waiting, POLL_SECONDS)
            for trial in batch:
                self._remember(with_cv_result(trial, futures.get(trial.number)))
        return list(self.finished.values())

    def _evaluate_again(self, trial: Trial) -> Future[TrialOutput]:
        scores = self.fit_cache.scores(trial.fit_key)
        return self.workers.submit(math.inf, run_trial, trial.config, scores, None, None)

    def run(self, on_trial: OnTrial, on_wake: Callable[[], None] = lambda: None) -> list[Trial]:
        """Runs trials until the budget is spent, and returns them in order of number.

        `on_wake` is called about once a second or more often, while workers are busy.
        """
        self.fill_queue()
        while self._running and (left := self.budget.seconds_left()) != 0:
            seconds = min(left or POLL_SECONDS, POLL_SECONDS)
            self._collect_all(self.workers.wait(self._running, seconds))
            # Workers get their next trials before any time goes into logging.
            self.fill_queue()
            self._report(on_trial)
            on_wake()
        self.stop(on_trial)
        trials = [self.finished[number] for number in sorted(self.finished)]
        if not any(trial.state == "complete" for trial in trials):
            first = trials[0]
            raise EveryTrialFailed(f"Every trial failed. The first, {first.name}: {first.reason}")
        return trials

    def stop(self, on_trial: OnTrial) -> None:
        """Ends the workers, and reports every result that they had already sent."""
        done = {f for f in self._running if f.done() and not is_fatal(f.exception())}
        self._running = {future: self._running[future] for future in done}
        self._waiting_for_fit.clear()
        self._exhausted = True
        self.workers.close()
        self._collect_all(done)
        self._report(on_trial)

    def fill_queue(self) -> None:
        """Hands the workers every trial that can be proposed by now."""
        while not self._exhausted and self.budget.allows(self._next):
            if not self._may_ask(self._next):
                return
            number, self._next = self._next, self._next + 1
            if number not in self.finished:
                self._ask(number)

    def _may_ask(self, number: int) -> bool:
        """Brings the history up to date for a trial, and returns whether it can be proposed yet."""
        known = number - self.lag + 1
        while self._history.count < known and self._history.count in self.finished:
            self._history.add(self.finished[self._history.count])
        if self._history.count >= known:
            return True
        # A trial that does not depend on earlier results need not wait for a slow one.
        independent = self.settings.sampler != "tpe" and self.settings.no_prune
        unfinished = len(self._running) + sum(map(len, self._waiting_for_fit.values()))
        has_room = unfinished < QUEUE_LAGS * self.lag
        return has_room and (independent or number in self.sampler.independent)

    def _ask(self, number: int) -> None:
        config = self.sampler.propose(number, self._history.trials)
        if config is None:
            self._exhausted = True
            return
        key = self.fold_data.space.fit_key(config, self.fold_data.outcomes.is_weighted)
        best = self._history.best.trials
        unprunable = self.settings.no_prune or number in self.sampler.planned or not best
        self._start(PendingTrial(number, config, key, None if unprunable else best[0].fit_key))

    def _start(self, pending: PendingTrial) -> None:
        """Submits a trial, or reuses or waits for the fit of another with the same fit key."""
        same_fit = self._by_fit.get(pending.fit_key)
        if pending.fit_key in self._waiting_for_fit:
            self._waiting_for_fit[pending.fit_key].append(pending)
        elif same_fit is None:
            self._waiting_for_fit[pending.fit_key] = []
            best_scores = pending.best_key and self.fit_cache.scores(pending.best_key)
            self._submit(pending, None, best_scores)
        elif same_fit.state == "pruned":
            repeat = replace(same_fit, number=pending.number, config=pending.config)
            self._finish(replace(repeat, started_at=time.time(), seconds=0.0))
        else:
            self._submit(pending, self.fit_cache.scores(pending.fit_key), None)

    def _submit(self, pending: PendingTrial, scores: object, best_scores: object) -> None:
        timeout = self.budget.trial_timeout(pending.number)
        arguments = pending.config, scores, best_scores, self.render
        self._running[self.workers.submit(timeout, run_trial, *arguments)] = pending

    def _collect_all(self, done: set[Future[TrialOutput]]) -> None:
        for future in sorted(done, key=lambda each: self._running[each].number):
            self._collect(self._running.pop(future), future)

    def _collect(self, pending: PendingTrial, future: Future[TrialOutput]) -> None:
        make = partial(Trial, pending.number, pending.config, pending.fit_key)
        if isinstance(error := future.exception(), TaskFailed):
            self._finish(make("failed", time.time(), 0.0, reason=redact(str(error))))
        elif (output := future.result()).cv_result is None:
            self._finish(make("pruned", output.started_at, output.seconds, partial=output.partial))
        else:
            if output.fit is not None:
                self.fit_cache.put(pending.fit_key, output.fit)
            stats = output.fit.stats if output.fit else self._by_fit[pending.fit_key].stats
            trial = make("complete", output.started_at, output.seconds, output.cv_result, stats)
            self._finish(trial, output.artifacts)

    def _finish(self, trial: Trial, artifacts: Any = None) -> None:
        self._unreported.append((trial, artifacts))
        self._remember(trial)
        for pending in self._waiting_for_fit.pop(trial.fit_key, []):
            self._start(pending)

    def _remember(self, trial: Trial) -> None:
        self.finished[trial.number] = trial
        self.budget.observe(trial)
        # A failure may be the calibrator's or the machine's, so its fit is tried again.
        if trial.state != "failed":
            self._by_fit.setdefault(trial.fit_key, trial)

    def _report(self, on_trial: OnTrial) -> None:
        while self._unreported:
            on_trial(*self._unreported.popleft())


def with_cv_result(trial: Trial, future: Future[TrialOutput] | None) -> Trial:
    try:
        return trial if future is None else replace(trial, cv_result=future.result().cv_result)
    except TaskFailed as error:
        raise StudyError(f"Trial {trial.name} cannot be evaluated again: {error}") from error


def is_fatal(error: BaseException | None) -> bool:
    return not isinstance(error, TaskFailed | None)
