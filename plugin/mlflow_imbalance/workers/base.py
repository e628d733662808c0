"""Defines the interface of a pool of workers, and how contexts and replies are serialised."""

import pickle
from collections.abc import Callable, Collection
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any, Protocol

import cloudpickle

from mlflow_imbalance.errors import InputError


class TaskFailed(RuntimeError):
    """Reports that a task raised, hung or killed its worker. Any other error ends the study."""


class Workers(Protocol):
    """Runs tasks that share one context, `count` of them at a time."""

    count: int

    def share(self, context: Any) -> None:
        """Sends what every task needs, once, before the first task."""

    def submit(self, timeout: float, task: Callable[..., Any], *arguments: Any) -> Future[Any]:
        """Runs `task(context, *arguments)`, for at most `timeout` seconds."""

    def wait(self, futures: Collection[Future[Any]], seconds: float) -> set[Future[Any]]:
        """Returns the finished futures, as soon as there is one or `seconds` have passed."""
        return wait(futures, seconds, FIRST_COMPLETED).done

    def close(self) -> None:
        """Stops at once, whatever is running. Closing twice is harmless."""


def describe_error(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def pack_context(context: Any) -> bytes:
    try:
        return cloudpickle.dumps(context)
    except (pickle.PicklingError, TypeError) as error:
        raise InputError(
            f"The estimator or objective cannot be sent to worker processes ({error}). "
            "Make it picklable, or use n_jobs=1."
        ) from error


def failure(reason: str) -> bytes:
    """Returns the reply of a failed task. A reply is a pickled (value, reason for failure)."""
    return pickle.dumps((None, reason))


def resolve(future: Future[Any], reply: bytes) -> None:
    """Sets the future's result from a worker's reply, or its exception if the task failed."""
    try:
        value, reason = pickle.loads(reply)
    except Exception as error:  # noqa: BLE001 (a user's object may raise anything as it loads)
        value, reason = None, describe_error(error)
    if reason is None:
        future.set_result(value)
    else:
        future.set_exception(TaskFailed(reason))
