"""Waits for a tracking store that is away, and says plainly when one fails."""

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

PATIENCE_VARIABLE = "MLFLOW_IMBALANCE_PATIENCE"
DEFAULT_PATIENCE = 300.0
# A store that has never answered is more likely misspelt than away.
FIRST_TIMEOUT = 10.0
SECONDS_BETWEEN_TRIES = 1.0
SECONDS_WHEN_EXITING = 3
STORE_ERRORS = (MlflowException, OSError, sqlite3.Error)
FULL = re.compile("No space left on device|disk is full|Disk quota exceeded|File too large")
LASTING = re.compile("readonly database|disk I/O error|unable to open database|CERTIFICATE_VERIFY")
# MLflow gives all of these the same class and code.
UNREACHED = re.compile(r"failed with (exception|timeout|error code (5\d\d|429))|5\d\d Server Error")
PASSING_STATUSES = (429, 500, 502, 503, 504)
LONGEST_CAUSE = 400
T = TypeVar("T")
# Studies in two threads would otherwise put back each other's values.
_environment_lock = threading.RLock()


def patience_seconds() -> float:
    given = os.environ.get(PATIENCE_VARIABLE) or DEFAULT_PATIENCE
    try:
        return float(given)
    except ValueError:
        raise InputError(f"{PATIENCE_VARIABLE} is {given!r}, but must be seconds.") from None


def may_pass(error: BaseException | None) -> bool:
    """Whether the same request could succeed later with nobody's help."""
    if FULL.search(str(error)) or LASTING.search(str(error)):
        return False
    if isinstance(error, InputError):
        return may_pass(error.__cause__)
    if isinstance(error, RestException):
        return error.get_http_status_code() in PASSING_STATUSES
    if isinstance(error, MlflowException):
        return error.error_code == "TEMPORARILY_UNAVAILABLE" or bool(UNREACHED.search(str(error)))
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return error.response.status_code in PASSING_STATUSES
    return isinstance(error, requests.RequestException | ConnectionError | TimeoutError)


def store_error(error: BaseException, waited: float | None = None) -> StoreError:
    store = f"The tracking store {mlflow.get_tracking_uri()}"
    # A database's error goes on to quote the statement and all its values.
    cause = redact(str(error)).partition("\n")[0][:LONGEST_CAUSE]
    if FULL.search(str(error)):
        text = f"{store} cannot be written, as a disk is full ({cause}). Free some space."
    elif waited is not None:
        text = f"{store} has failed for {waited:.0f} seconds ({cause}). Check that it is running."
    else:
        text = f"{store} failed: {cause}"
    return StoreError(redact(text))


@contextmanager
def failing_fast(exiting: bool = False) -> Iterator[None]:
    """MLflow would retry in silence for minutes, during which no worker would be given a trial."""
    wanted = {
        "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
        "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    }
    wanted |= {"MLFLOW_HTTP_REQUEST_TIMEOUT": str(SECONDS_WHEN_EXITING)} if exiting else {}
    database_log = logging.getLogger("mlflow.store.db.utils")
    with _environment_lock:
        before = {name: os.environ[name] for name in wanted if name in os.environ}
        os.environ.update(wanted)
        database_log.addFilter(has_no_traceback)
        try:
            yield
        finally:
            database_log.removeFilter(has_no_traceback)
            for name in wanted:
                os.environ.pop(name, None)
            os.environ.update(before)


def has_no_traceback(record: logging.LogRecord) -> bool:
    """MLflow logs a database's error before raising it, and the raised one is reported."""
    return record.exc_info is None


class Retrier:
    """Repeats requests that are safe to repeat, until the store has been away too long."""

    def __init__(self, note: Callable[[str], None], at_most: float = float("inf")) -> None:
        self._note, self._seconds = note, min(patience_seconds(), at_most)
        self._away_since: float | None = None
        self._next_try = 0.0
        self._noted = False

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._next_try

    def attempt(self, request: Callable[[], object]) -> bool:
        """False if the store is away, and may yet come back."""
        time.sleep(max(self._next_try - time.monotonic(), 0))
        try:
            with uninterrupted(), failing_fast():
                request()
        except (*STORE_ERRORS, InputError) as error:
            if may_pass(error):
                self._wait_out(error)
                return False
            if isinstance(error, InputError):
                raise
            raise store_error(error) from error
        if self._noted:
            self._note("The tracking store is back.")
        self._away_since, self._noted = None, False
        return True

    def call(self, request: Callable[[], T]) -> T:
        answers: list[T] = []
        while not self.attempt(lambda: answers.append(request())):
            pass
        return answers[0]

    def _wait_out(self, error: BaseException) -> None:
        now, again = time.monotonic(), self._away_since is not None
        self._away_since = self._away_since or now
        if again and now - self._away_since >= self._seconds:
            raise store_error(error, now - self._away_since) from error
        # One failure is often just a connection that the server had closed.
        self._next_try = now + SECONDS_BETWEEN_TRIES * again
        if again and not self._noted:
            self._noted = True
            self._note(f"The tracking store is away. Trying again for {self._seconds:g} seconds.")
