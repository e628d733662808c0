"""Finished fits, kept on disk so that memory does not grow with the number of trials."""

import os
import pickle
import tempfile
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlflow_imbalance.errors import StudyError
from mlflow_imbalance.model.serialization import Serialized
from mlflow_imbalance.search.fitting import Fit


class FitCache:
    """One file without a name, which the system frees however the process ends."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (see `close`)
        self._lock = threading.Lock()
        self._places: dict[tuple[str, str], tuple[int, int]] = {}
        self._elsewhere: dict[str, Callable[[], Serialized]] = {}

    def __contains__(self, key: str) -> bool:
        return (key, "scores") in self._places

    def put(self, key: str, fit: Fit) -> None:
        self._write(key, "models", fit.models)
        self._write(key, "scores", fit.scores)

    def put_earlier(
        self, key: str, scores: NDArray[np.float32], fetch_models: Callable[[], Serialized]
    ) -> None:
        """Few of a resumed study's models are needed again, so each is fetched when it is."""
        self._write(key, "scores", scores)
        self._elsewhere[key] = fetch_models

    def scores(self, key: str) -> NDArray[np.float32]:
        return self._read(key, "scores")

    def models(self, key: str) -> Serialized:
        if (key, "models") not in self._places:
            self._write(key, "models", self._elsewhere[key]())
        return self._read(key, "models")

    def close(self) -> None:
        self._file.close()

    def _write(self, key: str, part: str, value: Any) -> None:
        content = rest = memoryview(pickle.dumps(value))
        with self._lock:
            start = self._file.seek(0, os.SEEK_END)
            try:
                while rest:
                    rest = rest[self._file.write(rest) :]
            except OSError as error:
                raise StudyError(
                    f"A fit cannot be kept in {tempfile.gettempdir()}: {error.strerror}. Free "
                    "some space there, or set TMPDIR to a folder on another disk."
                ) from error
            self._places[key, part] = start, len(content)

    def _read(self, key: str, part: str) -> Any:
        start, size = self._places[key, part]
        with self._lock, open(self._file.fileno(), "rb", closefd=False) as reader:
            reader.seek(start)
            return pickle.loads(reader.read(size))
