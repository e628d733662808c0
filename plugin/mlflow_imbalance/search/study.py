"""The coordinator: proposes trials in order, hands them to workers, and gathers the results."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, replace

from mlflow_imbalance.components.space import Recipe
from mlflow_imbalance.errors import StudyError
from mlflow_imbalance.report.exhibits import Exhibits
from mlflow_imbalance.search.budget import Budget
from mlflow_imbalance.search.proposals import Proposer
from mlflow_imbalance.search.shelf import Shelf
from mlflow_imbalance.search.trials import Trial, Work, ranked, run_trial
from mlflow_imbalance.search.workbench import Workbench
from mlflow_imbalance.settings import Settings
from mlflow_imbalance.workers import WorkerLost, Workers

# Trials in flight for each worker: enough that one slow trial does not idle the others.
LAG_PER_WORKER = 4
OnTrial = Callable[[Trial, Exhibits | None], None]


@dataclass(frozen=True)
class Asked:
    number: int
    recipe: Recipe
    fit_key: str


class Study:
    """Trial n is proposed knowing exactly the trials up to n - lag, so a study repeats.

    Results are passed to `on_trial` as they arrive, in any order. `earlier` holds the trials of
    a study that is being resumed; the fits of the complete ones must be on the shelf.
    """

    def __init__(
        self,
        bench: Workbench,
        settings: Settings,
        workers: Workers,
        shelf: Shelf,
        budget: Budget,
        on_trial: OnTrial,
        draw: bool = True,
        earlier: Sequence[Trial] = (),
    ) -> None:
        self.bench, self.settings, self.workers, self.shelf = bench, settings, workers, shelf
        self.budget, self.on_trial, self.draw = budget, on_trial, draw
        self.proposer = Proposer(bench, settings.sampler)
        self.lag = 1 if workers.count == 1 else LAG_PER_WORKER * workers.count
        self.finished = {trial.number: trial for trial in earlier}
        self._by_fit = {trial.fit_key: trial for trial in earlier if trial.state != "failed"}
        self._told: list[Trial] = []
        self._running: dict[Future[Work], Asked] = {}
        self._waiting_for_fit: dict[str, list[Asked]] = {}
        self._next = 0
        self._exhausted = False

    def run(self) -> list[Trial]:
        self.workers.share(self.bench)
        while True:
            self._ask_all_possible()
            if not self._running:
                break
            done, _ = wait(self._running, self.budget.seconds_left(), FIRST_COMPLETED)
            if not done:
                break
            for future in sorted(done, key=lambda each: self._running[each].number):
                self._collect(future)
        trials = [self.finished[number] for number in sorted(self.finished)]
        if not ranked(trials):
            raise StudyError(f"Every trial failed. The first, {trials[0].name}: {trials[0].reason}")
        return trials

    def _ask_all_possible(self) -> None:
        while not self._exhausted and self.budget.allows(self._next, self.finished):
            known = self._next - self.lag + 1
            while len(self._told) < known and len(self._told) in self.finished:
                self._told.append(self.finished[len(self._told)])
            if len(self._told) < known:
                return
            number, self._next = self._next, self._next + 1
            if number in self.finished:
                continue
            recipe = self.proposer.propose(number, self._told)
            self._exhausted = recipe is None
            if recipe is not None:
                key = self.bench.space.fit_key(recipe, self.bench.outcomes.is_weighted)
                self._start(Asked(number, recipe, key))

    def _start(self, asked: Asked) -> None:
        twin = self._by_fit.get(asked.fit_key)
        if asked.fit_key in self._waiting_for_fit:
            self._waiting_for_fit[asked.fit_key].append(asked)
        elif twin is None:
            self._waiting_for_fit[asked.fit_key] = []
            self._submit(asked, None, self._rival_scores(asked))
        elif twin.state == "pruned":
            repeat = replace(twin, number=asked.number, recipe=asked.recipe)
            self._finish(replace(repeat, started_at=time.time(), seconds=0.0), None)
        else:
            self._submit(asked, self.shelf.scores(asked.fit_key), None)

    def _rival_scores(self, asked: Asked) -> object:
        best = ranked(self._told)[:1]
        if self.settings.no_prune or asked.number in self.proposer.planned or not best:
            return None
        return self.shelf.scores(best[0].fit_key)

    def _submit(self, asked: Asked, scores: object, rival: object) -> None:
        timeout = self.budget.trial_timeout(asked.number)
        future = self.workers.submit(timeout, run_trial, asked.recipe, scores, rival, self.draw)
        self._running[future] = asked

    def _collect(self, future: Future[Work]) -> None:
        asked = self._running.pop(future)
        names = asked.number, asked.recipe, asked.fit_key
        if (error := future.exception()) is not None:
            reason = (
                str(error) if isinstance(error, WorkerLost) else f"{type(error).__name__}: {error}"
            )
            self._finish(Trial(*names, "failed", time.time(), 0.0, reason=reason), None)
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
        self.finished[trial.number] = trial
        self.budget.observe(trial)
        # A failure may be the calibrator's or the machine's, so its fit is tried again.
        if trial.state != "failed":
            self._by_fit.setdefault(trial.fit_key, trial)
        for asked in self._waiting_for_fit.pop(trial.fit_key, []):
            self._start(asked)
        self.on_trial(trial, exhibits)
