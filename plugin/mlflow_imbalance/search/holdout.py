"""Splits a table into the training set, the threshold set and the test set."""

import shlex
from dataclasses import dataclass

import numpy as np

from mlflow_imbalance.data.features import Source
from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.data.roles import Roles
from mlflow_imbalance.data.splits import Splitter
from mlflow_imbalance.data.target import encode_labels, find_label_typos, format_labels
from mlflow_imbalance.data.value_counts import ValueCounts
from mlflow_imbalance.decision.costs import validate_cost_columns
from mlflow_imbalance.decision.policy import Policy, make_policy
from mlflow_imbalance.decision.threshold_set import (
    MAX_SHARE,
    has_enough_rows,
    require_enough_rows,
    threshold_set_share,
)
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.model.array_types import Ints
from mlflow_imbalance.settings import Settings

NOTABLE_LOSS = 0.1
CLEAR_MAJORITY = 0.6
Rows = tuple[Ints, Outcomes]
"""Positions in a source, and their outcomes."""

MIN_TRAINING_ROWS = {True: 6, False: 3}
MIN_TEST_POSITIVES = 2


@dataclass(frozen=True)
class HoldoutSplit:
    """Holds the three sets of rows, and the decision policy.

    The policy is made during the split, because it depends on the size of the test set and
    determines that of the threshold set.
    """

    train: Rows
    threshold_set: Rows | None
    test: Rows | None
    policy: Policy
    counts: Ints
    warnings: list[str]


def split_rows(
    settings: Settings, roles: Roles, splitter: Splitter, source: Source, test_source: Source | None
) -> HoldoutSplit:
    """Splits the labelled rows, or raises if a set would have too few rows of a class."""
    labelled, outcomes = roles.read(source.frame)
    if len(outcomes) == 0:
        raise InputError("Every labelled row has a weight of zero. Check --weight.")
    warnings = unlabelled_warnings(source, labelled, roles)
    warnings += positive_class_warnings(settings, outcomes, roles)

    def rows(positions: Ints) -> Rows:
        return labelled[positions], outcomes.take(positions)

    kept, drawn, test = np.arange(len(outcomes)), np.arange(0), None
    test_share = settings.test_size if test_source is None else 0.0
    if test_source is not None:
        test = read_test_rows(source, test_source, roles, warnings)
        kept = earlier_rows(outcomes, test[1], splitter.gap)
    elif test_share > 0:
        kept, drawn = splitter.hold_out(outcomes, test_share)
        test = rows(drawn)
    require_trainable(outcomes.take(kept), outcomes, roles, test_share)
    if test is not None:
        require_testable(test[1], roles, test_share)
    policy = make_policy(settings, roles, len(outcomes if test is None else test[1]))
    validate_cost_columns(policy.costs, outcomes)
    train, threshold_set = split_threshold_set(policy, splitter, outcomes, kept)
    require_trainable(outcomes.take(train), outcomes, roles, test_share)
    placed = len(train) + len(drawn) + (0 if threshold_set is None else len(threshold_set))
    warnings += lost_row_warnings(len(outcomes) - placed, len(outcomes), roles)
    threshold_set_rows = None if threshold_set is None else rows(threshold_set)
    return HoldoutSplit(rows(train), threshold_set_rows, test, policy, outcomes.counts, warnings)


def unlabelled_warnings(source: Source, labelled: Ints, roles: Roles) -> list[str]:
    unused = len(source.frame) - len(labelled)
    reason = "no label" if roles.weight is None else "no label or a weight of 0"
    if not unused:
        return []
    labels = source.frame[roles.target]
    codes = encode_labels(roles.target, labels, roles.labels, roles.one_against_rest)
    words = ValueCounts(roles.target, labels[codes < 0]).counts
    kinds = shlex.quote(f"{roles.target}=category")
    hint = f" They include {format_labels(words)}; if that is a class, pass --kinds {kinds}."
    warning = f"{unused:,} rows of {source.name} have {reason} and are left out."
    return [warning + hint if words else warning]


def lost_row_warnings(lost: int, rows: int, roles: Roles) -> list[str]:
    """Warns if separating the sets by time or group leaves many rows unused."""
    if lost < NOTABLE_LOSS * rows:
        return []
    purpose = "leave the --gap" if roles.group is None else "separate both groups and periods"
    return [f"{lost:,} of the {rows:,} rows are not used for training or testing, to {purpose}."]


def positive_class_warnings(settings: Settings, outcomes: Outcomes, roles: Roles) -> list[str]:
    """Warns if the class with fewer rows has most of the weight, as in a sampled table."""
    inferred = settings.positive is None and outcomes.classes == 2
    if not (inferred and outcomes.is_weighted and outcomes.shares[1] > CLEAR_MAJORITY):
        return []
    return [
        f"{roles.labels[1]!r} is taken as the positive class because it has fewer rows, but it has "
        f"{outcomes.shares[1]:.0%} of the weight. If that is wrong, pass --positive."
    ]


