"""Trials in the coordinator's own process: nothing to start, and no isolation."""

from collections import deque
from collections.abc import Callable, Collection
from concurrent.futures import Future
from functools import partial
from typing import Any

from mlflow_imbalance.workers.base import TaskFailed, Workers, describe_error


class InlineWorkers(Workers):
    """A task runs while it is waited for, so the one before it has been logged by then."""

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
