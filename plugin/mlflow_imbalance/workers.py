"""Where trials run. This module is light, so that workers can start while the rest is imported."""

import importlib
import os
import pickle
import queue
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any, Protocol

import cloudpickle

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
WARM_MODULES = ("mlflow_imbalance.search.trials", "lightgbm")


class WorkerLost(RuntimeError):
    """A trial hung or killed its worker. The worker is replaced."""


class Workers(Protocol):
    count: int

    def share(self, context: Any) -> None:
        """Sends what every task needs, once."""

    def submit(self, timeout: float, task: Callable[..., Any], *arguments: Any) -> Future[Any]:
        """Runs `task(context, *arguments)`, for at most `timeout` seconds."""

    def close(self) -> None:
        """Stops at once, whatever is running. Closing twice is harmless."""


class InlineWorkers:
    """Runs each task at once, in this process: nothing to start, and no isolation."""

    count = 1

    def share(self, context: Any) -> None:
        self._context = context

    def submit(self, timeout: float, task: Callable[..., Any], *arguments: Any) -> Future[Any]:
        from threadpoolctl import threadpool_limits

        future: Future[Any] = Future()
        try:
            with threadpool_limits(1):
                future.set_result(task(self._context, *arguments))
        except Exception as error:  # noqa: BLE001 (a trial fails alone, whatever it raises)
            future.set_exception(error)
        return future

    def close(self) -> None:
        self._context = None


class LocalWorkers:
    """One process for each worker, each in a pool of its own, so that a death costs one trial."""

    def __init__(self, count: int | None) -> None:
        from joblib import cpu_count

        self.count = count or cpu_count()
        self._folder = tempfile.TemporaryDirectory(prefix="mlflow-imbalance-")
        self._context = Path(self._folder.name) / "context.pkl"
        self._tasks: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._closed = False
        self._pools = [start_pool() for _ in range(self.count)]
        for slot in range(self.count):
            threading.Thread(target=self._serve, args=(slot,), daemon=True).start()

    def share(self, context: Any) -> None:
        with self._context.open("wb") as file:
            cloudpickle.dump(context, file)

    def submit(self, timeout: float, task: Callable[..., Any], *arguments: Any) -> Future[Any]:
        future: Future[Any] = Future()
        self._tasks.put((future, timeout, task, arguments))
        return future

    def _serve(self, slot: int) -> None:
        while (item := self._tasks.get()) is not None and not self._closed:
            future, timeout, task, arguments = item
            try:
                future.set_result(self._run(slot, timeout, task, arguments))
            except Exception as error:  # noqa: BLE001 (handed to whoever waits for the task)
                future.set_exception(error)

    def _run(self, slot: int, timeout: float, task: Callable[..., Any], arguments: Any) -> Any:
        from joblib.externals.loky import BrokenProcessPool

        try:
            # Starting the process and loading the data are not the trial's time.
            self._pools[slot].submit(load_context, self._context).result()
            running = self._pools[slot].submit(run_task, task, arguments)
            return running.result(timeout)
        except TimeoutError:
            if running.done():
                raise
            reason = f"it ran for more than {timeout:g} seconds; raise --trial-timeout to allow it"
        except BrokenProcessPool:
            reason = "its worker process died, as it does on a crash or when memory runs out"
        with self._lock:
            if not self._closed:
                self._pools[slot].shutdown(kill_workers=True)
                self._pools[slot] = start_pool()
        raise WorkerLost(reason)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for pool in self._pools:
                self._tasks.put(None)
                pool.shutdown(kill_workers=True)
        self._folder.cleanup()


def start_pool() -> Any:
    from joblib.externals.loky import ProcessPoolExecutor

    pool = ProcessPoolExecutor(1, initializer=start_worker, initargs=(os.getpid(),), env=ONE_THREAD)
    pool.submit(int)
    return pool


def start_worker(coordinator: int) -> None:
    import signal

    # Ctrl-C reaches the whole process group; the coordinator decides what stops.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Standard output belongs to the command's result, whatever a learner prints.
    os.dup2(2, 1)
    threading.Thread(target=exit_when_orphaned, args=(coordinator,), daemon=True).start()
    for module in WARM_MODULES:
        importlib.import_module(module)


def exit_when_orphaned(coordinator: int) -> None:
    while os.getppid() == coordinator:
        time.sleep(0.3)
    os._exit(1)


_loaded: dict[str, Any] = {}


def load_context(path: Path) -> None:
    if "context" not in _loaded:
        with path.open("rb") as file:
            _loaded["context"] = pickle.load(file)


def run_task(task: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    return task(_loaded["context"], *arguments)
