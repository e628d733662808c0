"""Shows a study's progress bar on standard error."""

import sys
import time
from collections.abc import Sequence
from typing import Any

from tqdm import tqdm

from mlflow_imbalance.report.text import number, title
from mlflow_imbalance.search.problem import Problem
from mlflow_imbalance.search.trials import BestTrials, Trial
from mlflow_imbalance.workflows.tune import StudyCallback

SECONDS_BETWEEN_LOG_LINES = 5
LAYOUT = "{percentage:3.0f}% |{bar:20}| {elapsed} {desc}"


class Progress(StudyCallback):
    """Shows the share of the trials or of the time that is used, whichever is larger."""

    def __init__(self, problem: Problem, started_at: float) -> None:
        self.problem, self.started_at = problem, started_at
        self.best = BestTrials(1)
        self.count = 0
        self.bar: Any = None

    def on_start(self, run_id: str, earlier: Sequence[Trial]) -> None:
        self.count = len(earlier)
        self.best.add(*earlier)
        resumed = f" resumes after {self.count} trials" if earlier else ""
        self.on_message(f"Study {run_id}{resumed}")
        self.bar = tqdm(
            total=1,
            initial=self._share_done(),
            desc=self._text() if earlier else "Starting trials",
            bar_format=LAYOUT,
            mininterval=0.1 if sys.stderr.isatty() else SECONDS_BETWEEN_LOG_LINES,
            miniters=0,
        )

    def on_trial(self, trial: Trial) -> None:
        self.count += 1
        self.best.add(trial)
        if self.bar is not None:
            self.bar.set_description_str(self._text(), refresh=False)
            self.bar.update(self._share_done() - self.bar.n)

    def on_message(self, text: str) -> None:
        tqdm.write(text, sys.stderr)

    def _text(self) -> str:
        text = "1 trial" if self.count == 1 else f"{self.count} trials"
        for best in self.best.trials:
            score = number(best.result.metrics["objective"])
            text += f", best {title(self.problem.policy.objective.metric)} {score}"
        return text

    def _share_done(self) -> float:
        settings = self.problem.settings
        by_trials = self.count / (settings.trial_limit or float("inf"))
        by_time = (time.time() - self.started_at) / (settings.time_limit or float("inf"))
        return min(max(by_trials, by_time), 1)

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()
