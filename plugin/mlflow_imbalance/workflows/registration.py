"""Sends a finished study's model through the promotion gate, for `tune --register`."""

from contextlib import suppress
from functools import partial
from typing import Any

from mlflow_imbalance.data.features import Source
from mlflow_imbalance.data.target import read_target
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.production.alias_history import DEFAULT_ALIAS
from mlflow_imbalance.production.eval_set import EvalSet, take_rows
from mlflow_imbalance.search.final_model import StudyResult
from mlflow_imbalance.search.problem import Problem
from mlflow_imbalance.settings import Settings
from mlflow_imbalance.tracking.model_loading import StoredModel
from mlflow_imbalance.tracking.registry import Registry, check_names
from mlflow_imbalance.tracking.scoring_process import scoring_process
from mlflow_imbalance.tracking.store import Run, RunContext, Store
from mlflow_imbalance.workflows.promote import Promotion, PromotionRequest, champion_labels
from mlflow_imbalance.workflows.results import PromotionResult


def champion_pos_label(store: Store, settings: Settings, source: Source) -> Any:
    """Returns the champion's positive class if the study would choose another, or else None."""
    name, target = settings.register_as or "", settings.target
    check_names(name, DEFAULT_ALIAS)
    registry = Registry(store, name)
    version = registry.aliases().get(DEFAULT_ALIAS)
    if version is None or settings.positive is not None or target not in source.frame:
        return None
    # The promotion gate reports a champion that cannot be opened or has other classes.
    with suppress(InputError):
        labels = champion_labels(registry, version, StoredModel(registry.uri(version)))
        read = partial(read_target, str(target), source.frame[target])
        if labels and len(labels) == 2 and read(labels[1]) != read(None):
            return labels[1]
    return None


def check_registration(store: Store, problem: Problem) -> None:
    """Raises InputError, before any trial, if the study's model could not go through the gate."""
    name = problem.settings.register_as or ""
    check_names(name, DEFAULT_ALIAS)
    if problem.test is None:
        raise InputError(
            "--register evaluates the model on the test set, and --test-size 0 leaves none. "
            "Raise --test-size, or run `promote --data` with new rows afterwards."
        )
    Registry(store, name).aliases()  # A store without a registry fails now, not after the study.


def register_study(study: Run, result: StudyResult, model_uri: str) -> PromotionResult:
    """Registers the final model, and promotes it if it passes the gate on the study's test set."""
    problem, test = result.problem, result.problem.test
    assert test is not None
    source = take_rows(test.source, test.rows)
    sampling = problem.settings.seed, problem.test_source_size
    eval_set = EvalSet(source, test.outcomes, problem.roles, problem.policy, *sampling)
    with scoring_process() as process:
        request = PromotionRequest(problem.settings.register_as or "")
        context, model = RunContext(study.store, study.experiment_name()), StoredModel(model_uri)
        return Promotion(context, model, request, process).run_on_eval_set(eval_set)
