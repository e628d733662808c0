"""How to read a file for a finished model, from how its study read its own."""

from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from mlflow_imbalance.data.files import read_chunks
from mlflow_imbalance.data.streams import open_text
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.production.classifiers import OwnModel
from mlflow_imbalance.settings import ReadOptions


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
        return set(model.predictor.schema.names()) <= set(next(chunks).columns)
    return False


def require_width(width: int, allowed: list[int]) -> None:
    if width not in allowed:
        raise InputError(
            f"Without a header, columns are known by their place. This file has {width}, and the "
            f"training table had {max(allowed)}. Give the same columns, or a header that names "
            "them column_1, column_2, ..."
        )
