"""Before an alias moves, the model must load in a new process and answer as it did."""

import numpy as np

from mlflow_imbalance.model.storage import EXAMPLES_FILE, predictions_agree, read_examples
from mlflow_imbalance.production.eval_set import EvalSet
from mlflow_imbalance.tracking.model_loading import StoredModel
from mlflow_imbalance.tracking.scoring_process import ScoringProcess, ScoringProcessError

ROWS_REPLAYED = 200


def serving_error(
    process: ScoringProcess, model: StoredModel, eval_set: EvalSet | None = None
) -> str | None:
    """Replays the answers recorded at training, and those just given to some of `eval_set`.

    `process` has been told to load `model`.
    """
    cases = []
    if model.is_native and (examples := model.native("").metadata.files.get(EXAMPLES_FILE)):
        cases.append(read_examples(examples))
    if eval_set is not None:
        sample = eval_set.take(np.arange(len(eval_set.outcomes))[:ROWS_REPLAYED])
        features = model.classifier.features(sample.source, sample.roles)
        cases.append((features, model.classifier.predict(features)))
    try:
        output = process.predict([table for table, _ in cases])
    except ScoringProcessError as fault:
        return str(fault)
    if not all(map(predictions_agree, output, (expected for _, expected in cases))):
        return "In a new process it does not reproduce its recorded predictions."
    return None
