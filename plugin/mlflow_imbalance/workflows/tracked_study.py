"""Runs a study with tracking: opens its run, logs its trials and results, and registers it."""

from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from mlflow_imbalance.data.features import Source
from mlflow_imbalance.data.target import read_target
from mlflow_imbalance.errors import InputError, StoreError, StudyError
from mlflow_imbalance.evaluation.logged_metrics import prefixed
from mlflow_imbalance.evaluation.subgroups import subgroup_metrics
from mlflow_imbalance.interrupts import uninterrupted
from mlflow_imbalance.production.alias_history import DEFAULT_ALIAS
from mlflow_imbalance.production.eval_set import EvalSet, take_rows
from mlflow_imbalance.report.artifacts import Artifacts
from mlflow_imbalance.report.charts import shared_axes
from mlflow_imbalance.report.context import ModelContext, StudyContext
from mlflow_imbalance.report.findings import description_lines
from mlflow_imbalance.report.pages import report_page
from mlflow_imbalance.report.study_context import study_context
from mlflow_imbalance.report.summary import subgroup_breakdowns
from mlflow_imbalance.report.text import shortened
from mlflow_imbalance.search.final_model import StudyResult, finish_study
from mlflow_imbalance.search.problem import Problem, ResumeState
from mlflow_imbalance.search.study import EveryTrialFailed, Study
from mlflow_imbalance.search.trials import Trial
from mlflow_imbalance.settings import Settings
from mlflow_imbalance.tracking.leaderboard import colour_runs, save_leaderboard
from mlflow_imbalance.tracking.model_loading import StoredModel
from mlflow_imbalance.tracking.registry import Registry, check_names
from mlflow_imbalance.tracking.resume import StoredStudy, restore_trial
from mlflow_imbalance.tracking.retries import STORE_ERRORS, Retrier, failing_fast, store_error
from mlflow_imbalance.tracking.scoring_process import scoring_process
from mlflow_imbalance.tracking.store import ROLE_TAG, Run, RunContext, Store
from mlflow_imbalance.tracking.study_log import StudyLog, replacing_final_results
from mlflow_imbalance.tracking.ui import (
    REPORT_FILE,
    server_address,
    set_run_description,
    study_links,
)
from mlflow_imbalance.workflows.promote import Promotion, PromotionRequest, champion_labels
from mlflow_imbalance.workflows.results import PromotionResult
from mlflow_imbalance.workflows.tune import StudyCallback, TuneResult

MAX_VIEW_NAME_LENGTH = 60

# Each queued trial holds its charts in memory. Beyond this many, the study waits for the store.
MAX_QUEUED = 500


@dataclass(frozen=True)
class Published:
    """Holds the ids and model URIs of a logged study, and links to its leaderboard and report."""

    run_id: str
    experiment_id: str
    model_uri: str
    tested_model_uri: str
    view_hint: str
    links: dict[str, str]


def publish(log: StudyLog, result: StudyResult, uris: tuple[str, str]) -> Published:
    """Logs the study's report and subgroup metrics, and sets up its pages in the UI."""
    run = log.run
    model, study = study_context(result, log.fold_data)
    breakdowns = subgroup_breakdowns(result)
    run.log_files({REPORT_FILE: report_page(model, breakdowns, study)})
    run.log(metrics=prefixed(model.prefix, subgroup_metrics(breakdowns)))
    set_up_ui(log, model, study)
    return Published(run.id, run.experiment_id, *uris, view_hint(run), study_links(run))


def set_up_ui(log: StudyLog, model: ModelContext, study: StudyContext) -> None:
    """Saves the leaderboard, colours the best trials, and describes the study's run."""
    run, best_first = log.run, [each.number for each in study.leaderboard]
    costs = shared_axes(model.tuning.outcomes, model.policy, model.labels).cost_range
    name = f"{shortened(study.subject, MAX_VIEW_NAME_LENGTH)} · {run.id[:8]}"
    save_leaderboard(run, name, model.policy, costs)
    colour_runs(run.store, [log.run_ids[n] for n in best_first if n in log.run_ids])
    set_run_description(run, description_lines(model, study))


def view_hint(run: Run) -> str:
    """Returns the leaderboard's link, with the command that starts the UI if there is no server."""
    link, store = study_links(run)["leaderboard"], run.store
    if server_address(store.uri) is not None:
        return link
    return f"{link}\n       Start the UI first: {store.command('ui')}"


