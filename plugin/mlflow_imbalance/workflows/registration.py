"""`tune --register`: sends a finished study's model through the promotion gate."""

from dataclasses import dataclass
from typing import Any

from mlflow_imbalance.search.problem import Problem
from mlflow_imbalance.search.result import StudyResult
from mlflow_imbalance.tracking.store import Store


@dataclass(frozen=True)
class Registration:
    promoted: bool
    facts: dict[str, Any]
    lines: list[str]


def check_registration(store: Store, problem: Problem) -> None:
    """Refuses, before any trial, what would make the gate impossible."""


def register_study(store: Store, result: StudyResult, model_uri: str) -> Registration:
    raise NotImplementedError
