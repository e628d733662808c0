"""Finished fits, kept on disk so that memory does not grow with the number of trials."""

import hashlib
import pickle
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mlflow_imbalance.model.packing import Packed
from mlflow_imbalance.search.fitting import Fit


class Shelf:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def _path(self, key: str, suffix: str) -> Path:
        return self._folder / f"{hashlib.sha256(key.encode()).hexdigest()[:24]}.{suffix}"

    def put(self, key: str, fit: Fit) -> None:
        np.save(self._path(key, "npy"), fit.scores)
        self._path(key, "pkl").write_bytes(pickle.dumps(fit.models))

    def scores(self, key: str) -> NDArray[np.float32]:
        return np.load(self._path(key, "npy"))

    def models(self, key: str) -> Packed:
        return pickle.loads(self._path(key, "pkl").read_bytes())
