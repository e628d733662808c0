"""The coordinator: proposes trials in order, hands them to workers, and gathers the results."""

import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace

from mlflow_imbalance.components.space import Recipe
from mlflow_imbalance.errors import StudyError
from mlflow_imbalance.redaction import redact
from mlflow_imbalance.report.exhibits import Exhibits
from mlflow_imbalance.search.budget import Budget
from mlflow_imbalance.search.proposals import Proposer
from mlflow_imbalance.search.shelf import Shelf
from mlflow_imbalance.search.trials import Leaders, Trial, Work, run_trial
from mlflow_imbalance.search.workbench import Workbench
from mlflow_imbalance.settings import Settings
from mlflow_imbalance.workers import TaskFailed, Workers

# Trials in flight for each worker: enough that one slow trial does not idle the others.
LAG_PER_WORKER = 4
# A lone worker waits for no other, and only needs its next trial at hand.
LAG_OF_ONE_WORKER = 2
BLIND_LAGS = 3
LONGEST_WAIT = 1.0
# TPE sees the best and the latest trials, so that a proposal costs the same in a long study.
BEST_SEEN, LATEST_SEEN = 20, 30
OnTrial = Callable[[Trial, Exhibits | None], None]


class EveryTrialFailed(StudyError):
    """Going on would not help."""


@dataclass(frozen=True)
class Asked:
    """`rival` is the key of the fit that this one may be pruned against."""

    number: int
    recipe: Recipe
    fit_key: str
    rival: str | None


class Told:
    """What a proposal may know: of the first `count` trials, the best and the latest."""

    def __init__(self) -> None:
        self.count = 0
        self.best = Leaders(BEST_SEEN)
        self._latest: deque[Trial] = deque(maxlen=LATEST_SEEN)

    def add(self, trial: Trial) -> None:
        self.count += 1
        self.best.add(trial)
        self._latest.append(trial)

    @property
    def trials(self) -> list[Trial]:
        by_number = {trial.number: trial for trial in (*self.best.trials, *self._latest)}
        return [by_number[number] for number in sorted(by_number)]


