"""Sends a model through the promotion gate, moves the alias if it passes, and records it all."""

import json
import shlex
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

from mlflow_imbalance.data.target import is_same_class
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.evaluation.logged_metrics import prefixed
from mlflow_imbalance.interrupts import uninterrupted
from mlflow_imbalance.production.alias_history import DEFAULT_ALIAS, REFUSED_ALIAS, Action
from mlflow_imbalance.production.eval_set import EvalOptions, EvalSet, evaluate_outputs, run_model
from mlflow_imbalance.production.gate import (
    CHALLENGER,
    CHAMPION,
    GateCriteria,
    GateResult,
    run_gate,
)
from mlflow_imbalance.tracking.model_loading import StoredModel, require_external, serving_error
from mlflow_imbalance.tracking.registry import DESCRIPTION_PREFIX, LABELS_TAG, Registry, check_names
from mlflow_imbalance.tracking.scoring_process import ScoringProcess
from mlflow_imbalance.tracking.store import REASON_TAG, Run, RunContext, constraints_tag
from mlflow_imbalance.tracking.ui import DESCRIPTION_TAG, escape_markdown
from mlflow_imbalance.workflows.input_tables import Table, read_eval_set
from mlflow_imbalance.workflows.results import PromotionResult, RowCounts, warning_lines

PromotionStatus = Literal["passed", "forced", "refused", "unchanged"]

ALIAS_MOVED = "The alias moved while the gate ran. Run it again, against the new champion."


@dataclass(frozen=True)
class PromotionRequest:
    """Holds what the user asked for. `threshold` applies only to external models."""

    name: str
    alias: str = DEFAULT_ALIAS
    criteria: GateCriteria = GateCriteria()  # noqa: RUF009 (frozen)
    force: bool = False
    threshold: float | None = None


