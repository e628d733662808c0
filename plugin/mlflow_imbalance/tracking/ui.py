"""Builds the links to a study's pages in MLflow's UI, and writes its run's description."""

import hashlib
import re
from collections.abc import Sequence
from urllib.parse import urlsplit

from mlflow_imbalance.errors import InputError
from mlflow_imbalance.settings import UI_HOST, UI_PORT
from mlflow_imbalance.tracking.store import Run, Store

CLASSIC_UI = "workflowType=machine_learning"
REPORT_FILE = "report.html"

DESCRIPTION_TAG, DESCRIPTION_DIGEST_TAG = "mlflow.note.content", "imbalance.description_digest"


def find_published_study(store: Store, run_id: str | None) -> Run | None:
    """Returns the given finished study, or else the latest that has a leaderboard, if any."""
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
    return Run(store, found[0]) if found else None


def server_address(uri: str) -> str | None:
    """Returns the address of a tracking server's UI without credentials; None for other stores."""
    parts = urlsplit(uri) if uri.startswith(("http://", "https://")) else None
    return parts and f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"


def view_key(run: Run) -> str:
    return f"imbalance-{run.id}"


def study_routes(run: Run) -> dict[str, str]:
    """Returns the routes within the UI to a study's leaderboard and report."""
    runs = f"#/experiments/{run.experiment_id}/runs"
    return {
        "leaderboard": f"{runs}?{CLASSIC_UI}&viewStateShareKey={view_key(run)}",
        "report": f"{runs}/{run.id}/artifacts/{REPORT_FILE}?{CLASSIC_UI}",
    }


def ui_address(store: Store, port: int) -> str:
    """Returns the tracking server's address, or else that of a local UI on `port`."""
    return server_address(store.uri) or f"http://{UI_HOST}:{port}"


def study_links(run: Run, port: int = UI_PORT) -> dict[str, str]:
    """Returns the URLs of a study's leaderboard and report."""
    address = ui_address(run.store, port)
    return {name: f"{address}/{route}" for name, route in study_routes(run).items()}


def escape_markdown(text: str) -> str:
    """Returns the text as one line, escaped so that Markdown shows it as it is."""
    line = " ".join(text.split())
    return re.sub(r"[\\`*_{}\[\]<>#|~&!@$]|:(?=/)|(?<=www)\.", lambda m: f"&#{ord(m[0])};", line)


def set_run_description(run: Run, lines: Sequence[str]) -> None:
    """Sets the run's description, with links, unless a user has written or edited it."""
    tags = run.fetch().data.tags
    first, *others = map(escape_markdown, lines)
    links = "[Report]({report}) · [Leaderboard]({leaderboard})".format_map(study_routes(run))
    text = "  \n".join([f"{first} {links}", *others])
    current = tags.get(DESCRIPTION_TAG)
    is_ours = not current or text_digest(current) == tags.get(DESCRIPTION_DIGEST_TAG)
    description = {DESCRIPTION_TAG: text} if is_ours else {}
    run.log(tags={DESCRIPTION_DIGEST_TAG: text_digest(text), **description})


def text_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]
