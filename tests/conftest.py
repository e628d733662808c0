import os
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings

os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", DO_NOT_TRACK="true", MLFLOW_MODEL_CATALOG_URI="")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    if "IMBALANCE_DATA" not in os.environ:
        pytest.skip("set IMBALANCE_DATA to the folder of real tables")
    return Path(os.environ["IMBALANCE_DATA"]).resolve()


@pytest.fixture(scope="session")
def shared_store_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("store")


@pytest.fixture
def store(shared_store_folder, tmp_path, monkeypatch):
    """A client of a real SQLite store, with an experiment for this test alone.

    The database is shared, since creating one takes seconds: give models names of their own.
    """
    from mlflow import MlflowClient

    uri = f"sqlite:///{shared_store_folder / 'mlflow.db'}"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", tmp_path.name)
    monkeypatch.chdir(shared_store_folder)
    client = MlflowClient(uri)
    monkeypatch.chdir(tmp_path)
    return client


@pytest.fixture
def cli(store, capfd, monkeypatch):
    """Runs the command in this process, with its trials in this process too."""
    from mlflow_imbalance import workers
    from mlflow_imbalance.cli.main import main
    from support import Answer

    monkeypatch.setattr(workers, "LocalWorkers", lambda count: workers.InlineWorkers())

    def run(*arguments):
        capfd.readouterr()
        try:
            main([str(argument) for argument in arguments])
            status = 0
        except SystemExit as exit:
            status = exit.code
        return Answer(status, *capfd.readouterr())

    return run


@pytest.fixture(scope="session")
def card_fraud(real_data, request):
    """The ULB card-fraud CSV, fetched once into pytest's cache folder."""
    folder = request.config.cache.mkdir("card_fraud")
    with FileLock(folder / "lock"):
        subprocess.run([sys.executable, real_data / "get_creditcard.py", folder], check=True)
    return folder / "creditcard.csv"
