"""What a model records about its origin, beside the predictor."""

from dataclasses import asdict
from typing import Any

from mlflow_imbalance.search.problem import Problem
from mlflow_imbalance.search.verdict import Verdict

Card = tuple[dict[str, Any], dict[str, bytes]]
"""The contents of card.json, and more files for the model's data folder."""


class ModelCards:
    def __init__(self, problem: Problem, study_run_id: str) -> None:
        self._shared = {
            "study_run_id": study_run_id,
            "data_digest": problem.digest,
            "settings": problem.settings.recorded(),
            "roles": asdict(problem.roles),
        }

    def for_trial(self, name: str) -> Card:
        return {"name": name, **self._shared}, {}

    def for_verdict(self, verdict: Verdict) -> Card:
        return self.for_trial(verdict.name)
