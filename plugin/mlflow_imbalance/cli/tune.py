"""Defines `mlflow-imbalance tune`."""

import os
import time
from contextlib import closing
from typing import TYPE_CHECKING, Any

import click

from mlflow_imbalance.cli.options import (
    PROMOTION_REFUSED,
    drop_none,
    json_option,
    options_from,
    print_result,
    read_config,
)
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.settings import DecisionOptions, ReadOptions, Settings, TableOptions

if TYPE_CHECKING:
    from mlflow_imbalance.workflows.tune import TuneResult


@click.command()
@click.argument("data", required=False)
@options_from(TableOptions, ReadOptions, DecisionOptions, Settings, skip=["data"])
@click.option("--config", metavar="FILE", help="YAML of options, which the command line overrides.")
@json_option
def tune(config: str | None, as_json: bool, **values: Any) -> None:
    """Search for the best classifier for DATA, and log the study to MLflow.

    DATA is a table's path or MLflow artifact URI. A study cross-validates one configuration in each
    trial, then calibrates the best model, sets its threshold and evaluates it on a test set. The
    model that is served is a refit on all rows. Only --target is required. The file's format is
    detected, so options such as --separator are needed only where it is ambiguous.
    """
    started_at = time.time()
    settings = study_settings(read_config(config) | drop_none(values))

    from mlflow_imbalance.workers import start_workers

    # Workers import their libraries while this process imports its own and reads the table.
    with closing(start_workers(settings.jobs, settings.scheduler)) as workers:
        from mlflow_imbalance.cli.progress import Progress
        from mlflow_imbalance.workflows.input_tables import read_study_sources
        from mlflow_imbalance.workflows.tune import prepare_problem, run_study

        problem = prepare_problem(settings, *read_study_sources(settings))
        launched = os.environ.get("MLFLOW_RUN_ID")
        with closing(Progress(problem, started_at)) as progress:
            tuned = run_study(problem, workers, started_at, launched=launched, callback=progress)
    print_study(tuned, as_json)


def study_settings(options: dict[str, Any]) -> Settings:
    """Validates the options. With `--resume`, it adds those that the study stored."""
    settings = Settings.parse(options)
    if settings.resume is not None:
        from mlflow_imbalance.workflows.tracked_study import resumed_settings

        settings = resumed_settings(options)
        if settings.data is None:
            raise InputError(
                f"The study {settings.resume} was stopped before it had stored its settings. "
                "Give DATA and its options again, with --resume."
            )
    if settings.data is None:
        raise InputError("Name the table, as in: mlflow-imbalance tune claims.csv --target fraud")
    return settings


def print_study(tuned: "TuneResult", as_json: bool) -> None:
    """Prints the study's summary or JSON, and exits with 3 if its promotion was refused."""
    from mlflow_imbalance.report.summary import study_json, summary_lines

    published = tuned.published
    assert published is not None
    names = "run_id", "experiment_id", "model_uri", "tested_model_uri"
    ids = {name: getattr(published, name) for name in names}
    is_refit = published.model_uri != published.tested_model_uri
    ending = [
        "",
        f"Model: {published.model_uri}",
        *(
            [f"       A refit of the tested model, {published.tested_model_uri}"]
            if is_refit
            else []
        ),
        f"Run:   {published.run_id}",
        f"View:  {published.view_hint}",
    ]
    document, gate = ids | study_json(tuned.result), tuned.promotion
    document["links"] = published.links
    if gate is not None:
        document["promotion"] = gate.to_dict()
        ending += ["", gate.summary]
    print_result(as_json, document, [*summary_lines(tuned.result), *ending])
    if gate is not None and not gate.promoted:
        raise SystemExit(PROMOTION_REFUSED)
