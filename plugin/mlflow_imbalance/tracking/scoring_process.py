"""Scores tables with one model in a new process.

The process starts up while this one imports libraries, reads data and evaluates the model.
"""

import pickle
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen, TimeoutExpired
from typing import Any

SCRIPT = Path(__file__).with_name("scoring_script.py")
TIMEOUT_SECONDS = 900


class ScoringProcessError(Exception):
    """Says why the new process failed, in a sentence about the model."""


@dataclass(frozen=True)
class ScoringProcess:
    """Talks to a running `scoring_script`. Call `load` and then `predict`, once each."""

    process: Popen[bytes]
    output_file: Path

    def load(self, folder: Path) -> None:
        """Tells the process to load a model, without waiting. A failure shows in `predict`."""
        assert self.process.stdin is not None
        with suppress(BrokenPipeError):
            self.process.stdin.write(pickle.dumps(str(folder)))

    def predict(self, tables: Sequence[Any]) -> list[Any]:
        """Returns the model's predictions for each table, once the process has ended."""
        try:
            _, errors = self.process.communicate(pickle.dumps(tables), TIMEOUT_SECONDS)
        except TimeoutExpired:
            raise ScoringProcessError(
                f"In a new process it returned no predictions within {TIMEOUT_SECONDS} seconds."
            ) from None
        if status := self.process.returncode:
            last = errors.decode(errors="replace").strip().rpartition("\n")[2][-300:]
            cause = last or f"status {status}"
            raise ScoringProcessError(f"It cannot be loaded and run in a new process: {cause}")
        return pickle.loads(self.output_file.read_bytes())


@contextmanager
def scoring_process() -> Iterator[ScoringProcess]:
    """Starts a scoring process, and kills it on leaving the block."""
    with tempfile.TemporaryDirectory(prefix="mlflow-imbalance-") as scratch:
        output = Path(scratch, "predictions")
        # -P keeps the script's folder off sys.path.
        command = [sys.executable, "-P", str(SCRIPT), str(output)]
        with Popen(command, bufsize=0, stdin=PIPE, stdout=DEVNULL, stderr=PIPE) as process:
            try:
                yield ScoringProcess(process, output)
            finally:
                process.kill()
