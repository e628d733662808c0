"""One sitting of a tracked study: opens or reopens its run, and gets every trial into the store."""

from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from mlflow_imbalance.data.features import Source
from mlflow_imbalance.errors import InputError, StoreError, StudyError
from mlflow_imbalance.evaluation.scoring import baseline_metrics
from mlflow_imbalance.interrupts import uninterrupted
from mlflow_imbalance.report.artifacts import Artifacts
from mlflow_imbalance.search.final_model import StudyResult, finish_study
from mlflow_imbalance.search.problem import Problem, ResumeState
from mlflow_imbalance.search.study import EveryTrialFailed, Study
from mlflow_imbalance.search.trials import Trial
from mlflow_imbalance.settings import Settings
from mlflow_imbalance.tracking.resume import StoredStudy, restore_trial
from mlflow_imbalance.tracking.retries import (
    FIRST_TIMEOUT,
    STORE_ERRORS,
    Retrier,
    failing_fast,
    store_error,
)
from mlflow_imbalance.tracking.store import ROLE_TAG, Run, Store
from mlflow_imbalance.tracking.study_log import StudyLog, replacing_final_results
from mlflow_imbalance.workflows.publish import Published, publish
from mlflow_imbalance.workflows.registration import (
    champion_positive,
    check_registration,
    register_study,
)
from mlflow_imbalance.workflows.tune import StudyCallback, TuneResult

# Each holds its figures in memory. Beyond this many, the study waits for the store.
MOST_UNSENT = 500


class TrialLogQueue:
    """While the store is away, trials go on and wait here."""

    def __init__(self, log: StudyLog, callback: StudyCallback) -> None:
        self.log, self.callback = log, callback
        self.retrier = Retrier(callback.on_message)
        self._unsent: deque[tuple[Trial, Artifacts | None]] = deque()
        self._needs_cleanup = False

    def earlier_trials(self) -> list[Trial]:
        log = self.log
        children = self.retrier.call(partial(log.clean_up, everything=True))
        return [
            restore_trial(
                log.run.store, children[number], log.fold_data, log.fit_cache, self.retrier
            )
            for number in sorted(children)
        ]

    def keep(self, trial: Trial, artifacts: Artifacts | None) -> None:
        self._unsent.append((trial, artifacts))

    def send(self) -> None:
        """As much as the store will take now."""
        while self._unsent and (self.retrier.is_due or len(self._unsent) > MOST_UNSENT):
            self.retrier.attempt(self._send_oldest)

    def send_all(self) -> None:
        while self._unsent:
            self.retrier.attempt(self._send_oldest)

    def _send_oldest(self) -> None:
        if self._needs_cleanup:
            self.log.clean_up()
        self._needs_cleanup = True
        trial, artifacts = self._unsent[0]
        if trial.number not in self.log.run_ids:
            self.log.log_trial(trial, artifacts)
        self._needs_cleanup = False
        self._unsent.popleft()
        self.callback.on_trial(trial)

    def abandon(self, status: str, error: BaseException) -> None:
        """Saves what it can without waiting for the store, and notes on `error` what it cannot."""
        with failing_fast(exiting=True):
            try:
                while self._unsent and not isinstance(error, StoreError):
                    self._send_oldest()
            except STORE_ERRORS as failure:
                error.add_note(str(store_error(failure)))
            if self._unsent:
                error.add_note(f"Trials not logged, and so to be repeated: {len(self._unsent)}.")
            try:
                self.log.run.fail(status, error)
                self.log.clean_up()
            except STORE_ERRORS:
                error.add_note("Some of the study's runs show as RUNNING until it is resumed.")

    def how_to_resume(self) -> str:
        run = self.log.run
        if self.log.problem.settings.data is None:
            return f"To go on with the study, fit again with resume={run.id!r}."
        return f"To go on with the study:\n  {run.store.command(f'tune --resume {run.id}')}"


def resumed_settings(given: Mapping[str, Any]) -> Settings:
    """A stored study's options, under those that are given now."""
    retrier = Retrier(StudyCallback().on_message, FIRST_TIMEOUT)
    return retrier.call(lambda: StoredStudy.find(Store(), str(given["resume"]))).settings(given)


