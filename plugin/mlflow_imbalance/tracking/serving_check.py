"""Before an alias moves, the model must load in a new process and answer as it did."""

from typing import Any

import numpy as np
import pandas as pd

from mlflow_imbalance.production.card import PROBE_FILE
from mlflow_imbalance.production.exam import Exam
from mlflow_imbalance.production.probes import recorded_answers
from mlflow_imbalance.tracking.fresh_process import FreshProcess, NoAnswer
from mlflow_imbalance.tracking.models import DATA_FOLDER
from mlflow_imbalance.tracking.opening import StoredModel

ROWS_REPLAYED = 200
# Another processor or BLAS rounds single-precision learners differently.
TOLERANCE = 1e-4


def serving_fault(fresh: FreshProcess, model: StoredModel, exam: Exam | None = None) -> str | None:
    """Replays the answers recorded at training, and those just given to some of `exam`.

    `fresh` has been told to load `model`.
    """
    cases = []
    probe = model.folder / DATA_FOLDER / PROBE_FILE
    if probe.is_file():
        cases.append(recorded_answers(probe.read_bytes()))
    if exam is not None:
        sample = exam.take(np.arange(len(exam.outcomes))[:ROWS_REPLAYED])
        features = model.classifier.features(sample.source, sample.roles)
        cases.append((features, model.classifier.predict(features)))
    try:
        answers = fresh.answers([table for table, _ in cases])
    except NoAnswer as fault:
        return str(fault)
    if not all(map(agree, answers, (expected for _, expected in cases))):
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
