"""The commands that act on finished models."""

import os
from typing import TYPE_CHECKING, Any

import click

from mlflow_imbalance.cli.options import (
    PROMOTION_REFUSED,
    Decorator,
    emit,
    given,
    json_option,
    options_from,
)
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.production.moves import DEFAULT_ALIAS
from mlflow_imbalance.settings import BatchOptions, DecisionOptions, TableOptions, split_names
from mlflow_imbalance.tracking.fresh_process import fresh_process

if TYPE_CHECKING:
    from mlflow_imbalance.production.options import ExamOptions
    from mlflow_imbalance.tracking.commands import Venue

ONLY_FOR_TRAINING = ("drop", "kinds", "gap")
ONLY_FOR_CHOOSING_A_RULE = ("confidence", "cost_threshold")
experiment_option = click.option("--experiment", metavar="NAME", help="For this command's run.")
alias_option = click.option("--alias", default=DEFAULT_ALIAS, metavar="ALIAS", show_default=True)
rows_option = click.option(
    "--data", metavar="FILE", help="Labelled rows. Default: the study's held-out rows."
)
threshold_option = click.option(
    "--threshold", type=float, metavar="T", help="The cut for another tool's model."
)


def exam_options(*skip: str) -> Decorator:
    return options_from(
        TableOptions, DecisionOptions, BatchOptions, skip=[*ONLY_FOR_TRAINING, *skip]
    )


def parsed(values: dict[str, Any]) -> "ExamOptions":
    from mlflow_imbalance.production.options import ExamOptions

    return ExamOptions.parse(given(values))


def venue(experiment: str | None) -> "Venue":
    from mlflow_imbalance.tracking.commands import Venue
    from mlflow_imbalance.tracking.store import Store

    return Venue(Store(), experiment, os.environ.get("MLFLOW_RUN_ID"))


@click.command()
@click.argument("model")
@click.argument("data")
@click.option("--threshold", type=float, metavar="T", help="Replaces the model's own rule.")
@click.option("--all-rows", is_flag=True, help="Also score rows that the model was trained on.")
@exam_options(*ONLY_FOR_CHOOSING_A_RULE)
@experiment_option
@json_option
def evaluate(
    model: str,
    data: str,
    threshold: float | None,
    all_rows: bool,
    experiment: str | None,
    as_json: bool,
    **values: Any,
) -> None:
    """Log the full report of any MLflow classifier on labelled rows.

    A study's MODEL brings its own target, costs and limits.
    """
    from mlflow_imbalance.tracking.opening import open_model
    from mlflow_imbalance.workflows import evaluate as workflow

    options = parsed(values)
    done = workflow.evaluate(
        venue(experiment), open_model(model), data, options, threshold, all_rows
    )
    emit(as_json, done.facts, done.lines)


@click.command()
@click.argument("models", nargs=-1, required=True, metavar="MODEL MODEL...")
@rows_option
@threshold_option
@exam_options(*ONLY_FOR_CHOOSING_A_RULE, "subgroups")
@experiment_option
@json_option
def compare(
    models: tuple[str, ...],
    data: str | None,
    threshold: float | None,
    experiment: str | None,
    as_json: bool,
    **values: Any,
) -> None:
    """Compare models with the first, on rows that none was trained on."""
    if len(models) < 2:
        raise InputError("Name at least two models to compare. For one, use `evaluate`.")
    from mlflow_imbalance.tracking.opening import open_model
    from mlflow_imbalance.workflows import compare as workflow

    options = parsed(values)
    done = workflow.compare(
        venue(experiment), list(map(open_model, models)), data, options, threshold
    )
    emit(as_json, done.facts, done.lines)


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
@exam_options(*ONLY_FOR_CHOOSING_A_RULE, "subgroups")
@experiment_option
@json_option
def promote(
    model: str,
    name: str,
    alias: str,
    data: str | None,
    margin: float,
    floor: tuple[str, ...],
    force: bool,
    threshold: float | None,
    experiment: str | None,
    as_json: bool,
    **values: Any,
) -> None:
    """Register MODEL, and move the alias if it beats the champion.

    It is judged by its own study's objective, costs and limits. A refusal exits with 3.
    """
    with fresh_process() as fresh:
        from mlflow_imbalance.production.gate import Bar, parse_floors
        from mlflow_imbalance.tracking.opening import open_model
        from mlflow_imbalance.workflows.attempt import Request
        from mlflow_imbalance.workflows.promote import Candidacy

        options, bar = parsed(values), Bar(margin, parse_floors(split_names(",".join(floor))))
        request = Request(name, alias, bar, force, threshold)
        candidacy = Candidacy(venue(experiment), open_model(model), request, fresh)
        attempt = candidacy.on_table(data, options)
    emit(as_json, attempt.facts(), attempt.lines())
    if not attempt.promoted:
        raise SystemExit(PROMOTION_REFUSED)


@click.command()
@click.argument("name")
@alias_option
@click.option("--force", is_flag=True, help="Do not first check that the version loads here.")
@experiment_option
@json_option
def rollback(name: str, alias: str, force: bool, experiment: str | None, as_json: bool) -> None:
    """Undo the last move of an alias. Repeat it to go further back."""
    with fresh_process() as fresh:
        from mlflow_imbalance.workflows import rollback as workflow

        done = workflow.rollback(venue(experiment), name, alias, force, fresh)
    emit(as_json, done.facts, done.lines)


@click.command()
@click.argument("name")
@click.option("--alias", metavar="ALIAS", help="Default: every alias.")
@json_option
def history(name: str, alias: str | None, as_json: bool) -> None:
    """List the moves of a registered model's aliases."""
    from mlflow_imbalance.workflows import history as workflow

    done = workflow.history(venue(None).store, name, alias)
    emit(as_json, done.facts, done.lines)


@click.command()
@click.argument("model")
@click.option("--data", metavar="FILE", help="Recent labelled rows to recalibrate and tune on.")
@click.option("--no-recalibrate", is_flag=True, help="Use --data for the decision rule alone.")
@click.option("--unset", metavar="WHAT,...", help="Drop the model's costs, limits or prevalence.")
@exam_options("subgroups", "positive")
@experiment_option
@json_option
def retune(
    model: str,
    data: str | None,
    no_recalibrate: bool,
    unset: str | None,
    experiment: str | None,
    as_json: bool,
    **values: Any,
) -> None:
    """Make a model with other costs, limits or prevalence, without training.

    What is not given stays as MODEL has it; a new limit replaces the old ones.
    """
    from mlflow_imbalance.tracking.opening import open_model
    from mlflow_imbalance.workflows import retune as workflow

    options, dropped = parsed(values), split_names(unset)
    done = workflow.retune(
        venue(experiment), open_model(model), data, options, not no_recalibrate, dropped
    )
    emit(as_json, done.facts, done.lines)


COMMANDS: list[click.Command] = [evaluate, compare, promote, rollback, history, retune]
