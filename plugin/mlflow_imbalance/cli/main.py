"""The `mlflow-imbalance` command. Heavy libraries are imported only once a command runs."""

import logging
import os
import sys
from collections.abc import Sequence

import click

from mlflow_imbalance import __version__
from mlflow_imbalance.cli import lifecycle, ui
from mlflow_imbalance.cli.predict import predict
from mlflow_imbalance.cli.tune import tune
from mlflow_imbalance.errors import InputError, StudyError

BAD_INPUT, OTHER_FAILURE = 2, 1


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__)
def commands() -> None:
    """Tune, compare and promote classifiers of rare events with MLflow."""


for command in (tune, predict, *lifecycle.COMMANDS, *ui.COMMANDS):
    commands.add_command(command)


def main(arguments: Sequence[str] | None = None) -> None:
    os.environ.setdefault("MLFLOW_LOGGING_LEVEL", logging.getLevelName(logging.WARNING))
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    try:
        commands.main(arguments, prog_name="mlflow-imbalance")
    except (InputError, StudyError) as error:
        click.echo(f"Error: {error}", err=True)
        sys.exit(BAD_INPUT if isinstance(error, InputError) else OTHER_FAILURE)
