"""The Markdown that MLflow's UI shows at the top of a run."""

import hashlib
import re
from collections.abc import Sequence

from mlflow_imbalance.tracking.links import leaderboard_route, report_route
from mlflow_imbalance.tracking.store import Run

DESCRIPTION_TAG, DESCRIPTION_DIGEST_TAG = "mlflow.note.content", "imbalance.description_digest"


def markdown_text(text: str) -> str:
    """One line that Markdown shows as it is: its marks become character references."""
    line = " ".join(text.split())
    return re.sub(r"[\\`*_{}\[\]<>#|~&!@$]|:(?=/)|(?<=www)\.", lambda m: f"&#{ord(m[0])};", line)


def describe_run(run: Run, lines: Sequence[str]) -> None:
    """Replaces only a description that this function wrote."""
    tags = run.store.client.get_run(run.id).data.tags
    first, *others = map(markdown_text, lines)
    onward = f"[Report]({report_route(run)}) · [Leaderboard]({leaderboard_route(run)})"
    text = "  \n".join([f"{first} {onward}", *others])
    present = tags.get(DESCRIPTION_TAG)
    is_ours = not present or digest(present) == tags.get(DESCRIPTION_DIGEST_TAG)
    description = {DESCRIPTION_TAG: text} if is_ours else {}
    run.log(tags={DESCRIPTION_DIGEST_TAG: digest(text), **description})


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]
