"""Before an alias moves, the model must load in a new process and answer as it did."""

from typing import Any

import numpy as np
import pandas as pd

from mlflow_imbalance.production.eval_set import EvalSet
from mlflow_imbalance.production.example_predictions import recorded_predictions
from mlflow_imbalance.production.metadata import EXAMPLES_FILE
from mlflow_imbalance.tracking.model_loading import StoredModel
from mlflow_imbalance.tracking.model_logging import DATA_FOLDER
from mlflow_imbalance.tracking.scoring_process import ScoringProcess, ScoringProcessError

ROWS_REPLAYED = 200
# Another processor or BLAS rounds single-precision learners differently.
TOLERANCE = 1e-4


def serving_error(
    process: ScoringProcess, model: StoredModel, eval_set: EvalSet | None = None
) -> str | None:
    """Replays the answers recorded at training, and those just given to some of `eval_set`.

    `process` has been told to load `model`.
    """
    cases = []
    probe = model.folder / DATA_FOLDER / EXAMPLES_FILE
    if probe.is_file():
        cases.append(recorded_predictions(probe.read_bytes()))
    if eval_set is not None:
        sample = eval_set.take(np.arange(len(eval_set.outcomes))[:ROWS_REPLAYED])
        features = model.classifier.features(sample.source, sample.roles)
        cases.append((features, model.classifier.predict(features)))
    try:
        output = process.predict([table for table, _ in cases])
    except ScoringProcessError as fault:
        return str(fault)
    if not all(map(agree, output, (expected for _, expected in cases))):
        return "In a new process it does not reproduce its recorded predictions."
    return None


def agree(first: Any, second: Any) -> bool:
    left, right = pd.DataFrame(first), pd.DataFrame(second)
    if left.shape != right.shape:
        return False
    return all(
        np.allclose(a, b, rtol=TOLERANCE, atol=1e-9, equal_nan=True)
        if a.dtype.kind == b.dtype.kind == "f"
        else a.tolist() == b.tolist()
        for (_, a), (_, b) in zip(left.items(), right.items(), strict=True)
    )
