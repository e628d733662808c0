"""Workers, Dask, long studies and the cost of a trial. Prints the tables of docs/scaling.md.

usage: scaling.py WORK_FOLDER [--small] [--update docs/scaling.md]
"""

import argparse
import json
import os
import re
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import psutil
from sklearn.datasets import make_classification

from common import PRODUCT, run_timed

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))
from support import free_port, tracking_server

# Forests of one size, so that every way of running does the same work.
FORESTS = {
    "learners": {
        "forest": {
            "use": "sklearn.ensemble:RandomForestClassifier",
            "n_estimators": 60,
            "random_state": list(range(32)),
        }
    }
}
WORKERS = 100


def table(rows, columns):
    X, y = make_classification(rows, columns, n_informative=5, weights=[0.9], random_state=0)
    return pd.DataFrame(X).add_prefix("x").assign(target=y)


@contextmanager
def dask_cluster():
    from distributed import LocalCluster

    options = {"host": "127.0.0.1", "scheduler_port": free_port(), "dashboard_address": None}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        yield cluster.scheduler_address


def fit_bound(work, rows, trials):
    """Whole commands, from the process's start to its end, each on a new store."""
    table(rows, 20).to_parquet(work / "forests.parquet")
    (work / "forests.yaml").write_text(json.dumps(FORESTS))
    command = [*PRODUCT, "tune", work / "forests.parquet", "--target=target", "--sampler=grid"]
    command += ["--search-space", work / "forests.yaml", "--no-prune", "--trials", trials]
    one, two = (run_timed([*command, "--jobs", n], work / f"local{n}").seconds for n in (1, 2))
    with dask_cluster() as address:
        dask = run_timed([*command, "--scheduler", address], work / "dask").seconds
    return [
        (f"{trials} forests on {rows:,} rows", "Seconds", "Compared"),
        ("One local worker", f"{one:.1f}", ""),
        ("Two local workers", f"{two:.1f}", f"{one / two:.2f}× as fast as one"),
        ("Two Dask workers", f"{dask:.1f}", f"{dask / two - 1:+.0%} against local"),
    ]


def cpu_seconds(processes):
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def tiny_trials(folder, uri, trials, server=()):
    """Returns the time and memory used, measured as each trial is logged."""
    from mlflow_imbalance.search.problem import define_problem
    from mlflow_imbalance.settings import Settings
    from mlflow_imbalance.tracking.study_log import StudyLog
    from mlflow_imbalance.workers import start_workers
    from mlflow_imbalance.workflows.input_tables import read_study_sources
    from mlflow_imbalance.workflows.tune import run_study

    os.chdir(folder)
    os.environ["MLFLOW_TRACKING_URI"] = uri
    table(300, 8).to_parquet("tiny.parquet")
    options = {"search_space": "linear", "folds": 2, "no_prune": True, "trials": trials}
    settings = Settings.parse({"data": "tiny.parquet", "target": "target", **options})
    me, timings, log_trial = psutil.Process(), [], StudyLog.log_trial
    others = set(me.children())
    workers = start_workers(2, None)
    family = [me, *set(me.children()) - others]

    def timed(*arguments):
        wall, cpu = time.perf_counter(), time.thread_time()
        log_trial(*arguments)
        timings.append(
            {
                "wall": time.perf_counter(),
                "logging": time.thread_time() - cpu,
                "waiting": time.perf_counter() - wall - (time.thread_time() - cpu),
                "coordinator": time.process_time(),
                "server": cpu_seconds(server),
                "megabytes": me.memory_info().rss / 1e6,
                "all megabytes": sum(each.memory_info().rss for each in family) / 1e6,
            }
        )

    StudyLog.log_trial = timed
    try:
        run_study(define_problem(settings, *read_study_sources(settings)), workers, time.time())
    finally:
        StudyLog.log_trial = log_trial
    return pd.DataFrame(timings)


def long_study(timings):
    tenth = len(timings) // 10
    first, last = timings.iloc[:tenth], timings.iloc[-tenth:]
    seconds = [part["wall"].diff().mean() * tenth for part in (first, last)]
    rows = [
        (f"{len(timings):,} tiny trials", f"First {tenth}", f"Last {tenth}", "Ratio"),
        ("Seconds", *(f"{each:.1f}" for each in seconds), f"{seconds[1] / seconds[0]:.2f}"),
    ]
    for name, column in (("Coordinator", "megabytes"), ("With its workers", "all megabytes")):
        early, late = first[column].max(), last[column].max()
        rows.append((f"{name}, peak MB", f"{early:.0f}", f"{late:.0f}", f"{late / early:.2f}"))
    return rows


def costs(timings_by_store):
    """Returns the time per trial in each study's second half, when proposals are slowest."""
    rows = [("For each trial", *timings_by_store)]
    halves = [timings.iloc[len(timings) // 2 :] for timings in timings_by_store.values()]
    cost = pd.DataFrame(
        {
            "search": half["coordinator"].diff().mean() - half["logging"].mean(),
            "logging": half["logging"].mean(),
            "waiting": half["waiting"].mean(),
            "server": half["server"].diff().mean(),
        }
        for half in halves
    )
    busy = cost["search"] + cost["logging"] + cost["waiting"]
    for name, values, form in [
        ("Coordinator: proposing and collecting, CPU ms", 1000 * cost["search"], ".0f"),
        ("Coordinator: logging, CPU ms", 1000 * cost["logging"], ".0f"),
        ("Coordinator: waiting for the store, ms", 1000 * cost["waiting"], ".0f"),
        ("Tracking server, CPU ms", 1000 * cost["server"], ".0f"),
        ("Most trials a second, for one study", 1 / busy, ".1f"),
        ("Most trials a second, for one server process", 1 / cost["server"], ".1f"),
        ("Workers kept busy by 1 s trials", 1 / busy, ".0f"),
        (f"Shortest trial that keeps {WORKERS} workers busy, s", WORKERS * busy, ".1f"),
    ]:
        rows.append((name, *(format(v, form) if 0 < v < float("inf") else "–" for v in values)))
    return rows


def markdown(rows):
    lines = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def measure(work, small):
    yield "workers", fit_bound(work, *((300, 2) if small else (7000, 32)))
    local, served = work / "sqlite", work / "server"
    local.mkdir()
    served.mkdir()
    timings = tiny_trials(local, f"sqlite:///{local / 'mlflow.db'}", 20 if small else 1000)
    yield "long", long_study(timings)
    with tracking_server(served) as uri:
        family = psutil.Process().children(recursive=True)
        server = [each for each in family if each.cwd() == str(served)]
        through_server = tiny_trials(served, uri, 20 if small else 100, server)
    yield "costs", costs({"SQLite file": timings, "`mlflow server` on loopback": through_server})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=lambda name: Path(name).resolve())
    parser.add_argument("--small", action="store_true", help="Only check that it runs.")
    parser.add_argument("--update", type=lambda name: Path(name).resolve(), metavar="PAGE")
    options = parser.parse_args()
    options.work.mkdir(parents=True)
    for name, rows in measure(options.work, options.small):
        print(markdown(rows), end="\n\n", flush=True)
        if options.update:
            marked = rf"(?s)(?<=<!-- {name} -->\n).*?(?=<!-- end -->)"
            page = re.sub(marked, markdown(rows) + "\n", options.update.read_text(), count=1)
            options.update.write_text(page)


if __name__ == "__main__":
    main()
