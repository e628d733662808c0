"""Runs trials on this machine, in worker processes or in the calling process."""

import queue
import threading
from collections import deque
from collections.abc import Callable, Collection
from concurrent.futures import Future
from functools import partial
from typing import Any

import cloudpickle

from mlflow_imbalance.errors import StudyError
from mlflow_imbalance.workers.base import TaskFailed, Workers, describe_error, pack_context, resolve
from mlflow_imbalance.workers.process import WorkerProcess


class LocalWorkers(Workers):
    """Runs tasks in `count` processes; by default, one for each core.

    Each process is fed by a thread of its own, so none waits for the coordinator.
    """

    def __init__(self, count: int | None) -> None:
        from joblib import cpu_count

        self.count = count or cpu_count()
        self._tasks: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._processes = [WorkerProcess() for _ in range(self.count)]

    def share(self, context: Any) -> None:
        packed = pack_context(context)
        for process in self._processes:
            threading.Thread(target=self._feed, args=(process, packed), daemon=True).start()

    def submit(self, timeout: float, task: Callable[..., Any], *arguments: Any) -> Future[Any]:
        future: Future[Any] = Future()
        self._tasks.put((future, cloudpickle.dumps((task, arguments)), timeout))
        return future

    def _feed(self, process: WorkerProcess, context: bytes) -> None:
        while (item := self._tasks.get()) is not None:
            future, request, timeout = item
            try:
                resolve(future, process.run(context, request, timeout))
            except Exception as error:  # noqa: BLE001 (the coordinator would wait for ever)
                future.set_exception(StudyError(f"No worker can run: {describe_error(error)}"))

    def close(self) -> None:
        for process in self._processes:
            process.close()
            self._tasks.put(None)


class InlineWorkers(Workers):
    """Runs tasks in the calling process, without timeouts.

    A task runs only when it is waited for, so the one before it has been logged by then.
    """

    count = 1

    def __init__(self) -> None:
        self._queued: deque[tuple[Future[Any], Callable[[], Any]]] = deque()

    def share(self, context: Any) -> None:
        self._context = context

    def submit(self, timeout: float, task: Callable[..., Any], *arguments: Any) -> Future[Any]:
        future: Future[Any] = Future()
        self._queued.append((future, partial(task, self._context, *arguments)))
        return future

    def wait(self, futures: Collection[Future[Any]], seconds: float) -> set[Future[Any]]:
        from threadpoolctl import threadpool_limits

        future, call = self._queued.popleft()
        try:
            with threadpool_limits(1):
                future.set_result(call())
        except (Exception, SystemExit) as error:  # noqa: BLE001 (a trial fails alone)
            future.set_exception(TaskFailed(describe_error(error)))
        return super().wait(futures, 0)

    def close(self) -> None:
        self._queued.clear()
        self._context = None
