"""Checks, before an alias moves, that a model loads in a new process and predicts the same."""

import numpy as np

from mlflow_imbalance.model.storage import EXAMPLES_FILE, predictions_agree, read_examples
from mlflow_imbalance.production.eval_set import EvalSet
from mlflow_imbalance.tracking.model_loading import StoredModel
from mlflow_imbalance.tracking.scoring_process import ScoringProcess, ScoringProcessError

MAX_CHECKED_ROWS = 200


def serving_error(
    process: ScoringProcess, model: StoredModel, eval_set: EvalSet | None = None
) -> str | None:
    """Returns why the model fails in a new process, or None if it predicts as expected.

    It must reproduce the predictions recorded at training, and those that it makes here on some of
    `eval_set`. `process` must have been told to load `model`.
    """
    cases = []
    if model.is_native and (examples := model.native("").metadata.files.get(EXAMPLES_FILE)):
        cases.append(read_examples(examples))
    if eval_set is not None:
        sample = eval_set.take(np.arange(len(eval_set.outcomes))[:MAX_CHECKED_ROWS])
        features = model.classifier.features(sample.source, sample.roles)
        cases.append((features, model.classifier.predict(features)))
    try:
        output = process.predict([table for table, _ in cases])
    except ScoringProcessError as error:
        return str(error)
    if not all(map(predictions_agree, output, (expected for _, expected in cases))):
        return "In a new process it does not reproduce its recorded predictions."
    return None
