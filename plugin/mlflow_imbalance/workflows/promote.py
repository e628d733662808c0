"""An attempt at promotion: what was asked, how it ended, and its record."""

import json
import shlex
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

from mlflow_imbalance.data.target import are_one_class
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.evaluation.scoring import prefixed
from mlflow_imbalance.interrupts import uninterrupted
from mlflow_imbalance.production.alias_history import DEFAULT_ALIAS, REFUSED_ALIAS, Action
from mlflow_imbalance.production.eval_set import EvalSet, evaluate_outputs, model_output
from mlflow_imbalance.production.gate import (
    CHALLENGER,
    CHAMPION,
    GateCriteria,
    GateResult,
    run_gate,
)
from mlflow_imbalance.production.options import EvalOptions
from mlflow_imbalance.redaction import redact
from mlflow_imbalance.tracking.model_loading import StoredModel, require_external
from mlflow_imbalance.tracking.registry import DESCRIPTION_MARK, LABELS_TAG, Registry, check_names
from mlflow_imbalance.tracking.scoring_process import ScoringProcess
from mlflow_imbalance.tracking.serving_check import serving_error
from mlflow_imbalance.tracking.store import REASON_TAG, Run, RunContext, constraints_tag
from mlflow_imbalance.tracking.ui import DESCRIPTION_TAG, markdown_text
from mlflow_imbalance.workflows.input_tables import Table, read_eval_set
from mlflow_imbalance.workflows.results import PromotionResult, RowCounts, warning_lines

Outcome = Literal["passed", "forced", "refused", "unchanged"]

MOVED_MEANWHILE = "The alias moved while the gate ran. Run it again, against the new champion."


@dataclass(frozen=True)
class PromotionRequest:
    name: str
    alias: str = DEFAULT_ALIAS
    criteria: GateCriteria = GateCriteria()  # noqa: RUF009 (frozen)
    force: bool = False
    threshold: float | None = None


@dataclass(frozen=True)
class PromotionRecord:
    request: PromotionRequest
    outcome: Outcome
    gate_result: GateResult
    version: int
    champion: int | None
    run_id: str | None = None

    @property
    def promoted(self) -> bool:
        return self.outcome in ("passed", "forced")

    def result(self) -> PromotionResult:
        gate_result, request = self.gate_result, self.request
        difference = gate_result.comparison.describe() if gate_result.comparison else {}
        return PromotionResult(
            **{**difference, "verdict": gate_result.verdict},
            promoted=self.promoted,
            outcome=self.outcome,
            reason=gate_result.reason,
            name=request.name,
            alias=request.alias,
            version=self.version,
            previous_version=self.champion,
            model_uri=f"models:/{request.name}/{self.version}",
            run_id=self.run_id,
            data=RowCounts(**gate_result.evaluation.describe()) if gate_result.evaluation else None,
            metrics=self.metrics(),
            warnings=list(gate_result.notes),
            summary="\n".join(self.lines()),
        )

    def metrics(self) -> dict[str, float]:
        metrics: dict[str, float] = {}
        for name, figures in self.gate_result.metrics.items():
            metrics |= prefixed(name.removeprefix("the "), dict(figures))
        return metrics

    @property
    def headline(self) -> str:
        name, alias = self.request.name, self.request.alias
        if self.outcome == "unchanged":
            return f"Nothing changed: version {self.version} is already {name}@{alias}."
        if self.promoted:
            replaced = f", in place of version {self.champion}" * (self.champion is not None)
            how = "Forced" if self.outcome == "forced" else "Promoted"
            return f"{how}: version {self.version} is now {name}@{alias}{replaced}."
        return f"Refused: version {self.version} of {name} does not become @{alias}."

    def lines(self) -> list[str]:
        gate_result, lines = self.gate_result, [self.headline]
        if self.outcome == "unchanged":
            return lines
        lines.append(gate_result.reason)
        if gate_result.evaluation and gate_result.metrics:
            models = {name.removeprefix("the "): each for name, each in gate_result.metrics.items()}
            lines += ["", *gate_result.evaluation.metric_lines(models)]
        return [*lines, *warning_lines(gate_result.notes), "", f"Record: run {self.run_id}"]


def record(
    run: Run, registry: Registry, promotion: PromotionRecord, eval_set: EvalSet | None
) -> None:
    gate_result, request, result = promotion.gate_result, promotion.request, promotion.result()
    tags = {
        "imbalance.gate": promotion.outcome,
        "imbalance.verdict": gate_result.verdict,
        REASON_TAG: gate_result.reason,
    }
    params = {
        "alias": request.alias,
        "version": promotion.version,
        "champion": promotion.champion,
        "margin": request.criteria.margin,
        "floors": ", ".join(f"{floor.metric}={floor.bound:g}" for floor in request.criteria.floors),
        "force": request.force,
        "threshold": request.threshold,
        "metric": result.metric,
        "data": eval_set and redact(eval_set.source.name),
    }
    figures = result.to_dict()
    figures |= figures["data"] or {}
    wanted = ("difference", "low", "high", "rows", "positives", "excluded")
    metrics = prefixed("gate", {name: figures[name] for name in wanted if name in figures})
    description = describe(promotion)
    run.log(
        {f"gate.{name}": value for name, value in params.items() if value not in (None, "")},
        metrics | result.metrics,
        {**tags, DESCRIPTION_TAG: description},
    )
    run.log_files(result.files("promotion"))
    registry.annotate(promotion.version, {**tags, "imbalance.gate_run": run.id}, description)


