"""When a study stops: after its trials, or in time to finish within its seconds."""

import time
from collections import deque

from joblib import cpu_count

from mlflow_imbalance.model.predictor import BLOCK_ROWS
from mlflow_imbalance.search.problem import Problem
from mlflow_imbalance.search.trials import BestTrials, Trial

LONGEST_TRIAL = 3600.0
SHORTEST_TIMEOUT = 30.0
# With nothing but failures by then, more time will not help.
FAILURES_BEFORE_GIVING_UP = 30
# Logging the last models, writing the report and exiting.
FIXED_CLOSING_SECONDS = 1.6
# Comparing calibrators, blending and the intervals cost about this many trials' assessments.
CLOSING_ASSESSMENTS, WITH_SEVERAL_CLASSES = 11, 20
ROWS_FOR_THE_REPORT = 2000
USUAL_BLEND_SIZE = 3
LIKELY_MEMBERS = 8


class Budget:
    """Keeps back the time that blending, the final evaluation and the report will take."""

    def __init__(self, problem: Problem, started_at: float) -> None:
        self.settings, self.started_at = problem.settings, started_at
        held = sum(len(part.rows) for part in (problem.threshold_set, problem.test) if part)
        # A predictor scores its first block on one core, and the rest on all.
        alone = min(held, BLOCK_ROWS)
        self._rows_for_a_core = ROWS_FOR_THE_REPORT + alone + (held - alone) / cpu_count()
        self._assessing: deque[float] = deque(maxlen=15)
        self._best = BestTrials(LIKELY_MEMBERS)
        self._failures = 0
        self._refits = problem.entity is not None
        self._assessments = (
            CLOSING_ASSESSMENTS if len(problem.counts) == 2 else WITH_SEVERAL_CLASSES
        )

    def observe(self, trial: Trial) -> None:
        self._failures += trial.state == "failed"
        if trial.cv_result is not None:
            self._assessing.append(trial.cv_result.seconds)
            self._best.add(trial)

    def closing_seconds(self) -> float:
        per_row = [each.stats.scoring_seconds_per_row for each in self._best.trials if each.stats]
        blended = 0 if self.settings.no_blend else min(USUAL_BLEND_SIZE, len(per_row)) - 1
        model_per_row = per_row[0] + blended * sum(per_row) / len(per_row)
        scoring = self._rows_for_a_core * model_per_row
        best = self._best.trials[0].stats
        refitting = best.seconds if best and self._refits else 0.0
        assessing = self._assessments * min(self._assessing)
        return FIXED_CLOSING_SECONDS + assessing + scoring + refitting

    def seconds_left(self) -> float | None:
        """For trials. None without a limit, and until one trial has given a model."""
        if self.settings.time_limit is None or not self._best.trials:
            return None
        end = self.started_at + self.settings.time_limit - self.closing_seconds()
        return max(end - time.time(), 0.0)

    def allows(self, number: int) -> bool:
        trials = self.settings.trial_limit
        if not self._best.trials and self._failures >= FAILURES_BEFORE_GIVING_UP:
            return False
        return (trials is None or number < trials) and self.seconds_left() != 0

    def trial_timeout(self, number: int) -> float:
        if self.settings.trial_timeout is not None:
            return self.settings.trial_timeout
        # The first trial may take the whole budget, or a large table would get no model.
        if self.settings.time_limit is None or number == 0:
            return LONGEST_TRIAL
        return max(self.settings.time_limit / 2, SHORTEST_TIMEOUT)
