import time
import uuid

import pytest
from lifecycle.tables import write

from mlflow_imbalance.production.study_metadata import study_metadata
from mlflow_imbalance.search.problem import define_problem
from mlflow_imbalance.settings import Settings
from mlflow_imbalance.tracking.store import Store
from mlflow_imbalance.tracking.study_log import log_served_and_tested
from mlflow_imbalance.workers import InlineWorkers
from mlflow_imbalance.workflows import aliases, promote
from mlflow_imbalance.workflows.input_tables import read_study_sources
from mlflow_imbalance.workflows.tune import run_study
from support import LOGISTIC


@pytest.fixture(scope="session")
def trained_so_far():
    return {}


@pytest.fixture
def train(store, trained_so_far, tmp_path_factory):
    """Logs a one-trial study's final model, without its figures. Returns the model's URI.

    Takes a file or a frame. A model is trained once in a session.
    """

    def run(table, **options):
        if hasattr(table, "columns"):
            table = write(table, tmp_path_factory.getbasetemp())
        key = repr((table, options))
        if key not in trained_so_far:
            usual = {"target": "target", "search_space": LOGISTIC, "trials": 1, "folds": 2}
            settings = Settings.parse({"data": str(table), **usual, **options})
            problem = define_problem(settings, *read_study_sources(settings))
            final = run_study(problem, InlineWorkers(), time.time(), track=False).result.final
            study = Store().start_run(None, "study", {})
            metadata = study_metadata(problem, study.id)
            trained_so_far[key], _ = log_served_and_tested(study, metadata, final)
            study.end()
        return trained_so_far[key]

    return run


@pytest.fixture
def file(tmp_path):
    return lambda table: write(table, tmp_path)


@pytest.fixture
def name():
    return f"model-{uuid.uuid4().hex[:8]}"


@pytest.fixture
def no_new_process(monkeypatch):
    """The check in a new process takes seconds. It has tests of its own, which are slow."""
    for workflow in (promote, aliases):
        monkeypatch.setattr(workflow, "serving_error", lambda *arguments: None)
