"""Decides which rows train, which set a promised cut, and which test."""

import shlex
from dataclasses import dataclass

import numpy as np

from mlflow_imbalance.data.census import Census
from mlflow_imbalance.data.features import Source
from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.data.roles import Roles
from mlflow_imbalance.data.scarcity import require_testable, require_trainable
from mlflow_imbalance.data.splits import Splitter
from mlflow_imbalance.data.target import encode_labels, listed_labels
from mlflow_imbalance.decision.costs import require_usable_amounts
from mlflow_imbalance.decision.limit_rows import (
    LARGEST_SHARE,
    enough_rows,
    require_enough,
    share_to_set_aside,
)
from mlflow_imbalance.decision.policy import Policy, make_policy
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.model.arrays import Ints
from mlflow_imbalance.settings import Settings

NOTABLE_LOSS = 0.1
CLEAR_MAJORITY = 0.6
Rows = tuple[Ints, Outcomes]
"""Positions in a source, and their outcomes."""


@dataclass(frozen=True)
class Division:
    """The policy is made on the way: it counts the test rows, and asks for the limit rows."""

    train: Rows
    limit: Rows | None
    test: Rows | None
    policy: Policy
    counts: Ints
    warnings: list[str]


def divide_rows(
    settings: Settings, roles: Roles, splitter: Splitter, source: Source, test_source: Source | None
) -> Division:
    labelled, outcomes = roles.read(source.frame)
    if len(outcomes) == 0:
        raise InputError("Every labelled row has a weight of zero. Check --weight.")
    warnings = unused_rows(source, labelled, roles) + doubtful_positive(settings, outcomes, roles)

    def rows(places: Ints) -> Rows:
        return labelled[places], outcomes.take(places)

    kept, drawn, test = np.arange(len(outcomes)), np.arange(0), None
    test_share = settings.test_size if test_source is None else 0.0
    if test_source is not None:
        test = separate_test_file(source, test_source, roles, warnings)
        kept = earlier_rows(outcomes, test[1], splitter.gap)
    elif test_share > 0:
        kept, drawn = splitter.hold_out(outcomes, test_share)
        test = rows(drawn)
    require_trainable(outcomes.take(kept), outcomes, roles, test_share)
    if test is not None:
        require_testable(test[1], roles, test_share)
    policy = make_policy(settings, roles, len(outcomes if test is None else test[1]))
    require_usable_amounts(policy.costs, outcomes)
    train, limit = set_limit_rows_aside(policy, splitter, outcomes, kept)
    require_trainable(outcomes.take(train), outcomes, roles, test_share)
    placed = len(train) + len(drawn) + (0 if limit is None else len(limit))
    warnings += rows_between_parts(len(outcomes) - placed, len(outcomes), roles)
    limit_rows = None if limit is None else rows(limit)
    return Division(rows(train), limit_rows, test, policy, outcomes.counts, warnings)


def unused_rows(source: Source, labelled: Ints, roles: Roles) -> list[str]:
    unused = len(source.frame) - len(labelled)
    reason = "no label" if roles.weight is None else "no label or a weight of 0"
    if not unused:
        return []
    labels = source.frame[roles.target]
    codes = encode_labels(roles.target, labels, roles.labels, roles.one_against_rest)
    words = Census(roles.target, labels[codes < 0]).counts
    kinds = shlex.quote(f"{roles.target}=category")
    said = f" They include {listed_labels(words)}; if that is a class, pass --kinds {kinds}."
    return [
        f"{unused:,} rows of {source.name} have {reason} and are left out.{said if words else ''}"
    ]


def rows_between_parts(lost: int, rows: int, roles: Roles) -> list[str]:
    if lost < NOTABLE_LOSS * rows:
        return []
    aim = "keep the gap" if roles.group is None else "keep groups apart as well as periods"
    return [f"{lost:,} of the {rows:,} rows neither train nor test, to {aim}."]


def doubtful_positive(settings: Settings, outcomes: Outcomes, roles: Roles) -> list[str]:
    """In a sampled table, the class with fewer rows may stand for the common one."""
    if settings.positive is not None or outcomes.classes > 2 or not outcomes.is_weighted:
        return []
    return [
        f"{roles.labels[1]!r} is taken as the class to find because it has fewer rows, but it has "
        f"{outcomes.shares[1]:.0%} of the weight. If that is wrong, pass --positive."
    ] * bool(outcomes.shares[1] > CLEAR_MAJORITY)


def separate_test_file(source: Source, test: Source, roles: Roles, warnings: list[str]) -> Rows:
    """The test file's usable rows, without the groups that training also has."""
    rows, held = roles.read(test.frame, test.parser)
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
