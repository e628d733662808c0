"""Reads a table for a finished model: a new one, or its study's held-out rows again."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from mlflow_imbalance.data.demo import DEMO
from mlflow_imbalance.data.features import Source
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.production.card import Card, held_out_digest
from mlflow_imbalance.production.classifiers import Classifier, OwnModel
from mlflow_imbalance.production.exam import Exam, rows_of
from mlflow_imbalance.production.options import ExamOptions
from mlflow_imbalance.production.terms import set_exam
from mlflow_imbalance.redaction import HIDDEN
from mlflow_imbalance.settings import ReadOptions
from mlflow_imbalance.tracking.downloads import local_file
from mlflow_imbalance.workflows.later_reading import like_reading, require_width
from mlflow_imbalance.workflows.tables import read_source, text_columns

SUPPLY_DATA = "Supply --data with labelled rows; those that were trained on are left out."


def spelt_columns(card: Card | None, options: ExamOptions) -> list[str]:
    """As the study read them."""
    told = card.facts["settings"] if card else {}
    return text_columns(
        {**told.get("kinds", {}), **options.kinds}, told.get("group"), options.group
    )


def later_source(location: str, model: Classifier | None, options: ExamOptions) -> Source:
    reading = ReadOptions.parse(options.given(ReadOptions))
    if not isinstance(model, OwnModel) or location == DEMO:
        return read_source(location, reading, spelt_columns(None, options))
    path, told = local_file(location), model.card.facts["settings"]
    reading = like_reading(path, reading, model)
    # Alone, a file cannot tell whether its 1.234 is the 1234 that it was in training.
    columns = (*model.predictor.schema.columns, *model.card.roles.costs, model.card.roles.weight)
    spelt = [column.name for column in columns if column and column.decimal == ","]
    source = read_source(str(path), reading, spelt + spelt_columns(model.card, options))
    if reading.header is False and told["header"] is False:
        require_width(source.frame.shape[1], [model.card.facts["table"]["width"]])
    return replace(source, name=location)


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
    reading = ReadOptions.parse(card.options(ReadOptions))
    try:
        source = read_source(name, reading, spelt_columns(card, ExamOptions()))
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
    rows, outcomes = replace(roles, costs=costs).read(source.frame)
    inputs = model.predictor.schema.read(model.features(source, roles)).take(rows)
    return held_out_digest(inputs, outcomes) == held["digest"]


def exam_for(model: Classifier | None, data: str | None, options: ExamOptions) -> Exam:
    """By the terms of `model`, on `data` or else on its held-out rows."""
    source = held_out_source(model) if data is None else later_source(data, model, options)
    return set_exam(source, model.card if model else None, options)