class Study:
    """Trial n is proposed knowing exactly the trials up to n - lag, so a study repeats.

    Results are passed to `on_trial` as they arrive, in any order.
    """

    def __init__(
        self,
        bench: Workbench,
        settings: Settings,
        workers: Workers,
        shelf: Shelf,
        budget: Budget,
        draw: bool = True,
    ) -> None:
        self.bench, self.settings, self.workers, self.shelf = bench, settings, workers, shelf
        self.budget, self.draw = budget, draw
        self.proposer = Proposer(bench, settings.sampler)
        self.lag = LAG_OF_ONE_WORKER if workers.count == 1 else LAG_PER_WORKER * workers.count
        self.finished: dict[int, Trial] = {}
        self._by_fit: dict[str, Trial] = {}
        self._told = Told()
        self._running: dict[Future[Work], Asked] = {}
        self._waiting_for_fit: dict[str, list[Asked]] = {}
        self._unreported: deque[tuple[Trial, Exhibits | None]] = deque()
        self._next = 0
        self._exhausted = False
        workers.share(bench)

    def take_over(self, earlier: Sequence[Trial]) -> list[Trial]:
        """Goes on from another sitting's trials, which are assessed anew from the shelf."""
        for start in range(0, len(earlier), self.lag):
            batch = earlier[start : start + self.lag]
            futures = {t.number: self._reassess(t) for t in batch if t.state == "complete"}
            while waiting := [future for future in futures.values() if not future.done()]:
                self.workers.wait(waiting, LONGEST_WAIT)
            for trial in batch:
                self._remember(reassessed(trial, futures.get(trial.number)))
        return list(self.finished.values())

    def _reassess(self, trial: Trial) -> Future[Work]:
        scores = self.shelf.scores(trial.fit_key)
        return self.workers.submit(math.inf, run_trial, trial.recipe, scores, None, False)

    def run(self, on_trial: OnTrial, on_wake: Callable[[], None] = lambda: None) -> list[Trial]:
        """`on_wake` is called about once a second at least, while workers are busy."""
        self.fill_queue()
        while self._running and (left := self.budget.seconds_left()) != 0:
            seconds = min(left or LONGEST_WAIT, LONGEST_WAIT)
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
        known = number - self.lag + 1
        while self._told.count < known and self._told.count in self.finished:
            self._told.add(self.finished[self._told.count])
        if self._told.count >= known:
            return True
        # A trial that owes nothing to earlier results need not wait for a slow one.
        blind = self.settings.sampler != "tpe" and self.settings.no_prune
        unfinished = len(self._running) + sum(map(len, self._waiting_for_fit.values()))
        return (blind or number in self.proposer.planned) and unfinished < BLIND_LAGS * self.lag

    def _ask(self, number: int) -> None:
        recipe = self.proposer.propose(number, self._told.trials)
        if recipe is None:
            self._exhausted = True
            return
        key = self.bench.space.fit_key(recipe, self.bench.outcomes.is_weighted)
        best = self._told.best.trials
        safe = self.settings.no_prune or number in self.proposer.planned or not best
        self._start(Asked(number, recipe, key, None if safe else best[0].fit_key))

    def _start(self, asked: Asked) -> None:
        twin = self._by_fit.get(asked.fit_key)
        if asked.fit_key in self._waiting_for_fit:
            self._waiting_for_fit[asked.fit_key].append(asked)
        elif twin is None:
            self._waiting_for_fit[asked.fit_key] = []
            self._submit(asked, None, asked.rival and self.shelf.scores(asked.rival))
        elif twin.state == "pruned":
            repeat = replace(twin, number=asked.number, recipe=asked.recipe)
            self._finish(replace(repeat, started_at=time.time(), seconds=0.0), None)
        else:
            self._submit(asked, self.shelf.scores(asked.fit_key), None)

    def _submit(self, asked: Asked, scores: object, rival: object) -> None:
        timeout = self.budget.trial_timeout(asked.number)
        future = self.workers.submit(timeout, run_trial, asked.recipe, scores, rival, self.draw)
        self._running[future] = asked

    def _collect_all(self, done: set[Future[Work]]) -> None:
        for future in sorted(done, key=lambda each: self._running[each].number):
            self._collect(self._running.pop(future), future)

    def _collect(self, asked: Asked, future: Future[Work]) -> None:
        names = asked.number, asked.recipe, asked.fit_key
        if isinstance(error := future.exception(), TaskFailed):
            self._finish(Trial(*names, "failed", time.time(), 0.0, reason=redact(str(error))), None)
        elif (work := future.result()).assessment is None:
            self._finish(
                Trial(*names, "pruned", work.started_at, work.seconds, partial=work.partial), None
            )
        else:
            if work.fit is not None:
                self.shelf.put(asked.fit_key, work.fit)
            facts = work.fit.facts if work.fit else self._by_fit[asked.fit_key].facts
            trial = Trial(*names, "complete", work.started_at, work.seconds, work.assessment, facts)
            self._finish(trial, work.exhibits)

    def _finish(self, trial: Trial, exhibits: Exhibits | None) -> None:
        self._unreported.append((trial, exhibits))
        self._remember(trial)
        for asked in self._waiting_for_fit.pop(trial.fit_key, []):
            self._start(asked)

    def _remember(self, trial: Trial) -> None:
        self.finished[trial.number] = trial
        self.budget.observe(trial)
        # A failure may be the calibrator's or the machine's, so its fit is tried again.
        if trial.state != "failed":
            self._by_fit.setdefault(trial.fit_key, trial)

    def _report(self, on_trial: OnTrial) -> None:
        while self._unreported:
            on_trial(*self._unreported.popleft())


def reassessed(trial: Trial, future: Future[Work] | None) -> Trial:
    try:
        return trial if future is None else replace(trial, assessment=future.result().assessment)
    except TaskFailed as error:
        raise StudyError(f"The finished trial {trial.name} cannot be assessed: {error}") from error


def is_fatal(error: BaseException | None) -> bool:
    return not isinstance(error, TaskFailed | None)
