"""The progress bar of a study, on standard error."""

import sys
import time

from tqdm import tqdm

from mlflow_imbalance.search.problem import Problem
from mlflow_imbalance.search.summary import number, title
from mlflow_imbalance.search.trials import Trial, ranked

SECONDS_BETWEEN_LOG_LINES = 5


class Progress:
    """Fills with the trials or with the time, whichever is nearer its end."""

    def __init__(self, problem: Problem, started_at: float) -> None:
        self.problem, self.started_at = problem, started_at
        self.best: list[Trial] = []
        self.count = 0
        self.bar = tqdm(
            total=1,
            desc="Starting trials",
            bar_format="{percentage:3.0f}% |{bar:20}| {elapsed} {desc}",
            mininterval=0.1 if sys.stderr.isatty() else SECONDS_BETWEEN_LOG_LINES,
            miniters=0,
        )

    def __call__(self, trial: Trial) -> None:
        settings = self.problem.settings
        self.count += 1
        self.best = ranked([*self.best, trial])[:1]
        text = f"{self.count} trials"
        if self.best:
            score = number(self.best[0].judged.metrics["objective"])
            text += f", best {title(self.problem.policy.objective.metric)} {score}"
        by_trials = self.count / (settings.trial_limit or float("inf"))
        by_time = (time.time() - self.started_at) / (settings.time_limit or float("inf"))
        self.bar.set_description_str(text, refresh=False)
        self.bar.update(min(max(by_trials, by_time), 1) - self.bar.n)

    def close(self) -> None:
        self.bar.close()
