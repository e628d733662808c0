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
    load_demo_table,
    percent_columns,
    read_chunks,
    read_raw_table,
    read_table,
)
from mlflow_imbalance.io.streams import open_text
from mlflow_imbalance.model.parsing import ScoringParser, matching_names
from mlflow_imbalance.model.schema import as_frame, numbered_names
from mlflow_imbalance.production.classifiers import Classifier, NativeModel
from mlflow_imbalance.production.eval_set import (
    EvalOptions,
    EvalSet,
    frame_source,
    make_eval_set,
    take_rows,
)
from mlflow_imbalance.production.metadata import HeldOut, TableShape, held_out_digest
from mlflow_imbalance.redaction import HIDDEN, redact
from mlflow_imbalance.settings import ReadOptions, Settings
from mlflow_imbalance.tracking.downloads import as_local_path

Table: TypeAlias = str | PathLike[str] | pd.DataFrame
DATA_HINT = "Supply --data with labelled rows; those that were trained on are left out."


def read_source(location: str, options: ReadOptions, as_text: Collection[str] = ()) -> Source:
    """Reads a training table from a path, an artifact URI or the demo's name."""
    if location == DEMO:
        return Source(DEMO, load_demo_table())
    return Source(source_name(location), read_table(as_local_path(location), options, as_text))


def source_name(location: str) -> str:
    """Returns the name to record for a table: its absolute path, or its redacted URI.

    An absolute path can be read again from any folder, to promote or to resume.
    """
    return redact(location) if ":/" in location else str(Path(location).expanduser().resolve())


def read_test_source(location: str, options: ReadOptions) -> Source:
    """Reads a test file, whose decimal mark and date order are detected from its own cells.

    Those in `options` describe the training file.
    """
    if location == DEMO:
        return read_source(location, options)
    detected = options.model_copy(update={"decimal": None, "date_order": None})
    return ScoringFile(as_local_path(location), detected, None).source(source_name(location))


def text_columns(kinds: Mapping[str, str], *groups: str | None) -> list[str]:
    """Returns the columns that are read as text, even if they look like numbers."""
    named = [name for name, kind in kinds.items() if kind in ("category", "text")]
    return [*named, *filter(None, groups)]


def read_study_sources(settings: Settings) -> tuple[Source, Source | None]:
    """Reads the training table, and the test file if there is one."""
    assert settings.data is not None
    as_text = text_columns(settings.kinds, settings.group)
    source = read_source(settings.data, settings, as_text)
    if settings.test_data is None:
        return source, None
    return source, read_test_source(settings.test_data, settings)


class ScoringFile:
    """Reads a file to score, whole or in chunks.

    Its cells stay as they are written, and `parser` reads them as a model's columns.
    """

    def __init__(self, path: Path, given: ReadOptions, model: NativeModel | None) -> None:
        self.path = path
        self.read_options = given if model is None else inherit_read_options(path, given, model)
        has_no_names = model is not None and model.metadata.settings["header"] is False
        by_position = model and has_no_names and self.read_options.header is False
        self._trained_table = model.metadata.table if model and by_position else None
        self.parser = ScoringParser(
            given.decimal,
            given.date_order,
            given.last_year,
            self.chunks,
            cache(partial(percent_columns, path, self.read_options)),
        )

    def chunks(self) -> Iterator[pd.DataFrame]:
        return map(self._with_names, read_chunks(self.path, self.read_options))

    def source(self, name: str) -> Source:
        table = self._with_names(read_raw_table(self.path, self.read_options))
        return Source(name, table, parser=self.parser)

    def _with_names(self, table: pd.DataFrame) -> pd.DataFrame:
        if self._trained_table is None:
            return table
        return table.set_axis(positional_names(table.shape[1], self._trained_table), axis=1)


def inherit_read_options(path: Path, given: ReadOptions, model: NativeModel) -> ReadOptions:
    """Returns `given`, plus any of the study's read options that this file needs.

    A file whose model columns are found without them gets none. The option to skip rows is never
    inherited.
    """
    stored = {
        name: value
        for name, value in model.metadata.options(ReadOptions).items()
        if value is not None and getattr(given, name) is None
    }
    # Detection takes every legacy encoding for Windows-1252, so the study's setting wins.
    if "encoding" in stored and not is_unicode(path):
        given = given.model_copy(update={"encoding": stored["encoding"]})
    same_sheet = given.model_copy(update={"sheet": stored.get("sheet")})
    if "sheet" in stored and has_model_columns(path, same_sheet, model):
        return same_sheet
    candidates = list(candidate_options(given, stored))
    if len(candidates) == 1:
        return given
    suitable = (each for each in candidates if has_model_columns(path, each, model))
    return next(suitable, candidates[-1])


