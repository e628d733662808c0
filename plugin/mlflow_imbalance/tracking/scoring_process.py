"""A new process for one model, which gets ready while this one imports, reads and judges."""

import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Any

SCRIPT = Path(__file__).with_name("scoring_script.py")
TIMEOUT_SECONDS = 900


class ScoringProcessError(Exception):
    """Its message says why, as a sentence about the model."""


@dataclass(frozen=True)
class ScoringProcess:
    process: subprocess.Popen[bytes]
    answers_file: Path

    def load(self, folder: Path) -> None:
        """Does not wait. A failure shows in `predict`."""
        assert self.process.stdin is not None
        with suppress(BrokenPipeError):
            self.process.stdin.write(pickle.dumps(str(folder)))

    def predict(self, tables: Sequence[Any]) -> list[Any]:
        try:
            _, errors = self.process.communicate(pickle.dumps(tables), TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            raise ScoringProcessError(
                f"In a new process it gave no answer within {TIMEOUT_SECONDS} seconds."
            ) from None
        if status := self.process.returncode:
            last = errors.decode(errors="replace").strip().rpartition("\n")[2][-300:]
            cause = last or f"status {status}"
            raise ScoringProcessError(f"It cannot be loaded and run in a new process: {cause}")
        return pickle.loads(self.answers_file.read_bytes())


@contextmanager
def scoring_process() -> Iterator[ScoringProcess]:
    with tempfile.TemporaryDirectory(prefix="mlflow-imbalance-") as scratch:
        answers = Path(scratch, "answers")
        # -P keeps the script's neighbours off the path.
        command = [sys.executable, "-P", str(SCRIPT), str(answers)]
        with subprocess.Popen(
            command, bufsize=0, stdin=PIPE, stdout=DEVNULL, stderr=PIPE
        ) as process:
            try:
                yield ScoringProcess(process, answers)
            finally:
                process.kill()