def describe(promotion: PromotionRecord) -> str:
    gate_result, against = promotion.gate_result, promotion.champion
    rival = "no champion" if against is None else f"against version {against}"
    paragraphs = [gate_result.reason]
    if gate_result.evaluation and gate_result.metrics:
        paragraphs.append(f"Judged on {gate_result.evaluation.rows_line}.")
    alias = markdown_text(promotion.request.alias)
    heading = f"{DESCRIPTION_MARK}{promotion.outcome}** for @{alias}, {rival}."
    return "\n\n".join([heading, *map(markdown_text, [*paragraphs, *gate_result.notes])])


class Promotion:
    """One model's bid for an alias. `champion` is the version that held it when the bid began."""

    def __init__(
        self,
        context: RunContext,
        model: StoredModel,
        request: PromotionRequest,
        process: ScoringProcess,
    ) -> None:
        check_names(request.name, request.alias)
        self.context, self.model, self.request, self.process = context, model, request, process
        self.registry = Registry(context.store, request.name)
        self.champion = self.registry.aliases().get(request.alias)
        process.load(model.folder)

    def on_table(self, data: Table | None, options: EvalOptions) -> PromotionRecord:
        """Without `data`, on the held-out rows of the model's study."""
        champion = self.champion
        if champion is not None and champion == self.registry.version_of(self.model):
            gate_result = GateResult.not_compared("It is the champion.")
            return PromotionRecord(self.request, "unchanged", gate_result, champion, champion)
        host = self.model.classifier
        if not self.model.is_native and champion is not None and data is not None:
            # Another tool's model has no costs or limits, and the champion's still matter.
            with suppress(InputError):
                host = self._champion_model.native("")
            labels = None if self._champion_model.is_native else self.registry.labels(champion)
            if labels and len(labels) == 2 and options.positive is None:
                options = options.model_copy(update={"positive": labels[1]})
        if self.request.threshold is not None:
            require_external(
                [self.model] if champion is None else [self.model, self._champion_model]
            )
        try:
            eval_set = read_eval_set(host, data, options)
        except InputError as error:
            # Force needs no rows, but rows that were given and cannot be used are a mistake.
            if data is not None or not self.request.force:
                raise
            return self._conclude(GateResult.not_compared(str(error)), None)
        return self.on_eval_set(eval_set)

    def on_eval_set(self, eval_set: EvalSet) -> PromotionRecord:
        return self._conclude(self._run_gate(eval_set), eval_set)

    @cached_property
    def _champion_model(self) -> StoredModel:
        assert self.champion is not None
        return StoredModel(self.registry.uri(self.champion))

    @property
    def _study_constraints(self) -> Mapping[str, Any] | None:
        metadata = self.model.classifier.metadata
        return metadata.limits if metadata else None

    def _run_gate(self, eval_set: EvalSet) -> GateResult:
        threshold, challenger = self.request.threshold, self.model.classifier
        output = {CHALLENGER: model_output(eval_set, challenger, threshold)}
        if self.champion is not None:
            try:
                labels = (challenger.metadata or eval_set).roles.labels
                if change := changed_meaning(
                    champion_labels(self.registry, self.champion, self._champion_model), labels
                ):
                    return GateResult.not_compared(change)
                output[CHAMPION] = model_output(
                    eval_set, self._champion_model.classifier, threshold
                )
            except InputError as error:
                return GateResult.not_compared(
                    f"The champion, version {self.champion}, cannot be compared. {error} Supply "
                    "--data that both can score, or use --force."
                )
        gate_result, limits = (
            run_gate(evaluate_outputs(eval_set, output), self.request.criteria),
            self._study_constraints,
        )
        if limits and not limits["met"]:
            return replace(
                gate_result, notes=[*gate_result.notes, f"From its study: {limits['text']}"]
            )
        return gate_result

    def _conclude(self, gate_result: GateResult, eval_set: EvalSet | None) -> PromotionRecord:
        model, request, registry, alias = (
            self.model,
            self.request,
            self.registry,
            self.request.alias,
        )
        outcome: Outcome = (
            "passed" if gate_result.passed else "forced" if request.force else "refused"
        )
        if outcome != "refused" and (fault := serving_error(self.process, model, eval_set)):
            outcome, gate_result = "refused", replace(gate_result, reason=fault)
        tags = {"imbalance.registered_model": request.name, "imbalance.candidate": model.shown}
        with (
            self.context.run("promotion", f"promote to {request.name}@{alias}", tags) as run,
            uninterrupted(),
        ):
            version = registry.register(model, run)
            if outcome != "refused":
                if eval_set is not None and not model.is_native and len(eval_set.roles.labels) == 2:
                    registry.annotate(version, {LABELS_TAG: json.dumps(eval_set.roles.labels)})
                action: Action = "promoted" if outcome == "passed" else "forced"
                if registry.move(alias, version, self.champion, action, run) is None:
                    outcome, gate_result = "refused", replace(gate_result, reason=MOVED_MEANWHILE)
            if alias != REFUSED_ALIAS:
                holds = registry.aliases().get(alias) == version
                (registry.release if holds else registry.point)(REFUSED_ALIAS, version)
            promotion = PromotionRecord(
                request, outcome, gate_result, version, self.champion, run.id
            )
            record(run, registry, promotion, eval_set)
            if limits := self._study_constraints:
                registry.annotate(version, constraints_tag(limits["met"]))
        return promotion


def champion_labels(registry: Registry, version: int, model: StoredModel) -> tuple[Any, ...] | None:
    """None for another tool's model that never passed through the gate."""
    return model.native("").metadata.roles.labels if model.is_native else registry.labels(version)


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
