"""Kills studies with SIGKILL at random moments, resumes them, and counts the trials lost.

usage: kills.py WORK_FOLDER [STUDIES]

Each study is killed within milliseconds of a random one of its writes to the database. So the
kills spread over its start, trials and ending, however fast the machine is.
"""

import multiprocessing
import os
import random
import sys
import time
from pathlib import Path

import pandas as pd
import psutil
from sklearn.datasets import make_classification

import common  # noqa: F401 (turns MLflow's telemetry off)
from mlflow_imbalance.cli.tune import study_settings
from mlflow_imbalance.settings import flag_name

OPTIONS = {"target": "target", "search_space": "linear", "folds": 3, "trials": 8, "jobs": 1}
# Each study is forked from a process that has imported these, which saves most of its time.
PRELOADED = ["mlflow_imbalance.workflows.tracked_study", "mlflow.store.tracking.sqlalchemy_store"]


def writes(database):
    """SQLite counts its transactions in the file's header."""
    with open(database, "rb") as file:
        return int.from_bytes(file.read(28)[24:], "big")


def run_until(options, database, last_write, rng):
    """Returns whether the kill came before the command's end."""
    process = multiprocessing.get_context("forkserver").Process(target=command, args=[options])
    process.start()
    while process.is_alive() and writes(database) < last_write:
        time.sleep(0.002)
    time.sleep(rng.uniform(0, 0.005))
    if not process.is_alive():
        assert process.exitcode == 0, options
        return False
    workers = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    process.join()
    deadline = time.time() + 60
    while not all(map(has_ended, workers)):
        assert time.time() < deadline, "a worker outlived the study"
        time.sleep(0.05)
    return True


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def command(options):
    from mlflow_imbalance.cli.main import main

    os.dup2(2, 1)
    main(["tune", options.pop("data"), *(f"{flag_name(k)}={v}" for k, v in options.items())])


def tune_here(options):
    """What the command does, without the seconds that processes take to start."""
    from mlflow_imbalance.search.problem import define_problem
    from mlflow_imbalance.workers import InlineWorkers
    from mlflow_imbalance.workflows.input_tables import read_study_sources
    from mlflow_imbalance.workflows.tune import run_study

    settings = study_settings(options)
    run_study(define_problem(settings, *read_study_sources(settings)), InlineWorkers(), time.time())


def study_in(client, experiment):
    """The parent run, the run of each finished trial by its number, and all runs."""
    runs = client.search_runs([client.get_experiment_by_name(experiment).experiment_id])
    (parent,) = (run for run in runs if run.data.tags["imbalance.role"] == "study")
    whole = [run for run in runs if {"imbalance.trial", "imbalance.state"} <= set(run.data.tags)]
    finished = {run.data.tags["imbalance.trial"]: run.info.run_id for run in whole}
    assert len(finished) == len(whole), "a trial was repeated"
    return parent, finished, runs


def main(work, studies=20):
    work = Path(work).resolve()
    work.mkdir(parents=True)
    os.chdir(work)
    database, data = work / "mlflow.db", work / "table.parquet"
    os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{database}"
    from mlflow import MlflowClient

    X, y = make_classification(600, 6, weights=[0.9], random_state=0)
    pd.DataFrame(X).add_prefix("x").assign(target=y).to_parquet(data)
    multiprocessing.set_forkserver_preload(["__main__", *PRELOADED])
    options = {"data": str(data), **OPTIONS}
    client, rng, rows = MlflowClient(), random.Random(0), []
    # An uninterrupted study is the reference for the killed ones.
    client.create_experiment("reference")
    before = writes(database)
    tune_here(options | {"experiment": "reference"})
    total = writes(database) - before
    reference, _, reference_runs = study_in(client, "reference")

    while len(rows) < int(studies):
        name = f"killed {time.time_ns()}"
        client.create_experiment(name)
        moment = rng.randint(1, total)
        last_write = writes(database) + moment
        if not run_until(options | {"experiment": name}, database, last_write, rng):
            continue
        parent, kept, _ = study_in(client, name)
        # A kill in the study's first milliseconds comes before its options are stored.
        stored = "imbalance.format_version" in parent.data.tags
        tune_here({"resume": parent.info.run_id} | ({} if stored else options))
        parent, finished, runs = study_in(client, name)
        rows.append(
            {
                "killed at write": f"{moment}/{total}",
                "finished before": len(kept),
                "lost": len(kept.items() - finished.items()),
                "trials": len(finished),
                "extra runs": len(runs) - len(reference_runs),
                "running": sum(run.info.status == "RUNNING" for run in runs),
                "same metrics": parent.data.metrics == reference.data.metrics,
            }
        )
        print(rows[-1], flush=True)
    table = pd.DataFrame(rows)
    print(table.to_string(index=False))
    print(
        f"{len(table)} kills lost {table['lost'].sum()} of {table['finished before'].sum()} "
        f"finished trials; {table['same metrics'].sum()} ended with the reference study's metrics."
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
