"""Turns a table and the options into a study's problem, or refuses before any trial."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mlflow_imbalance.components.space import Space, fitted_to_table
from mlflow_imbalance.components.space_file import parse_space, space_document
from mlflow_imbalance.data.features import Source, choose_features, digest, fit_schema
from mlflow_imbalance.data.leaks import giveaway_warnings
from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.data.parts import (
    Part,
    make_part,
    repeated_positives,
    require_testable,
    require_trainable,
)
from mlflow_imbalance.data.periods import parse_period
from mlflow_imbalance.data.roles import Roles, find_roles
from mlflow_imbalance.data.splits import Folds, Split, Splitter, given_folds
from mlflow_imbalance.decision.costs import parse_cells
from mlflow_imbalance.decision.policy import Policy, make_policy
from mlflow_imbalance.decision.promises import (
    LARGEST_SHARE,
    enough_rows,
    require_enough,
    share_to_set_aside,
)
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.model.arrays import Ints
from mlflow_imbalance.model.columns import Column
from mlflow_imbalance.model.schema import Schema, parse_columns
from mlflow_imbalance.settings import Settings

FEW_TEST_POSITIVES = 20
NOTABLE_REPEATS = 0.05
CLEAR_MAJORITY = 0.6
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
    cells = parse_cells(settings)
    roles = find_roles(source.frame, settings, settings, cells.columns if cells else [])
    labelled, outcomes = roles.read(source.frame)
    gap = 0.0 if settings.gap is None else parse_period("--gap", settings.gap, roles.time).length
    splitter = Splitter(settings.seed, gap)
    warnings = unused_rows(source, labelled, roles) + doubtful_positive(settings, outcomes, roles)

    kept, held = np.arange(len(outcomes)), None
    if test_source is not None:
        held = separate_test_file(source, test_source, roles, warnings)
        kept = earlier_rows(outcomes, held[1], gap)
    elif settings.test_size > 0:
        kept, test = splitter.hold_out(outcomes, settings.test_size)
        held = labelled[test], outcomes.take(test)
    require_trainable(outcomes.take(kept), outcomes, roles)
    if held is not None:
        require_testable(held[1], roles)
    policy = make_policy(settings, roles, len(outcomes if held is None else held[1]))
    train, limit = set_limit_rows_aside(policy, splitter, outcomes, kept)
    require_trainable(outcomes.take(train), outcomes, roles)

    keeps_raw = any(entry.component.view == "raw" for entry in space.entries["learner"].values())
    columns, ignored = choose_features(source, settings, roles, keeps_raw)
    values = parse_columns(columns, source.frame)
    schema = fit_schema(source, columns, values, labelled[train], keeps_raw)
    train_part = make_part(source, schema, values, labelled[train], outcomes.take(train))
    limit_part = test_part = None
    if limit is not None:
        limit_part = make_part(source, schema, values, labelled[limit], outcomes.take(limit))
    if held is not None:
        test_values = values if test_source is None else read_alike(test_source, columns, settings)
        test_part = make_part(test_source or source, schema, test_values, *held)
        warnings += held_out_warnings(train_part, test_part, roles)
    trained = [values[column.name][train_part.rows] for column in columns]
    warnings += giveaway_warnings(columns, trained, train_part.outcomes.y)

    folds = make_folds(settings, splitter, train_part, splits_for, warnings)
    drawn_aside = limit is not None or (held is not None and test_source is None)
    if folds.forward and roles.time is None and drawn_aside:
        raise InputError(
            "cv runs forward in row order, but the held-out rows would be drawn at random from "
            "all periods. Name the column that orders the rows with time=."
        )
    counts = [train_part.outcomes.take(rows).counts for rows, _ in folds.splits]
    space, left_out = fitted_to_table(space, counts)
    warnings += [f"Left out of the search: {'; '.join(left_out)}."] * bool(left_out)
    return Problem(
        settings=settings,
        roles=roles,
        policy=policy,
        space=space,
        schema=schema,
        train=train_part,
        limit=limit_part,
        test=test_part,
        folds=folds,
        counts=outcomes.counts,
        ignored=ignored,
        warnings=warnings,
    )


def unused_rows(source: Source, labelled: Ints, roles: Roles) -> list[str]:
    unused = len(source.frame) - len(labelled)
    reason = "no label" if roles.weight is None else "no label or a weight of 0"
    return [f"{unused:,} rows of {source.name} have {reason} and are left out."] * (unused > 0)


def doubtful_positive(settings: Settings, outcomes: Outcomes, roles: Roles) -> list[str]:
    """In a sampled table, the class with fewer rows may stand for the common one."""
    if settings.positive is not None or outcomes.classes > 2 or not outcomes.is_weighted:
        return []
    return [
        f"{roles.labels[1]!r} is taken as the class to find because it has fewer rows, but it has "
        f"{outcomes.shares[1]:.0%} of the weight. If that is wrong, pass --positive."
    ] * bool(outcomes.shares[1] > CLEAR_MAJORITY)


def separate_test_file(
    source: Source, test: Source, roles: Roles, warnings: list[str]
) -> tuple[Ints, Outcomes]:
    """The test file's usable rows, without the groups that training also has."""
    rows, held = roles.read(test.frame)
    warnings += unused_rows(test, rows, roles)
    if roles.group is None:
        return rows, held
    trained = set(roles.group.read(source.frame[roles.group.name])) - {None}
    groups = roles.group.read(test.frame[roles.group.name])[rows]
    new = np.array([group not in trained for group in groups], dtype=bool)
    if len(new) and not new.any():
        raise InputError(
            "Every row of --test-data is from a group that training also has, so none tests a new "
            "one. Split the files by group, or let --test-size do it."
        )
    if not new.all():
        warnings.append(f"{(~new).sum():,} test rows share a group with training and are left out.")
    return rows[new], held.take(new)


