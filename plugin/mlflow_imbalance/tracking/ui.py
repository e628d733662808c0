"""Addresses of a study's pages in MLflow's UI."""

import hashlib
import re
from collections.abc import Sequence
from urllib.parse import urlsplit

from mlflow_imbalance.errors import InputError
from mlflow_imbalance.settings import UI_HOST, UI_PORT
from mlflow_imbalance.tracking.store import Run, Store

CLASSIC_UI = "workflowType=machine_learning"
REPORT = "report.html"

DESCRIPTION_TAG, DESCRIPTION_DIGEST_TAG = "mlflow.note.content", "imbalance.description_digest"


def published_study(store: Store, run_id: str | None) -> Run | None:
    """The given run's study, or the latest study that has a leaderboard."""
    published = f"tags.`{DESCRIPTION_DIGEST_TAG}` != ''"
    experiments = [each.experiment_id for each in store.client.search_experiments()]
    if run_id is not None:
        published += f" and attributes.run_id = '{re.sub(r'[^0-9a-f]', '_', run_id)}'"
    found = store.client.search_runs(experiments, published, max_results=1)
    if run_id is not None and not found:
        raise InputError(
            f"This store has no finished study {run_id!r}. Give the run id that `tune` printed, "
            "or none for the latest study."
        )
    return Run(store, found[0].info.run_id, found[0].info.experiment_id) if found else None


def server_address(uri: str) -> str | None:
    """Where a tracking server's UI is, without credentials. None for any other store."""
    parts = urlsplit(uri) if uri.startswith(("http://", "https://")) else None
    return parts and f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"


def view_key(run: Run) -> str:
    return f"imbalance-{run.id}"


def leaderboard_route(run: Run) -> str:
    query = f"{CLASSIC_UI}&viewStateShareKey={view_key(run)}"
    return f"#/experiments/{run.experiment_id}/runs?{query}"


def report_route(run: Run) -> str:
    return f"#/experiments/{run.experiment_id}/runs/{run.id}/artifacts/{REPORT}?{CLASSIC_UI}"


def ui_address(store: Store, port: int) -> str:
    """`port` is that of the UI on this machine, for a store that has no server."""
    return server_address(store.uri) or f"http://{UI_HOST}:{port}"


def study_links(run: Run, port: int = UI_PORT) -> dict[str, str]:
    address = ui_address(run.store, port)
    return {
        "leaderboard": f"{address}/{leaderboard_route(run)}",
        "report": f"{address}/{report_route(run)}",
    }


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
