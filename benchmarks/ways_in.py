"""Whole-process seconds of every feature through every way in, on a small and a large table.

Prints Markdown tables of wall seconds, with their ratios to a floor in brackets: a process that
only imports MLflow and opens the store. Standard error gets each process's CPU seconds.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import pandas as pd

from common import PRODUCT, data_folder, run_timed

CHECKOUT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(CHECKOUT / "tests"))
from support import free_port, serving  # noqa: E402

TRIALS = 2
SIZES = ("small", "large")
# For each size: the table, how many of its rows (None for all), and the options of `tune`.
KINDS = {
    "Two classes": [("german_credit", None, {}), ("flights_cancelled", 100_000, {})],
    "Several classes": [("mc_cardiotocography", None, {}), ("mc_covertype", None, {})],
    "Text": [("mc_happydb_concepts", 2000, {}), ("mc_happydb_concepts", None, {})],
    "Groups": [
        ("german_health_panel", 2000, {"group": "id"}),
        ("diabetes_readmission", None, {"group": "patient_nbr"}),
    ],
    "Time": [
        ("flights_cancelled", 5000, {"time": "time_hour"}),
        ("flights_cancelled", None, {"time": "time_hour"}),
    ],
}
MLFLOW = [sys.executable, "-m", "mlflow"]
OPEN_STORE = "import mlflow; mlflow.MlflowClient().search_experiments()"
READ = "import sys, mlflow, pandas; X = pandas.read_csv('table.csv'); y = X.pop('target')\n"
FIT = f"""{READ}from mlflow_imbalance import ImbalancedSearchCV
trials, *resume = sys.argv[1:]
print(ImbalancedSearchCV(trials=int(trials), resume=(*resume, None)[0]).fit(X, y).run_id_)"""
PREDICT = f"{READ}mlflow.pyfunc.load_model(sys.argv[1]).predict(X)"
EVALUATE = f"""{READ}mlflow.models.evaluate(
    sys.argv[1], X.assign(target=y), targets='target', model_type='classifier',
    evaluators='imbalance', evaluator_config=dict(all_rows=True))"""


class Bench:
    """One table, as table.csv in a folder with a store of its own.

    What reads no table, or only repeats a command, is timed on the first size alone.
    """

    def __init__(self, work, kind, size, is_first):
        self.is_first = is_first
        name, rows, self.options = KINDS[kind][SIZES.index(size)]
        table = pd.read_parquet(data_folder() / "features" / f"{name}.parquet")
        self.table = table if rows is None else table.sample(rows, random_state=0)
        self.folder, self.seconds = work / f"{kind} {size}".replace(" ", "_"), {}
        self.folder.mkdir(parents=True)
        self.table.to_csv(self.folder / "table.csv", index=False)
        self.environment = os.environ | {
            "MLFLOW_TRACKING_URI": f"sqlite:///{self.folder / 'mlflow.db'}",
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        }

    def time(self, feature, way, command, status=0):
        cpu, started = cpu_seconds(), time.perf_counter()
        done = subprocess.run(
            list(map(str, command)), cwd=self.folder, env=self.environment, capture_output=True
        )
        self.seconds[feature, way] = wall = time.perf_counter() - started
        if done.returncode != status:
            raise RuntimeError(f"{command} failed:\n{done.stderr.decode()[-3000:]}")
        spent = f"{wall:.2f} s, CPU {cpu_seconds() - cpu:.2f} s"
        print(f"{self.folder.name}: {feature}, {way}: {spent}", file=sys.stderr)
        return done.stdout.decode()

    def command(self, feature, *arguments, status=0):
        return self.time(feature, "Command", [*PRODUCT, *arguments], status)

    def project(self, feature, entry_point, project=CHECKOUT, **parameters):
        command = [*MLFLOW, "run", project, "-e", entry_point, "--env-manager", "local"]
        command += [f"-P{name}={value}" for name, value in parameters.items()]
        self.time(feature, "`mlflow run`", command)

    def python(self, feature, script, *arguments):
        return self.time(feature, "Python", [sys.executable, "-c", script, *arguments]).strip()


def cpu_seconds():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def basics(fold_data):
    """Returns the study's run and model."""
    options = [f"--{k}={v}" for k, v in {**fold_data.options, "trials": TRIALS}.items()]
    study = json.loads(
        fold_data.command("Tune", "tune", "table.csv", "--target=target", *options, "--json")
    )
    if fold_data.is_first:
        fold_data.time("Floor", "Command", [sys.executable, "-c", OPEN_STORE])
    fold_data.command("Predict", "predict", study["model_uri"], "table.csv")
    fold_data.command("Evaluate", "evaluate", study["model_uri"], "table.csv", "--all-rows")
    return study["run_id"], study["model_uri"]


def commands(fold_data, run, model):
    costs = ["--cost-fp=1", "--cost-fn=20", "--json"]
    other = json.loads(fold_data.command("Retune", "retune", model, *costs))["model_uri"]
    fold_data.command("Compare", "compare", model, other)
    fold_data.command("Promote", "promote", model, "--name=first")
    fold_data.command("Promote over a champion", "promote", other, "--name=first", "--force")
    fold_data.command("Resume", "tune", f"--resume={run}", f"--trials={TRIALS + 1}")
    if fold_data.is_first:
        fold_data.command("Roll back", "rollback", "first")
        fold_data.command("History", "history", "first")
        fold_data.command("`--help`", "tune", "--help")
        fold_data.command("A mistyped option", "tune", "--trails=3", status=2)


