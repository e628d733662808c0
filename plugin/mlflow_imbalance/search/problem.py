"""Turns a table and settings into a study's problem, and rejects bad input before any trial."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import PurePath
from typing import Any

import numpy as np

from mlflow_imbalance.components.base import TrainingRows
from mlflow_imbalance.components.search_space import (
    SearchSpace,
    restrict_features,
    restrict_to_table,
)
from mlflow_imbalance.components.search_space_file import Defaults, parse_space, space_document
from mlflow_imbalance.data.column_checks import (
    CHECKED_ROWS,
    MIN_ROWS_TO_STOP,
    describe_problems,
    find_column_problems,
)
from mlflow_imbalance.data.features import Source, align_column_names, choose_features, fit_schema
from mlflow_imbalance.data.leakage import Entity, find_entity, leakage_warnings
from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.data.periods import parse_gap
from mlflow_imbalance.data.profiling import fit_column
from mlflow_imbalance.data.roles import Roles, find_roles
from mlflow_imbalance.data.splits import Folds, Split, Splitter, folds_from_splits
from mlflow_imbalance.data.subsets import Subset, make_subset, rows_digest
from mlflow_imbalance.data.target import count_negative_labels, find_label_typos
from mlflow_imbalance.decision.costs import cost_column_names
from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.model.array_types import Ints
from mlflow_imbalance.model.columns import Column
from mlflow_imbalance.model.schema import Schema
from mlflow_imbalance.redaction import redact
from mlflow_imbalance.search.holdout import Rows, split_rows
from mlflow_imbalance.settings import Settings

FEW_TEST_POSITIVES = 20
NOTABLE_REPEATS = 0.05
REST_SHOWN = 20
SplitsFor = Callable[[Ints, Outcomes], Iterable[Split]]
"""Makes the user's own folds, given the training rows' positions in the table."""


@dataclass(frozen=True)
class ResumeState:
    """Holds what a study decided when it began, which a later release may decide otherwise.

    `schema` and `roles` are None until a trial has completed.
    """

    defaults: Defaults
    ignored: Mapping[str, str]
    folds_balance_rows: bool
    schema: Schema | None = None
    roles: Roles | None = None


@dataclass(frozen=True)
class Problem:
    """Holds everything about a study that is fixed before its first trial.

    Attributes
    ----------
    threshold_set : Rows used only to set the final model's guaranteed threshold.
    test : Rows used only to score the final model.
    counts : The table's rows of each class.
    ignored : The reason why each unused column is left out.
    rest : The number of rows of each label that was merged into the negative class.
    entity : A column whose repeated values may let a model memorise labels.
    """

    settings: Settings
    roles: Roles
    policy: Policy
    space: SearchSpace
    schema: Schema
    train: Subset
    threshold_set: Subset | None
    test: Subset | None
    splitter: Splitter
    folds: Folds
    counts: Ints
    ignored: dict[str, str]
    warnings: list[str]
    defaults: Defaults
    rest: Mapping[str, int]
    entity: Entity | None

    @property
    def name(self) -> str:
        return f"{PurePath(redact(self.train.source.name)).name} · {self.roles.target}"

    @property
    def digest(self) -> str:
        """Returns a hash of the features and outcomes of all three sets of rows."""
        parts = [part for part in (self.train, self.threshold_set, self.test) if part is not None]
        joined = "".join(rows_digest(part.hashes, part.outcomes) for part in parts)
        return hashlib.sha256(joined.encode()).hexdigest()[:32]

    @property
    def splits_off_test(self) -> bool:
        """Tells whether there is a test set that comes from the training table."""
        return self.test is not None and self.test.source is self.train.source

    @property
    def test_source_size(self) -> int | None:
        """Returns the size of the table that the test set was split from; None for a test file."""
        return int(self.counts.sum()) if self.test is None or self.splits_off_test else None

    def describe(self) -> dict[str, Any]:
        """Returns the summary of the data that is stored with the study, as JSON values."""
        labels, binary = self.roles.labels, len(self.counts) == 2
        positive = 1 if binary else int(self.counts.argmin())
        parts = {"train": self.train, "limit": self.threshold_set, "test": self.test}
        return {
            "rows": int(self.counts.sum()),
            "positives": int(self.counts[positive]),
            "positive": str(labels[positive]),
            "classes": dict(zip(map(str, labels), self.counts.tolist(), strict=True)),
            **({"rest": dict(islice(self.rest.items(), REST_SHOWN))} if self.rest else {}),
            "features": {column.name: column.kind for column in self.schema.columns},
            "ignored": self.ignored,
            **{f"{name}_rows": len(part.rows) if part else 0 for name, part in parts.items()},
            "folds": len(self.folds.splits),
        }


def define_problem(
    settings: Settings,
    source: Source,
    test_source: Source | None = None,
    splits_for: SplitsFor | None = None,
    earlier: ResumeState | None = None,
) -> Problem:
    """Splits the table, fits the schema, makes the folds and narrows the search space.

    `splits_for` supplies the user's own folds, and `earlier` is given when a study is resumed.
    """
    defaults = earlier.defaults if earlier else Defaults.current()
    space = parse_space(space_document(settings.search_space, defaults), defaults)
    roles = study_roles(settings, source, earlier)
    gap = parse_gap(settings.gap, roles.time)
    splitter = Splitter(settings.seed, gap, earlier is None or earlier.folds_balance_rows)
    if test_source is not None:
        # Until the split is made, the whole training table shows how the test file is to be read.
        test_source = align_column_names(test_source, source.frame.columns)
        roles = with_profiles(roles, source, roles.read(source.frame))
    rows = split_rows(settings, roles, splitter, source, test_source)
    labels = source.frame[roles.target]
    rest = (
        count_negative_labels(roles.target, labels, roles.labels) if roles.one_against_rest else {}
    )
    warnings = rows.warnings + label_typo_warnings(roles, rows.counts, rest)
    roles = with_profiles(roles, source, rows.train)
    schema, ignored = study_schema(settings, source, roles, space, rows.train, earlier)
    columns = list(schema.columns)
    values = source.parser.parse(columns, source.frame)
    train = make_subset(source, schema, values, *rows.train)
    threshold_set = rows.threshold_set and make_subset(source, schema, values, *rows.threshold_set)
    test_values = values if test_source is None else parse_test(test_source, columns, settings)
    test = rows.test and make_subset(test_source or source, schema, test_values, *rows.test)
    if test is not None:
        warnings += held_out_warnings(train, test, roles)
        warnings += column_warnings(schema, test, test_values)
    trained = [values[column.name][train.rows] for column in columns]
    warnings += leakage_warnings(columns, trained, train.outcomes.y)

    folds = make_folds(settings, splitter, train, splits_for, warnings)
    if (
        folds.is_time_series
        and roles.time is None
        and (threshold_set or (test and test.source is source))
    ):
        raise InputError(
            "cv splits forward in row order, but the held-out rows would be drawn at random from "
            "all periods. Name the column that orders the rows with time=."
        )
    counts = [train.outcomes.take(fitted).counts for fitted, _ in folds.splits]
    training = TrainingRows(schema, train.inputs, train.outcomes, splitter, roles.labels)
    space, left_out = restrict_to_table(restrict_features(space, training, folds), counts)
    if left_out:
        warnings.append(f"Left out of the search: {'; '.join(left_out)}.")
    return Problem(
        settings=settings,
        roles=roles,
        policy=rows.policy,
        space=space,
        schema=schema,
        train=train,
        threshold_set=threshold_set,
        test=test,
        splitter=splitter,
        folds=folds,
        counts=rows.counts,
        ignored=ignored,
        warnings=warnings,
        defaults=defaults,
        rest=rest,
        entity=find_entity(train, roles, folds),
    )


def study_roles(settings: Settings, source: Source, earlier: ResumeState | None) -> Roles:
    """Returns the target, weight, time, group and cost columns. A resumed study keeps its own."""
    found = find_roles(source.frame, settings, settings, cost_column_names(settings))
    if earlier is None or earlier.roles is None:
        return found
    # A model does not store the ids of the groups.
    return replace(earlier.roles, group=found.group)


def study_schema(
    settings: Settings,
    source: Source,
    roles: Roles,
    space: SearchSpace,
    rows: Rows,
    earlier: ResumeState | None,
) -> tuple[Schema, dict[str, str]]:
    """Returns the schema fitted on the training `rows`, and why other columns are left out."""
    if earlier is None or earlier.schema is None:
        keeps_raw = any(each.component.view == "raw" for each in space.entries["learner"].values())
        columns, ignored = choose_features(source, settings, roles, rows[1], keeps_raw)
        return fit_schema(source, columns, *rows, keeps_raw), ignored
    before, now = [*earlier.schema.names(), *earlier.ignored, roles.target], source.frame.columns
    if changed := [name for name in (*before, *now) if (name in before) != (name in now)]:
        raise InputError(
            f"The data in {source.name} has changed since the study began: the columns "
            f"{', '.join(map(repr, changed[:10]))} differ. Give the original table, or start a "
            "new study."
        )
    return earlier.schema, dict(earlier.ignored)


def with_profiles(roles: Roles, source: Source, rows: Rows) -> Roles:
    """Profiles the weight, time and cost columns, so that they can be checked in new data."""

    def fitted(column: Column) -> Column:
        return fit_column(column, column.read(source.frame[column.name])[rows[0]], rows[1])

    weight, time = (column and fitted(column) for column in (roles.weight, roles.time))
    return replace(roles, weight=weight, time=time, costs=tuple(map(fitted, roles.costs)))


def parse_test(test: Source, columns: list[Column], settings: Settings) -> dict[str, Any]:
    """Parses the test file's feature columns, and raises if one is missing."""
    for name in [*(column.name for column in columns), *settings.subgroups]:
        if name not in test.frame.columns:
            raise InputError(
                f"--test-data lacks the column {name!r}. Add it there, or leave it out with --drop."
            )
    return test.parser.parse(columns, test.frame)


