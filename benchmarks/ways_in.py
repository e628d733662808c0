"""Whole-process seconds of every feature through every way in, on a small and a large table.

usage: ways_in.py WORK_FOLDER
"""

import json
import os
import sys
import time
import urllib.request
from pathlib import Path

import pandas as pd

from common import PRODUCT, data_folder, run_timed, write_split

CHECKOUT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(CHECKOUT / "tests"))
from support import free_port, serving  # noqa: E402

TRIALS = 4
SIZES = {"small": "check/wilt.parquet", "large": "check/covertype_binary.parquet"}
KINDS = [
    ("several classes", "small", "features/mc_cardiotocography.parquet", []),
    ("several classes", "large", "features/mc_covertype.parquet", []),
    ("text", "small", "messy/spam.csv", ["--target", "label"]),
    ("text", "large", "features/mc_happydb_concepts.parquet", []),
    ("groups", "small", "features/german_health_panel.parquet", ["--group", "id"]),
    ("groups", "large", "features/diabetes_readmission.parquet", ["--group", "patient_nbr"]),
    ("time", "small", "features/german_health_panel.parquet", ["--time", "year", "--drop", "id"]),
    ("time", "large", "features/flights_cancelled.parquet", ["--time", "time_hour"]),
]
FIT = f"""
import sys, pandas
from mlflow_imbalance import ImbalancedSearchCV
X = pandas.read_parquet(sys.argv[1])
ImbalancedSearchCV(trials={TRIALS}).fit(X, X.pop("target"))
"""
PREDICT = """
import sys, mlflow, pandas
mlflow.pyfunc.load_model(sys.argv[1]).predict(pandas.read_parquet(sys.argv[2]))
"""


def project(entry_point, **parameters):
    command = [sys.executable, "-m", "mlflow", "run", CHECKOUT, "-e", entry_point]
    return [*command, "--env-manager", "local", *(f"-P{k}={v}" for k, v in parameters.items())]


def http_seconds(model, rows, folder):
    port = free_port()
    command = [sys.executable, "-m", "mlflow", "models", "serve", "-m", model, "--env-manager"]
    command += ["local", "--host", "127.0.0.1", "--port", port]
    environment = {**os.environ, "MLFLOW_TRACKING_URI": f"sqlite:///{folder / 'mlflow.db'}"}
    url = f"http://127.0.0.1:{port}"
    with serving(command, f"{url}/ping", folder / "serve.log", env=environment):
        for name, part in (("warm", rows[:1]), ("one row", rows[:1]), ("all rows", rows)):
            body = part.to_csv(index=False).encode()
            request = urllib.request.Request(
                f"{url}/invocations", body, {"Content-Type": "text/csv"}
            )
            started = time.perf_counter()
            urllib.request.urlopen(request).read()
            if name != "warm":
                yield f"predict {name}", "HTTP", time.perf_counter() - started


def features(folder):
    train, test = folder / "train.parquet", folder / "test.parquet"
    tune = [*PRODUCT, "tune", train, "--target", "target", "--trials", TRIALS, "--json"]
    first = run_timed(tune, folder)
    yield "tune", "command", first.seconds
    run, model = (json.loads(first.output)[key] for key in ("run_id", "model_uri"))
    costs = ["--cost-fp", 1, "--cost-fn", 20]
    retuned = run_timed([*PRODUCT, "retune", model, *costs, "--json"], folder)
    yield "retune", "command", retuned.seconds
    other = json.loads(retuned.output)["model_uri"]
    commands = {
        ("tune", "mlflow run"): project("main", data=train, target="target", trials=TRIALS),
        ("tune", "Python"): [sys.executable, "-c", FIT, train],
        ("predict all rows", "command"): [*PRODUCT, "predict", model, test],
        ("predict all rows", "mlflow run"): project("predict", model=model, data=test),
        ("predict all rows", "Python"): [sys.executable, "-c", PREDICT, model, test],
        ("evaluate, with report", "command"): [*PRODUCT, "evaluate", model, test],
        ("evaluate, with report", "mlflow run"): project("evaluate", model=model, data=test),
        ("compare", "command"): [*PRODUCT, "compare", model, other],
        ("promote", "command"): [*PRODUCT, "promote", model, "--name", "first"],
        ("promote", "mlflow run"): project("promote", model=model, name="second"),
        ("retune", "mlflow run"): project("retune", model=model, cost_fp=1, cost_fn=9),
        ("resume, one more trial", "command"): [*PRODUCT, "tune", "--resume", run, "--trials", 5],
        ("--help", "command"): [*PRODUCT, "tune", "--help"],
    }
    for (feature, way), command in commands.items():
        yield feature, way, run_timed(command, folder).seconds
    yield from http_seconds(model, pd.read_parquet(test).drop(columns="target"), folder)


def timings(work):
    for size, name in SIZES.items():
        folder = write_split(pd.read_parquet(data_folder() / name), work / size)
        yield from ((*row, size) for row in features(folder))
    for kind, size, name, options in KINDS:
        table = data_folder() / name
        tune = [*PRODUCT, "tune", table, "--target", "target", *options, "--trials", TRIALS]
        tuned = run_timed([*tune, "--json"], work / "small")
        yield f"tune, {kind}", "command", tuned.seconds, size
        predict = [*PRODUCT, "predict", json.loads(tuned.output)["model_uri"], table]
        yield f"predict, {kind}", "command", run_timed(predict, work / "small").seconds, size


if __name__ == "__main__":
    rows = []
    for row in timings(Path(sys.argv[1]).resolve()):
        print(*row, file=sys.stderr)
        rows.append(row)
    times = pd.DataFrame(rows, columns=["feature", "way", "seconds", "size"])
    print(
        times.pivot(index="feature", columns=["way", "size"], values="seconds").round(2).to_string()
    )
