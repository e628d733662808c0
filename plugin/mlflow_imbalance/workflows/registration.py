"""`tune --register`: sends a finished study's model through the promotion gate."""

from contextlib import suppress
from functools import partial
from typing import Any

from mlflow_imbalance.data.features import Source
from mlflow_imbalance.data.target import read_target
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.production.alias_history import DEFAULT_ALIAS
from mlflow_imbalance.production.eval_set import EvalSet, rows_of
from mlflow_imbalance.search.final_model import StudyResult
from mlflow_imbalance.search.problem import Problem
from mlflow_imbalance.settings import Settings
from mlflow_imbalance.tracking.model_loading import StoredModel
from mlflow_imbalance.tracking.registry import Registry, check_names
from mlflow_imbalance.tracking.scoring_process import scoring_process
from mlflow_imbalance.tracking.store import RunContext, Store
from mlflow_imbalance.workflows.promote import Promotion, PromotionRequest, champion_labels
from mlflow_imbalance.workflows.results import PromotionResult


def champion_positive(store: Store, settings: Settings, source: Source) -> Any:
    """The class that the champion's probability is of, where the study would choose another."""
    name, target = settings.register_as or "", settings.target
    check_names(name, DEFAULT_ALIAS)
    registry = Registry(store, name)
    version = registry.aliases().get(DEFAULT_ALIAS)
    if version is None or settings.positive is not None or target not in source.frame:
        return None
    # A champion that cannot be opened, or has other classes, is the gate's to report.
    with suppress(InputError):
        labels = champion_labels(registry, version, StoredModel(registry.uri(version)))
        found = partial(read_target, str(target), source.frame[target])
        if labels and len(labels) == 2 and found(labels[1]) != found(None):
            return labels[1]
    return None


def check_registration(store: Store, problem: Problem) -> None:
    """Refuses, before any trial, what would make the gate impossible."""
    name = problem.settings.register_as or ""
    check_names(name, DEFAULT_ALIAS)
    if problem.test is None:
        raise InputError(
            "--register judges the model on held-out rows, and --test-size 0 leaves none. Hold "
            "some out, or run `promote --data` with new rows afterwards."
        )
    Registry(store, name).aliases()  # A store without a registry fails now, not after the study.


def register_study(store: Store, result: StudyResult, model_uri: str) -> PromotionResult:
    problem, test = result.problem, result.problem.test
    assert test is not None
    source = rows_of(test.source, test.rows)
    drawing = problem.settings.seed, problem.test_drawn_from
    eval_set = EvalSet(source, test.outcomes, problem.roles, problem.policy, *drawing)
    with scoring_process() as process:
        request, model = (
            PromotionRequest(problem.settings.register_as or ""),
            StoredModel(model_uri),
        )
        study = store.client.get_run(model.description.run_id).info
        context = RunContext(store, experiment_id=study.experiment_id)
        return Promotion(context, model, request, process).on_eval_set(eval_set).result()
