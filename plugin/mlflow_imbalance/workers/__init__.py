"""Runs trials in worker processes, on this machine or on a Dask cluster.

This package imports little, so that workers can start while the rest is being imported.
"""

from importlib.util import find_spec

from mlflow_imbalance.errors import InputError
from mlflow_imbalance.workers.base import TaskFailed, Workers
from mlflow_imbalance.workers.local import InlineWorkers, LocalWorkers

__all__ = ["InlineWorkers", "LocalWorkers", "TaskFailed", "Workers", "start_workers"]
NO_SCHEDULER = (None, "local")


def start_workers(jobs: int | None, scheduler: str | None, may_be_inline: bool = False) -> Workers:
    """Starts `jobs` workers: on the Dask cluster at `scheduler`, or else on this machine.

    `may_be_inline` lets a single job run in this process, where it cannot be timed out.
    """
    if scheduler in NO_SCHEDULER:
        return InlineWorkers() if may_be_inline and jobs == 1 else LocalWorkers(jobs)
    if find_spec("distributed") is None:
        raise InputError(
            "--scheduler needs the dask extra: install this package as mlflow-imbalance[dask]."
        )
    from mlflow_imbalance.workers.dask_cluster import DaskWorkers

    return DaskWorkers(str(scheduler), jobs)
