"""Scores a file of any size, a chunk at a time."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from mlflow_imbalance.data.files import read_chunks
from mlflow_imbalance.data.roles import require_columns
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.model.predictor import Predictor
from mlflow_imbalance.model.rules import Cut
from mlflow_imbalance.model.schema import numbered_names
from mlflow_imbalance.production.classifiers import OwnModel
from mlflow_imbalance.settings import ReadOptions
from mlflow_imbalance.workflows.later_reading import like_reading, require_width


def scored_chunks(
    model: OwnModel,
    path: Path,
    reading: ReadOptions,
    keep: Sequence[str] = (),
    threshold: float | None = None,
    ranked: bool = False,
) -> Iterator[pd.DataFrame]:
    """With `ranked`, each row also gets its number in the file, and any expected gain."""
    predictor = model.predictor
    if predictor.schema.layout == "sparse":
        raise InputError("This model takes a sparse matrix, so it cannot score a file.")
    if ranked and len(predictor.labels) > 2:
        raise InputError("--top needs two classes; this model has several.")
    reading, start = like_reading(path, reading, model), 1
    by_place = reading.header is False and model.card.facts["settings"]["header"] is False
    for chunk in read_chunks(path, reading):
        if by_place:
            chunk.columns = trained_names(chunk.shape[1], **model.card.facts["table"])
        require_columns(chunk, "--keep", keep)
        scored = predictor.predict(model.columns_of(chunk, keep), threshold)
        if ranked:
            add_ranking(scored, predictor, chunk, start)
        if clash := set(keep) & set(scored.columns):
            raise InputError(f"--keep names {clash.pop()!r}, which is an output column. Rename it.")
        start += len(chunk)
        yield pd.concat([chunk[list(keep)], scored], axis=1)


def trained_names(found: int, width: int, target_position: int) -> list[str]:
    """A file without a header has the training table's columns, with or without the label."""
    require_width(found, [width - 1, width])
    names = numbered_names(width)
    return names if found == width else names[:target_position] + names[target_position + 1 :]


def add_ranking(
    scored: pd.DataFrame, predictor: Predictor, chunk: pd.DataFrame, start: int
) -> None:
    scored.insert(0, "row", np.arange(start, start + len(chunk)))
    if isinstance(predictor.rule, Cut) and predictor.rule.row_costs is not None:
        probability = scored["probability"].to_numpy()
        scored["expected_gain"] = predictor.rule.priority(probability, predictor.amounts(chunk))


def top_rows(chunks: Iterable[pd.DataFrame], count: int, by: str) -> pd.DataFrame:
    """Earlier rows win ties."""
    best = None
    for chunk in chunks:
        best = pd.concat([best, chunk]).sort_values(by, ascending=False, kind="stable").head(count)
    return best


def ranking_column(predictor: Predictor) -> str:
    return "expected_gain" if predictor.cost_columns else "probability"
