"""How many rows must be set aside to prove a policy's limits."""

import math

import numpy as np

from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.decision.bounds import Bound, counted_rows
from mlflow_imbalance.decision.limits import Limit
from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.errors import InputError

USUAL_SHARE, ROOMY_SHARE, LARGEST_SHARE = 0.2, 1 / 3, 0.5
# With room for this many errors, a bound costs about a quarter of what the limit tolerates.
ROOMY_ERRORS = 40
# Precision counts only the flagged rows, and how many those will be is not yet known.
ROOMY_POSITIVES = 500
COUNTED_ROWS = {
    "recall": "positives",
    "precision": "positives",
    "fpr": "negatives",
    "alert_rate": "rows",
}


def counted(limit: Limit, outcomes: Outcomes) -> int:
    return int(countable(limit, outcomes).sum())


def countable(limit: Limit, outcomes: Outcomes) -> np.ndarray:
    """The rows that can speak for a limit: for precision, if only positives were flagged."""
    return counted_rows(limit, outcomes.y, outcomes.y == 1)


def enough_rows(policy: Policy, outcomes: Outcomes) -> bool:
    risk = policy.risk_per_limit
    return all(counted(limit, outcomes) >= limit.rows_needed(risk) for limit in policy.limits)


def require_enough(policy: Policy, outcomes: Outcomes, where: str, share: float = 1.0) -> None:
    """Refuses unless `share` of these rows could prove every limit."""
    for limit in policy.limits:
        needed = math.ceil(limit.rows_needed(policy.risk_per_limit) / share)
        if counted(limit, outcomes) < needed:
            raise InputError(
                f"Promising {limit.option} with {100 * policy.confidence:g}% confidence needs "
                f"at least {needed:,} {COUNTED_ROWS[limit.metric]} {where}, and there are "
                f"{counted(limit, outcomes):,}. Add rows, lower --confidence, or use "
                "--confidence 0 for the plain threshold with no promise."
            )


def share_to_set_aside(policy: Policy, outcomes: Outcomes) -> float:
    """A fifth of the rows; up to a third for a tighter bound, and half for any bound at all."""
    require_enough(policy, outcomes, "outside the test rows", LARGEST_SHARE)
    shares = [USUAL_SHARE]
    for limit in policy.limits:
        rows = countable(limit, outcomes)
        worst_case = Bound(limit, policy.risk_per_limit, correlation=1)
        have = rows.sum() / worst_case.design_effect(outcomes, rows)
        roomy = ROOMY_POSITIVES if limit.metric == "precision" else ROOMY_ERRORS / limit.tolerated
        # With only just enough rows, a single error fails the bound.
        needed = 2 * limit.rows_needed(policy.risk_per_limit)
        shares += [min(roomy / have, ROOMY_SHARE), min(needed / have, LARGEST_SHARE)]
    return float(max(shares))
