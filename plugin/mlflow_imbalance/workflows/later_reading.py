"""Reads a file for a finished model, whole or in chunks. Every command comes through here."""

from collections.abc import Iterator
from contextlib import closing, suppress
from functools import cache, partial
from pathlib import Path

import pandas as pd

from mlflow_imbalance.data.features import Source
from mlflow_imbalance.data.files import percent_columns, read_cells, read_chunks
from mlflow_imbalance.data.streams import open_text
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.model.parsing import LaterParser, matching_names
from mlflow_imbalance.model.schema import numbered_names
from mlflow_imbalance.production.classifiers import OwnModel
from mlflow_imbalance.settings import ReadOptions


class LaterFile:
    """A file's cells stay as it spells them, and `parser` reads them as a model's columns."""

    def __init__(self, path: Path, given: ReadOptions, model: OwnModel | None) -> None:
        self.path = path
        self.reading = given if model is None else like_reading(path, given, model)
        has_no_names = model is not None and model.card.facts["settings"]["header"] is False
        by_place = model and has_no_names and self.reading.header is False
        self._trained_table = model.card.facts["table"] if model and by_place else None
        self.parser = LaterParser(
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
        return table.set_axis(trained_names(table.shape[1], **self._trained_table), axis=1)


def like_reading(path: Path, given: ReadOptions, model: OwnModel) -> ReadOptions:
    """`given`, with what the study was told about its own file wherever this one needs it.

    A file that shows the model's columns without help gets none. Rows are never skipped unasked.
    """
    told = {
        name: value
        for name, value in model.card.options(ReadOptions).items()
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


def shows_columns(path: Path, reading: ReadOptions, model: OwnModel) -> bool:
    with suppress(InputError), closing(read_chunks(path, reading)) as chunks:  # type: ignore[type-var]
        names = model.predictor.schema.names()
        return len(matching_names(names, next(chunks).columns)) == len(names)
    return False


def trained_names(found: int, width: int, target_position: int) -> list[str]:
    """A file without a header has the training table's columns, with or without the label."""
    if found not in (width - 1, width):
        raise InputError(
            f"Without a header, columns are known by their place. This file has {found}, and the "
            f"training table had {width}. Give the same columns, or a header that names "
            "them column_1, column_2, ..."
        )
    names = numbered_names(width)
    return names if found == width else names[:target_position] + names[target_position + 1 :]
