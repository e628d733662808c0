"""The commands that act on finished models."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

import click

from mlflow_imbalance import api
from mlflow_imbalance.cli.options import (
    PROMOTION_REFUSED,
    Decorator,
    emit,
    given,
    json_option,
    options_from,
)
from mlflow_imbalance.production.alias_history import DEFAULT_ALIAS
from mlflow_imbalance.settings import BatchOptions, DecisionOptions, TableOptions
from mlflow_imbalance.workflows.results import Result

R = TypeVar("R", bound=Result)
experiment_option = click.option("--experiment", metavar="NAME", help="For this command's run.")
alias_option = click.option("--alias", default=DEFAULT_ALIAS, metavar="ALIAS", show_default=True)
rows_option = click.option(
    "--data", metavar="FILE", help="Labelled rows. Default: the study's held-out rows."
)
threshold_option = click.option(
    "--threshold", type=float, metavar="T", help="The cut for another tool's model."
)


def study_options(command: str) -> Decorator:
    """Adds those options of a study that apply to this command."""
    models = TableOptions, DecisionOptions, BatchOptions
    return options_from(*models, skip=api.OPTIONS_NOT_TAKEN[command])


def call(function: Callable[..., R], as_json: bool, **values: Any) -> R:
    """Calls a function of the API, in the run that `mlflow run` launched, and prints its result."""
    result = function(**given(values), run_id=os.environ.get("MLFLOW_RUN_ID"))
    emit(as_json, result.to_dict(), [result.summary])
    return result


@click.command()
@click.argument("model")
@click.argument("data")
@click.option("--threshold", type=float, metavar="T", help="Replaces the model's own rule.")
@click.option("--all-rows", is_flag=True, help="Also score rows that the model was trained on.")
@study_options("evaluate")
@experiment_option
@json_option
def evaluate(**values: Any) -> None:
    """Log the full report of any MLflow classifier on labelled rows.

    A study's MODEL brings its own target, costs and limits.
    """
    call(api.evaluate, **values)


@click.command()
@click.argument("models", nargs=-1, required=True, metavar="MODEL MODEL...")
@rows_option
@threshold_option
@study_options("compare")
@experiment_option
@json_option
def compare(**values: Any) -> None:
    """Compare models with the first, on rows that none was trained on."""
    call(api.compare, **values)


@click.command()
@click.argument("model")
@click.option("--name", required=True, metavar="NAME", help="The registered model.")
@alias_option
@rows_option
@click.option(
    "--margin",
    type=float,
    default=0.0,
    metavar="M",
    help="Also pass a model that is proven no worse than this, in the objective's units.",
)
@click.option(
    "--floor",
    multiple=True,
    metavar="METRIC=VALUE,...",
    help="The worst that a metric may be, as in recall=0.8,brier=0.02.",
)
@click.option("--force", is_flag=True, help="Move the alias whatever the verdict, and record that.")
@threshold_option
@study_options("promote")
@experiment_option
@json_option
def promote(floor: tuple[str, ...], **values: Any) -> None:
    """Register MODEL, and move the alias if it beats the champion.

    It is judged by its own study's objective, costs and limits. A refusal exits with 3.
    """
    if not call(api.promote, floor=",".join(floor), **values).promoted:
        raise SystemExit(PROMOTION_REFUSED)


@click.command()
@click.argument("name")
@alias_option
@click.option("--force", is_flag=True, help="Do not first check that the version loads here.")
@experiment_option
@json_option
def rollback(**values: Any) -> None:
    """Undo the last move of an alias. Repeat it to go further back."""
    call(api.rollback, **values)


@click.command()
@click.argument("name")
@click.option("--alias", metavar="ALIAS", help="Default: every alias.")
@json_option
def history(name: str, alias: str | None, as_json: bool) -> None:
    """List the moves of a registered model's aliases."""
    result = api.history(name, alias=alias)
    emit(as_json, result.to_dict(), [result.summary])


@click.command()
@click.argument("model")
@click.option("--data", metavar="FILE", help="Recent labelled rows to recalibrate and tune on.")
@click.option("--no-recalibrate", is_flag=True, help="Use --data for the decision rule alone.")
@click.option("--unset", metavar="WHAT,...", help="Drop the model's costs, limits or prevalence.")
@study_options("retune")
@experiment_option
@json_option
def retune(**values: Any) -> None:
    """Make a model with other costs, limits or prevalence, without training.

    What is not given stays as MODEL has it; a new limit replaces the old ones.
    """
    call(api.retune, **values)


COMMANDS: list[click.Command] = [evaluate, compare, promote, rollback, history, retune]
