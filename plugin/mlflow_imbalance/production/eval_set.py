"""Prepares labelled rows for evaluation, by a model's own options and those that the user gives.

Rows that any of the models was trained on are excluded.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from mlflow_imbalance.data.features import Source, align_column_names
from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.data.roles import Roles, find_roles, require_columns
from mlflow_imbalance.data.target import count_negative_labels, format_labels
from mlflow_imbalance.decision.costs import cost_column_names, parse_cost, validate_cost_columns
from mlflow_imbalance.decision.metric_properties import METRICS, metric_name
from mlflow_imbalance.decision.policy import Policy, make_policy
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.evaluation.logged_metrics import metrics_with_intervals
from mlflow_imbalance.model.array_types import Ints, Mask
from mlflow_imbalance.model.columns import Column
from mlflow_imbalance.model.parsing import AS_TRAINED, ScoringParser
from mlflow_imbalance.production.batch_check import check_batch
from mlflow_imbalance.production.classifiers import Classifier, ModelOutput, NativeModel
from mlflow_imbalance.production.external_outputs import with_fair_threshold
from mlflow_imbalance.production.metadata import SINGLE_ROLES, ModelMetadata
from mlflow_imbalance.production.tested_model import with_tested_scores
from mlflow_imbalance.report.text import metric_table, target_equals
from mlflow_imbalance.settings import (
    BatchOptions,
    DecisionOptions,
    Options,
    ReadOptions,
    TableOptions,
    options_with,
)

COSTS, CONSTRAINTS = set(options_with("cost")), set(options_with("constraint"))
UNSETTABLE = {"costs": COSTS, "limits": CONSTRAINTS, "prevalence": {"prevalence"}}


class EvalOptions(DecisionOptions, TableOptions, BatchOptions):
    """Holds the options of the commands that run a finished model on labelled rows."""

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Validates the options, which may name the positive class as scikit-learn does."""
        return super().parse({"positive" if k == "pos_label" else k: v for k, v in values.items()})

    def given(self, kind: type[Options]) -> dict[str, Any]:
        """Returns those options of one `kind` that the user gave."""
        return {k: getattr(self, k) for k in self.model_fields_set & set(kind.model_fields)}


def decision_options(
    metadata: ModelMetadata | None, options: EvalOptions, unset: Sequence[str] = ()
) -> DecisionOptions:
    """Returns the model's recorded decision options, overridden by the user's.

    One new cost keeps the other costs, but a new constraint replaces all the old constraints.
    `unset` names the groups of recorded options to drop.
    """
    given = options.given(DecisionOptions)
    dropped: set[str] = set()
    for name in unset:
        if name not in UNSETTABLE:
            raise InputError(f"--unset is {name!r}. Choose among {', '.join(UNSETTABLE)}.")
        dropped |= UNSETTABLE[name]
    if "cost_matrix" in given:
        dropped |= COSTS
    if given.keys() & CONSTRAINTS:
        capacity = {"max_alerts", "per"}
        dropped |= CONSTRAINTS - capacity if given.keys() & capacity else CONSTRAINTS
    if (given.keys() | dropped) & (COSTS | CONSTRAINTS):
        # An old objective such as F1 would go on choosing the threshold, whatever the new costs.
        dropped.add("objective")
    kept = metadata.options(DecisionOptions) if metadata else {}
    return DecisionOptions.parse({k: v for k, v in kept.items() if k not in dropped} | given)


