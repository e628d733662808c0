"""Defines the `mlflow-imbalance` command. Heavy libraries are imported only once a command runs."""

import atexit
import errno
import gc
import logging
import os
import sys
import traceback
from collections.abc import Sequence

import click

from mlflow_imbalance import __version__
from mlflow_imbalance.cli import lifecycle
from mlflow_imbalance.cli.predict import predict
from mlflow_imbalance.cli.tune import tune
from mlflow_imbalance.cli.ui import ui
from mlflow_imbalance.errors import InputError, StudyError
from mlflow_imbalance.interrupts import Stopped, stopping_on_signals
from mlflow_imbalance.redaction import redact

BAD_INPUT, OTHER_FAILURE = 2, 1
ALLOCATIONS_BETWEEN_COLLECTIONS = 50_000


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__)
def commands() -> None:
    """Tune, compare and promote classifiers of rare events with MLflow."""


for command in (tune, predict, *lifecycle.COMMANDS, ui):
    commands.add_command(command)


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs a command, and turns expected errors and signals into a message and an exit status."""
    prepare_process()
    try:
        with stopping_on_signals():
            commands.main(arguments, prog_name="mlflow-imbalance")
    except Stopped as stop:
        print_error(stop, str(stop))
        end_launched_run()
        sys.exit(stop.exit_status)
    except Exception as error:
        failure = user_error(error)
        if failure is None:
            raise
        print_error(error, f"Error: {failure}")
        sys.exit(BAD_INPUT if isinstance(failure, InputError) else OTHER_FAILURE)


def prepare_process() -> None:
    """Quietens MLflow, redacts tracebacks, and makes garbage collection less frequent."""
    os.environ.setdefault("MLFLOW_LOGGING_LEVEL", logging.getLevelName(logging.WARNING))
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    sys.excepthook = print_redacted
    # Searching the libraries' objects for garbage slows both their import and the exit.
    gc.set_threshold(ALLOCATIONS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)


def user_error(error: Exception) -> Exception | None:
    """Returns the error to print as one message, or None for a bug, which needs its traceback."""
    if isinstance(error, InputError | StudyError):
        return error
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return StudyError(f"A disk is full ({error}). Free some space.")
    if type(error).__module__ == "mlflow.exceptions":
        from mlflow_imbalance.tracking.retries import store_error

        return store_error(error)
    return None


def print_error(error: BaseException, headline: str) -> None:
    click.echo(redact("\n".join([headline, *getattr(error, "__notes__", [])])), err=True)


def print_redacted(kind: type[BaseException], error: BaseException, trace: object) -> None:
    click.echo(redact("".join(traceback.format_exception(error))), err=True, nl=False)


def end_launched_run() -> None:
    """Marks the run that `mlflow run` launched as killed, if it is still running.

    `mlflow run` does that itself, unless SIGTERM has ended it first.
    """
    if launched := os.environ.get("MLFLOW_RUN_ID"):
        from mlflow_imbalance.tracking.retries import STORE_ERRORS, failing_fast, store_error
        from mlflow_imbalance.tracking.store import Store

        try:
            with failing_fast(exiting=True):
                Store().end_if_running(launched, "KILLED")
        except STORE_ERRORS as error:
            print_error(error, str(store_error(error)))