class TrialLogQueue:
    """Holds finished trials until they are logged, so that a study runs on if the store is down."""

    def __init__(self, log: StudyLog, callback: StudyCallback) -> None:
        self.log, self.callback = log, callback
        self.retrier = Retrier(callback.on_message)
        self._pending: deque[tuple[Trial, Artifacts | None]] = deque()
        self._needs_cleanup = False

    def restore_trials(self) -> list[Trial]:
        """Reads back the study's logged trials, after deleting any that were only partly logged."""
        log, retrier = self.log, self.retrier
        children = retrier.call(partial(log.clean_up, include_ended=True))
        return [
            restore_trial(log.run.store, children[number], log.fold_data, log.fit_cache, retrier)
            for number in sorted(children)
        ]

    def put(self, trial: Trial, artifacts: Artifacts | None) -> None:
        self._pending.append((trial, artifacts))

    def flush_ready(self) -> None:
        """Logs as many trials as the store takes now, waiting for it only if the queue is full."""
        while self._pending and (self.retrier.is_due or len(self._pending) > MAX_QUEUED):
            self.retrier.attempt(self._send_oldest)

    def flush(self) -> None:
        """Logs every queued trial, waiting for the store if need be."""
        while self._pending:
            self.retrier.attempt(self._send_oldest)

    def _send_oldest(self) -> None:
        if self._needs_cleanup:
            self.log.clean_up()
        self._needs_cleanup = True
        trial, artifacts = self._pending[0]
        if trial.number not in self.log.run_ids:
            self.log.log_trial(trial, artifacts)
        self._needs_cleanup = False
        self._pending.popleft()
        self.callback.on_trial(trial)

    def abort(self, status: str, error: BaseException) -> None:
        """Logs what it can without waiting, ends the run, and notes on `error` what was lost."""
        with failing_fast(exiting=True):
            try:
                while self._pending and not isinstance(error, StoreError):
                    self._send_oldest()
            except STORE_ERRORS as failure:
                error.add_note(str(store_error(failure)))
            if self._pending:
                error.add_note(f"Trials that were not logged and will rerun: {len(self._pending)}.")
            try:
                self.log.run.fail(status, error)
                self.log.clean_up()
            except STORE_ERRORS:
                error.add_note("Some of the study's runs show as RUNNING until it is resumed.")

    def resume_hint(self) -> str:
        run = self.log.run
        if self.log.problem.settings.data is None:
            return f"To resume the study, fit again with resume={run.id!r}."
        return f"To resume the study:\n  {run.store.command(f'tune --resume {run.id}')}"


def resumed_settings(given: Mapping[str, Any]) -> Settings:
    """Returns a stored study's options, overridden by those that are given now."""
    retrier = Retrier(StudyCallback().on_message, startup=True)
    return retrier.call(lambda: StoredStudy.find(Store(), str(given["resume"]))).settings(given)


def apply_stored_state(settings: Settings, source: Source) -> tuple[Settings, ResumeState | None]:
    """Returns the settings with the stored positive class, and a resumed study's first decisions.

    The positive class is the resumed study's, or else the champion's.
    """

    def look_up() -> tuple[Any, ResumeState | None]:
        if settings.resume is None:
            return champion_pos_label(Store(), settings, source), None
        stored = StoredStudy.find(Store(), settings.resume)
        return stored.record and stored.record["settings"]["positive"], stored.resume_state()

    positive, earlier = Retrier(StudyCallback().on_message, startup=True).call(look_up)
    if settings.positive is None:
        return settings.model_copy(update={"positive": positive}), earlier
    return settings, earlier


def run_tracked(
    problem: Problem, study: Study, launched: str | None, callback: StudyCallback
) -> TuneResult:
    """Runs or resumes the study in its MLflow run, and ends the run whatever happens."""
    retrier = Retrier(callback.on_message, startup=True)
    store, stored = retrier.call(partial(open_store, problem))
    queue = None
    try:
        with uninterrupted():
            run = retrier.call(partial(open_run, store, problem, stored, launched))
            log = StudyLog(run, problem, study.fold_data, study.fit_cache)
            queue = TrialLogQueue(log, callback)
            queue.retrier.call(partial(log.begin, is_new=not (stored and stored.record)))
        earlier = study.resume(queue.restore_trials()) if stored else []
        callback.on_start(run.id, earlier)
        return run_to_completion(study, queue)
    except BaseException as error:
        if queue is not None:
            abort_study(study, queue, error)
        raise


