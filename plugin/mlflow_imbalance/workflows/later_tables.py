"""Reads a table for a finished model: a new one, or its study's held-out rows again."""

from contextlib import suppress
from dataclasses import replace
from os import PathLike, fspath
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from mlflow_imbalance.data.demo import DEMO
from mlflow_imbalance.data.features import Source, named_alike
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.model.schema import as_frame
from mlflow_imbalance.production.card import held_out_digest
from mlflow_imbalance.production.classifiers import Classifier, OwnModel
from mlflow_imbalance.production.exam import Exam, rows_of
from mlflow_imbalance.production.options import ExamOptions
from mlflow_imbalance.production.terms import frame_source, set_exam
from mlflow_imbalance.redaction import HIDDEN, redact
from mlflow_imbalance.settings import ReadOptions
from mlflow_imbalance.tracking.downloads import local_file
from mlflow_imbalance.workflows.later_reading import LaterFile
from mlflow_imbalance.workflows.tables import (
    read_source,
    read_test_source,
    source_name,
    text_columns,
)

Table: TypeAlias = str | PathLike[str] | pd.DataFrame
SUPPLY_DATA = "Supply --data with labelled rows; those that were trained on are left out."


def table_name(data: Table) -> str:
    """Returns a name for the table that is safe to log."""
    return redact(fspath(data)) if isinstance(data, str | PathLike) else "a data frame"


def later_source(data: Table, model: Classifier | None, options: ExamOptions) -> Source:
    """Opens a file or a data frame, so that its cells can be read as the model's columns."""
    if not isinstance(data, str | PathLike):
        return frame_source(table_name(data), as_frame(data), options)
    location, reading = fspath(data), ReadOptions.parse(options.given(ReadOptions))
    if location == DEMO:
        return read_source(location, reading)
    own = model if isinstance(model, OwnModel) else None
    return LaterFile(local_file(location), reading, own).source(source_name(location))


def held_out_source(model: Classifier | None) -> Source:
    if not isinstance(model, OwnModel):
        raise InputError(f"Only a study's model knows its held-out rows. {SUPPLY_DATA}")
    card, held = model.card, model.card.facts["held_out"]
    if held is None:
        raise InputError(f"The model's study held no rows out. {SUPPLY_DATA}")
    name = held["source"]
    if HIDDEN in name or not (name == DEMO or ":/" in name or Path(name).is_absolute()):
        raise InputError(
            f"The study's held-out rows cannot be read again from {name}. {SUPPLY_DATA}"
        )
    reading, told = ReadOptions.parse(card.options(ReadOptions)), card.facts["settings"]
    try:
        if held.get("table_rows", 0) is None:
            names = [*card.roles.names, *model.predictor.input_names]
            source = named_alike(read_test_source(name, reading), names)
        else:
            source = read_source(name, reading, text_columns(told["kinds"], told["group"]))
    except InputError as error:
        raise InputError(f"The study's held-out rows are gone. {error} {SUPPLY_DATA}") from error
    rows = card.held_out_rows
    with suppress(InputError):
        if rows[-1] < len(source.frame) and is_unchanged(source := rows_of(source, rows), model):
            return source
    raise InputError(f"{name} has changed since the study held rows out of it. {SUPPLY_DATA}")


def is_unchanged(source: Source, model: OwnModel) -> bool:
    held, roles = model.card.facts["held_out"], model.card.roles
    costs = tuple(column for column in roles.costs if column.name in held["cost_columns"])
    rows, outcomes = replace(roles, costs=costs).read(source.frame, source.parser)
    inputs = model.inputs(source, roles).take(rows)
    return held_out_digest(inputs, outcomes) == held["digest"]


def exam_for(model: Classifier | None, data: Table | None, options: ExamOptions) -> Exam:
    """By the terms of `model`, on `data` or else on its held-out rows."""
    if data is not None:
        return set_exam(later_source(data, model, options), model, options)
    # The study has already scored these rows, whatever they look like.
    exam = set_exam(held_out_source(model), model, options.model_copy(update={"no_check": True}))
    held = model.card.facts["held_out"] if model and model.card else {}
    return replace(exam, seed=held.get("seed", 0), table_rows=held.get("table_rows"))
