"""Defines the results that the Python functions return and the commands print."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from mlflow_imbalance.production.alias_history import AliasMove


@dataclass(frozen=True, kw_only=True)
class Result:
    """Holds what all results share. Printing one shows its summary.

    Attributes
    ----------
    summary : str
        The text that the command prints.
    """

    summary: str = field(repr=False)

    def __str__(self) -> str:
        return self.summary

    def to_dict(self) -> dict[str, Any]:
        """Returns the object that the command prints with ``--json``."""
        return json.loads(json.dumps(self, default=json_fields))

    def files(self, stem: str) -> dict[str, bytes]:
        """Returns the result as the JSON and text artifacts that its run keeps."""
        return {
            f"{stem}.json": json.dumps(self.to_dict(), indent=1, ensure_ascii=False).encode(),
            f"{stem}.txt": f"{self.summary}\n".encode(),
        }


@dataclass(frozen=True, kw_only=True)
class RowCounts:
    """Counts the rows that the models were scored on.

    Attributes
    ----------
    rows : int
        The rows that were scored.
    positives : int
        Those of the rarer class; with more than two classes, of the second most frequent.
    excluded : int
        The rows that were left out because a model was trained on them.
    trained_on : dict
        How many of the given rows each model was trained on, or None where that is unknown.
    """

    rows: int
    positives: int
    excluded: int
    trained_on: dict[str, int | None]


@dataclass(frozen=True, kw_only=True)
class ModelScores:
    """Identifies a model that was scored, and holds its metrics.

    Attributes
    ----------
    model_uri : str
        The model as it was named, which may be an alias.
    model_id : str or None
        The id of MLflow's logged model.
    model_name : str or None
        The registered model, if it was named as one.
    model_version : int or None
        The version of it that was scored.
    metrics : dict
        Each metric's value. The ends of its 95% interval have the suffixes _low and _high.
    """

    model_uri: str
    model_id: str | None
    model_name: str | None
    model_version: int | None
    metrics: dict[str, float]


@dataclass(frozen=True, kw_only=True)
class Difference:
    """Holds how a model differs from a reference model on the same rows.

    The attributes are None if no comparison was made.

    Attributes
    ----------
    verdict : {"better", "not proven", "worse"}
        Whether the confidence bounds show the model to be better or worse than the reference.
    metric : str
        The metric that was compared.
    difference : float
        The model's value minus the reference's.
    low, high : float
        One-sided confidence bounds on the difference.
    total_difference, total_low, total_high : float
        For a cost, the same three summed over the rows.
    """

    verdict: Literal["better", "not proven", "worse"] | None = None
    metric: str | None = None
    difference: float | None = None
    low: float | None = None
    high: float | None = None
    total_difference: float | None = None
    total_low: float | None = None
    total_high: float | None = None


@dataclass(frozen=True, kw_only=True)
class EvaluationResult(Result, ModelScores):
    """Holds the result of `evaluate`. It also has the attributes of `ModelScores`.

    Attributes
    ----------
    run_id, experiment_id : str
        The run that holds the report, and its experiment.
    data : RowCounts
        The rows that were scored.
    warnings : list of str
        What to know before acting on the metrics.
    """

    run_id: str
    experiment_id: str
    data: RowCounts
    warnings: list[str]


@dataclass(frozen=True, kw_only=True)
class ComparedModel(ModelScores, Difference):
    """Holds one compared model's `ModelScores`, and its `Difference` from the first."""


@dataclass(frozen=True, kw_only=True)
class ComparisonResult(Result):
    """Holds the result of `compare`.

    Attributes
    ----------
    run_id : str
        The run that records the comparison.
    metric : str
        The metric that the models were compared on.
    models : list of ComparedModel
        The models, in the order given.
    data : RowCounts
        The rows that were scored.
    warnings : list of str
        What to know before acting on the comparison.
    """

    run_id: str
    metric: str
    models: list[ComparedModel]
    data: RowCounts
    warnings: list[str]


