"""Turns Ctrl-C and SIGTERM into one exception, raised where it does no harm."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

# `mlflow run` follows Ctrl-C with SIGTERM, which must not cut the cleanup short.
CLEANUP_SECONDS = 10.0
MAX_DEFER_SECONDS = 2.0


class Stopped(BaseException):
    """Reports a stop by signal. It is no KeyboardInterrupt, which click turns into "Aborted!"."""

    def __init__(self, number: int) -> None:
        super().__init__(f"Stopped by {signal.Signals(number).name}.")
        self.exit_status = 128 + number


class SignalHandler:
    """Raises `Stopped` on a signal, unless it is being deferred or cleanup is under way."""

    def __init__(self) -> None:
        self.received: int | None = None
        self.raised_at: float | None = None
        self.deferring = False

    def handle(self, number: int, frame: Any = None) -> None:
        first, self.received = self.received is None, self.received or number
        if first and self.deferring:
            self.resend_after(MAX_DEFER_SECONDS)
        elif self.raised_at is None or time.monotonic() > self.raised_at + CLEANUP_SECONDS:
            self.raised_at = time.monotonic()
            raise Stopped(self.received)

    def resend_after(self, seconds: float) -> None:
        """Sends the signal again after a delay, unless `Stopped` has been raised by then."""

        def resend() -> None:
            if self.received is not None and self.raised_at is None:
                os.kill(os.getpid(), self.received)

        timer = threading.Timer(seconds, resend)
        timer.daemon = True
        timer.start()

    def on_unraisable(self, unraisable: Any) -> None:
        """Retries a `Stopped` that was raised in a finalizer, where Python drops exceptions."""
        if isinstance(unraisable.exc_value, Stopped):
            self.raised_at = None
            self.resend_after(0.05)
        else:
            sys.__unraisablehook__(unraisable)


_handler = SignalHandler()


@contextmanager
def stopping_on_signals() -> Iterator[None]:
    """Turns SIGINT and SIGTERM into `Stopped` within the block.

    Only commands use it, since a library should leave its host's signals alone.
    """
    global _handler
    _handler = handler = SignalHandler()
    before = {each: signal.signal(each, handler.handle) for each in (signal.SIGINT, signal.SIGTERM)}
    hook, sys.unraisablehook = sys.unraisablehook, handler.on_unraisable
    try:
        yield
    except Exception as error:
        if handler.received is None:
            raise
        # An import that is interrupted raises an error of its own.
        raise Stopped(handler.received) from error
    finally:
        _handler, sys.unraisablehook = SignalHandler(), hook
        for each, action in before.items():
            signal.signal(each, signal.SIG_IGN if handler.received else action)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Lets a short write finish before a signal takes effect."""
    handler = _handler
    nested, handler.deferring = handler.deferring, True
    try:
        yield
    finally:
        handler.deferring = nested
        if not nested and handler.received is not None and handler.raised_at is None:
            handler.handle(handler.received)


def stop_with_launcher(is_alive: Callable[[], bool]) -> None:
    """Sends this process SIGTERM once its launcher has ended.

    `mlflow run` dies of SIGTERM without passing it on.
    """

    def watch() -> None:
        while is_alive():
            time.sleep(0.2)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()