def open_store(problem: Problem) -> tuple[Store, StoredStudy | None]:
    """Opens the store and finds any study to resume, running every check before a write."""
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
    """Starts the study's run, or reopens that of a stored study."""
    if stored is None:
        tags = {ROLE_TAG: "study"}
        return store.start_run(problem.settings.experiment, problem.name, tags, launched)
    if launched not in (None, stored.run.id):
        store.client.set_tag(launched, "imbalance.resumed", stored.run.id)
    stored.run.reopen()
    return stored.run


def run_to_completion(study: Study, queue: TrialLogQueue) -> TuneResult:
    """Runs the trials, logs the final model, registers it if asked, and ends the run."""
    log, call = queue.log, queue.retrier.call
    trials = study.run(queue.put, queue.flush_ready)
    queue.flush()
    scorings = call(partial(log.count_test_scorings, len(trials)))
    result = finish_study(with_reuse_warning(log.problem, scorings), study, trials)
    published = call(partial(log_final_results, log, result))
    promotion = None
    if log.problem.settings.register_as is not None:
        promotion = register_study(log.run, result, published.model_uri)
    call(log.run.end)
    return TuneResult(result, published, promotion)


def with_reuse_warning(problem: Problem, scorings: int) -> Problem:
    """Adds a warning to the problem if its held-out rows have been scored more than once."""
    if scorings == 1 or (problem.test is None and problem.threshold_set is None):
        return problem
    warning = (
        f"The study was extended, so its held-out rows have now been scored {scorings} times. "
        "If you extended it because of the earlier results, these are slightly optimistic."
    )
    return replace(problem, warnings=[*problem.warnings, warning])


def log_final_results(log: StudyLog, result: StudyResult) -> Published:
    with replacing_final_results(log.run):
        log.log_baseline()
        if result.selection.blend is not None:
            log.log_blend(result.selection.blend)
        return publish(log, result, log.log_final_model(result.final))


def abort_study(study: Study, queue: TrialLogQueue, error: BaseException) -> None:
    """Stops the workers, saves the finished trials, and notes on `error` how to resume."""
    # If the fit cache's disk is full, running trials are lost, and `error` already says why.
    with suppress(StudyError):
        study.stop(queue.put)
    queue.abort("FAILED" if isinstance(error, Exception) else "KILLED", error)
    if not isinstance(error, EveryTrialFailed | InputError):
        error.add_note(queue.resume_hint())


def champion_pos_label(store: Store, settings: Settings, source: Source) -> Any:
    """Returns the champion's positive class if the study would choose another, or else None."""
    name, target = settings.register_as or "", settings.target
    check_names(name, DEFAULT_ALIAS)
    registry = Registry(store, name)
    version = registry.aliases().get(DEFAULT_ALIAS)
    if version is None or settings.positive is not None or target not in source.frame:
        return None
    # The promotion gate reports a champion that cannot be opened or has other classes.
    with suppress(InputError):
        labels = champion_labels(registry, version, StoredModel(registry.uri(version)))
        read = partial(read_target, str(target), source.frame[target])
        if labels and len(labels) == 2 and read(labels[1]) != read(None):
            return labels[1]
    return None


def check_registration(store: Store, problem: Problem) -> None:
    """Raises InputError, before any trial, if the study's model could not go through the gate."""
    name = problem.settings.register_as or ""
    check_names(name, DEFAULT_ALIAS)
    if problem.test is None:
        raise InputError(
            "--register evaluates the model on the test set, and --test-size 0 leaves none. "
            "Raise --test-size, or run `promote --data` with new rows afterwards."
        )
    Registry(store, name).aliases()  # A store without a registry fails now, not after the study.


def register_study(study: Run, result: StudyResult, model_uri: str) -> PromotionResult:
    """Registers the final model, and promotes it if it passes the gate on the study's test set."""
    problem, test = result.problem, result.problem.test
    assert test is not None
    source = take_rows(test.source, test.rows)
    sampling = problem.settings.seed, problem.test_source_size, problem.digest
    eval_set = EvalSet(source, test.outcomes, problem.roles, problem.policy, *sampling)
    with scoring_process() as process:
        request = PromotionRequest(problem.settings.register_as or "")
        context, model = RunContext(study.store, study.experiment_name()), StoredModel(model_uri)
        return Promotion(context, model, request, process).run_on_eval_set(eval_set)
