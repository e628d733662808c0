"""When a study stops: after its trials, or in time to finish within its seconds."""

import statistics
import time
from collections import deque
from collections.abc import Mapping

from mlflow_imbalance.search.problem import Problem
from mlflow_imbalance.search.trials import Trial

LONGEST_TRIAL = 3600.0
SHORTEST_TIMEOUT = 30.0
# With nothing but failures by then, more time will not help.
FAILURES_BEFORE_GIVING_UP = 30
FIXED_CLOSING_SECONDS = 1.0
CLOSING_ASSESSMENTS = 8


class Budget:
    """Keeps back the time that blending, the final evaluation and the report will take."""

    def __init__(self, problem: Problem, started_at: float) -> None:
        self.settings, self.started_at = problem.settings, started_at
        self._assessing: deque[float] = deque(maxlen=15)
        self._failures = 0

    def observe(self, trial: Trial) -> None:
        self._failures += trial.state == "failed"
        if trial.facts is not None:
            fitted = trial.facts.seconds if trial.seconds > trial.facts.seconds else 0
            self._assessing.append(trial.seconds - fitted)

    def closing_seconds(self) -> float:
        return FIXED_CLOSING_SECONDS + CLOSING_ASSESSMENTS * statistics.median(self._assessing)

    def seconds_left(self) -> float | None:
        """For trials. None without a limit, and until one trial has given a model."""
        if self.settings.time_limit is None or not self._assessing:
            return None
        end = self.started_at + self.settings.time_limit - self.closing_seconds()
        return max(end - time.time(), 0.0)

    def allows(self, number: int, finished: Mapping[int, Trial]) -> bool:
        trials = self.settings.trial_limit
        if not self._assessing and self._failures >= FAILURES_BEFORE_GIVING_UP:
            return False
        return (trials is None or number < trials) and self.seconds_left() != 0

    def trial_timeout(self, number: int) -> float:
        if self.settings.trial_timeout is not None:
            return self.settings.trial_timeout
        # The first trial may take the whole budget, or a large table would get no model.
        if self.settings.time_limit is None or number == 0:
            return LONGEST_TRIAL
        return max(self.settings.time_limit / 2, SHORTEST_TIMEOUT)
