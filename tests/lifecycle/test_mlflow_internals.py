"""Each private part of MLflow that is used, and each behaviour that MLflow does not promise."""

import ast
import logging
import sqlite3
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

import mlflow
import numpy as np
import pandas as pd
import pytest
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.utils import autologging_utils
from sklearn.dummy import DummyClassifier

import mlflow_imbalance
from mlflow_imbalance.tracking import mlflow_internals as internals
from mlflow_imbalance.tracking.evaluator import ImbalanceEvaluator
from mlflow_imbalance.tracking.store import Store


@pytest.fixture
def experiment_id(store):
    return Store().experiment_id(None)


def test_a_run_ends_at_the_given_time_and_reopens(store, experiment_id):
    run = store.create_run(experiment_id, start_time=1000, run_name="kept").info
    internals.set_run_status(store, run.run_id, "KILLED", 2000)
    ended = store.get_run(run.run_id).info
    assert (ended.status, ended.end_time, ended.run_name) == ("KILLED", 2000, "kept")
    internals.set_run_status(store, run.run_id, "RUNNING", None)
    assert store.get_run(run.run_id).info.status == "RUNNING"


def test_generated_run_names_are_told_from_given_ones(store, experiment_id):
    generated = [store.create_run(experiment_id).info.run_name for _ in range(10)]
    assert all(map(internals.is_generated_run_name, generated))
    assert not internals.is_generated_run_name("fraud-march-2")


def test_default_tags_are_those_of_a_started_run(store):
    with mlflow.start_run() as run:
        tags = internals.default_run_tags()
    assert {"mlflow.user", "mlflow.source.name"} <= tags.keys()
    assert tags.items() <= run.data.tags.items()


@pytest.mark.parametrize("was_disabled", [False, True])
def test_autologging_is_off_inside_and_as_it_was_afterwards(monkeypatch, was_disabled):
    monkeypatch.setattr(autologging_utils, "_AUTOLOGGING_GLOBALLY_DISABLED", was_disabled)
    with internals.without_autologging():
        assert autologging_utils._AUTOLOGGING_GLOBALLY_DISABLED
    assert was_disabled == autologging_utils._AUTOLOGGING_GLOBALLY_DISABLED


def test_a_loaded_pyfunc_gives_the_object_that_its_loader_made(tmp_path):
    fitted = DummyClassifier().fit([[0], [1]], [0, 1])
    mlflow.sklearn.save_model(fitted, tmp_path / "model", pip_requirements=[])
    loaded = mlflow.pyfunc.load_model(str(tmp_path / "model"))
    assert internals.pyfunc_implementation(loaded).get_raw_model() is loaded.get_raw_model()
    assert internals.pyfunc_implementation(fitted) is None


def test_the_evaluator_is_selected_only_when_named(store, monkeypatch):
    result = mlflow.models.EvaluationResult({"ours": 1.0}, {})
    monkeypatch.setattr(ImbalanceEvaluator, "evaluate", lambda *_, **__: result)
    table = pd.DataFrame({"x": 0.5, "y": np.arange(20) % 2, "predicted": np.arange(20) // 10})
    options = {
        "data": table,
        "targets": "y",
        "predictions": "predicted",
        "model_type": "classifier",
    }
    assert "ours" not in mlflow.models.evaluate(**options).metrics
    assert "ours" in mlflow.models.evaluate(**options, evaluators="imbalance").metrics


def test_tables_made_in_memory_are_a_store_that_mlflow_opens(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with closing(sqlite3.connect(":memory:")) as made, closing(sqlite3.connect("a.db")) as file:
        assert not internals.has_latest_schema(made)
        internals.create_tables(made)
        assert internals.has_latest_schema(made)
        made.backup(file)
        made.execute("UPDATE alembic_version SET version_num = 'earlier'")
        assert not internals.has_latest_schema(made)
    client = MlflowClient(f"sqlite:///{tmp_path / 'a.db'}")
    assert client.get_experiment(client.create_experiment("new")).name == "new"


@pytest.mark.parametrize(
    ("status", "is_outage"), [(None, True), (429, True), (503, True), (403, False), (404, False)]
)
def test_an_outage_is_told_by_its_message(monkeypatch, status, is_outage):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if status:
                self.send_error(status)

    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        with pytest.raises(MlflowException) as raised:
            MlflowClient(f"http://127.0.0.1:{server.server_port}").get_experiment("1")
        server.shutdown()
    assert bool(internals.OUTAGE.search(str(raised.value))) == is_outage


def test_a_database_error_is_logged_under_the_known_name(tmp_path, caplog, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(logging.getLogger(internals.DATABASE_LOGGER), "handlers", [caplog.handler])
    with closing(sqlite3.connect("a.db")) as database:
        internals.create_tables(database)
        client = MlflowClient(f"sqlite:///{tmp_path / 'a.db'}")
        database.execute("DROP TABLE experiments")
    with pytest.raises(MlflowException, match="no such table"):
        client.get_experiment("0")
    assert any(record.exc_info for record in caplog.records)


def test_the_experiment_that_the_user_set_is_used(store, monkeypatch):
    # Both are named here so that they are put back afterwards.
    monkeypatch.setattr(mlflow.tracking.fluent, "_active_experiment_id", None)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", "")
    chosen = mlflow.set_experiment("chosen by the user")
    assert Store().experiment_id(None) == chosen.experiment_id


def private_names(source):
    for node in ast.walk(ast.parse(source.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield from (each.name for each in node.names if each.name.startswith("_"))
        elif isinstance(node, ast.Attribute) and node.attr.startswith("_"):
            is_own = ast.unparse(node.value) in ("self", "cls", "registry")
            yield from [] if is_own or node.attr.endswith("__") else [node.attr]


def test_no_other_module_that_talks_to_mlflow_uses_a_private_name():
    tracking = Path(mlflow_imbalance.__file__).parent / "tracking"
    users = {source.name for source in tracking.glob("*.py") if any(private_names(source))}
    assert users == {"mlflow_internals.py"}
