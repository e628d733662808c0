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

REPLAY = Path(__file__).with_name("replay.py")
PATIENCE_SECONDS = 900


class NoAnswer(Exception):
    """Its message says why, as a sentence about the model."""


@dataclass(frozen=True)
class FreshProcess:
    process: subprocess.Popen[bytes]
    answers_file: Path

    def load(self, folder: Path) -> None:
        """Does not wait. A failure shows in `answers`."""
        assert self.process.stdin is not None
        with suppress(BrokenPipeError):
            self.process.stdin.write(pickle.dumps(str(folder)))

    def answers(self, tables: Sequence[Any]) -> list[Any]:
        try:
            _, errors = self.process.communicate(pickle.dumps(tables), PATIENCE_SECONDS)
        except subprocess.TimeoutExpired:
            raise NoAnswer(
                f"In a new process it gave no answer within {PATIENCE_SECONDS} seconds."
            ) from None
        if status := self.process.returncode:
            last = errors.decode(errors="replace").strip().rpartition("\n")[2][-300:]
            cause = last or f"status {status}"
            raise NoAnswer(f"It cannot be loaded and run in a new process: {cause}")
        return pickle.loads(self.answers_file.read_bytes())


@contextmanager
def fresh_process() -> Iterator[FreshProcess]:
    with tempfile.TemporaryDirectory(prefix="mlflow-imbalance-") as scratch:
        answers = Path(scratch, "answers")
        # -P keeps the script's neighbours off the path.
        command = [sys.executable, "-P", str(REPLAY), str(answers)]
        with subprocess.Popen(
            command, bufsize=0, stdin=PIPE, stdout=DEVNULL, stderr=PIPE
        ) as process:
            try:
                yield FreshProcess(process, answers)
            finally:
                process.kill()