@dataclass(frozen=True, kw_only=True)
class PromotionResult(Result, Difference):
    """Holds the result of `promote`, with the `Difference` from the champion or else the baseline.

    Attributes
    ----------
    promoted : bool
        Whether the alias moved to the model.
    outcome : {"passed", "forced", "refused", "unchanged"}
        How the attempt ended. It is "unchanged" if the model already had the alias.
    reason : str
        Why it ended so.
    name, alias : str
        The registered model, and the alias.
    version : int
        The version that the model is registered as, whether or not it was promoted.
    previous_version : int or None
        The version that had the alias before.
    model_uri : str
        The URI of `version`.
    run_id : str or None
        The run that records the attempt; None if nothing changed.
    data : RowCounts or None
        The rows that were scored, if any.
    metrics : dict
        The metrics of both models, such as ``"challenger/recall"`` and ``"champion/recall"``.
    warnings : list of str
        What to know before acting on the result.
    """

    promoted: bool
    outcome: Literal["passed", "forced", "refused", "unchanged"]
    reason: str
    name: str
    alias: str
    version: int
    previous_version: int | None
    model_uri: str
    run_id: str | None
    data: RowCounts | None
    metrics: dict[str, float]
    warnings: list[str]


@dataclass(frozen=True, kw_only=True)
class RollbackResult(Result):
    """Holds the result of `rollback`.

    Attributes
    ----------
    name, alias : str
        The registered model, and the alias.
    version : int
        The version that has the alias now.
    previous_version : int or None
        The version that had it before.
    force : bool
        Whether the check that the version loads was skipped.
    run_id : str
        The run that records the rollback.
    warnings : list of str
        Any deleted versions that were skipped.
    """

    name: str
    alias: str
    version: int
    previous_version: int | None
    force: bool
    run_id: str
    warnings: list[str]


@dataclass(frozen=True, kw_only=True)
class HistoryResult(Result):
    """Holds the result of `history`.

    Attributes
    ----------
    name : str
        The registered model.
    aliases : dict
        The version that each alias points to now.
    moves : list of AliasMove
        The moves, oldest first, each with its time, name, alias, action, version, previous
        version and run_id. ``pandas.DataFrame(result.moves)`` makes a table of them.
    """

    name: str
    aliases: dict[str, int]
    moves: list[AliasMove]


@dataclass(frozen=True, kw_only=True)
class RetuneResult(Result):
    """Holds the result of `retune`.

    Attributes
    ----------
    model_uri, run_id : str
        The new model, and the run that logged it.
    retuned_from : str
        The URI of the model that it was made from.
    threshold : float or None
        The new decision threshold; None with per-row costs or more than two classes.
    recalibrated : bool
        Whether the probabilities were calibrated again.
    limits : dict or None
        If there are constraints, whether they are ``met``, and a ``text`` that says so.
    metrics : dict
        The metrics on the rows that it was tuned on, which are optimistic.
    data : RowCounts or None
        The rows that were given, if any.
    warnings : list of str
        What to know before using the model.
    """

    model_uri: str
    run_id: str
    retuned_from: str
    threshold: float | None
    recalibrated: bool
    limits: dict[str, Any] | None
    metrics: dict[str, float]
    data: RowCounts | None
    warnings: list[str]


def json_fields(record: Any) -> dict[str, Any]:
    """Returns a record's fields for JSON, without the summary or a missing `Difference`."""
    values = {each: getattr(record, each.name) for each in fields(record) if each.repr}
    return {f.name: v for f, v in values.items() if v is not None or f.default is not None}


def warning_lines(warnings: Iterable[str]) -> list[str]:
    """Returns the paragraph of a summary that lists its warnings, or no lines."""
    lines = [f"Note: {warning}" for warning in warnings]
    return ["", *lines] if lines else []
