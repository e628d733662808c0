"""The stored form of a predictor, and MLflow's way into it."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from .errors import InputError
from .packing import loads
from .predictor import Predictor

FORMAT_VERSION = 1
PREDICTOR_FILE = "predictor.pkl"
CARD_FILE = "card.json"
# MLflow gives every declared parameter a default of its own type, so None cannot be used.
OWN_RULE = -1.0


def read_card(folder: Path) -> dict[str, Any]:
    card = json.loads((folder / CARD_FILE).read_text(encoding="utf-8"))
    if card["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"This model has format version {card['format_version']}, and this release reads "
            f"up to {FORMAT_VERSION}. Upgrade mlflow-imbalance."
        )
    return card


def read_predictor(folder: Path) -> Predictor:
    read_card(folder)
    return loads((folder / PREDICTOR_FILE).read_bytes())


class ServedModel:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.predictor = read_predictor(folder)

    def predict(self, table: Any, params: Mapping[str, Any] | None = None) -> pd.DataFrame:
        threshold = (params or {}).get("threshold", OWN_RULE)
        return self.predictor.predict(table, None if threshold == OWN_RULE else threshold)

    def get_raw_model(self) -> Predictor:
        return self.predictor


def _load_pyfunc(path: str) -> ServedModel:
    return ServedModel(Path(path))
