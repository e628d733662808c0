"""Manages one worker process, and replaces it when it dies or hangs.

It is reached by two pipes and nothing else, so even `kill -9` leaves no file or semaphore behind.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
from contextlib import suppress

import psutil

from mlflow_imbalance.workers.base import failure

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
BROKEN_PIPE = (OSError, EOFError, ValueError, pickle.UnpicklingError)


class WorkerProcess:
    """Runs one task at a time. Only `close` may be called from another thread."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._closed = False
        path = os.pathsep.join(map(str, sys.path))
        self._environment = {**os.environ, **ONE_THREAD, "PYTHONPATH": path}
        self._start()

    def _start(self) -> None:
        self._has_context = False
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "mlflow_imbalance.workers.worker_main", str(os.getpid())],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=self._environment,
            # Ctrl-C reaches the terminal's whole group; only the coordinator should get it.
            process_group=0,
        )

    def run(self, context: bytes, request: bytes, timeout: float) -> bytes:
        """Runs a pickled task and returns the pickled reply, which reports any crash or timeout."""
        with self._lock:
            if self._closed:
                return failure("the study was stopped")
            if self._process.poll() is not None:
                self._stop()
                self._start()
        timed_out = threading.Event()
        timer = threading.Timer(min(timeout, threading.TIMEOUT_MAX), self._time_out, [timed_out])
        timer.daemon = True
        try:
            # Starting the process and loading the data do not count towards the timeout.
            if not self._has_context:
                if error_reply := self._exchange(context):
                    return error_reply
                self._has_context = True
            timer.start()
            return self._exchange(request)
        except BROKEN_PIPE:
            self._stop()
            if timed_out.is_set():
                return failure(
                    f"it ran for more than {timeout:g} seconds; raise --trial-timeout to allow it"
                )
            return failure(describe_exit(self._process.returncode))
        finally:
            timer.cancel()

    def _exchange(self, message: bytes) -> bytes:
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        pickle.dump(message, self._process.stdin)
        self._process.stdin.flush()
        return pickle.load(self._process.stdout)

    def _time_out(self, timed_out: threading.Event) -> None:
        timed_out.set()
        self._kill()

    def _kill(self) -> None:
        process = self._process
        if process.poll() is None:
            kill_children(process.pid)
            process.kill()
        process.wait()

    def _stop(self) -> None:
        self._kill()
        for pipe in filter(None, (self._process.stdin, self._process.stdout)):
            with suppress(OSError):
                pipe.close()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._stop()


def kill_children(pid: int) -> None:
    """Kills what a learner started, which would outlive its worker and keep the pipes open."""
    with suppress(psutil.Error):
        for child in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error):
                child.kill()


def describe_exit(status: int) -> str:
    """Returns why a trial failed, given the exit status of its worker process."""
    if status >= 0:
        return f"its worker process exited with status {status}"
    if -status == signal.SIGKILL:
        return "its worker process was killed, as happens when memory runs out; try fewer --jobs"
    return f"its worker process died: {signal.strsignal(-status)}"
