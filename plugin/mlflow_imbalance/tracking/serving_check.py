"""Before an alias moves, the model must load in a new process and answer as it did."""

import pickle
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mlflow_imbalance.production.card import PROBE_FILE
from mlflow_imbalance.production.exam import Exam
from mlflow_imbalance.production.probes import recorded_answers
from mlflow_imbalance.tracking.models import DATA_FOLDER
from mlflow_imbalance.tracking.opening import StoredModel

REPLAY = Path(__file__).with_name("replay.py")
ROWS_REPLAYED = 200
PATIENCE_SECONDS = 900
# Another processor or BLAS rounds single-precision learners differently.
TOLERANCE = 1e-4


def serving_fault(model: StoredModel, exam: Exam | None = None) -> str | None:
    """Replays the answers recorded at training, and those just given to some of `exam`."""
    cases = []
    probe = model.folder / DATA_FOLDER / PROBE_FILE
    if probe.is_file():
        cases.append(recorded_answers(probe.read_bytes()))
    if exam is not None:
        sample = exam.take(np.arange(len(exam.outcomes))[:ROWS_REPLAYED])
        features = model.classifier.features(sample.source, sample.roles)
        cases.append((features, model.classifier.predict(features)))
    try:
        answers = answers_elsewhere(model.folder, [table for table, _ in cases])
    except subprocess.TimeoutExpired:
        return f"In a new process it gave no answer within {PATIENCE_SECONDS} seconds."
    except subprocess.CalledProcessError as failure:
        last = failure.stderr.strip().rpartition("\n")[2][-300:] or f"status {failure.returncode}"
        return f"It cannot be loaded and run in a new process: {last}"
    if not all(map(agree, answers, (expected for _, expected in cases))):
        return "In a new process it does not reproduce its recorded predictions."
    return None


def answers_elsewhere(folder: Path, tables: Sequence[Any]) -> list[Any]:
    with tempfile.TemporaryDirectory(prefix="mlflow-imbalance-") as scratch:
        questions, answers = Path(scratch, "questions"), Path(scratch, "answers")
        questions.write_bytes(pickle.dumps(tables))
        # -P keeps the script's neighbours off the path.
        command = [sys.executable, "-P", *map(str, (REPLAY, folder, questions, answers))]
        subprocess.run(
            command, check=True, capture_output=True, errors="replace", timeout=PATIENCE_SECONDS
        )
        return pickle.loads(answers.read_bytes())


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
