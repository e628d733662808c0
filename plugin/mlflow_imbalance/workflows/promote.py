"""Sends a model through the gate, and moves the alias if it passes."""

import json
import shlex
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from mlflow_imbalance.data.target import are_one_class
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.interrupts import uninterrupted
from mlflow_imbalance.production.exam import Exam, ask, sit
from mlflow_imbalance.production.gate import CHALLENGER, CHAMPION, Ruling, rule_on
from mlflow_imbalance.production.moves import REFUSED_ALIAS, Action
from mlflow_imbalance.production.options import ExamOptions
from mlflow_imbalance.tracking.commands import Venue
from mlflow_imbalance.tracking.fresh_process import FreshProcess
from mlflow_imbalance.tracking.opening import StoredModel, require_foreign
from mlflow_imbalance.tracking.registry import LABELS_TAG, Registry, check_names
from mlflow_imbalance.tracking.serving_check import serving_fault
from mlflow_imbalance.tracking.tags import limits_tag
from mlflow_imbalance.workflows.attempt import Attempt, Ending, Request, record
from mlflow_imbalance.workflows.later_tables import Table, exam_for

MOVED_MEANWHILE = "The alias moved while the gate ran. Run it again, against the new champion."


class Candidacy:
    """One model's bid for an alias. `champion` is the version that held it when the bid began."""

    def __init__(
        self, venue: Venue, model: StoredModel, request: Request, fresh: FreshProcess
    ) -> None:
        check_names(request.name, request.alias)
        self.venue, self.model, self.request, self.fresh = venue, model, request, fresh
        self.registry = Registry(venue.store, request.name)
        self.champion = self.registry.aliases().get(request.alias)
        fresh.load(model.folder)

    def on_table(self, data: Table | None, options: ExamOptions) -> Attempt:
        """Without `data`, on the held-out rows of the model's study."""
        champion = self.champion
        if champion is not None and champion == self.registry.version_of(self.model):
            ruling = Ruling.unjudged("It is the champion.")
            return Attempt(self.request, "unchanged", ruling, champion, champion)
        host = self.model.classifier
        if not self.model.is_own and champion is not None and data is not None:
            # Another tool's model has no costs or limits, and the champion's still matter.
            with suppress(InputError):
                host = self._holder.own("")
            labels = None if self._holder.is_own else self.registry.labels(champion)
            if labels and len(labels) == 2 and options.positive is None:
                options = options.model_copy(update={"positive": labels[1]})
        if self.request.threshold is not None:
            require_foreign([self.model] if champion is None else [self.model, self._holder])
        try:
            exam = exam_for(host, data, options)
        except InputError as error:
            # Force needs no rows, but rows that were given and cannot be used are a mistake.
            if data is not None or not self.request.force:
                raise
            return self._conclude(Ruling.unjudged(str(error)), None)
        return self.on_exam(exam)

    def on_exam(self, exam: Exam) -> Attempt:
        return self._conclude(self._hear(exam), exam)

    @cached_property
    def _holder(self) -> StoredModel:
        assert self.champion is not None
        return StoredModel(self.registry.uri(self.champion))

    @property
    def _study_limits(self) -> Mapping[str, Any] | None:
        card = self.model.classifier.card
        return card.facts.get("limits") if card else None

    def _hear(self, exam: Exam) -> Ruling:
        threshold, challenger = self.request.threshold, self.model.classifier
        answers = {CHALLENGER: ask(exam, challenger, threshold)}
        if self.champion is not None:
            try:
                labels = (challenger.card or exam).roles.labels
                if change := changed_meaning(
                    champion_labels(self.registry, self.champion, self._holder), labels
                ):
                    return Ruling.unjudged(change)
                answers[CHAMPION] = ask(exam, self._holder.classifier, threshold)
            except InputError as error:
                return Ruling.unjudged(
                    f"The champion, version {self.champion}, cannot be compared. {error} Supply "
                    "--data that both can score, or use --force."
                )
        ruling, limits = rule_on(sit(exam, answers), self.request.bar), self._study_limits
        if limits and not limits["met"]:
            return replace(ruling, notes=[*ruling.notes, f"From its study: {limits['text']}"])
        return ruling

    def _conclude(self, ruling: Ruling, exam: Exam | None) -> Attempt:
        model, request, registry, alias = (
            self.model,
            self.request,
            self.registry,
            self.request.alias,
        )
        ending: Ending = "passed" if ruling.passed else "forced" if request.force else "refused"
        if ending != "refused" and (fault := serving_fault(self.fresh, model, exam)):
            ending, ruling = "refused", replace(ruling, reason=fault)
        tags = {"imbalance.registered_model": request.name, "imbalance.candidate": model.shown}
        with (
            self.venue.run("promotion", f"promote to {request.name}@{alias}", tags) as run,
            uninterrupted(),
        ):
            version = registry.register(model, run)
            if ending != "refused":
                if exam is not None and not model.is_own and len(exam.roles.labels) == 2:
                    registry.annotate(version, {LABELS_TAG: json.dumps(exam.roles.labels)})
                action: Action = "promoted" if ending == "passed" else "forced"
                if registry.move(alias, version, self.champion, action, run) is None:
                    ending, ruling = "refused", replace(ruling, reason=MOVED_MEANWHILE)
            if alias != REFUSED_ALIAS:
                holds = registry.aliases().get(alias) == version
                (registry.release if holds else registry.point)(REFUSED_ALIAS, version)
            attempt = Attempt(request, ending, ruling, version, self.champion, run.id)
            record(run, registry, attempt, exam)
            if limits := self._study_limits:
                registry.annotate(version, limits_tag(limits["met"]))
        return attempt


def champion_labels(registry: Registry, version: int, model: StoredModel) -> tuple[Any, ...] | None:
    """None for another tool's model that never passed through the gate."""
    return model.own("").card.roles.labels if model.is_own else registry.labels(version)


def changed_meaning(before: tuple[Any, ...] | None, after: tuple[Any, ...]) -> str | None:
    """Whoever reads the alias's `probability` must go on getting that of the same class."""
    if before is None:
        return None
    if len(before) > 2 and len(after) > 2:
        return None
    if len(before) == len(after) and are_one_class(before[1], after[1]):
        return None
    was, now = (f"{each[1]!r}" if len(each) == 2 else "each class" for each in (before, after))
    retrain = (
        f"Tune it with --positive {shlex.quote(str(before[1]))}, or use"
        if len(before) == 2
        else "Use"
    )
    return (
        f"It gives the probability of {now}, and the champion that of {was}, so the alias would "
        f"change its meaning. {retrain} --force."
    )
