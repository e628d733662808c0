"""A study that is logged: opens its run, sends its trials, and publishes the chosen model."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from mlflow_imbalance.data.features import Source
from mlflow_imbalance.errors import InputError, StudyError
from mlflow_imbalance.evaluation.baseline import baseline_scorecard
from mlflow_imbalance.interrupts import uninterrupted
from mlflow_imbalance.search.problem import Continuation, Problem
from mlflow_imbalance.search.result import StudyResult, conclude
from mlflow_imbalance.search.study import EveryTrialFailed, Study
from mlflow_imbalance.settings import Settings
from mlflow_imbalance.tracking.outages import PATIENCE_AT_FIRST, Patience
from mlflow_imbalance.tracking.resumption import StoredStudy
from mlflow_imbalance.tracking.store import Run, Store
from mlflow_imbalance.tracking.study_log import StudyLog
from mlflow_imbalance.tracking.tags import ROLE_TAG
from mlflow_imbalance.tracking.tidying import replacing_ending
from mlflow_imbalance.workflows.publish import Published, publish
from mlflow_imbalance.workflows.registration import (
    champion_positive,
    check_registration,
    register_study,
)
from mlflow_imbalance.workflows.sitting import Sitting
from mlflow_imbalance.workflows.tuned import Tuned
from mlflow_imbalance.workflows.watcher import Watcher


def resumed_settings(given: Mapping[str, Any]) -> Settings:
    """A stored study's options, under those that are given now."""
    patience = Patience(Watcher().note, PATIENCE_AT_FIRST)
    return patience.insist(lambda: StoredStudy.find(Store(), str(given["resume"]))).settings(given)


def stored_context(settings: Settings, source: Source) -> tuple[Settings, Continuation | None]:
    """The settings with what the store adds to them, and what a resumed study began with."""

    def look_up() -> tuple[Any, Continuation | None]:
        if settings.resume is None:
            return champion_positive(Store(), settings, source), None
        stored = StoredStudy.find(Store(), settings.resume)
        return stored.record and stored.record["settings"]["positive"], stored.continuation()

    positive, earlier = Patience(Watcher().note, PATIENCE_AT_FIRST).insist(look_up)
    if settings.positive is None:
        return settings.model_copy(update={"positive": positive}), earlier
    return settings, earlier


def run_tracked(problem: Problem, study: Study, launched: str | None, watcher: Watcher) -> Tuned:
    patience = Patience(watcher.note, PATIENCE_AT_FIRST)
    store, stored = patience.insist(partial(open_store, problem))
    sitting = None
    try:
        with uninterrupted():
            run = patience.insist(partial(open_run, store, problem, stored, launched))
            sitting = Sitting(StudyLog(run, problem, study.bench, study.shelf), watcher)
            sitting.patience.insist(
                partial(sitting.log.begin, is_new=not (stored and stored.record))
            )
        earlier = study.take_over(sitting.earlier_trials()) if stored else []
        watcher.began(run.id, earlier)
        return finish(study, sitting)
    except BaseException as error:
        if sitting is not None:
            abandon(study, sitting, error)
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


def finish(study: Study, sitting: Sitting) -> Tuned:
    log, insist = sitting.log, sitting.patience.insist
    trials = study.run(sitting.keep, sitting.send)
    sitting.send_all()
    scorings = insist(partial(log.count_scoring, len(trials)))
    result = conclude(with_scorings(log.problem, scorings), study, trials)
    published = insist(partial(log_ending, log, result))
    promotion = None
    if log.problem.settings.register_as is not None:
        promotion = register_study(log.run.store, result, published.model_uri)
    insist(log.run.end)
    return Tuned(result, published, promotion)


def with_scorings(problem: Problem, scorings: int) -> Problem:
    if scorings == 1 or (problem.test is None and problem.limit is None):
        return problem
    warning = (
        f"The study was extended, so its held-out rows have now been scored {scorings} times. "
        "If the earlier figures led you to go on, these are a little optimistic."
    )
    return replace(problem, warnings=[*problem.warnings, warning])


def log_ending(log: StudyLog, result: StudyResult) -> Published:
    bench = log.bench
    with replacing_ending(log.run):
        log.log_baseline(baseline_scorecard(bench.outcomes, bench.judged, bench.policy))
        if result.selection.blend is not None:
            log.log_blend(result.selection.blend)
        return publish(log, result, log.log_verdict(result.verdict))


def abandon(study: Study, sitting: Sitting, error: BaseException) -> None:
    # With the shelf's disk full, results in flight are lost; `error` already tells why.
    with suppress(StudyError):
        study.stop(sitting.keep)
    sitting.abandon("FAILED" if isinstance(error, Exception) else "KILLED", error)
    if not isinstance(error, EveryTrialFailed | InputError):
        error.add_note(sitting.how_to_resume())