def read_alike(test: Source, columns: list[Column], settings: Settings) -> dict[str, Any]:
    for name in [*(column.name for column in columns), *settings.subgroups]:
        if name not in test.frame.columns:
            raise InputError(
                f"--test-data lacks the column {name!r}. Add it there, or leave it out with --drop."
            )
    return parse_columns(columns, test.frame)


def earlier_rows(outcomes: Outcomes, test: Outcomes, gap: float) -> Ints:
    if outcomes.time is None or test.time is None or len(test) == 0:
        return np.arange(len(outcomes))
    if outcomes.time.max() > test.time.min():
        raise InputError(
            "With --time, every row of --test-data must be later than the training rows, and "
            "some are earlier. Split the files by date, or let --test-size do it."
        )
    return np.flatnonzero(outcomes.time < test.time.min() - gap)


def set_limit_rows_aside(
    policy: Policy, splitter: Splitter, outcomes: Outcomes, kept: Ints
) -> tuple[Ints, Ints | None]:
    if not policy.promises:
        return kept, None
    available = outcomes.take(kept)
    share = share_to_set_aside(policy, available)
    train, limit = splitter.hold_out(available, share)
    # The latest rows, or whole groups, may hold less than their share of a class.
    while not enough_rows(policy, available.take(limit)) and share < LARGEST_SHARE:
        share = min(share + 0.05, LARGEST_SHARE)
        train, limit = splitter.hold_out(available, share)
    require_enough(policy, available.take(limit), where="among the rows that set the limit")
    return kept[train], kept[limit]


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
            f"{repeated:,} of the {positives:,} held-out {label!r} rows are exact copies of "
            "training rows. If they are the same cases, the test figures flatter: remove the "
            "duplicates, or keep them together with --group."
        )
    if positives < FEW_TEST_POSITIVES:
        warnings.append(
            f"Only {positives} held-out rows are {label!r}, so the test figures are rough."
        )
    return warnings
