"""Presents a finished study."""

from dataclasses import dataclass

from mlflow_imbalance.search.result import StudyResult
from mlflow_imbalance.tracking.study_log import StudyLog


@dataclass(frozen=True)
class Published:
    run_id: str
    experiment_id: str
    model_uri: str
    how_to_view: str


def publish(log: StudyLog, result: StudyResult, model_uri: str) -> Published:
    run = log.run
    return Published(
        run.id, run.experiment_id, model_uri, f"mlflow ui --backend-store-uri {run.store.uri}"
    )
