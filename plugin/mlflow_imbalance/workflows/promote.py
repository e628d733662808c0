"""Sends a model through the gate, moves the alias if it passes, and records the attempt."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal

from mlflow_imbalance.errors import InputError
from mlflow_imbalance.evaluation.scorecard import prefixed
from mlflow_imbalance.production.exam import Exam, ask, sit
from mlflow_imbalance.production.gate import CHALLENGER, CHAMPION, Bar, Ruling, rule_on
from mlflow_imbalance.production.moves import DEFAULT_ALIAS, REFUSED_ALIAS, Action
from mlflow_imbalance.production.options import ExamOptions
from mlflow_imbalance.redaction import redact
from mlflow_imbalance.tracking.commands import Venue
from mlflow_imbalance.tracking.descriptions import DESCRIPTION_TAG, markdown_text
from mlflow_imbalance.tracking.opening import StoredModel
from mlflow_imbalance.tracking.registry import DESCRIPTION_MARK, Registry, check_names
from mlflow_imbalance.tracking.serving_check import serving_fault
from mlflow_imbalance.tracking.store import REASON_TAG, Run
from mlflow_imbalance.tracking.tags import limits_tag
from mlflow_imbalance.workflows.later_tables import exam_for
from mlflow_imbalance.workflows.outcome import record_files, warning_lines

MOVED_MEANWHILE = "The alias moved while the gate ran. Run it again, against the new champion."
Ending = Literal["passed", "forced", "refused", "unchanged"]


@dataclass(frozen=True)
class Request:
    name: str
    alias: str = DEFAULT_ALIAS
    bar: Bar = Bar()  # noqa: RUF009 (frozen)
    force: bool = False


@dataclass(frozen=True)
class Attempt:
    request: Request
    ending: Ending
    ruling: Ruling
    version: int
    champion: int | None
    run_id: str | None = None

    @property
    def promoted(self) -> bool:
        return self.ending in ("passed", "forced")

    def facts(self) -> dict[str, Any]:
        ruling, request = self.ruling, self.request
        return {
            **(ruling.contest.describe() if ruling.contest else {}),
            "promoted": self.promoted,
            "verdict": ruling.verdict,
            "outcome": self.ending,
            "reason": ruling.reason,
            "name": request.name,
            "alias": request.alias,
            "version": self.version,
            "previous_version": self.champion,
            "model_uri": f"models:/{request.name}/{self.version}",
            "run_id": self.run_id,
            "data": ruling.sitting and ruling.sitting.describe(),
            "metrics": self.metrics(),
            "warnings": list(ruling.notes),
        }

    def metrics(self) -> dict[str, float]:
        metrics: dict[str, float] = {}
        for name, figures in self.ruling.metrics.items():
            metrics |= prefixed(name.removeprefix("the "), dict(figures))
        return metrics

    @property
    def headline(self) -> str:
        name, alias = self.request.name, self.request.alias
        if self.ending == "unchanged":
            return f"Nothing changed: version {self.version} is already {name}@{alias}."
        if self.promoted:
            replaced = f", in place of version {self.champion}" * (self.champion is not None)
            how = "Forced" if self.ending == "forced" else "Promoted"
            return f"{how}: version {self.version} is now {name}@{alias}{replaced}."
        return f"Refused: version {self.version} of {name} does not become @{alias}."

    def lines(self) -> list[str]:
        ruling, lines = self.ruling, [self.headline]
        if self.ending == "unchanged":
            return lines
        lines.append(ruling.reason)
        if ruling.sitting and ruling.metrics:
            models = {name.removeprefix("the "): each for name, each in ruling.metrics.items()}
            lines += ["", *ruling.sitting.metric_lines(models)]
        return [*lines, *warning_lines(ruling.notes), "", f"Record: run {self.run_id}"]


def promote(
    venue: Venue, model: StoredModel, request: Request, data: str | None, options: ExamOptions
) -> Attempt:
    check_names(request.name, request.alias)
    registry = Registry(venue.store, request.name)
    champion = registry.aliases().get(request.alias)
    if champion is not None and champion == registry.version_of(model):
        return Attempt(
            request, "unchanged", Ruling.unjudged("It is the champion."), champion, champion
        )
    host = model.classifier
    if not model.is_own and champion is not None and data is not None:
        # Another tool's model has no costs or limits, and the champion's still matter.
        with suppress(InputError):
            host = StoredModel(registry.uri(champion)).own("")
    try:
        exam = exam_for(host, data, options)
    except InputError as error:
        # Force needs no rows, but rows that were given and cannot be used are a mistake.
        if data is not None or not request.force:
            raise
        return conclude(venue, model, request, champion, Ruling.unjudged(str(error)), None)
    return conclude(
        venue, model, request, champion, hear(registry, model, champion, exam, request), exam
    )


def hear(
    registry: Registry, model: StoredModel, champion: int | None, exam: Exam, request: Request
) -> Ruling:
    answers = {CHALLENGER: ask(exam, model.classifier)}
    if champion is not None:
        try:
            holder = StoredModel(registry.uri(champion))
            answers[CHAMPION] = ask(exam, holder.classifier)
        except InputError as error:
            return Ruling.unjudged(
                f"The champion, version {champion}, cannot be compared. {error} Supply --data "
                "that both can score, or use --force."
            )
    ruling, card = rule_on(sit(exam, answers), request.bar), model.classifier.card
    limits = card and card.facts.get("limits")
    if limits and not limits["met"]:
        return replace(ruling, notes=[*ruling.notes, f"From its study: {limits['text']}"])
    return ruling


def conclude(
    venue: Venue,
    model: StoredModel,
    request: Request,
    champion: int | None,
    ruling: Ruling,
    exam: Exam | None,
) -> Attempt:
    registry, alias = Registry(venue.store, request.name), request.alias
    ending: Ending = "passed" if ruling.passed else "forced" if request.force else "refused"
    if ending != "refused" and (fault := serving_fault(model, exam)):
        ending, ruling = "refused", replace(ruling, reason=fault)
    tags = {"imbalance.registered_model": request.name, "imbalance.candidate": model.shown}
    with venue.run("promotion", f"promote to {request.name}@{alias}", tags) as run:
        version = registry.register(model, run)
        if ending != "refused":
            action: Action = "promoted" if ending == "passed" else "forced"
            if registry.move(alias, version, champion, action, run) is None:
                ending, ruling = "refused", replace(ruling, reason=MOVED_MEANWHILE)
        if alias != REFUSED_ALIAS:
            holds = registry.aliases().get(alias) == version
            (registry.release if holds else registry.point)(REFUSED_ALIAS, version)
        attempt = Attempt(request, ending, ruling, version, champion, run.id)
        record(run, registry, attempt, exam)
        if (card := model.classifier.card) and (limits := card.facts.get("limits")):
            registry.annotate(version, limits_tag(limits["met"]))
    return attempt


def record(run: Run, registry: Registry, attempt: Attempt, exam: Exam | None) -> None:
    ruling, request, facts = attempt.ruling, attempt.request, attempt.facts()
    tags = {
        "imbalance.gate": attempt.ending,
        "imbalance.verdict": ruling.verdict,
        REASON_TAG: ruling.reason,
    }
    params = {
        "alias": request.alias,
        "version": attempt.version,
        "champion": attempt.champion,
        "margin": request.bar.margin,
        "floors": ", ".join(f"{floor.metric}={floor.bound:g}" for floor in request.bar.floors),
        "force": request.force,
        "metric": facts.get("metric"),
        "data": exam and redact(exam.source.name),
    }
    figures = {**facts, **(facts["data"] or {})}
    wanted = ("difference", "low", "high", "rows", "positives", "excluded")
    metrics = prefixed("gate", {name: figures[name] for name in wanted if name in figures})
    description = describe(attempt)
    run.log(
        {f"gate.{name}": value for name, value in params.items() if value not in (None, "")},
        metrics | attempt.metrics(),
        {**tags, DESCRIPTION_TAG: description},
    )
    run.log_files(record_files("promotion", facts, attempt.lines()))
    registry.annotate(attempt.version, {**tags, "imbalance.gate_run": run.id}, description)


def describe(attempt: Attempt) -> str:
    ruling, against = attempt.ruling, attempt.champion
    rival = "no champion" if against is None else f"against version {against}"
    paragraphs = [ruling.reason]
    if ruling.sitting and ruling.metrics:
        paragraphs.append(f"Judged on {ruling.sitting.rows_line}.")
    alias = markdown_text(attempt.request.alias)
    heading = f"{DESCRIPTION_MARK}{attempt.ending}** for @{alias}, {rival}."
    return "\n\n".join([heading, *map(markdown_text, [*paragraphs, *ruling.notes])])