def label_typo_warnings(roles: Roles, counts: Ints, rest: Mapping[str, int]) -> list[str]:
    rows = dict(zip(roles.labels, counts.tolist(), strict=True))
    rows = {roles.labels[1]: rows[roles.labels[1]], **rest} if rest else rows
    return [
        f"The label {label!r}, in {rows[label]:,} rows, is spelt almost like {meant!r}. If it is "
        "mistyped, correct it."
        for label, meant in find_label_typos(rows).items()
        if len(rows) > 2
    ]


def column_warnings(schema: Schema, test: Subset, values: Mapping[str, Any]) -> list[str]:
    """Warns of broken test columns, so that the model is not blamed for poor test metrics."""
    rows = test.rows[:: len(test.rows) // CHECKED_ROWS + 1]
    if len(rows) < MIN_ROWS_TO_STOP:
        return []
    chosen = {name: each[rows] for name, each in values.items()}
    frame = test.source.frame.iloc[rows]
    problems = find_column_problems(schema.columns, frame, chosen, schema.levels)
    plain = [each for each in problems if each.is_broken]
    return [f"The test set looks broken: {describe_problems(plain)}."] if plain else []


def make_folds(
    settings: Settings,
    splitter: Splitter,
    train: Subset,
    splits_for: SplitsFor | None,
    warnings: list[str],
) -> Folds:
    """Returns the user's folds or new ones, and adds a warning if there are fewer than asked."""
    if splits_for is not None:
        return folds_from_splits(
            train.outcomes, splits_for(train.rows, train.outcomes), splitter.gap
        )
    folds = splitter.folds(train.outcomes, settings.folds)
    if len(folds.splits) < settings.folds:
        warnings.append(
            f"Using {len(folds.splits)} folds, not {settings.folds}: the rarest class's "
            f"{train.outcomes.counts.min()} training rows cannot be spread over more."
        )
    return folds


def held_out_warnings(train: Subset, test: Subset, roles: Roles) -> list[str]:
    """Warns if the test set's positives are few, or are copies of training rows.

    The positives are the rarest class. A copy has the same features and label.
    """
    rarest = train.outcomes.counts.argmin()
    tested, trained = (each.hashes[each.outcomes.y == rarest] for each in (test, train))
    label, positives, repeated = roles.labels[rarest], len(tested), np.isin(tested, trained).sum()
    warnings = []
    # Later rows are other events, however alike their values are.
    if roles.time is None and repeated >= max(NOTABLE_REPEATS * positives, 1):
        warnings.append(
            f"{repeated:,} of the {positives:,} test rows of the class {label!r} are exact copies "
            "of training rows. If they are the same cases, the test metrics are optimistic: remove "
            "the duplicates, or keep them together with --group."
        )
    if positives < FEW_TEST_POSITIVES:
        warnings.append(f"Only {positives} test rows are {label!r}, so the test metrics are noisy.")
    return warnings
