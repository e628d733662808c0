"""Runs trials on a Dask cluster.

Each Dask thread drives a worker process like a local one. So a trial that hangs or crashes costs
the cluster no worker, and fits do not share an interpreter's lock.
"""

import itertools
import logging
import queue
import uuid
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from functools import partial
from typing import Any

import cloudpickle
import distributed

from mlflow_imbalance import __version__
from mlflow_imbalance.errors import InputError, StudyError
from mlflow_imbalance.workers.base import Workers, describe_error, failure, pack_context, resolve
from mlflow_imbalance.workers.process import WorkerProcess

WORKER_WAIT_SECONDS = 120


class DaskWorkers(Workers):
    """Runs tasks on `count` of a Dask cluster's threads; by default, all that it has at first."""

    def __init__(self, address: str, count: int | None) -> None:
        self._address, self._name = address, f"mlflow-imbalance-{uuid.uuid4().hex}"
        self._order = itertools.count()
        # Dask forgets a task once nothing refers to it.
        self._in_flight: dict[str, distributed.Future] = {}
        try:
            self._client = distributed.Client(address, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(
                f"No Dask scheduler answers at {address} ({error}). Start one with `dask "
                "scheduler`, or fit on this machine with --scheduler local."
            ) from error
        try:
            self._client.wait_for_workers(1, WORKER_WAIT_SECONDS)
        except TimeoutError as error:
            self.close()
            raise StudyError(
                f"The Dask scheduler at {address} has had no worker for {WORKER_WAIT_SECONDS} "
                f"seconds. Start one with `dask worker {address}`."
            ) from error
        self.count = count or sum(self._client.nthreads().values())

    def share(self, context: Any) -> None:
        plugins = CleanupPlugin(self._name, self._client.id), StudyPlugin(pack_context(context))
        try:
            for plugin in plugins:
                self._client.register_plugin(plugin, name=self._name)
        except (ImportError, OSError) as error:
            raise StudyError(
                f"The study cannot be sent to the cluster ({describe_error(error)}). The "
                f"scheduler and every worker need mlflow-imbalance {__version__}."
            ) from error

    def submit(self, timeout: float, task: Callable[..., Any], *arguments: Any) -> Future[Any]:
        if self._client.status != "running":
            raise self._connection_error()
        future: Future[Any] = Future()
        number, request = next(self._order), cloudpickle.dumps((task, arguments))
        key = f"trial-{self._name.rpartition('-')[2]}-{number}"
        remote = self._in_flight[key] = self._client.submit(
            run_on_worker, self._name, request, timeout, key=key, priority=-number
        )
        remote.add_done_callback(partial(self._fetch, future))
        return future

    def _fetch(self, future: Future[Any], remote: distributed.Future) -> None:
        try:
            resolve(future, remote.result())
        except distributed.KilledWorker:
            resolve(future, failure("every Dask worker that tried it died"))
        except (CancelledError, OSError):
            future.set_exception(self._connection_error())
        except Exception as error:  # noqa: BLE001 (handed to the coordinator, which raises it)
            future.set_exception(StudyError(f"A Dask worker failed: {describe_error(error)}"))
        self._in_flight.pop(remote.key)

    def _connection_error(self) -> StudyError:
        return StudyError(f"The Dask scheduler at {self._address} has gone away.")

    def close(self) -> None:
        # Closing cancels any attempt to reconnect, which Dask would log with a traceback.
        with distributed.utils.silence_logging_cmgr(logging.CRITICAL):
            self._client.close()


class StudyPlugin(distributed.WorkerPlugin):
    """Gives a Dask worker the study's context, and a worker process for each of its threads.

    The scheduler sends it to each worker once, including those that join later.
    """

    def __init__(self, context: bytes) -> None:
        self.context, self.release = context, __version__

    def setup(self, worker: distributed.Worker) -> None:
        if self.release != __version__:
            raise ImportError(f"{worker.address} has mlflow-imbalance {__version__}")
        self.processes = [WorkerProcess() for _ in range(worker.state.nthreads)]
        self.idle: queue.SimpleQueue[WorkerProcess] = queue.SimpleQueue()
        for process in self.processes:
            self.idle.put(process)

    def teardown(self, worker: distributed.Worker) -> None:
        for process in self.processes:
            process.close()


def run_on_worker(study: str, request: bytes, timeout: float) -> bytes:
    """Runs a pickled task in an idle process of this Dask worker, and returns the reply."""
    worker = distributed.get_worker()
    plugin = worker.plugins[study]
    process = plugin.idle.get()
    try:
        reply: bytes = process.run(plugin.context, request, timeout)
    finally:
        plugin.idle.put(process)
    if worker.status in (distributed.Status.closing, distributed.Status.closed):
        # The trial is not at fault for a worker that is being retired.
        raise distributed.Reschedule
    return reply


class CleanupPlugin(distributed.SchedulerPlugin):
    """Frees the cluster of a study's data and processes when its coordinator leaves or dies."""

    def __init__(self, study: str, coordinator: str) -> None:
        self.study, self.coordinator = study, coordinator

    def remove_client(self, scheduler: distributed.Scheduler, client: str) -> None:
        if client == self.coordinator:
            scheduler.remove_plugin(self.study)
            if self.study in scheduler.worker_plugins:
                scheduler.loop.add_callback(scheduler.unregister_worker_plugin, None, self.study)