def read_test_rows(source: Source, test: Source, roles: Roles, warnings: list[str]) -> Rows:
    """Returns the test file's usable rows, without the groups that are also in training."""
    rows, held = roles.read(test.frame, test.parser)
    warnings += unlabelled_warnings(test, rows, roles)
    if roles.group is None:
        return rows, held
    trained = set(roles.group.read(source.frame[roles.group.name])) - {None}
    groups = roles.group.read(test.frame[roles.group.name])[rows]
    new = np.array([group not in trained for group in groups], dtype=bool)
    if len(new) and not new.any():
        raise InputError(
            "Every row of --test-data is from a group that is also in the training data, so no new "
            "group can be tested. Split the files by group, or use --test-size instead."
        )
    if not new.all():
        warnings.append(f"{(~new).sum():,} test rows share a group with training and are left out.")
    return rows[new], held.take(new)


def earlier_rows(outcomes: Outcomes, test: Outcomes, gap: float) -> Ints:
    """Returns the training rows that precede the test file's by more than `gap`."""
    if outcomes.time is None or test.time is None or len(test) == 0:
        return np.arange(len(outcomes))
    if outcomes.time.max() > test.time.min():
        raise InputError(
            "With --time, every row of --test-data must be later than the training rows, and "
            "some are earlier. Split the files by date, or use --test-size instead."
        )
    return np.flatnonzero(outcomes.time < test.time.min() - gap)


def split_threshold_set(
    policy: Policy, splitter: Splitter, outcomes: Outcomes, kept: Ints
) -> tuple[Ints, Ints | None]:
    """Splits `kept` into training rows and, if a guarantee needs one, a threshold set."""
    if not policy.has_guarantee:
        return kept, None
    available = outcomes.take(kept)
    share = threshold_set_share(policy, available)
    train, threshold_set = splitter.hold_out(available, share)
    # The latest rows, or whole groups, may hold less than their share of a class.
    while not has_enough_rows(policy, available.take(threshold_set)) and share < MAX_SHARE:
        share = min(share + 0.05, MAX_SHARE)
        train, threshold_set = splitter.hold_out(available, share)
    require_enough_rows(policy, available.take(threshold_set), where="in the threshold set")
    return kept[train], kept[threshold_set]


def split_for_refit(
    policy: Policy, splitter: Splitter, outcomes: Outcomes, train: Ints, threshold_set: Ints | None
) -> tuple[Ints, Ints | None]:
    """Returns the rows to refit on, which start with `train`, and the refit's threshold set.

    With time, that set moves to the latest rows, since a model that has learnt what came after its
    threshold set scores it too well. Raises InputError if those rows are too few.
    """
    kept = np.arange(len(outcomes))
    if threshold_set is not None and outcomes.time is None:
        kept = np.setdiff1d(kept, threshold_set)
    elif threshold_set is not None:
        kept, latest = split_threshold_set(policy, splitter, outcomes, kept)
        assert latest is not None
        unit = np.arange(len(outcomes)) if outcomes.group is None else outcomes.group
        later = outcomes.time[latest] > outcomes.time[train].max() + splitter.gap  # type: ignore[index]
        threshold_set = latest[later & ~np.isin(unit[latest], unit[train])]
        require_enough_rows(policy, outcomes.take(threshold_set), where="among the latest rows")
    return np.concatenate([train, np.setdiff1d(kept, train)]), threshold_set


def rows_to_test(test_share: float) -> int:
    """Returns the fewest rows of a class from which a stratified split can test enough."""
    return int((MIN_TEST_POSITIVES - 0.5) / test_share) + 1 if test_share else 0


def require_trainable(
    train: Outcomes, everything: Outcomes, roles: Roles, test_share: float
) -> None:
    """Raises if a class has too few training rows, and says how many the table needs."""
    minimum, rarest = MIN_TRAINING_ROWS[train.classes == 2], int(train.counts.argmin())
    if train.counts[rarest] >= minimum:
        return
    have = everything.counts[rarest]
    needed = max(round(minimum * len(everything) / max(len(train), 1)), minimum)
    if have >= needed:
        hint = "They fall in too few groups or periods; lower --test-size or add rows."
    else:
        needed = max(needed, rows_to_test(test_share)) if train.classes == 2 else needed
        hint = f"With these options the table needs at least {needed} of them."
    if train.classes > 2:
        rows = dict(zip(roles.labels, everything.counts.tolist(), strict=True))
        meant = find_label_typos(rows).get(roles.labels[rarest])
        typo = "it is mistyped" if meant is None else f"it is {meant!r} mistyped"
        trainable = [label for label in rows if rows[label] >= needed] or list(rows)
        wanted = shlex.quote(str(min(trainable, key=rows.__getitem__)))
        hint += (
            f" If {typo}, correct it. Or set one class against the rest, as with "
            f"--positive {wanted}."
        )
    raise InputError(
        f"The class {roles.labels[rarest]!r} has {have} rows, {train.counts[rarest]} of them left "
        f"for training, but training needs {minimum} or more. {hint}"
    )


def require_testable(test: Outcomes, roles: Roles, test_share: float) -> None:
    """Raises unless two classes have enough test rows. `test_share` is 0 for a test file."""
    # A multiclass test set may lack a class, as long as two classes are present.
    second = int(np.argsort(test.counts)[-2])
    if test.counts[second] < MIN_TEST_POSITIVES:
        drawn = test_share > 0 and test.independent
        more = f"Add rows until the table has {rows_to_test(test_share)}, hold" if drawn else "Hold"
        raise InputError(
            f"The test set has {test.counts[second]} rows of the class {roles.labels[second]!r}, "
            f"and at least {MIN_TEST_POSITIVES} are needed to evaluate a model. {more} out more "
            "rows, or use --test-size 0 to rely on cross-validation."
        )