class Promotion:
    """Runs one attempt to promote a model. `champion` is the alias's version at the start."""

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

    def run_on_table(self, data: Table | None, options: EvalOptions) -> PromotionResult:
        """Runs the promotion on `data`, or else on the test set of the model's study."""
        champion = self.champion
        if champion is not None and champion == self.registry.version_of(self.model):
            gate = GateResult.not_compared("It is already the champion.")
            return self._result("unchanged", gate, champion, None)
        reference = self.model.classifier
        if not self.model.is_native and champion is not None and data is not None:
            # An external model has no costs or constraints, but the champion's still apply.
            with suppress(InputError):
                reference = self._champion_model.require_native("")
            labels = None if self._champion_model.is_native else self.registry.labels(champion)
            if labels and len(labels) == 2 and options.positive is None:
                options = options.model_copy(update={"positive": labels[1]})
        if self.request.threshold is not None:
            others = [] if champion is None else [self._champion_model]
            require_external([self.model, *others])
        try:
            eval_set = read_eval_set(reference, data, options)
        except InputError as error:
            # --force needs no rows, but rows that were given and cannot be used are a mistake.
            if data is not None or not self.request.force:
                raise
            return self._conclude(GateResult.not_compared(str(error)), None)
        return self.run_on_eval_set(eval_set)

    def run_on_eval_set(self, eval_set: EvalSet) -> PromotionResult:
        """Runs the promotion on rows that are already prepared."""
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
        """Runs both models and the gate. A champion that cannot be compared fails the gate."""
        threshold, challenger = self.request.threshold, self.model.classifier
        output = {CHALLENGER: run_model(eval_set, challenger, threshold)}
        if self.champion is not None:
            try:
                champion, roles = self._champion_model, (challenger.metadata or eval_set).roles
                before = champion_labels(self.registry, self.champion, champion)
                if change := positive_class_change(before, roles.labels):
                    return GateResult.not_compared(change)
                output[CHAMPION] = run_model(eval_set, champion.classifier, threshold)
            except InputError as error:
                return GateResult.not_compared(
                    f"The champion, version {self.champion}, cannot be compared. {error} Supply "
                    "--data that both can score, or use --force."
                )
        gate = run_gate(evaluate_outputs(eval_set, output), self.request.criteria)
        if (constraints := self._study_constraints) and not constraints["met"]:
            return replace(gate, notes=[*gate.notes, f"From its study: {constraints['text']}"])
        return gate

    def _conclude(self, gate: GateResult, eval_set: EvalSet | None) -> PromotionResult:
        """Registers the model, moves the alias if it may, and records the outcome in a run.

        Even with `force`, the model must first reproduce its predictions in a new process.
        """
        model, request, registry = self.model, self.request, self.registry
        outcome: PromotionStatus = (
            "passed" if gate.passed else "forced" if request.force else "refused"
        )
        if outcome != "refused" and (error := serving_error(self.process, model, eval_set)):
            outcome, gate = "refused", replace(gate, reason=error)
        tags = {"imbalance.registered_model": request.name, "imbalance.candidate": model.shown}
        alias, run_name = request.alias, f"promote to {request.name}@{request.alias}"
        with self.context.run("promotion", run_name, tags) as run, uninterrupted():
            version = registry.register(model, run)
            if outcome != "refused":
                if eval_set is not None and not model.is_native and len(eval_set.roles.labels) == 2:
                    registry.annotate(version, {LABELS_TAG: json.dumps(eval_set.roles.labels)})
                action: Action = "promoted" if outcome == "passed" else "forced"
                if registry.move(alias, version, self.champion, action, run) is None:
                    outcome, gate = "refused", replace(gate, reason=ALIAS_MOVED)
            if alias != REFUSED_ALIAS:
                holds = registry.aliases().get(alias) == version
                (registry.delete_alias if holds else registry.set_alias)(REFUSED_ALIAS, version)
            result = self._result(outcome, gate, version, run.id)
            self._log(run, result, gate, eval_set)
            registry.annotate(version, constraints_tag(self._study_constraints))
        return result

    def _result(
        self, outcome: PromotionStatus, gate: GateResult, version: int, run_id: str | None
    ) -> PromotionResult:
        """Returns the public result, with its printed summary."""
        models = {name.removeprefix("the "): each for name, each in gate.metrics.items()}
        metrics: dict[str, float] = {}
        for name, values in models.items():
            metrics |= prefixed(name, dict(values))
        lines = [self._headline(outcome, version)]
        if outcome != "unchanged":
            lines.append(gate.reason)
            if gate.evaluation and models:
                lines += ["", *gate.evaluation.metric_lines(models)]
            lines += [*warning_lines(gate.notes), "", f"Recorded in run {run_id}"]
        difference = gate.comparison.as_dict() if gate.comparison else {}
        return PromotionResult(
            **{**difference, "verdict": gate.verdict},
            promoted=outcome in ("passed", "forced"),
            outcome=outcome,
            reason=gate.reason,
            name=self.request.name,
            alias=self.request.alias,
            version=version,
            previous_version=self.champion,
            model_uri=self.registry.uri(version),
            run_id=run_id,
            data=RowCounts(**gate.evaluation.row_counts()) if gate.evaluation else None,
            metrics=metrics,
            warnings=list(gate.notes),
            summary="\n".join(lines),
        )

    def _headline(self, outcome: PromotionStatus, version: int) -> str:
        name, alias = self.request.name, self.request.alias
        if outcome == "unchanged":
            return f"Nothing changed: version {version} is already {name}@{alias}."
        if outcome == "refused":
            return f"Refused: version {version} of {name} does not become @{alias}."
        replaced = "" if self.champion is None else f", in place of version {self.champion}"
        how = "Forced" if outcome == "forced" else "Promoted"
        return f"{how}: version {version} is now {name}@{alias}{replaced}."

    def _log(
        self, run: Run, result: PromotionResult, gate: GateResult, eval_set: EvalSet | None
    ) -> None:
        """Logs the promotion to its run, and tags and describes the model version."""
        request, criteria = self.request, self.request.criteria
        tags = {
            "imbalance.gate": result.outcome,
            "imbalance.verdict": gate.verdict,
            REASON_TAG: gate.reason,
        }
        params = {
            "alias": request.alias,
            "version": result.version,
            "champion": self.champion,
            "margin": criteria.margin,
            "floors": ", ".join(f"{floor.metric}={floor.bound:g}" for floor in criteria.bounds),
            "force": request.force,
            "threshold": request.threshold,
            "metric": result.metric,
            "data": eval_set and eval_set.source.name,
        }
        values = result.to_dict()
        values |= values["data"] or {}
        wanted = ("difference", "low", "high", "rows", "positives", "excluded")
        metrics = prefixed("gate", {name: values[name] for name in wanted if name in values})
        description = version_description(result, gate)
        run.log(
            {f"gate.{name}": value for name, value in params.items() if value not in (None, "")},
            metrics | result.metrics,
            {**tags, DESCRIPTION_TAG: description},
        )
        run.log_files(result.files("promotion"))
        self.registry.annotate(result.version, {**tags, "imbalance.gate_run": run.id}, description)


def version_description(result: PromotionResult, gate: GateResult) -> str:
    """Returns the Markdown that MLflow's UI shows for the run and the model version."""
    against = result.previous_version
    rival = "no champion" if against is None else f"against version {against}"
    paragraphs = [gate.reason]
    if gate.evaluation and gate.metrics:
        paragraphs.append(f"Evaluated on {gate.evaluation.rows_text}.")
    alias = escape_markdown(result.alias)
    heading = f"{DESCRIPTION_PREFIX}{result.outcome}** for @{alias}, {rival}."
    return "\n\n".join([heading, *map(escape_markdown, [*paragraphs, *gate.notes])])


def champion_labels(registry: Registry, version: int, model: StoredModel) -> tuple[Any, ...] | None:
    """Returns the champion's labels; None for an external model that the gate never passed."""
    if model.is_native:
        return model.require_native("").metadata.roles.labels
    return registry.labels(version)


def positive_class_change(before: tuple[Any, ...] | None, after: tuple[Any, ...]) -> str | None:
    """Returns the reason for a refusal if the two models' positive classes differ.

    Whoever reads the alias's `probability` must go on getting that of the same class.
    """
    if before is None or (len(before) > 2 and len(after) > 2):
        return None
    if len(before) == len(after) and is_same_class(before[1], after[1]):
        return None
    was, now = (f"{each[1]!r}" if len(each) == 2 else "each class" for each in (before, after))
    retrain = f"Tune it with --positive {shlex.quote(str(before[1]))}, or use"
    return (
        f"It gives the probability of {now}, but the champion gives that of {was}, so the alias "
        f"would change its meaning. {retrain if len(before) == 2 else 'Use'} --force."
    )
