"""Turns a table and the options into a study's problem, or refuses before any trial."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from mlflow_imbalance.components.narrowing import fitted_to_table
from mlflow_imbalance.components.space import Space
from mlflow_imbalance.components.space_file import parse_space, space_document
from mlflow_imbalance.data.digests import digest
from mlflow_imbalance.data.features import Source, choose_features, fit_schema
from mlflow_imbalance.data.leaks import giveaway_warnings
from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.data.parts import (
    Part,
    make_part,
    repeated_positives,
)
from mlflow_imbalance.data.periods import gap_length
from mlflow_imbalance.data.roles import Roles, find_roles
from mlflow_imbalance.data.splits import Folds, Split, Splitter, given_folds
from mlflow_imbalance.decision.costs import cost_names
from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.model.arrays import Ints
from mlflow_imbalance.model.columns import Column
from mlflow_imbalance.model.schema import Schema, parse_columns
from mlflow_imbalance.redaction import redact
from mlflow_imbalance.search.division import divide_rows
from mlflow_imbalance.settings import Settings

FEW_TEST_POSITIVES = 20
NOTABLE_REPEATS = 0.05
SplitsFor = Callable[[Ints, Outcomes], Iterable[Split]]
"""Makes the user's own folds, given the training rows' places in the table."""


@dataclass(frozen=True)
class Problem:
    """`limit` rows only set the chosen model's cut, and `test` rows only score it."""

    settings: Settings
    roles: Roles
    policy: Policy
    space: Space
    schema: Schema
    train: Part
    limit: Part | None
    test: Part | None
    folds: Folds
    counts: Ints
    ignored: dict[str, str]
    warnings: list[str]

    @property
    def name(self) -> str:
        return f"{PurePath(redact(self.train.source.name)).name} · {self.roles.target}"

    @property
    def digest(self) -> str:
        parts = [part for part in (self.train, self.limit, self.test) if part is not None]
        joined = "".join(digest(part.hashes, part.outcomes) for part in parts)
        return hashlib.sha256(joined.encode()).hexdigest()[:32]

    def describe(self) -> dict[str, Any]:
        labels, binary = self.roles.labels, len(self.counts) == 2
        positive = 1 if binary else int(self.counts.argmin())
        parts = {"train": self.train, "limit": self.limit, "test": self.test}
        return {
            "rows": int(self.counts.sum()),
            "positives": int(self.counts[positive]),
            "positive": str(labels[positive]),
            "classes": dict(zip(map(str, labels), self.counts.tolist(), strict=True)),
            "features": {column.name: column.kind for column in self.schema.columns},
            "ignored": self.ignored,
            **{f"{name}_rows": len(part.rows) if part else 0 for name, part in parts.items()},
            "folds": len(self.folds.splits),
        }


def pose_problem(
    settings: Settings,
    source: Source,
    test_source: Source | None = None,
    splits_for: SplitsFor | None = None,
) -> Problem:
    space = parse_space(space_document(settings.search_space))
    roles = find_roles(source.frame, settings, settings, cost_names(settings))
    gap = gap_length(settings.gap, roles.time)
    splitter = Splitter(settings.seed, gap)
    rows = divide_rows(settings, roles, splitter, source, test_source)
    warnings = list(rows.warnings)

    keeps_raw = any(entry.component.view == "raw" for entry in space.entries["learner"].values())
    columns, ignored = choose_features(source, settings, roles, keeps_raw)
    values = parse_columns(columns, source.frame)
    schema = fit_schema(source, columns, values, rows.train[0], keeps_raw)
    train = make_part(source, schema, values, *rows.train)
    limit = rows.limit and make_part(source, schema, values, *rows.limit)
    test_values = values if test_source is None else read_alike(test_source, columns, settings)
    test = rows.test and make_part(test_source or source, schema, test_values, *rows.test)
    warnings += held_out_warnings(train, test, roles) if test else []
    trained = [values[column.name][train.rows] for column in columns]
    warnings += giveaway_warnings(columns, trained, train.outcomes.y)

    folds = make_folds(settings, splitter, train, splits_for, warnings)
    if folds.forward and roles.time is None and (limit or (test and test.source is source)):
        raise InputError(
            "cv runs forward in row order, but the held-out rows would be drawn at random from "
            "all periods. Name the column that orders the rows with time=."
        )
    counts = [train.outcomes.take(fitted).counts for fitted, _ in folds.splits]
    space, left_out = fitted_to_table(space, counts)
    warnings += [f"Left out of the search: {'; '.join(left_out)}."] * bool(left_out)
    return Problem(
        settings=settings,
        roles=roles,
        policy=rows.policy,
        space=space,
        schema=schema,
        train=train,
        limit=limit,
        test=test,
        folds=folds,
        counts=rows.counts,
        ignored=ignored,
        warnings=warnings,
    )


def read_alike(test: Source, columns: list[Column], settings: Settings) -> dict[str, Any]:
    for name in [*(column.name for column in columns), *settings.subgroups]:
        if name not in test.frame.columns:
            raise InputError(
                f"--test-data lacks the column {name!r}. Add it there, or leave it out with --drop."
            )
    return parse_columns(columns, test.frame)


def make_folds(
    settings: Settings,
    splitter: Splitter,
    train: Part,
    splits_for: SplitsFor | None,
    warnings: list[str],
) -> Folds:
    if splits_for is not None:
        return given_folds(train.outcomes, splits_for(train.rows, train.outcomes), splitter.gap)
    folds = splitter.folds(train.outcomes, settings.folds)
    if len(folds.splits) < settings.folds:
        warnings.append(
            f"Using {len(folds.splits)} folds, not {settings.folds}: the rarest class's "
            f"{train.outcomes.counts.min()} training rows cannot be spread over more."
        )
    return folds


def held_out_warnings(train: Part, test: Part, roles: Roles) -> list[str]:
    repeated, positives = repeated_positives(train, test)
    label = roles.labels[train.outcomes.counts.argmin()]
    warnings = []
    if repeated >= max(NOTABLE_REPEATS * positives, 1):
        warnings.append(
            f"{repeated:,} of the {positives:,} held-out rows of the class {label!r} are exact "
            "copies of training rows. If they are the same cases, the test figures flatter: remove "
            "the duplicates, or keep them together with --group."
        )
    if positives < FEW_TEST_POSITIVES:
        warnings.append(
            f"Only {positives} held-out rows are {label!r}, so the test figures are rough."
        )
    return warnings
