"""Retries requests while the tracking store is down, and explains its failures."""

import logging
import os
import re
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import mlflow
import requests
from mlflow.exceptions import MlflowException, RestException

from mlflow_imbalance.errors import InputError, StoreError
from mlflow_imbalance.interrupts import uninterrupted
from mlflow_imbalance.redaction import redact
from mlflow_imbalance.tracking.mlflow_internals import DATABASE_LOGGER, OUTAGE

TIMEOUT_VARIABLE = "MLFLOW_IMBALANCE_PATIENCE"
DEFAULT_TIMEOUT = 300.0
# A store that has never answered is more likely to have a wrong address than to be down.
STARTUP_TIMEOUT = 10.0
RETRY_INTERVAL = 1.0
EXIT_TIMEOUT = 3
STORE_ERRORS = (MlflowException, OSError, sqlite3.Error)
DISK_FULL = re.compile("No space left on device|disk is full|Disk quota exceeded|File too large")
FATAL = re.compile("readonly database|disk I/O error|unable to open database|CERTIFICATE_VERIFY")
TRANSIENT_STATUSES = (429, 500, 502, 503, 504)
MAX_ERROR_LENGTH = 400
T = TypeVar("T")
# Studies in two threads would otherwise put back each other's values.
_environment_lock = threading.RLock()


def retry_timeout() -> float:
    """Returns the seconds for which to retry a store that is down."""
    given = os.environ.get(TIMEOUT_VARIABLE) or DEFAULT_TIMEOUT
    try:
        return float(given)
    except ValueError:
        raise InputError(f"{TIMEOUT_VARIABLE} is {given!r}. Give a number of seconds.") from None


def is_transient(error: BaseException | None) -> bool:
    """Tells whether the same request could succeed later without anyone's intervention."""
    if DISK_FULL.search(str(error)) or FATAL.search(str(error)):
        return False
    if isinstance(error, InputError):
        return is_transient(error.__cause__)
    if isinstance(error, RestException):
        return error.get_http_status_code() in TRANSIENT_STATUSES
    if isinstance(error, MlflowException):
        return error.error_code == "TEMPORARILY_UNAVAILABLE" or bool(OUTAGE.search(str(error)))
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return error.response.status_code in TRANSIENT_STATUSES
    return isinstance(error, requests.RequestException | ConnectionError | TimeoutError)


def store_error(error: BaseException, waited: float | None = None) -> StoreError:
    """Returns the error to show for a store's failure, after `waited` seconds of retries if any."""
    store = f"The tracking store {mlflow.get_tracking_uri()}"
    # A database's error goes on to quote the statement and all its values.
    cause = redact(str(error)).partition("\n")[0][:MAX_ERROR_LENGTH]
    if DISK_FULL.search(str(error)):
        text = f"{store} cannot be written, because a disk is full ({cause}). Free some space."
    elif waited is not None:
        text = f"{store} has failed for {waited:.0f} seconds ({cause}). Check that it is running."
    else:
        text = f"{store} failed: {cause}"
    return StoreError(redact(text))


@contextmanager
def failing_fast(exiting: bool = False) -> Iterator[None]:
    """Turns off MLflow's own retries and progress bars, and if `exiting` shortens its timeout.

    MLflow would retry in silence for minutes, during which no worker would be given a trial.
    """
    overrides = {
        "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
        "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    }
    if exiting:
        overrides["MLFLOW_HTTP_REQUEST_TIMEOUT"] = str(EXIT_TIMEOUT)
    database_log = logging.getLogger(DATABASE_LOGGER)
    with _environment_lock:
        before = {name: os.environ[name] for name in overrides if name in os.environ}
        os.environ.update(overrides)
        database_log.addFilter(has_no_traceback)
        try:
            yield
        finally:
            database_log.removeFilter(has_no_traceback)
            for name in overrides:
                os.environ.pop(name, None)
            os.environ.update(before)


def has_no_traceback(record: logging.LogRecord) -> bool:
    """Filters out a database error that MLflow logs before raising, as the raised one is shown."""
    return record.exc_info is None


class Retrier:
    """Repeats requests that are safe to repeat, until the store has been down too long.

    `notify` is told when the store goes down and comes back. With `startup`, the store has not
    answered yet, and is given less time.
    """

    def __init__(self, notify: Callable[[str], None], startup: bool = False) -> None:
        self._notify = notify
        self._timeout = min(retry_timeout(), STARTUP_TIMEOUT) if startup else retry_timeout()
        self._down_since: float | None = None
        self._next_try = 0.0
        self._notified = False

    @property
    def is_due(self) -> bool:
        """Tells whether the pause after the last failure is over."""
        return time.monotonic() >= self._next_try

    def attempt(self, request: Callable[[], object]) -> bool:
        """Makes the request once. Returns False if the store is down and may yet come back."""
        time.sleep(max(self._next_try - time.monotonic(), 0))
        try:
            with uninterrupted(), failing_fast():
                request()
        except (*STORE_ERRORS, InputError) as error:
            if is_transient(error):
                self._record_failure(error)
                return False
            if isinstance(error, InputError):
                raise
            raise store_error(error) from error
        if self._notified:
            self._notify("The tracking store is back.")
        self._down_since, self._notified = None, False
        return True

    def call(self, request: Callable[[], T]) -> T:
        """Repeats the request until it succeeds, and returns its result."""
        results: list[T] = []
        while not self.attempt(lambda: results.append(request())):
            pass
        return results[0]

    def _record_failure(self, error: BaseException) -> None:
        now, is_repeat = time.monotonic(), self._down_since is not None
        self._down_since = self._down_since or now
        if is_repeat and now - self._down_since >= self._timeout:
            raise store_error(error, now - self._down_since) from error
        # One failure is often just a connection that the server had closed.
        self._next_try = now + RETRY_INTERVAL if is_repeat else now
        if is_repeat and not self._notified:
            self._notified = True
            self._notify(f"The tracking store is down. Retrying for {self._timeout:g} seconds.")