def projects(fold_data, run, model):
    fold_data.project("Tune", "main", data="table.csv", target="target", trials=TRIALS)
    fold_data.project("Predict", "predict", model=model, data="table.csv")
    fold_data.project("Evaluate", "evaluate", model=model, data="table.csv", all_rows=True)
    if fold_data.is_first:
        floor = fold_data.folder / "floor"
        floor.mkdir()
        entry_points = {"main": {"command": f"python -c '{OPEN_STORE}'"}}
        (floor / "MLproject").write_text(json.dumps({"entry_points": entry_points}))
        fold_data.project("Floor", "main", floor)
        fold_data.project("Retune", "retune", model=model, cost_fp=1, cost_fn=9)
        fold_data.project("Promote", "promote", model=model, name="second")
        fold_data.project("Resume", "main", resume=run, trials=TRIALS + 2)


def python(fold_data, run, model):
    fitted = fold_data.python("Tune", FIT, TRIALS)
    fold_data.python("Predict", PREDICT, model)
    fold_data.python("Evaluate", EVALUATE, model)
    if fold_data.is_first:
        fold_data.python("Floor", OPEN_STORE)
        fold_data.python("Resume", FIT, TRIALS + 1, fitted)


def http(fold_data, run, model):
    """Requests to a warm server. Its floor is a health check."""
    url, rows = f"http://127.0.0.1:{(port := free_port())}", fold_data.table.drop(columns="target")
    command = [*MLFLOW, "models", "serve", "-m", model, "--env-manager", "local"]
    command += ["--host", "127.0.0.1", "--port", port]
    requests = {"Floor": urllib.request.Request(f"{url}/ping")}
    for feature, part in (("Predict one row", rows[:1]), ("Predict", rows)):
        body, headers = part.to_csv(index=False).encode(), {"Content-Type": "text/csv"}
        requests[feature] = urllib.request.Request(f"{url}/invocations", body, headers)
    with serving(command, f"{url}/ping", fold_data.folder / "serve.log", env=fold_data.environment):
        urllib.request.urlopen(requests["Predict one row"]).read()
        for feature, request in requests.items():
            started = time.perf_counter()
            urllib.request.urlopen(request).read()
            fold_data.seconds[feature, "HTTP"] = time.perf_counter() - started


def streaming(fold_data, model):
    for copies in (1, 10):
        pd.concat([fold_data.table] * copies).to_csv(fold_data.folder / "long.csv", index=False)
        timed = run_timed([*PRODUCT, "predict", model, "long.csv"], fold_data.folder)
        rows = f"{copies * len(fold_data.table):,}"
        yield [rows, f"{timed.seconds:.1f}", f"{timed.peak_megabytes:.0f} MB"]


def cell(benches, feature, way):
    seconds = [each.seconds[feature, way] for each in benches if (feature, way) in each.seconds]
    text = " / ".join(f"{each:.{1 if each >= 1 else 2 if each >= 0.1 else 3}f}" for each in seconds)
    if not seconds or feature == "Floor" or way == "HTTP":
        return text
    floor = benches[0].seconds["Floor", way]
    return f"{text} ({' / '.join(f'{each / floor:.1f}' for each in seconds)}×)"


def shapes(benches):
    return " / ".join("{:,} × {}".format(*each.table.shape) for each in benches)


def print_table(header, rows):
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    print(lines[0], "|---" * len(header) + "|", *lines[1:], "", sep="\n", flush=True)


WAYS = {"commands": commands, "projects": projects, "python": python, "http": http}


def time_ways(benches, parts):
    for fold_data in benches:
        run, model = basics(fold_data)
        for name, way in WAYS.items():
            if name in parts:
                way(fold_data, run, model)
    features, ways = zip(*benches[0].seconds, strict=True)
    features, ways = dict.fromkeys(["Floor", *features]), dict.fromkeys(ways)
    rows = [[feature, *(cell(benches, feature, way) for way in ways)] for feature in features]
    print_table([f"Seconds on {shapes(benches)}", *ways], rows)
    if "memory" in parts:
        print_table(["Rows predicted", "Seconds", "Peak memory"], streaming(fold_data, model))


def time_kinds(kinds):
    features, rows = ("Tune", "Predict", "Evaluate"), []
    for kind, benches in kinds.items():
        for fold_data in benches:
            basics(fold_data)
        rows.append([kind, shapes(benches), *(cell(benches, each, "Command") for each in features)])
    print_table(["Seconds of the command", "Rows × columns", *features], rows)


def main(work, parts, sizes):
    def benches(kind):
        return [Bench(work, kind, size, size == sizes[0]) for size in sizes]

    two_classes, *others = KINDS
    if parts - {"kinds"}:
        time_ways(benches(two_classes), parts)
    if "kinds" in parts:
        time_kinds({kind: benches(kind) for kind in others})


if __name__ == "__main__":
    everything = [*WAYS, "memory", "kinds"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a new folder")
    parser.add_argument("--only", nargs="+", choices=everything, default=everything)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
    given = parser.parse_args()
    main(given.work.resolve(), set(given.only), given.sizes)
