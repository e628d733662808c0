"""Finds and reads the table that an option names."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import replace
from functools import cache, partial
from os import PathLike, fspath
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from mlflow_imbalance.data.features import Source, align_column_names
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.io.files import (
    DEMO,
    demo_table,
    percent_columns,
    read_cells,
    read_chunks,
    read_table,
)
from mlflow_imbalance.io.streams import open_text
from mlflow_imbalance.model.parsing import ScoringParser, matching_names
from mlflow_imbalance.model.schema import as_frame, numbered_names
from mlflow_imbalance.production.classifiers import Classifier, NativeModel
from mlflow_imbalance.production.eval_set import EvalSet, frame_source, make_eval_set, rows_of
from mlflow_imbalance.production.metadata import HeldOut, TableShape, held_out_digest
from mlflow_imbalance.production.options import EvalOptions
from mlflow_imbalance.redaction import HIDDEN, redact
from mlflow_imbalance.settings import ReadOptions, Settings
from mlflow_imbalance.tracking.downloads import local_file

Table: TypeAlias = str | PathLike[str] | pd.DataFrame
SUPPLY_DATA = "Supply --data with labelled rows; those that were trained on are left out."


def read_source(location: str, options: ReadOptions, as_text: Collection[str] = ()) -> Source:
    if location == DEMO:
        return Source(DEMO, demo_table())
    return Source(source_name(location), read_table(local_file(location), options, as_text))


def source_name(location: str) -> str:
    """An absolute path can be read again from any folder, to promote or to resume."""
    return redact(location) if ":/" in location else str(Path(location).expanduser().resolve())


def read_test_source(location: str, options: ReadOptions) -> Source:
    """The study's decimal mark and date order are its training file's. This one shows its own."""
    if location == DEMO:
        return read_source(location, options)
    own = options.model_copy(update={"decimal": None, "date_order": None})
    return ScoringFile(local_file(location), own, None).source(source_name(location))


def text_columns(kinds: Mapping[str, str], *groups: str | None) -> list[str]:
    """Those that are kept as they are spelt, even if they look like numbers."""
    named = [name for name, kind in kinds.items() if kind in ("category", "text")]
    return [*named, *filter(None, groups)]


def study_sources(settings: Settings) -> tuple[Source, Source | None]:
    """The training table, and the test file if there is one."""
    assert settings.data is not None
    spelt = text_columns(settings.kinds, settings.group)
    source = read_source(settings.data, settings, spelt)
    if settings.test_data is None:
        return source, None
    return source, read_test_source(settings.test_data, settings)


class ScoringFile:
    """A file's cells stay as it spells them, and `parser` reads them as a model's columns."""

    def __init__(self, path: Path, given: ReadOptions, model: NativeModel | None) -> None:
        self.path = path
        self.reading = given if model is None else like_reading(path, given, model)
        has_no_names = model is not None and model.metadata.settings["header"] is False
        by_place = model and has_no_names and self.reading.header is False
        self._trained_table = model.metadata.table if model and by_place else None
        self.parser = ScoringParser(
            given.decimal,
            given.date_order,
            given.last_year,
            self.chunks,
            cache(partial(percent_columns, path, self.reading)),
        )

    def chunks(self) -> Iterator[pd.DataFrame]:
        return map(self._named, read_chunks(self.path, self.reading))

    def source(self, name: str) -> Source:
        return Source(name, self._named(read_cells(self.path, self.reading)), parser=self.parser)

    def _named(self, table: pd.DataFrame) -> pd.DataFrame:
        if self._trained_table is None:
            return table
        return table.set_axis(trained_names(table.shape[1], self._trained_table), axis=1)


def like_reading(path: Path, given: ReadOptions, model: NativeModel) -> ReadOptions:
    """`given`, with what the study was told about its own file wherever this one needs it.

    A file that shows the model's columns without help gets none. Rows are never skipped unasked.
    """
    told = {
        name: value
        for name, value in model.metadata.options(ReadOptions).items()
        if value is not None and getattr(given, name) is None
    }
    # Detection takes every legacy encoding for Windows-1252, so here the study knows better.
    if "encoding" in told and not is_unicode(path):
        given = given.model_copy(update={"encoding": told["encoding"]})
    if "sheet" in told and shows_columns(
        path, given.model_copy(update={"sheet": told["sheet"]}), model
    ):
        return given.model_copy(update={"sheet": told["sheet"]})
    candidates = list(readings(given, told))
    if len(candidates) == 1:
        return given
    return next((each for each in candidates if shows_columns(path, each, model)), candidates[-1])


def readings(given: ReadOptions, told: dict[str, object]) -> Iterator[ReadOptions]:
    """From the least borrowed to the most."""
    yield given
    for name in ("encoding", "separator", "sheet", "header"):
        if name in told:
            yield (given := given.model_copy(update={name: told[name]}))


def is_unicode(path: Path) -> bool:
    with suppress(InputError, OSError), open_text(path, None) as text:
        return text.encoding.startswith("utf")
    return False


def shows_columns(path: Path, reading: ReadOptions, model: NativeModel) -> bool:
    with suppress(InputError), closing(read_chunks(path, reading)) as chunks:  # type: ignore[type-var]
        names = model.predictor.schema.names()
        return len(matching_names(names, next(chunks).columns)) == len(names)
    return False


def trained_names(found: int, trained: TableShape) -> list[str]:
    """A file without a header has the training table's columns, with or without the label."""
    width, target_position = trained.width, trained.target_position
    if found not in (width - 1, width):
        raise InputError(
            f"Without a header, columns are known by their place. This file has {found}, and the "
            f"training table had {width}. Give the same columns, or a header that names "
            "them column_1, column_2, ..."
        )
    names = numbered_names(width)
    return names if found == width else names[:target_position] + names[target_position + 1 :]


