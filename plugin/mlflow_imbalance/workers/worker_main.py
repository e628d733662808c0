"""Runs inside a worker process: receives a context, then runs one task after another."""

import gc
import importlib
import os
import pickle
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import cloudpickle
import psutil

from mlflow_imbalance.workers.base import describe_error, failure
from mlflow_imbalance.workers.process import kill_children

PRELOADED = ("mlflow_imbalance.search.trials", "mlflow_imbalance.report.artifacts", "lightgbm")


def serve(coordinator: int) -> None:
    """Replies to messages until the pipe closes or the process `coordinator` ends."""
    requests, replies = redirect_streams()
    # A batch system signals every process of a job. A death here would count as a failed trial.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    threading.Thread(target=exit_when_orphaned, args=(coordinator,), daemon=True).start()
    # When memory runs out, Linux should end a trial rather than the study.
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    preload_modules()
    context: list[Any] = []
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
        while True:
            pickle.dump(handle_message(pickle.load(requests), context), replies)
            replies.flush()
    exit_now()


def redirect_streams() -> tuple[BinaryIO, BinaryIO]:
    """Returns private copies of standard input and output, for requests and replies.

    Whatever a learner prints then goes to standard error, and it has nothing to read.
    """
    streams = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return streams


def preload_modules() -> None:
    # Imports make no garbage, and looking for it takes a fifth of their time.
    gc.disable()
    for module in PRELOADED:
        importlib.import_module(module)
    gc.freeze()
    gc.enable()


def handle_message(message: bytes, context: list[Any]) -> bytes:
    """Runs a task and returns its reply. The first message is the context, and gets b""."""
    try:
        if not context:
            context.append(pickle.loads(message))
            return b""
        task, arguments = pickle.loads(message)
        return cloudpickle.dumps((task(context[0], *arguments), None))
    except BaseException as error:  # noqa: BLE001 (a trial fails alone, whatever it raises)
        return failure(describe_error(error))


def exit_when_orphaned(coordinator: int) -> None:
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(coordinator)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.2)
    exit_now()


def exit_now() -> None:
    kill_children(os.getpid())
    os._exit(0)


if __name__ == "__main__":
    serve(int(sys.argv[1]))