def stored_context(settings: Settings, source: Source) -> tuple[Settings, ResumeState | None]:
    """The settings with what the store adds to them, and what a resumed study began with."""

    def look_up() -> tuple[Any, ResumeState | None]:
        if settings.resume is None:
            return champion_positive(Store(), settings, source), None
        stored = StoredStudy.find(Store(), settings.resume)
        return stored.record and stored.record["settings"]["positive"], stored.resume_state()

    positive, earlier = Retrier(StudyCallback().on_message, FIRST_TIMEOUT).call(look_up)
    if settings.positive is None:
        return settings.model_copy(update={"positive": positive}), earlier
    return settings, earlier


def run_tracked(
    problem: Problem, study: Study, launched: str | None, callback: StudyCallback
) -> TuneResult:
    retrier = Retrier(callback.on_message, FIRST_TIMEOUT)
    store, stored = retrier.call(partial(open_store, problem))
    queue = None
    try:
        with uninterrupted():
            run = retrier.call(partial(open_run, store, problem, stored, launched))
            queue = TrialLogQueue(
                StudyLog(run, problem, study.fold_data, study.fit_cache), callback
            )
            queue.retrier.call(partial(queue.log.begin, is_new=not (stored and stored.record)))
        earlier = study.resume(queue.earlier_trials()) if stored else []
        callback.on_start(run.id, earlier)
        return finish(study, queue)
    except BaseException as error:
        if queue is not None:
            abandon(study, queue, error)
        raise


def open_store(problem: Problem) -> tuple[Store, StoredStudy | None]:
    """Refuses, before anything is written, what the store makes impossible."""
    store, settings = Store(), problem.settings
    if settings.register_as is not None:
        check_registration(store, problem)
    if settings.resume is None:
        return store, None
    stored = StoredStudy.find(store, settings.resume)
    stored.check(problem)
    return store, stored


def open_run(
    store: Store, problem: Problem, stored: StoredStudy | None, launched: str | None
) -> Run:
    if stored is None:
        tags = {ROLE_TAG: "study"}
        return store.start_run(problem.settings.experiment, problem.name, tags, launched)
    if launched not in (None, stored.run.id):
        store.client.set_tag(launched, "imbalance.resumed", stored.run.id)
    stored.run.reopen()
    return stored.run


def finish(study: Study, queue: TrialLogQueue) -> TuneResult:
    log, call = queue.log, queue.retrier.call
    trials = study.run(queue.keep, queue.send)
    queue.send_all()
    scorings = call(partial(log.count_scoring, len(trials)))
    result = finish_study(with_scorings(log.problem, scorings), study, trials)
    published = call(partial(log_final_results, log, result))
    promotion = None
    if log.problem.settings.register_as is not None:
        promotion = register_study(log.run.store, result, published.model_uri)
    call(log.run.end)
    return TuneResult(result, published, promotion)


def with_scorings(problem: Problem, scorings: int) -> Problem:
    if scorings == 1 or (problem.test is None and problem.threshold_set is None):
        return problem
    warning = (
        f"The study was extended, so its held-out rows have now been scored {scorings} times. "
        "If the earlier figures led you to go on, these are a little optimistic."
    )
    return replace(problem, warnings=[*problem.warnings, warning])


def log_final_results(log: StudyLog, result: StudyResult) -> Published:
    fold_data = log.fold_data
    with replacing_final_results(log.run):
        log.log_baseline(
            baseline_metrics(fold_data.outcomes, fold_data.evaluated, fold_data.policy)
        )
        if result.selection.blend is not None:
            log.log_blend(result.selection.blend)
        return publish(log, result, log.log_final_model(result.final))


def abandon(study: Study, queue: TrialLogQueue, error: BaseException) -> None:
    # With the shelf's disk full, results in flight are lost; `error` already tells why.
    with suppress(StudyError):
        study.stop(queue.keep)
    queue.abandon("FAILED" if isinstance(error, Exception) else "KILLED", error)
    if not isinstance(error, EveryTrialFailed | InputError):
        error.add_note(queue.how_to_resume())
