"""The stored form of a predictor."""

import json
from pathlib import Path
from typing import Any

from .errors import InputError
from .packing import loads
from .predictor import Predictor

FORMAT_VERSION = 2
PREDICTOR_FILE = "predictor.pkl"
CARD_FILE = "card.json"


def read_card(folder: Path) -> dict[str, Any]:
    metadata = json.loads((folder / CARD_FILE).read_text(encoding="utf-8"))
    if metadata["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"This model has format version {metadata['format_version']}, and this release reads "
            f"up to {FORMAT_VERSION}. Upgrade mlflow-imbalance."
        )
    return metadata


def read_predictor(folder: Path) -> Predictor:
    read_card(folder)
    return loads((folder / PREDICTOR_FILE).read_bytes())
