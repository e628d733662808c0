"""The program of a worker process: takes a context, then answers one task after another."""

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

WARM_MODULES = ("mlflow_imbalance.search.trials", "mlflow_imbalance.report.artifacts", "lightgbm")


def serve(coordinator: int) -> None:
    requests, replies = take_standard_streams()
    # A batch system signals every process of a job. A death here would count as a failed trial.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    threading.Thread(target=exit_when_orphaned, args=(coordinator,), daemon=True).start()
    # When memory runs out, Linux should end a trial rather than the study.
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    warm_up()
    context: list[Any] = []
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
        while True:
            pickle.dump(answer(pickle.load(requests), context), replies)
            replies.flush()
    leave()


def take_standard_streams() -> tuple[BinaryIO, BinaryIO]:
    """Whatever a learner prints goes to standard error, and it has nothing to read."""
    streams = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return streams


def warm_up() -> None:
    # Imports make no garbage, and looking for it takes a fifth of their time.
    gc.disable()
    for module in WARM_MODULES:
        importlib.import_module(module)
    gc.freeze()
    gc.enable()


def answer(message: bytes, context: list[Any]) -> bytes:
    """The first message is the context, which gets an empty answer."""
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
    leave()


def leave() -> None:
    kill_children(os.getpid())
    os._exit(0)


if __name__ == "__main__":
    serve(int(sys.argv[1]))
