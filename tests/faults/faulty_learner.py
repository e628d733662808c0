"""A learner that misbehaves on request. Worker processes import it, so it stays light."""

import os
import signal
import sys
import time
from pathlib import Path

from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LogisticRegression

ROWS = 300
ACTIONS = {
    "raise": lambda: 1 / 0,
    "hang": lambda: time.sleep(3600),
    "exit": lambda: sys.exit(3),
    "hard_exit": lambda: os._exit(7),
    "crash": lambda: os.kill(os.getpid(), signal.SIGBUS),
    # What Linux does to a process when memory runs out.
    "oom_kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "allocate": lambda: bytearray(2**60),
    "print": lambda: print("chatter", flush=True),
}


class FaultyLearner(ClassifierMixin, BaseEstimator):
    """Notes each fit in `folder`, and waits there while the file `hold-<action>` exists.

    Refits, which have all `ROWS`, are noted in a file of their own.
    """

    def __init__(self, action=0, folder=None):
        self.action, self.folder = action, folder

    def fit(self, X, y):
        with open(Path(self.folder) / ("refits" if len(y) == ROWS else "fits"), "a") as fits:
            fits.write(f"{self.action} {os.getpid()} {os.getppid()}\n")
        while (Path(self.folder) / f"hold-{self.action}").exists():
            time.sleep(0.05)
        ACTIONS.get(self.action, int)()
        strength = 10.0 ** -(self.action % 5) if isinstance(self.action, int) else 1.0
        self.model_ = LogisticRegression(C=strength).fit(X, y)
        self.classes_ = self.model_.classes_
        return self

    def predict_proba(self, X):
        return self.model_.predict_proba(X)
