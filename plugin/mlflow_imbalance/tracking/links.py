"""Addresses of a study's pages in MLflow's UI."""

from urllib.parse import urlsplit

from mlflow_imbalance.tracking.loopback import UI_HOST, UI_PORT
from mlflow_imbalance.tracking.store import Run, Store

CLASSIC_UI = "workflowType=machine_learning"
REPORT = "report.html"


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
