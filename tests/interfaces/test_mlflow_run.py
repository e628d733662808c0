"""`mlflow run` itself, on a copy of this checkout that differs from the installed package."""

import json
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from mlflow import MlflowClient

from support import free_port

pytestmark = pytest.mark.slow
MLFLOW = [sys.executable, "-m", "mlflow"]
LOCAL = ["--env-manager", "local"]


def parameters(**values):
    return [part for name, value in values.items() for part in ("-P", f"{name}={value}")]


TRACED_STUDY = parameters(
    data="claims.csv", target="target", search_space="traced", trials=1, jobs=1, json="true"
)


def launched_study(folder, experiment):
    """The one run without a parent, which must be the launcher's and the study's alike."""
    client = MlflowClient(f"sqlite:///{folder / 'mlflow.db'}")
    runs = client.search_runs([each.experiment_id for each in client.search_experiments()])
    (parent,) = [run for run in runs if "mlflow.parentRunId" not in run.data.tags]
    assert client.get_experiment(parent.info.experiment_id).name == experiment
    assert parent.data.tags["mlflow.project.entryPoint"] == "main"
    assert parent.data.tags["imbalance.role"] == "study"
    children = [run for run in runs if run is not parent]
    assert {run.data.tags["mlflow.parentRunId"] for run in children} == {parent.info.run_id}
    assert {run.info.status for run in runs} == {"FINISHED"}
    assert Path(parent.info.artifact_uri).is_relative_to(folder)
    return parent


def fitted_by(folder):
    (file,) = set((folder / "fits.txt").read_text().splitlines())
    return Path(file)


def test_no_parameters_but_a_trial_count_run_the_embedded_table(shell, repository, tmp_path):
    done = shell(*MLFLOW, "run", repository, *LOCAL, *parameters(trials=1, jobs=1))
    parent = launched_study(tmp_path, "Default")
    assert parent.data.metrics["test/average_precision"] > 0.6
    assert f"Run:   {parent.info.run_id}" in done.stdout


def test_relative_paths_and_database_mean_the_callers_folder(shell, repository, tmp_path):
    relative = repository.relative_to(tmp_path.parent)
    command = [*MLFLOW, "run", Path("..") / relative, *LOCAL, "--experiment-name", "my claims"]
    done = shell(*command, *TRACED_STUDY, MLFLOW_TRACKING_URI="sqlite:///mlflow.db")
    assert json.loads(done.stdout)["run_id"] == launched_study(tmp_path, "my claims").info.run_id
    assert fitted_by(tmp_path).is_relative_to(repository)
    assert not [*repository.glob("mlflow.db*"), *repository.glob("mlruns")]


def test_a_misspelt_parameter_fails_the_run_with_one_message(shell, repository):
    done = shell(*MLFLOW, "run", repository, *LOCAL, "-P", "trails=3", status=1)
    assert "--trials" in done.stderr.partition("Error:")[2]
    assert "Traceback" not in done.stderr


def test_a_python_without_the_libraries_is_told_what_to_do(shell, repository):
    done = shell(sys.executable, "-S", repository / "plugin" / "launch.py", "tune", status=2)
    assert "--env-manager uv" in done.stderr
    assert "Traceback" not in done.stderr


@pytest.fixture
def git_url(repository):
    port = free_port()
    # Started without `git`, whose child would outlive it.
    programs = subprocess.check_output(["git", "--exec-path"], text=True).strip()
    options = ["--listen=127.0.0.1", f"--port={port}", f"--base-path={repository.parent}"]
    with subprocess.Popen([Path(programs) / "git-daemon", "--export-all", *options]) as daemon:
        try:
            while not listens(port):
                assert daemon.poll() is None
                time.sleep(0.1)
            yield f"git://127.0.0.1:{port}/{repository.name}"
        finally:
            daemon.terminate()


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_a_git_url_runs_its_clone_in_an_environment_that_mlflow_builds(shell, git_url, tmp_path):
    command = [*MLFLOW, "run", git_url, "--env-manager", "uv", *TRACED_STUDY]
    (scratch := tmp_path / "scratch").mkdir()
    shell(*command, MLFLOW_ENV_ROOT=tmp_path / "environments", TMPDIR=scratch)
    assert launched_study(tmp_path, "Default").data.tags["mlflow.source.git.repoURL"] == git_url
    assert fitted_by(tmp_path).is_relative_to(scratch)
    # MLflow reuses an environment for later commits, so it must hold no copy of the code.
    assert list((tmp_path / "environments").glob("**/site-packages/optuna"))
    assert not list((tmp_path / "environments").glob("**/site-packages/*mlflow_imbalance*"))
