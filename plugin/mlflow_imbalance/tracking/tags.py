"""The tags that studies and the commands on finished models both write."""

ROLE_TAG = "imbalance.role"


def limits_tag(met: bool) -> dict[str, str]:
    return {"imbalance.limits": "met" if met else "not met"}
