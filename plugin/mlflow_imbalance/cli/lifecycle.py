"""Defines the commands that evaluate, compare, promote, roll back and retune trained models."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

import click

from mlflow_imbalance import api
from mlflow_imbalance.cli.options import (
    MODEL_HELP,
    PROMOTION_REFUSED,
    drop_none,
    json_option,
    options_from,
    print_result,
    threshold_option,
)
from mlflow_imbalance.production.alias_history import DEFAULT_ALIAS
from mlflow_imbalance.settings import BatchOptions, DecisionOptions, TableOptions
from mlflow_imbalance.workflows.results import Result

R = TypeVar("R", bound=Result)
ALIAS_HELP = f"The alias to move. Default: {DEFAULT_ALIAS}."
alias_option = click.option("--alias", default=DEFAULT_ALIAS, metavar="ALIAS", help=ALIAS_HELP)
data_option = click.option(
    "--data", metavar="FILE", help="Labelled data to compare on. Default: the study's test set."
)
external_threshold_option = click.option(
    "--threshold",
    type=float,
    metavar="T",
    help="The decision threshold for models that mlflow-imbalance did not train.",
)


def shared_options(command: Any) -> Any:
    """Adds the options of a study that apply to this command, `--experiment` and `--json`."""
    name, help_text = command.__name__, "The MLflow experiment to log this command's run in."
    command = click.option("--experiment", metavar="NAME", help=help_text)(json_option(command))
    if name not in api.OPTIONS_NOT_TAKEN:
        return command
    models = TableOptions, DecisionOptions, BatchOptions
    return options_from(*models, skip=api.OPTIONS_NOT_TAKEN[name])(command)


def call_api(function: Callable[..., R], as_json: bool, **values: Any) -> R:
    """Calls a function of the API, in the run that `mlflow run` launched, and prints its result."""
    result = function(**drop_none(values), run_id=os.environ.get("MLFLOW_RUN_ID"))
    print_result(as_json, result.to_dict(), [result.summary])
    return result


@click.command(epilog=MODEL_HELP)
@click.argument("model")
@click.argument("data")
@threshold_option
@click.option("--all-rows", is_flag=True, help="Also score rows that the model was trained on.")
@shared_options
def evaluate(**values: Any) -> None:
    """Evaluate any MLflow classifier on labelled DATA, and log its report.

    A MODEL from `tune` brings its own target, costs and constraints. The options override them.
    """
    call_api(api.evaluate, **values)


@click.command(epilog=MODEL_HELP)
@click.argument("models", nargs=-1, required=True, metavar="MODEL MODEL...")
@data_option
@external_threshold_option
@shared_options
def compare(**values: Any) -> None:
    """Compare models with the first one, on rows that none was trained on."""
    call_api(api.compare, **values)


@click.command(epilog=MODEL_HELP)
@click.argument("model")
@click.option("--name", required=True, metavar="NAME", help="The name to register MODEL under.")
@alias_option
@data_option
@click.option(
    "--margin",
    type=float,
    default=0.0,
    metavar="M",
    help="The non-inferiority margin, in the objective's units: also promote a model that is shown "
    "to be worse than the champion by less than M. Default: 0, so it must be shown to be better.",
)
@click.option(
    "--floor",
    multiple=True,
    metavar="METRIC=VALUE,...",
    help="Refuse a model with a worse metric: recall=0.8 is a minimum, and ece=0.02 a maximum.",
)
@click.option("--force", is_flag=True, help="Promote even if the checks fail, and record that.")
@external_threshold_option
@shared_options
def promote(floor: tuple[str, ...], **values: Any) -> None:
    """Register MODEL, and give it the alias if it beats the champion.

    The champion is the version that has the alias now. Both are scored with the objective, costs
    and constraints of MODEL's study. If the promotion is refused, the exit status is 3.
    """
    if not call_api(api.promote, floor=",".join(floor), **values).promoted:
        raise SystemExit(PROMOTION_REFUSED)


@click.command()
@click.argument("name")
@alias_option
@click.option("--force", is_flag=True, help="Skip the check that the earlier version loads here.")
@shared_options
def rollback(**values: Any) -> None:
    """Undo the last move of an alias of the registered model NAME.

    Repeat it to go further back.
    """
    call_api(api.rollback, **values)


@click.command()
@click.argument("name")
@click.option("--alias", metavar="ALIAS", help="List only this alias. Default: all of them.")
@json_option
def history(name: str, alias: str | None, as_json: bool) -> None:
    """List the promotions and rollbacks of the registered model NAME."""
    result = api.history(name, alias=alias)
    print_result(as_json, result.to_dict(), [result.summary])


@click.command(epilog=MODEL_HELP)
@click.argument("model")
@click.option(
    "--data",
    metavar="FILE",
    help="New labelled data to recalibrate and set the threshold on.",
)
@click.option("--no-recalibrate", is_flag=True, help="Use --data only to set the threshold.")
@click.option(
    "--unset",
    metavar="WHAT,...",
    help="Remove any of these from the model: costs, limits (its constraints), prevalence.",
)
@shared_options
def retune(**values: Any) -> None:
    """Copy MODEL with new costs, constraints or prevalence, without training.

    Options that are not given keep MODEL's values, but a new constraint replaces all the old ones.
    """
    call_api(api.retune, **values)


COMMANDS: list[click.Command] = [evaluate, compare, promote, rollback, history, retune]
