import sqlite3
import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import mlflow
import pandas as pd
import pytest
import requests
from faults.harness import GridStudy, assert_fully_logged, started, trial_runs, until
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from sqlalchemy import event

from mlflow_imbalance.tracking import retries
from mlflow_imbalance.tracking.store import Run
from support import answers, free_port, tracking_server


def run_id_in_hint(err):
    return err.rpartition("--resume ")[2].strip()


@pytest.mark.slow
def test_a_server_on_postgresql_goes_down_twice(cli, postgresql, tmp_path, monkeypatch):
    """The first time it comes back, and the study never stopped fitting. Then it stays down."""
    grid, port, served = GridStudy(tmp_path, range(8)), free_port(), tmp_path / "server"
    served.mkdir()
    secret_uri = f"http://ml:s3cret@127.0.0.1:{port}"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", secret_uri)
    client = MlflowClient(secret_uri)
    grid.hold(2)
    with ExitStack() as commands:
        with tracking_server(served, postgresql, port):
            command = commands.enter_context(
                started(tmp_path, *grid.tune, "--trials=6", "--jobs=1")
            )
            run_id = command.run_id()
            command.until(lambda: len(trial_runs(client, run_id)) == 2)
        grid.release()
        command.until(lambda: "5" in grid.actions_fitted() and "is down" in command.err)
        with tracking_server(served, postgresql, port):
            assert command.wait() == 0, command.err
            assert "is back" in command.err
            assert len(grid.fits()) == 6 * 2
            assert_fully_logged(client, run_id, 6)
            grid.hold(7)
            arguments = "tune", "--resume", run_id, "--trials=8"
            second = commands.enter_context(
                started(tmp_path, *arguments, name="second", MLFLOW_IMBALANCE_PATIENCE="2")
            )
            second.until(lambda: len(trial_runs(client, run_id)) == 7)
        grid.release()
        assert second.wait() == 1
    assert "Check that it is running" in second.err
    assert "Traceback" not in second.err
    assert run_id_in_hint(second.err) == run_id
    assert "s3cret" not in command.out + command.err + second.err

    with tracking_server(served, postgresql, port):
        fitted = len(grid.fits())
        model_uri = cli("tune", "--resume", run_id, "--json").json["model_uri"]
        assert grid.actions_fitted(since=fitted) == {"7"}
        assert_fully_logged(client, run_id, 8)
        assert client.get_run(run_id).info.artifact_uri.startswith("mlflow-artifacts:")
        assert len(mlflow.pyfunc.load_model(model_uri).predict(pd.read_csv(grid.data))) == 300
        stored = [path.read_bytes() for path in served.rglob("*") if path.is_file()]
        assert not any(b"s3cret" in content for content in stored)
        assert "s3cret" not in str(client.get_run(run_id).to_dictionary())


@pytest.mark.parametrize("step", ["create_run", "log_batch", "log_outputs"])
def test_a_request_whose_response_is_lost_duplicates_nothing(
    cli, store, tmp_path, monkeypatch, step
):
    real, calls = getattr(MlflowClient, step), iter(range(1000))
    lost = {"create_run": {1, 4}, "log_batch": {2, 5}, "log_outputs": {0, 3}}[step]

    def unanswered(*arguments, **options):
        answer = real(*arguments, **options)
        if next(calls) in lost:
            raise requests.ConnectionError("Connection reset by peer")
        return answer

    monkeypatch.setattr(MlflowClient, step, unanswered)
    grid = GridStudy(tmp_path, range(2))
    assert_fully_logged(store, cli(*grid.tune, "--json").json["run_id"], 2)
    assert len(grid.fits()) == 2 * 2


