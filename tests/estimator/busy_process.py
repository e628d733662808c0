"""Runs studies in a fresh process with autologging on, and prints what they changed."""

import json
import logging
import os
import signal
import sys

import matplotlib
import mlflow
import numpy as np
import optuna
import sklearn
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_info

X, y = make_classification(300, weights=[0.85], random_state=0)
mlflow.sklearn.autolog(log_models=False, log_datasets=False)
experiment = mlflow.set_experiment(os.environ["MLFLOW_EXPERIMENT_NAME"])
pools = {pool["filepath"] for pool in threadpool_info()}


def global_state():
    return {
        "tracking": [mlflow.get_tracking_uri(), mlflow.get_registry_uri()],
        "active": [repr(mlflow.active_run()), mlflow.get_active_model_id()],
        "last_run": repr(mlflow.last_active_run()),
        "environment": {
            k: v for k, v in os.environ.items() if k.startswith(("MLFLOW", "OMP", "MPL"))
        },
        "optuna": optuna.logging.get_verbosity(),
        "loggers": [logging.getLogger(name).level for name in (None, "mlflow", "matplotlib")],
        "matplotlib": {k: repr(v) for k, v in dict.items(matplotlib.rcParams) if k != "backend"},
        "backend": matplotlib.get_backend(auto_select=False),
        "figures": ("matplotlib.pyplot" in sys.modules and matplotlib.pyplot.get_fignums()) or [],
        "sklearn": sklearn.get_config(),
        "numpy": [np.geterr(), hash(np.random.get_state()[1].tobytes()), np.random.get_state()[2]],
        "threads": sorted(p["num_threads"] for p in threadpool_info() if p["filepath"] in pools),
        "signals": [repr(signal.getsignal(each)) for each in (signal.SIGINT, signal.SIGTERM)],
        "folder": os.getcwd(),  # noqa: PTH109
    }


def runs_of_others():
    runs = mlflow.search_runs([experiment.experiment_id], output_format="list")
    return sum("imbalance.role" not in run.data.tags for run in runs)


seen = {"before": global_state()}
for jobs in (1, 2):
    from mlflow_imbalance import ImbalancedSearchCV

    ImbalancedSearchCV(search_space="fast", trials=2, cv=2, n_jobs=jobs).fit(X, y).predict(X)
seen |= {"after": global_state(), "runs_of_others": runs_of_others()}
LogisticRegression().fit(X, y)
print(json.dumps(seen | {"runs_of_others_after_a_plain_fit": runs_of_others()}))