@dataclass(frozen=True)
class EvalSet:
    """Holds labelled rows, and the objective, costs and constraints to evaluate models by.

    `source` holds only the labelled rows. For a study's test set, `seed` and `table_rows` reproduce
    the confidence intervals that the study reported, and `study_digest` is the study's data digest.
    """

    source: Source
    outcomes: Outcomes
    roles: Roles
    policy: Policy
    seed: int = 0
    table_rows: int | None = None
    study_digest: str | None = None
    notes: tuple[str, ...] = ()

    @classmethod
    def of(
        cls, source: Source, roles: Roles, policy: Policy, features: Sequence[Column] = ()
    ) -> "EvalSet":
        """Makes an evaluation set of the labelled rows of `source`."""
        rows, outcomes = roles.read(source.frame, source.parser, features)
        return cls(take_rows(source, rows), outcomes, roles, policy)

    def take(self, rows: Ints) -> "EvalSet":
        if len(rows) == len(self.outcomes):
            return self
        source, outcomes = take_rows(self.source, rows), self.outcomes.take(rows)
        return replace(self, source=source, outcomes=outcomes, table_rows=None)

    @property
    def minority_class(self) -> tuple[Any, int]:
        """Returns the label and row count of the second most frequent class.

        It is the second, not the last, since a multiclass evaluation can do without a class.
        """
        counts = self.outcomes.counts
        second = int(np.argsort(-counts, kind="stable")[1])
        return self.roles.labels[second], int(counts[second])


@dataclass(frozen=True)
class Evaluation:
    """Holds several models' outputs on the same rows.

    Attributes
    ----------
    eval_set, kept : The rows that are evaluated, and their positions among the rows given.
    trained_on : How many of the rows given each model was trained on; None when that is unknown.
    excluded : How many rows were excluded for that reason.
    output : Each model's output on `eval_set`, by the model's name in messages.
    """

    eval_set: EvalSet
    kept: Ints
    trained_on: Mapping[str, int | None]
    excluded: int
    output: Mapping[str, ModelOutput] = field(default_factory=dict)

    @property
    def notes(self) -> list[str]:
        """Returns the warnings about the models and the data."""
        notes = []
        for name, output in self.output.items():
            if self.trained_on[name] is None:
                notes.append(
                    f"The training rows of {name} are unknown. If some are among these rows, "
                    "its metrics are optimistic."
                )
            notes += [f"About {name}: {note}" for note in output.notes]
        return [*notes, *self.eval_set.notes, *self.eval_set.source.parser.notes]

    @property
    def rows_text(self) -> str:
        """Returns a phrase that says how many rows are evaluated, and how many were excluded."""
        label, count = self.eval_set.minority_class
        minority = target_equals(self.eval_set.roles, label)
        text = f"{len(self.eval_set.outcomes):,} rows, {count:,} of them with {minority}"
        if not self.excluded:
            return text
        text += f", after excluding {self.excluded:,} that were used in training"
        by_model = ", ".join(f"{n:,} by {name}" for name, n in self.trained_on.items() if n)
        return f"{text} ({by_model})" if len(self.trained_on) > 1 else text

    def metric_lines(self, models: Mapping[str, Mapping[str, float]]) -> list[str]:
        """Returns a heading and a table of metrics with a column for each model."""
        heading = f"On {self.rows_text}, with 95% confidence intervals:"
        return [heading, *metric_table(self.eval_set.policy, models)]

    def row_counts(self) -> dict[str, Any]:
        """Returns the fields of a result's `RowCounts`."""
        return {
            "rows": len(self.eval_set.outcomes),
            "positives": self.eval_set.minority_class[1],
            "excluded": self.excluded,
            "trained_on": dict(self.trained_on),
        }

    def can_compute(self, name: str, metric: str) -> bool:
        """Returns whether the named model's kind of output is enough for the metric."""
        kind, needs = self.output[name].kind, METRICS[metric_name(metric)].needs
        return kind in ("probabilities", needs) or needs == "labels"

    def common_metric(self) -> str:
        """Returns the objective, or else the nearest metric that is fair to every model."""
        policy = self.eval_set.policy
        wanted = [policy.objective.metric, "average_precision", policy.threshold_metric, "f1"]
        if any(output.threshold_source == "unfair" for output in self.output.values()):
            # Such a threshold would decide the comparison, however good or bad the model.
            wanted.sort(key=lambda metric: METRICS[metric].needs == "labels")
        return next(m for m in wanted if all(self.can_compute(name, m) for name in self.output))

    def metrics(self, name: str) -> dict[str, float]:
        """Returns the metrics that the named model's output allows, with their intervals."""
        arguments = self.eval_set.outcomes, self.output[name].prediction, self.eval_set.policy
        values = metrics_with_intervals(*arguments, self.eval_set.seed, self.eval_set.table_rows)
        return {key: value for key, value in values.items() if self.can_compute(name, key)}

    def require_rows(self, minimum: int, hint: str) -> None:
        """Raises an InputError that ends in `hint` if the minority class has too few rows."""
        if self.eval_set.minority_class[1] < minimum:
            raise InputError(
                f"Too few rows are left: {self.rows_text}. At least {minimum} of each class are "
                f"needed. {hint}"
            )


