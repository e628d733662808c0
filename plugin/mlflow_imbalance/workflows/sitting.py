"""One sitting of a tracked study: opens or reopens its run, and gets every trial into the store."""

from collections import deque
from functools import partial

from mlflow_imbalance.errors import StoreError
from mlflow_imbalance.report.exhibits import Exhibits
from mlflow_imbalance.search.trials import Trial
from mlflow_imbalance.tracking.outages import STORE_ERRORS, Patience, failing_fast, store_error
from mlflow_imbalance.tracking.resumption import shelve_trial
from mlflow_imbalance.tracking.study_log import StudyLog
from mlflow_imbalance.workflows.watcher import Watcher

# Each holds its figures in memory. Beyond this many, the study waits for the store.
MOST_UNSENT = 500


class Sitting:
    """While the store is away, trials go on and wait here."""

    def __init__(self, log: StudyLog, watcher: Watcher) -> None:
        self.log, self.watcher = log, watcher
        self.patience = Patience(watcher.note)
        self._unsent: deque[tuple[Trial, Exhibits | None]] = deque()
        self._untidy = False

    def earlier_trials(self) -> list[Trial]:
        log = self.log
        children = self.patience.insist(partial(log.tidy, everything=True))
        return [
            shelve_trial(log.run.store, children[number], log.bench, log.shelf, self.patience)
            for number in sorted(children)
        ]

    def keep(self, trial: Trial, exhibits: Exhibits | None) -> None:
        self._unsent.append((trial, exhibits))

    def send(self) -> None:
        """As much as the store will take now."""
        while self._unsent and (self.patience.is_due or len(self._unsent) > MOST_UNSENT):
            self.patience.attempt(self._send_oldest)

    def send_all(self) -> None:
        while self._unsent:
            self.patience.attempt(self._send_oldest)

    def _send_oldest(self) -> None:
        if self._untidy:
            self.log.tidy()
        self._untidy = True
        trial, exhibits = self._unsent[0]
        if trial.number not in self.log.run_ids:
            self.log.log_trial(trial, exhibits)
        self._untidy = False
        self._unsent.popleft()
        self.watcher.finished(trial)

    def abandon(self, status: str, error: BaseException) -> None:
        """Saves what it can without waiting for the store, and notes on `error` what it cannot."""
        with failing_fast(last_words=True):
            try:
                while self._unsent and not isinstance(error, StoreError):
                    self._send_oldest()
            except STORE_ERRORS as failure:
                error.add_note(str(store_error(failure)))
            if self._unsent:
                error.add_note(f"Trials not logged, and so to be repeated: {len(self._unsent)}.")
            try:
                self.log.run.fail(status, error)
                self.log.tidy()
            except STORE_ERRORS:
                error.add_note("Some of the study's runs show as RUNNING until it is resumed.")

    def how_to_resume(self) -> str:
        run = self.log.run
        if self.log.problem.settings.data is None:
            return f"To go on with the study, fit again with resume={run.id!r}."
        return f"To go on with the study:\n  {run.store.command(f'tune --resume {run.id}')}"
