"""Records a model's predictions for synthetic rows, which any later copy must reproduce."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from mlflow_imbalance.data.profiling import may_identify
from mlflow_imbalance.model.cells import MISSING_MARKER
from mlflow_imbalance.model.columns import Column
from mlflow_imbalance.model.parsing import plain_cells
from mlflow_imbalance.model.predictor import Predictor
from mlflow_imbalance.model.schema import Inputs

ROWS = 16
WORDS = ["the", "a", "of", "to", "you", "not", "free", "1", "!", "?"]


def synthetic_rows(predictor: Predictor, inputs: Inputs) -> dict[str, list[Any]]:
    """Draws rows that the model accepts and that reveal no real row.

    Each column is drawn independently, and numbers uniformly between two quantiles.
    """
    random, schema = np.random.default_rng(0), predictor.schema
    numbers = dict(zip(schema.names("number"), inputs.numbers[:2000].T, strict=False))

    def cells(column: Column) -> Any:
        if column.kind == "number":
            known = numbers.get(column.name, np.empty(0))
            known = known[np.isfinite(known)]
            low, high = np.quantile(known, [0.05, 0.95]) if len(known) else (1, 100)
            drawn = [float(f"{value:.3g}") for value in random.uniform(low, high, ROWS)]
            return plain_cells(column, np.array(drawn))
        if column.kind == "date":
            return (np.datetime64("2024-01-01") + random.integers(999, size=ROWS)).astype(str)
        if column.kind == "text":
            return [" ".join(random.choice(WORDS, 6)) for _ in range(ROWS)]
        if column.salt is not None or may_identify(column):
            return ["unseen"] * ROWS
        levels = [MISSING_MARKER if each is None else each for each in schema.levels[column.name]]
        return random.choice(np.array(levels, dtype=object), ROWS)

    columns = (*predictor.cost_columns, *schema.columns)
    return {column.name: np.asarray(cells(column)).tolist() for column in columns}


def record_predictions(predictor: Predictor, rows: Mapping[str, list[Any]]) -> bytes | None:
    """Returns the rows and the model's predictions as JSON; None if it cannot take such rows."""
    if predictor.schema.layout == "sparse":
        return None
    rows = {name: rows.get(name, list(range(1, ROWS + 1))) for name in predictor.input_names}
    try:
        output = predictor.predict(pd.DataFrame(rows))
    except Exception:
        # A user's own pipeline may refuse values that it never saw.
        if predictor.schema.keeps_raw:
            return None
        raise
    return json.dumps({"rows": rows, "predictions": output.to_dict("list")}).encode()
