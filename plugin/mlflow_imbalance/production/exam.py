"""Scores models on the same rows, none of which any of them learnt from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mlflow_imbalance.data.features import Source
from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.data.roles import Roles
from mlflow_imbalance.decision.metric_properties import METRICS, metric_name
from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.evaluation.scorecard import scorecard_with_intervals
from mlflow_imbalance.model.arrays import Flags, Ints
from mlflow_imbalance.model.columns import Column
from mlflow_imbalance.production.classifiers import Answers, Classifier
from mlflow_imbalance.production.foreign_cuts import with_fair_cut
from mlflow_imbalance.production.tables import metric_table


@dataclass(frozen=True)
class Exam:
    """Labelled rows, and what they judge by. `source` holds only those rows.

    For a study's held-out rows, `seed` and `table_rows` give the intervals that the study gave.
    """

    source: Source
    outcomes: Outcomes
    roles: Roles
    policy: Policy
    seed: int = 0
    table_rows: int | None = None
    notes: tuple[str, ...] = ()

    @classmethod
    def of(
        cls, source: Source, roles: Roles, policy: Policy, features: Sequence[Column] = ()
    ) -> "Exam":
        rows, outcomes = roles.read(source.frame, source.parser, features)
        return cls(rows_of(source, rows), outcomes, roles, policy)

    def take(self, rows: Ints) -> "Exam":
        if len(rows) == len(self.outcomes):
            return self
        source, outcomes = rows_of(self.source, rows), self.outcomes.take(rows)
        return replace(self, source=source, outcomes=outcomes, table_rows=None)

    @property
    def scarce_class(self) -> tuple[Any, int]:
        """Its label and its rows. One of several classes may be missing; one of two may not."""
        counts = self.outcomes.counts
        second = int(np.argsort(-counts, kind="stable")[1])
        return self.roles.labels[second], int(counts[second])


@dataclass(frozen=True)
class Sitting:
    """`exam` holds the `kept` rows of the whole one; `learnt` counts the others for each model."""

    exam: Exam
    kept: Ints
    learnt: Mapping[str, int | None]
    left_out: int
    answers: Mapping[str, Answers] = field(default_factory=dict)

    @property
    def notes(self) -> list[str]:
        notes = []
        for name, answers in self.answers.items():
            if self.learnt[name] is None:
                notes.append(
                    f"The training rows of {name} are unknown. If some are among these rows, "
                    "its figures flatter it."
                )
            notes += [f"About {name}: {note}" for note in answers.notes]
        return [*notes, *self.exam.notes, *self.exam.source.parser.notes]

    @property
    def rows_line(self) -> str:
        label, count = self.exam.scarce_class
        text = f"{len(self.exam.outcomes):,} rows, {count:,} of them {str(label)!r}"
        if not self.left_out:
            return text
        whose = ", ".join(f"{name} {rows:,}" for name, rows in self.learnt.items() if rows)
        whose = f" ({whose})" * (len(self.learnt) > 1)
        return f"{text}, after leaving out {self.left_out:,} that were trained on{whose}"

    def metric_lines(self, models: Mapping[str, Mapping[str, float]]) -> list[str]:
        return [
            f"On {self.rows_line}, with 95% intervals:",
            *metric_table(self.exam.policy, models),
        ]

    def describe(self) -> dict[str, Any]:
        return {
            "rows": len(self.exam.outcomes),
            "positives": self.exam.scarce_class[1],
            "excluded": self.left_out,
            "trained_on": dict(self.learnt),
        }

    def can_judge(self, name: str, metric: str) -> bool:
        gives, needs = self.answers[name].gives, METRICS[metric_name(metric)].needs
        return gives in ("probabilities", needs) or needs == "labels"

    def common_metric(self) -> str:
        """The objective, or the nearest metric that is fair to every model."""
        policy = self.exam.policy
        wanted = [policy.objective.metric, "average_precision", policy.aim, "f1"]
        if any(answers.cut == "unchosen" for answers in self.answers.values()):
            # Such a cut would decide the comparison, however good or bad the model.
            wanted.sort(key=lambda metric: METRICS[metric].needs == "labels")
        return next(m for m in wanted if all(self.can_judge(name, m) for name in self.answers))

    def metrics(self, name: str) -> dict[str, float]:
        arguments = self.exam.outcomes, self.answers[name].prediction, self.exam.policy
        figures = scorecard_with_intervals(*arguments, self.exam.seed, self.exam.table_rows)
        return {key: value for key, value in figures.items() if self.can_judge(name, key)}

    def require_rows(self, fewest: int, way_out: str) -> None:
        if self.exam.scarce_class[1] < fewest:
            raise InputError(
                f"Too few rows are left: {self.rows_line}. At least {fewest} of each class are "
                f"needed. {way_out}"
            )


def rows_of(source: Source, rows: Ints) -> Source:
    if len(rows) == len(source.frame):
        return source
    sparse = None if source.sparse is None else source.sparse.tocsr()[rows]
    return replace(source, frame=source.frame.iloc[rows].reset_index(drop=True), sparse=sparse)


def ask(exam: Exam, model: Classifier, threshold: float | None = None) -> Answers:
    """`threshold` is for another tool's model, whose own decisions it replaces."""
    answers = model.answer(exam.source, exam.roles, exam.outcomes.y)
    if model.card is not None:
        return answers
    return with_fair_cut(answers, exam.outcomes, exam.policy, threshold)


def leave_out(exam: Exam, learnt: Mapping[str, Flags | None], all_rows: bool = False) -> Sitting:
    """A sitting that no model has answered yet."""
    left_out = np.zeros(len(exam.outcomes), dtype=bool)
    for rows in learnt.values():
        left_out |= rows is not None and not all_rows and rows
    kept = np.flatnonzero(~left_out)
    counts = {name: None if rows is None else int(rows.sum()) for name, rows in learnt.items()}
    return Sitting(exam.take(kept), kept, counts, int(left_out.sum()))


def sit(exam: Exam, answers: Mapping[str, Answers], all_rows: bool = False) -> Sitting:
    sitting = leave_out(exam, {name: each.learnt for name, each in answers.items()}, all_rows)
    left = {n: replace(a, prediction=a.prediction.take(sitting.kept)) for n, a in answers.items()}
    return replace(sitting, answers=left)