def take_rows(source: Source, rows: Ints) -> Source:
    """Returns the source with only the given rows."""
    if len(rows) == len(source.frame):
        return source
    sparse = None if source.sparse is None else source.sparse.tocsr()[rows]
    return replace(source, frame=source.frame.iloc[rows].reset_index(drop=True), sparse=sparse)


def run_model(
    eval_set: EvalSet, model: Classifier, threshold: float | None = None, all_rows: bool = False
) -> ModelOutput:
    """Runs a model on the evaluation set.

    `threshold` applies only to an external model, whose own decisions it replaces. With `all_rows`,
    a refit scores even the rows that it has learnt.
    """
    output = model.predict_output(eval_set.source, eval_set.roles, eval_set.outcomes.y)
    if not isinstance(model, NativeModel):
        return with_fair_threshold(output, eval_set.outcomes, eval_set.policy, threshold)
    if all_rows:
        return output
    is_test_set = eval_set.study_digest == model.metadata.data_digest
    return with_tested_scores(
        output, model, eval_set.source, eval_set.roles, eval_set.outcomes, is_test_set
    )


def exclude_training_rows(
    eval_set: EvalSet, trained_on: Mapping[str, Mask | None], all_rows: bool = False
) -> Evaluation:
    """Returns an evaluation, still without outputs, of the rows that no model was trained on.

    With `all_rows`, the training rows are counted but kept.
    """
    excluded = np.zeros(len(eval_set.outcomes), dtype=bool)
    for rows in trained_on.values():
        if rows is not None and not all_rows:
            excluded |= rows
    kept = np.flatnonzero(~excluded)
    counts = {name: None if rows is None else int(rows.sum()) for name, rows in trained_on.items()}
    return Evaluation(eval_set.take(kept), kept, counts, int(excluded.sum()))


def evaluate_outputs(
    eval_set: EvalSet, output: Mapping[str, ModelOutput], all_rows: bool = False
) -> Evaluation:
    """Returns the models' outputs on the rows that none was trained on, or on `all_rows`."""
    trained_on = {name: each.trained_on for name, each in output.items()}
    evaluation = exclude_training_rows(eval_set, trained_on, all_rows)
    kept = {name: each.take(evaluation.kept) for name, each in output.items()}
    return replace(evaluation, output=kept)


def frame_source(name: str, frame: pd.DataFrame, options: EvalOptions) -> Source:
    """Wraps a data frame that is to be scored, whose text is parsed as a file's would be."""
    for option in options.given(ReadOptions).keys() - {"decimal", "date_order", "last_year"}:
        raise InputError(f"{option!r} is an option for files, and the data is a data frame.")
    table = frame.reset_index(drop=True)
    parser = ScoringParser(options.decimal, options.date_order, options.last_year, lambda: [table])
    return Source(name, table, parser=parser)


