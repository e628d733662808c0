"""The run that a command on finished models leaves behind."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from mlflow_imbalance.tracking.store import Run, Store
from mlflow_imbalance.tracking.tags import ROLE_TAG


@dataclass(frozen=True)
class Venue:
    """Where that run goes: into the one that `mlflow run` launched, or into an experiment."""

    store: Store
    experiment: str | None = None
    launched: str | None = None
    experiment_id: str | None = None

    @contextmanager
    def run(self, role: str, name: str, tags: Mapping[str, str]) -> Iterator[Run]:
        tags, name = {ROLE_TAG: role, **tags}, name[:240]
        if self.experiment_id is None:
            run = self.store.start_run(self.experiment, name, tags, self.launched)
        else:
            run = self.store.create_run(self.experiment_id, name, tags)
        status = "FAILED"
        try:
            yield run
            status = "FINISHED"
        finally:
            run.end(status)