def test_a_refused_write_is_never_swallowed(cli, store, tmp_path, monkeypatch):
    def refuse(*arguments):
        raise MlflowException("no entry", mlflow.protos.databricks_pb2.PERMISSION_DENIED)

    monkeypatch.setattr(MlflowClient, "log_outputs", refuse)
    answer = cli(*GridStudy(tmp_path, range(2)).tune)
    assert (answer.status, answer.out) == (1, "")
    assert "failed: no entry" in answer.err
    assert_fully_logged(store, run_id_in_hint(answer.err), 0, "FAILED")


def test_a_store_that_never_answers_is_named(cli, tmp_path, monkeypatch):
    port = free_port()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://ml:s3cret@127.0.0.1:{port}")
    monkeypatch.setenv(retries.TIMEOUT_VARIABLE, "0")
    answer = cli(*GridStudy(tmp_path, range(1)).tune)
    assert answer.status == 1
    assert f"Error: The tracking store http://ml:***@127.0.0.1:{port} has failed" in answer.err
    assert "s3cret" not in answer.err


def test_a_full_database_stops_the_study_until_there_is_room(cli, store, tmp_path, monkeypatch):
    """SQLite's page limit gives the very error that a full disk does."""
    engine, real_end, ended = store._tracking_client.store.engine, Run.end, []

    def limit_pages(connection, *_):
        if ended:
            connection.execute("PRAGMA max_page_count = 1")

    monkeypatch.setattr(Run, "end", lambda *arguments: ended.append(real_end(*arguments)))
    event.listen(engine, "checkout", limit_pages)
    try:
        answer = cli(*GridStudy(tmp_path, range(4)).tune)
    finally:
        event.remove(engine, "checkout", limit_pages)
        engine.dispose()
    assert answer.status == 1
    assert "a disk is full" in answer.err
    assert "Traceback" not in answer.err
    assert cli("tune", "--resume", run_id_in_hint(answer.err)).status == 0
    assert_fully_logged(store, run_id_in_hint(answer.err), 4)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs Linux's always-full device")
def test_a_full_temporary_folder_is_named(cli, store, tmp_path, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(tempfile, "TemporaryFile", lambda **how: open("/dev/full", "r+b", **how))  # noqa: SIM115
        answer = cli(*GridStudy(tmp_path, range(1)).tune)
    assert answer.status == 1
    assert "No space left on device. Free space there, or point TMPDIR" in answer.err
    assert cli("tune", "--resume", run_id_in_hint(answer.err)).status == 0
    assert_fully_logged(store, run_id_in_hint(answer.err), 1)


@pytest.mark.slow
def test_studies_start_together_on_a_new_store_while_the_ui_polls(tmp_path, monkeypatch):
    grid, database, port = (
        GridStudy(tmp_path, range(4)),
        tmp_path / "new" / "mlflow.db",
        free_port(),
    )
    uri, address = f"sqlite:///{database}", f"http://127.0.0.1:{port}"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    monkeypatch.setenv("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")
    grid.hold(2)
    with ExitStack() as stack:
        studies = [
            stack.enter_context(started(tmp_path, *grid.tune, "--jobs=1", name=f"study{n}"))
            for n in range(3)
        ]
        until(lambda: database.exists() and database.stat().st_size)
        options = "--backend-store-uri", uri, "--host", "127.0.0.1", "--port", port, "--workers", 1
        mlflow_ui = [sys.executable, "-m", "mlflow", "ui"]
        ui = stack.enter_context(started(tmp_path, *options, command=mlflow_ui, name="ui"))
        ui.until(lambda: answers(f"{address}/health"))
        grid.release()
        viewer, seen = MlflowClient(address), []
        while any(study.process.poll() is None for study in studies):
            seen.append(len(viewer.search_runs(["1"])))
        assert [study.wait() for study in studies] == [0, 0, 0], [each.err for each in studies]
        assert seen[0] < seen[-1]
        for study in studies:
            assert_fully_logged(viewer, study.err.partition("Study ")[2][:32], 4)
    with closing(sqlite3.connect(database)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchone() == ("ok",)
