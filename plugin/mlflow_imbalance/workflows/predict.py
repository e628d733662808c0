"""Scores a file of any size, a chunk at a time."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd

from mlflow_imbalance.data.files import read_chunks
from mlflow_imbalance.data.roles import require_columns
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.model.predictor import Predictor
from mlflow_imbalance.model.rules import Cut
from mlflow_imbalance.settings import ReadOptions

FORMULA = r"^[\s]*[=+\-@]|^[\t\r]"
PLAIN_NUMBER = r"\s*[-+]?[\d.,]+(?:[eE][-+]?\d+)?\s*"


def scored_chunks(
    predictor: Predictor,
    path: Path,
    reading: ReadOptions,
    keep: Sequence[str] = (),
    threshold: float | None = None,
    ranked: bool = False,
) -> Iterator[pd.DataFrame]:
    """With `ranked`, each row also gets its number in the file, and any expected gain."""
    if predictor.schema.layout == "sparse":
        raise InputError("This model takes a sparse matrix, so it cannot score a file.")
    spelt = [*predictor.schema.names("category", "text"), *keep]
    start = 1
    for chunk in read_chunks(path, reading, spelt):
        require_columns(chunk, "--keep", keep)
        scored = predictor.predict(chunk, threshold)
        if ranked:
            scored.insert(0, "row", np.arange(start, start + len(chunk)))
            if isinstance(predictor.rule, Cut) and predictor.rule.row_costs is not None:
                probability = scored["probability"].to_numpy()
                gain = predictor.rule.priority(probability, predictor.amounts(chunk))
                scored["expected_gain"] = gain
        if clash := set(keep) & set(scored.columns):
            raise InputError(f"--keep names {clash.pop()!r}, which is an output column. Rename it.")
        start += len(chunk)
        yield pd.concat([chunk[list(keep)], scored], axis=1)


def top_rows(chunks: Iterator[pd.DataFrame], count: int) -> pd.DataFrame:
    """By expected gain under per-row costs, else by probability. Earlier rows win ties."""
    best = None
    for chunk in chunks:
        by = "expected_gain" if "expected_gain" in chunk else "probability"
        if by not in chunk:
            raise InputError("--top needs two classes; this model has several.")
        best = pd.concat([best, chunk]).sort_values(by, ascending=False, kind="stable").head(count)
    return pd.DataFrame() if best is None else best


def as_text_cells(values: Any) -> Any:
    """A leading apostrophe keeps a spreadsheet from running a cell as a formula."""
    if pd.api.types.is_numeric_dtype(values) or pd.api.types.is_datetime64_any_dtype(values):
        return values
    text = values.astype("str")
    risky = text.str.contains(FORMULA) & ~text.str.fullmatch(PLAIN_NUMBER)
    return text.where(~risky, "'" + text)


def write_csv(chunks: Iterator[pd.DataFrame], file: TextIO) -> None:
    for position, chunk in enumerate(chunks):
        safe = pd.DataFrame({name: as_text_cells(values) for name, values in chunk.items()})
        header = list(as_text_cells(safe.columns)) if position == 0 else False
        safe.to_csv(file, header=header, index=False, lineterminator="\n")