def make_eval_set(source: Source, model: Classifier | None, options: EvalOptions) -> EvalSet:
    """Makes a checked evaluation set of a table.

    A native model's metadata gives the columns' roles, the objective, the costs and the
    constraints, except where `options` do.
    """
    own = model if isinstance(model, NativeModel) else None
    metadata, source = own.metadata if own else None, align_to_model(source, own, options)
    decision = decision_options(metadata, options)
    roles = eval_roles(source, metadata, options, decision)
    if metadata is not None and roles.labels != metadata.roles.labels:
        # The recorded costs and constraints are for another positive class.
        decision = decision_options(None, options)
        roles = eval_roles(source, metadata, options, decision)
    own_k = metadata is not None and options.k is None
    eval_set = EvalSet.of(source, roles, Policy(), own.columns if own else ())
    rows_for_k = metadata.rows_for_k if metadata and own_k else len(eval_set.outcomes)
    # An evaluation makes no guarantee, so options that would rule one out are no error here.
    policy = make_policy(decision.model_copy(update={"confidence": 0.0}), roles, rows_for_k)
    return check_eval_set(replace(eval_set, policy=policy), own, options)


def align_to_model(source: Source, model: NativeModel | None, options: EvalOptions) -> Source:
    """Renames the table's columns to the model's spelling, except those that `options` name."""
    if model is None:
        return source
    given = [options.target, options.weight, options.group, options.time, *options.subgroups]
    cells = (options.cost_fp, options.cost_fn, options.cost_tp, options.cost_tn)
    given += [parse_cost("A cost", text).column for text in cells]
    names = [*model.metadata.roles.names, *model.predictor.input_names]
    return align_column_names(source, names, given)


def check_eval_set(eval_set: EvalSet, model: NativeModel | None, options: EvalOptions) -> EvalSet:
    """Refuses rows that would give misleading metrics, and adds notes on what is only unusual."""
    roles, notes = eval_set.roles, []
    if model is not None and eval_set.source.parser is not AS_TRAINED:
        cells = model.cells(eval_set.source, roles)
        notes += check_batch(model, cells, eval_set.source.parser, stop=not options.no_check)
    validate_cost_columns(eval_set.policy.costs, eval_set.outcomes)
    if roles.one_against_rest:
        rest = count_negative_labels(
            roles.target, eval_set.source.frame[roles.target], roles.labels
        )
        notes.append(f"These labels count as negative: {format_labels(rest, 20)}.")
    return replace(eval_set, notes=tuple(notes))


def eval_roles(
    source: Source, metadata: ModelMetadata | None, options: EvalOptions, decision: DecisionOptions
) -> Roles:
    """Returns the roles of the table's columns: those that `options` give, else the model's."""
    costs, given = cost_column_names(decision), options.given(TableOptions)
    if metadata is None:
        return find_roles(source.frame, TableOptions.parse(given), options, costs)
    own = metadata.roles
    target = options.target or own.target
    if options.target is None and target not in source.frame:
        raise InputError(f"The data has no column {target!r}. Name its label column with --target.")
    require_columns(source.frame, "--target", [target])
    known = {column.name: column for column in own.costs}
    new_costs = [name for name in costs if name not in known]
    found = own
    if new_costs or given.keys() & {"positive", *SINGLE_ROLES}:
        positive = own.labels[1] if len(own.labels) == 2 else None
        table = TableOptions.parse({"positive": positive, **given, "target": target})
        found = find_roles(source.frame, table, options, new_costs)
    columns = {role: getattr(found, role) or getattr(own, role) for role in SINGLE_ROLES}
    for role, column in columns.items():
        if column is not None and column.name not in source.frame:
            raise InputError(
                f"The model was trained with the --{role} column {column.name!r}, but the data has "
                f"no column of that name. Add it, or give its new name with --{role}."
            )
    known |= {column.name: column for column in found.costs}
    labelled = own if options.positive is None else found
    return replace(labelled, target=target, costs=tuple(known[n] for n in costs), **columns)
