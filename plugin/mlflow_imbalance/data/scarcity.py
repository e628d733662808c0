"""Refuses a class that has too few rows to train or to test on."""

import shlex

import numpy as np

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.data.roles import Roles
from mlflow_imbalance.data.target import likely_typos
from mlflow_imbalance.errors import InputError

FEWEST_TRAINING_ROWS = {True: 6, False: 3}
FEWEST_TEST_POSITIVES = 2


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
