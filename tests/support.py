"""Tables with known truth, and ways to run the product, for all tests."""

import json
import os
import socket
import sys
import time
import urllib.request
from contextlib import contextmanager

import numpy as np
import pandas as pd
import psutil
from scipy.special import expit

COMMAND = [sys.executable, "-m", "mlflow_imbalance"]
LOGISTIC = {"learners": {"logistic": {"scaling": "standard"}}, "calibrations": ["sigmoid"]}


def gaussian_table(rows, share, shift=1.5, seed=0):
    """Five standard normal columns, the first shifted for positives, and `target`."""
    random = np.random.default_rng(seed)
    y = random.permutation(np.arange(rows) < round(rows * share)).astype(int)
    table = pd.DataFrame(random.normal(size=(rows, 5)), columns=[f"x{i}" for i in range(5)])
    table["x0"] += shift * y
    return table.assign(target=y)


def true_probability(table, share, shift=1.5):
    return expit(np.log(share / (1 - share)) + shift * table["x0"] - shift**2 / 2).to_numpy()


def search(table, **options):
    """A small study in this process, logged only with track=True."""
    from mlflow_imbalance import ImbalancedSearchCV

    options = {"search_space": LOGISTIC, "trials": 1, "n_jobs": 1, "track": False, **options}
    return ImbalancedSearchCV(**options).fit(table.drop(columns="target"), table["target"])


class Answer:
    def __init__(self, status, out, err):
        self.status, self.out, self.err = status, out, err

    @property
    def json(self):
        return json.loads(self.out)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def serving(command, health_url, log_path, **options):
    """Runs a server of our own on loopback, and ends it and its children by id."""
    with open(log_path, "a") as log:
        server = psutil.Popen([str(part) for part in command], stdout=log, stderr=log, **options)
    try:
        deadline = time.time() + 240
        while not answers(health_url):
            assert server.poll() is None, log_path.read_text()
            assert time.time() < deadline, log_path.read_text()
            time.sleep(0.25)
        yield server
    finally:
        family = [*server.children(recursive=True), server] if server.poll() is None else []
        for process in family:
            if process.is_running():
                process.kill()
        psutil.wait_procs(family, timeout=20)


def answers(url):
    try:
        with urllib.request.urlopen(url, timeout=2):
            return True
    except OSError:
        return False


@contextmanager
def tracking_server(folder, backend=None, port=None):
    """A real `mlflow server` with proxied artifacts. Yields its URI."""
    port = port or free_port()
    uri = f"http://127.0.0.1:{port}"
    command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", port]
    command += ["--workers", "1", "--artifacts-destination", folder / "artifacts"]
    command += ["--backend-store-uri", backend or f"sqlite:///{folder / 'server.db'}"]
    environment = {**os.environ, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    environment.pop("MLFLOW_TRACKING_URI", None)
    with serving(command, f"{uri}/health", folder / "server.log", cwd=folder, env=environment):
        yield uri
