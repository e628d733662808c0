"""MLflow's way into a model. It is bundled into each one, beside the `model` package's files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.protos.databricks_pb2 import BAD_REQUEST

from mlflow_imbalance.model.errors import InputError
from mlflow_imbalance.model.loader import read_predictor
from mlflow_imbalance.model.predictor import Predictor
from mlflow_imbalance.model.requests import RequestParser

# MLflow gives every declared parameter a default of its own type, so None cannot be used.
OWN_RULE = -1.0


class RequestError(MlflowException, InputError):
    """The scoring server passes on the message of no other kind of error."""


class ServedModel:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.predictor = read_predictor(folder)

    def predict(self, table: Any, params: Mapping[str, Any] | None = None) -> pd.DataFrame:
        threshold = (params or {}).get("threshold", OWN_RULE)
        try:
            given = None if threshold == OWN_RULE else threshold
            return self.predictor.predict(table, given, RequestParser())
        except InputError as error:
            raise RequestError(str(error), BAD_REQUEST) from None

    def get_raw_model(self) -> Predictor:
        return self.predictor


def _load_pyfunc(path: str) -> ServedModel:
    return ServedModel(Path(path))