def table_name(data: Table) -> str:
    """Returns a name for the table that is safe to log."""
    return redact(fspath(data)) if isinstance(data, str | PathLike) else "a data frame"


def scoring_source(data: Table, model: Classifier | None, options: EvalOptions) -> Source:
    """Opens a file or a data frame, so that its cells can be read as the model's columns."""
    if not isinstance(data, str | PathLike):
        return frame_source(table_name(data), as_frame(data), options)
    location, reading = fspath(data), ReadOptions.parse(options.given(ReadOptions))
    if location == DEMO:
        return read_source(location, reading)
    own = model if isinstance(model, NativeModel) else None
    return ScoringFile(local_file(location), reading, own).source(source_name(location))


def held_out_source(model: Classifier | None) -> Source:
    if not isinstance(model, NativeModel):
        raise InputError(f"Only a study's model knows its held-out rows. {SUPPLY_DATA}")
    metadata, held = model.metadata, model.metadata.held_out
    if held is None:
        raise InputError(f"The model's study held no rows out. {SUPPLY_DATA}")
    name = held.source
    if HIDDEN in name or not (name == DEMO or ":/" in name or Path(name).is_absolute()):
        raise InputError(
            f"The study's held-out rows cannot be read again from {name}. {SUPPLY_DATA}"
        )
    reading, told = ReadOptions.parse(metadata.options(ReadOptions)), metadata.settings
    try:
        if held.is_test_file:
            names = [*metadata.roles.names, *model.predictor.input_names]
            source = align_column_names(read_test_source(name, reading), names)
        else:
            source = read_source(name, reading, text_columns(told["kinds"], told["group"]))
    except InputError as error:
        raise InputError(f"The study's held-out rows are gone. {error} {SUPPLY_DATA}") from error
    rows = metadata.held_out_rows
    with suppress(InputError):
        if rows[-1] < len(source.frame) and is_unchanged(
            source := rows_of(source, rows), model, held
        ):
            return source
    raise InputError(f"{name} has changed since the study held rows out of it. {SUPPLY_DATA}")


def is_unchanged(source: Source, model: NativeModel, held: HeldOut) -> bool:
    roles = model.metadata.roles
    costs = tuple(column for column in roles.costs if column.name in held.cost_columns)
    rows, outcomes = replace(roles, costs=costs).read(source.frame, source.parser)
    inputs = model.inputs(source, roles).take(rows)
    return held_out_digest(inputs, outcomes) == held.digest


def read_eval_set(model: Classifier | None, data: Table | None, options: EvalOptions) -> EvalSet:
    """By the terms of `model`, on `data` or else on its held-out rows."""
    if data is not None:
        return make_eval_set(scoring_source(data, model, options), model, options)
    # The study has already scored these rows, whatever they look like.
    eval_set = make_eval_set(
        held_out_source(model), model, options.model_copy(update={"no_check": True})
    )
    held = model.metadata.held_out if model and model.metadata else None
    return replace(eval_set, seed=held.seed, table_rows=held.table_rows) if held else eval_set
