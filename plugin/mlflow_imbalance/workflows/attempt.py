"""An attempt at promotion: what was asked, how it ended, and its record."""

from dataclasses import dataclass
from typing import Literal

from mlflow_imbalance.evaluation.scorecard import prefixed
from mlflow_imbalance.production.exam import Exam
from mlflow_imbalance.production.gate import Bar, Ruling
from mlflow_imbalance.production.moves import DEFAULT_ALIAS
from mlflow_imbalance.redaction import redact
from mlflow_imbalance.tracking.descriptions import DESCRIPTION_TAG, markdown_text
from mlflow_imbalance.tracking.registry import DESCRIPTION_MARK, Registry
from mlflow_imbalance.tracking.store import REASON_TAG, Run
from mlflow_imbalance.workflows.results import PromotionResult, RowCounts, warning_lines

Ending = Literal["passed", "forced", "refused", "unchanged"]


@dataclass(frozen=True)
class Request:
    name: str
    alias: str = DEFAULT_ALIAS
    bar: Bar = Bar()  # noqa: RUF009 (frozen)
    force: bool = False
    threshold: float | None = None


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

    def result(self) -> PromotionResult:
        ruling, request = self.ruling, self.request
        difference = ruling.contest.describe() if ruling.contest else {}
        return PromotionResult(
            **{**difference, "verdict": ruling.verdict},
            promoted=self.promoted,
            outcome=self.ending,
            reason=ruling.reason,
            name=request.name,
            alias=request.alias,
            version=self.version,
            previous_version=self.champion,
            model_uri=f"models:/{request.name}/{self.version}",
            run_id=self.run_id,
            data=RowCounts(**ruling.sitting.describe()) if ruling.sitting else None,
            metrics=self.metrics(),
            warnings=list(ruling.notes),
            summary="\n".join(self.lines()),
        )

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


def record(run: Run, registry: Registry, attempt: Attempt, exam: Exam | None) -> None:
    ruling, request, result = attempt.ruling, attempt.request, attempt.result()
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
        "threshold": request.threshold,
        "metric": result.metric,
        "data": exam and redact(exam.source.name),
    }
    figures = result.to_dict()
    figures |= figures["data"] or {}
    wanted = ("difference", "low", "high", "rows", "positives", "excluded")
    metrics = prefixed("gate", {name: figures[name] for name in wanted if name in figures})
    description = describe(attempt)
    run.log(
        {f"gate.{name}": value for name, value in params.items() if value not in (None, "")},
        metrics | result.metrics,
        {**tags, DESCRIPTION_TAG: description},
    )
    run.log_files(result.files("promotion"))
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
