"""Caches fits on disk, so that memory does not grow with the number of trials."""

import os
import pickle
import tempfile
import threading
from collections.abc import Callable
from typing import Any

from mlflow_imbalance.errors import StudyError
from mlflow_imbalance.model.serialization import Serialized
from mlflow_imbalance.search.fitting import Fit
from mlflow_imbalance.search.fold_data import Scores


class FitCache:
    """Stores each fit's out-of-fold scores and models under its fit key.

    It uses one unnamed temporary file, which the system frees however the process ends.
    """

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (see `close`)
        self._lock = threading.Lock()
        self._offsets: dict[tuple[str, str], tuple[int, int]] = {}
        self._fetchers: dict[str, Callable[[], Serialized]] = {}

    def __contains__(self, key: str) -> bool:
        return (key, "scores") in self._offsets

    def put(self, key: str, fit: Fit) -> None:
        self._write(key, "models", fit.models)
        self._write(key, "scores", fit.scores)

    def put_resumed(self, key: str, scores: Scores, fetch_models: Callable[[], Serialized]) -> None:
        """Stores a resumed trial's scores. Its models are fetched only if needed, as few are."""
        self._write(key, "scores", scores)
        self._fetchers[key] = fetch_models

    def scores(self, key: str) -> Scores:
        return self._read(key, "scores")

    def models(self, key: str) -> Serialized:
        if (key, "models") not in self._offsets:
            self._write(key, "models", self._fetchers[key]())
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
                    f"A fitted model cannot be cached in {tempfile.gettempdir()}: "
                    f"{error.strerror}. Free space there, or point TMPDIR at another disk."
                ) from error
            self._offsets[key, part] = start, len(content)

    def _read(self, key: str, part: str) -> Any:
        start, size = self._offsets[key, part]
        with self._lock, open(self._file.fileno(), "rb", closefd=False) as reader:
            reader.seek(start)
            return pickle.loads(reader.read(size))
