"""Turns Ctrl-C and SIGTERM into one exception, raised where it does no harm."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

# `mlflow run` follows Ctrl-C with SIGTERM, which must not cut the tidying short.
SECONDS_TO_TIDY = 10.0
LONGEST_HOLD = 2.0


class Stopped(BaseException):
    """Not a KeyboardInterrupt, which click would turn into "Aborted!"."""

    def __init__(self, number: int) -> None:
        super().__init__(f"Stopped by {signal.Signals(number).name}.")
        self.exit_status = 128 + number


class Listener:
    def __init__(self) -> None:
        self.heard: int | None = None
        self.raised_at: float | None = None
        self.holding = False

    def hear(self, number: int, frame: Any = None) -> None:
        first, self.heard = self.heard is None, self.heard or number
        if first and self.holding:
            self.insist_after(LONGEST_HOLD)
        elif self.raised_at is None or time.monotonic() > self.raised_at + SECONDS_TO_TIDY:
            self.raised_at = time.monotonic()
            raise Stopped(self.heard)

    def insist_after(self, seconds: float) -> None:
        def call() -> None:
            if self.heard is not None and self.raised_at is None:
                os.kill(os.getpid(), self.heard)

        timer = threading.Timer(seconds, call)
        timer.daemon = True
        timer.start()

    def on_unraisable(self, unraisable: Any) -> None:
        """Python drops an exception that is raised in a finalizer."""
        if isinstance(unraisable.exc_value, Stopped):
            self.raised_at = None
            self.insist_after(0.05)
        else:
            sys.__unraisablehook__(unraisable)


_listener = Listener()


@contextmanager
def stopping_on_signals() -> Iterator[None]:
    """For a command. A library leaves its host's signals alone."""
    global _listener
    _listener = listener = Listener()
    before = {each: signal.signal(each, listener.hear) for each in (signal.SIGINT, signal.SIGTERM)}
    hook, sys.unraisablehook = sys.unraisablehook, listener.on_unraisable
    try:
        yield
    except Exception as error:
        if listener.heard is None:
            raise
        # An import that is interrupted raises an error of its own.
        raise Stopped(listener.heard) from error
    finally:
        _listener, sys.unraisablehook = Listener(), hook
        for each, handler in before.items():
            signal.signal(each, signal.SIG_IGN if listener.heard else handler)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Lets a short write finish before a signal takes effect."""
    listener = _listener
    nested, listener.holding = listener.holding, True
    try:
        yield
    finally:
        listener.holding = nested
        if not nested and listener.heard is not None and listener.raised_at is None:
            listener.hear(listener.heard)


def stop_with(is_alive: Callable[[], bool]) -> None:
    """Takes a launcher's death for SIGTERM, which `mlflow run` dies of without passing it on."""

    def watch() -> None:
        while is_alive():
            time.sleep(0.2)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()
