"""Decides when a study stops: after its number of trials, or in time to meet its time budget."""

import time
from collections import deque

from joblib import cpu_count

from mlflow_imbalance.model.predictor import BLOCK_ROWS
from mlflow_imbalance.search.problem import Problem
from mlflow_imbalance.search.refit import thread_count, will_refit
from mlflow_imbalance.search.trials import BestTrials, Trial

MAX_TIMEOUT = 3600.0
MIN_TIMEOUT = 30.0
# The study stops if this many trials fail before any completes.
MAX_INITIAL_FAILURES = 30
# Logging the last models, writing the report and exiting.
FIXED_CLOSING_SECONDS = 1.6
# Comparing calibrators, blending and the intervals cost about this many trial evaluations.
BINARY_EVALUATIONS, MULTICLASS_EVALUATIONS = 11, 20
REPORT_ROWS = 2000
USUAL_BLEND_SIZE = 3
LIKELY_MEMBERS = 8


class Budget:
    """Tracks a study's limits, and reserves time for the blend, the refit and the report."""

    def __init__(self, problem: Problem, started_at: float) -> None:
        self.settings, self.started_at = problem.settings, started_at
        held_out = sum(len(part.rows) for part in (problem.threshold_set, problem.test) if part)
        # A predictor scores its first block on one core, and the rest on all.
        serial = min(held_out, BLOCK_ROWS)
        self._rows_per_core = REPORT_ROWS + serial + (held_out - serial) / cpu_count()
        self._evaluation_seconds: deque[float] = deque(maxlen=15)
        self._best = BestTrials(LIKELY_MEMBERS)
        self._failures = 0
        self._checks_entities = problem.entity is not None
        self._refit_share, self._threads = refit_share(problem), thread_count(problem)
        binary = len(problem.counts) == 2
        self._evaluations = BINARY_EVALUATIONS if binary else MULTICLASS_EVALUATIONS

    def observe(self, trial: Trial) -> None:
        """Updates the time estimates with a finished trial."""
        self._failures += trial.state == "failed"
        if trial.cv_result is not None:
            self._evaluation_seconds.append(trial.cv_result.seconds)
            self._best.add(trial)

    def closing_seconds(self) -> float:
        """Estimates how long the study will take to finish after its last trial."""
        per_row = [each.stats.scoring_seconds_per_row for each in self._best.trials if each.stats]
        blended = 0 if self.settings.no_blend else min(USUAL_BLEND_SIZE, len(per_row)) - 1
        model_per_row = per_row[0] + blended * sum(per_row) / len(per_row)
        scoring = self._rows_per_core * model_per_row
        fits = [each.stats.seconds for each in self._best.trials if each.stats]
        checking = fits[0] if self._checks_entities else 0.0
        refits = self._refit_share * (fits[0] + blended * sum(fits) / len(fits))
        fitting = max(checking, self._refit_share * fits[0], (checking + refits) / self._threads)
        evaluating = self._evaluations * min(self._evaluation_seconds)
        return FIXED_CLOSING_SECONDS + evaluating + scoring + fitting

    def seconds_left(self) -> float | None:
        """Returns the time left for trials; None without a limit, or until a trial completes."""
        if self.settings.time_limit is None or not self._best.trials:
            return None
        end = self.started_at + self.settings.time_limit - self.closing_seconds()
        return max(end - time.time(), 0.0)

    def allows(self, number: int) -> bool:
        """Returns whether the trial with this number may start."""
        trials = self.settings.trial_limit
        if not self._best.trials and self._failures >= MAX_INITIAL_FAILURES:
            return False
        return (trials is None or number < trials) and self.seconds_left() != 0

    def trial_timeout(self, number: int) -> float:
        """Returns the seconds after which this trial is stopped and counted as failed."""
        if self.settings.trial_timeout is not None:
            return self.settings.trial_timeout
        # The first trial may take the whole budget, or a large table would get no model.
        if self.settings.time_limit is None or number == 0:
            return MAX_TIMEOUT
        return max(self.settings.time_limit / 2, MIN_TIMEOUT)


def refit_share(problem: Problem) -> float:
    """Returns the rows that a refit is trained on, as a share of those in all of a trial's fits."""
    if not will_refit(problem):
        return 0.0
    last_fit = len(problem.train.rows) if problem.folds.is_time_series else 0
    return problem.counts.sum() / (sum(len(train) for train, _ in problem.folds.splits) + last_fit)
