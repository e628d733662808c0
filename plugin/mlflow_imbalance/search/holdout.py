"""Decides which rows train, which set a promised cut, and which test."""

import shlex
from dataclasses import dataclass

import numpy as np

from mlflow_imbalance.data.features import Source
from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.data.roles import Roles
from mlflow_imbalance.data.splits import Splitter
from mlflow_imbalance.data.target import encode_labels, likely_typos, listed_labels
from mlflow_imbalance.data.value_counts import ValueCounts
from mlflow_imbalance.decision.costs import require_usable_amounts
from mlflow_imbalance.decision.policy import Policy, make_policy
from mlflow_imbalance.decision.threshold_set import (
    LARGEST_SHARE,
    enough_rows,
    require_enough,
    share_to_set_aside,
)
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.model.array_types import Ints
from mlflow_imbalance.settings import Settings

NOTABLE_LOSS = 0.1
CLEAR_MAJORITY = 0.6
Rows = tuple[Ints, Outcomes]
"""Positions in a source, and their outcomes."""

FEWEST_TRAINING_ROWS = {True: 6, False: 3}
FEWEST_TEST_POSITIVES = 2


@dataclass(frozen=True)
class HoldoutSplit:
    """The policy is made on the way: it counts the test rows, and asks for the limit rows."""

    train: Rows
    threshold_set: Rows | None
    test: Rows | None
    policy: Policy
    counts: Ints
    warnings: list[str]


def split_rows(
    settings: Settings, roles: Roles, splitter: Splitter, source: Source, test_source: Source | None
) -> HoldoutSplit:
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
    train, threshold_set = split_threshold_set(policy, splitter, outcomes, kept)
    require_trainable(outcomes.take(train), outcomes, roles, test_share)
    placed = len(train) + len(drawn) + (0 if threshold_set is None else len(threshold_set))
    warnings += rows_between_parts(len(outcomes) - placed, len(outcomes), roles)
    threshold_set_rows = None if threshold_set is None else rows(threshold_set)
    return HoldoutSplit(rows(train), threshold_set_rows, test, policy, outcomes.counts, warnings)


def unused_rows(source: Source, labelled: Ints, roles: Roles) -> list[str]:
    unused = len(source.frame) - len(labelled)
    reason = "no label" if roles.weight is None else "no label or a weight of 0"
    if not unused:
        return []
    labels = source.frame[roles.target]
    codes = encode_labels(roles.target, labels, roles.labels, roles.one_against_rest)
    words = ValueCounts(roles.target, labels[codes < 0]).counts
    kinds = shlex.quote(f"{roles.target}=category")
    said = f" They include {listed_labels(words)}; if that is a class, pass --kinds {kinds}."
    return [
        f"{unused:,} rows of {source.name} have {reason} and are left out.{said if words else ''}"
    ]


def rows_between_parts(lost: int, rows: int, roles: Roles) -> list[str]:
    if lost < NOTABLE_LOSS * rows:
        return []
    threshold_metric = (
        "keep the gap" if roles.group is None else "keep groups apart as well as periods"
    )
    return [f"{lost:,} of the {rows:,} rows neither train nor test, to {threshold_metric}."]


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


def split_threshold_set(
    policy: Policy, splitter: Splitter, outcomes: Outcomes, kept: Ints
) -> tuple[Ints, Ints | None]:
    if not policy.has_guarantee:
        return kept, None
    available = outcomes.take(kept)
    share = share_to_set_aside(policy, available)
    train, threshold_set = splitter.hold_out(available, share)
    # The latest rows, or whole groups, may hold less than their share of a class.
    while not enough_rows(policy, available.take(threshold_set)) and share < LARGEST_SHARE:
        share = min(share + 0.05, LARGEST_SHARE)
        train, threshold_set = splitter.hold_out(available, share)
    require_enough(policy, available.take(threshold_set), where="among the rows that set the limit")
    return kept[train], kept[threshold_set]


def rows_to_test(test_share: float) -> int:
    """The fewest rows of a class from which a stratified draw holds out enough."""
    return int((FEWEST_TEST_POSITIVES - 0.5) / test_share) + 1 if test_share else 0


def require_trainable(
    train: Outcomes, everything: Outcomes, roles: Roles, test_share: float
) -> None:
    fewest, rarest = FEWEST_TRAINING_ROWS[train.classes == 2], int(train.counts.argmin())
    if train.counts[rarest] >= fewest:
        return
    have = everything.counts[rarest]
    needed = max(round(fewest * len(everything) / max(len(train), 1)), fewest)
    if have >= needed:
        way_out = "They fall in too few groups or periods; lower --test-size or add rows."
    else:
        needed = max(needed, rows_to_test(test_share)) if train.classes == 2 else needed
        way_out = f"With these options the table needs at least {needed} of them."
    if train.classes > 2:
        rows = dict(zip(roles.labels, everything.counts.tolist(), strict=True))
        meant = likely_typos(rows).get(roles.labels[rarest])
        slip = "it is mistyped" if meant is None else f"it is {meant!r} mistyped"
        trainable = [label for label in rows if rows[label] >= needed] or list(rows)
        wanted = shlex.quote(str(min(trainable, key=rows.__getitem__)))
        way_out += (
            f" If {slip}, correct it. Or set one class against the rest, as with "
            f"--positive {wanted}."
        )
    raise InputError(
        f"The class {roles.labels[rarest]!r} has {have} rows, {train.counts[rarest]} of them left "
        f"for training, and fewer than {fewest} say nothing. {way_out}"
    )


def require_testable(test: Outcomes, roles: Roles, test_share: float) -> None:
    """`test_share` is 0 for test rows that came in a file of their own."""
    # One of several classes may be missing from the test rows; one of two may not.
    second = int(np.argsort(test.counts)[-2])
    if test.counts[second] < FEWEST_TEST_POSITIVES:
        drawn = test_share > 0 and test.independent
        more = f"Add rows until the table has {rows_to_test(test_share)}, hold" if drawn else "Hold"
        raise InputError(
            f"The held-out rows have {test.counts[second]} of the class {roles.labels[second]!r}, "
            f"and at least {FEWEST_TEST_POSITIVES} are needed to say anything. {more} out more "
            "rows, or use --test-size 0 to rely on cross-validation."
        )