def candidate_options(given: ReadOptions, stored: dict[str, object]) -> Iterator[ReadOptions]:
    """Yields `given` with more and more of the stored options applied."""
    yield given
    for name in ("encoding", "separator", "sheet", "header"):
        if name in stored:
            yield (given := given.model_copy(update={name: stored[name]}))


def is_unicode(path: Path) -> bool:
    with suppress(InputError, OSError), open_text(path, None) as text:
        return text.encoding.startswith("utf")
    return False


def has_model_columns(path: Path, read_options: ReadOptions, model: NativeModel) -> bool:
    with suppress(InputError), closing(read_chunks(path, read_options)) as chunks:  # type: ignore[type-var]
        names = model.predictor.schema.names()
        return len(matching_names(names, next(chunks).columns)) == len(names)
    return False


def positional_names(found: int, trained: TableShape) -> list[str]:
    """Names a headerless file's columns as the training table's, with or without the label."""
    width, target_position = trained.width, trained.target_position
    if found not in (width - 1, width):
        raise InputError(
            f"Without a header, columns are matched by position. This file has {found}, and the "
            f"training table had {width}. Give the same columns, or a header that names "
            "them column_1, column_2, ..."
        )
    names = numbered_names(width)
    return names if found == width else names[:target_position] + names[target_position + 1 :]


def table_name(data: Table) -> str:
    """Returns a name for the table that is safe to log."""
    return redact(fspath(data)) if isinstance(data, str | PathLike) else "a data frame"


def read_scoring_source(data: Table, model: Classifier | None, options: EvalOptions) -> Source:
    """Opens a file or a data frame, so that its cells can be read as the model's columns."""
    if not isinstance(data, str | PathLike):
        return frame_source(table_name(data), as_frame(data), options)
    location, read_options = fspath(data), ReadOptions.parse(options.given(ReadOptions))
    if location == DEMO:
        return read_source(location, read_options)
    native = model if isinstance(model, NativeModel) else None
    return ScoringFile(as_local_path(location), read_options, native).source(source_name(location))


def read_test_set(model: NativeModel) -> Source:
    """Reads a native model's test set again from its file, and checks that it is unchanged."""
    metadata, held = model.metadata, model.metadata.held_out
    if held is None:
        raise InputError(f"The model has no test set that is new to it. {DATA_HINT}")
    name = held.source
    if HIDDEN in name or not (name == DEMO or ":/" in name or Path(name).is_absolute()):
        raise InputError(f"The study's test set cannot be read again from {name}. {DATA_HINT}")
    options, stored = ReadOptions.parse(metadata.options(ReadOptions)), metadata.settings
    try:
        if held.is_test_file:
            names = [*metadata.roles.names, *model.predictor.input_names]
            source = align_column_names(read_test_source(name, options), names)
        else:
            source = read_source(name, options, text_columns(stored["kinds"], stored["group"]))
    except InputError as error:
        raise InputError(f"The study's test set is gone. {error} {DATA_HINT}") from error
    rows = metadata.held_out_rows
    with suppress(InputError):
        if rows[-1] < len(source.frame):
            source = take_rows(source, rows)
            if is_unchanged(source, model.tested or model, held):
                return source
    raise InputError(f"{name} has changed since the study took its test set from it. {DATA_HINT}")


def is_unchanged(source: Source, model: NativeModel, held: HeldOut) -> bool:
    """Tells whether the rows have the digest that the study recorded for its test set."""
    roles = model.metadata.roles
    costs = tuple(column for column in roles.costs if column.name in held.cost_columns)
    rows, outcomes = replace(roles, costs=costs).read(source.frame, source.parser)
    inputs = model.inputs(source, roles).take(rows)
    return held_out_digest(inputs, outcomes) == held.digest


def read_eval_set(model: Classifier | None, data: Table | None, options: EvalOptions) -> EvalSet:
    """Reads `data`, or else the model's test set, with its target, costs and constraints."""
    if data is not None:
        return make_eval_set(read_scoring_source(data, model, options), model, options)
    if not isinstance(model, NativeModel):
        raise InputError(f"Only a study's model records its test set. {DATA_HINT}")
    eval_set, held = held_out_eval_set(model, model, options), model.metadata.held_out
    return replace(eval_set, seed=held.seed, table_rows=held.table_rows) if held else eval_set


def held_out_eval_set(model: NativeModel, reference: NativeModel, options: EvalOptions) -> EvalSet:
    """Reads `model`'s test set, with the target, costs and constraints of `reference`."""
    # The study has already scored these rows, whatever they look like.
    unchecked = options.model_copy(update={"no_check": True})
    eval_set = make_eval_set(read_test_set(model), reference, unchecked)
    return replace(eval_set, study_digest=model.metadata.data_digest)
