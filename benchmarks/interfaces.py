"""Times every feature through every interface, on a small and a large table.

Prints Markdown tables of wall seconds for whole processes. In brackets are their ratios to the
start-up time, that of a process that only imports MLflow and opens the store. Standard error gets
each process's CPU seconds.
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
    "Binary": [("german_credit", None, {}), ("flights_cancelled", 100_000, {})],
    "Multiclass": [("mc_cardiotocography", None, {}), ("mc_covertype", None, {})],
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


class Case:
    """One table, as table.csv in a folder with a store of its own.

    Features that read no table, or only repeat a command, are timed on the first size alone.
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

    def time(self, feature, interface, command, status=0):
        cpu, started = cpu_seconds(), time.perf_counter()
        done = subprocess.run(
            list(map(str, command)), cwd=self.folder, env=self.environment, capture_output=True
        )
        self.seconds[feature, interface] = wall = time.perf_counter() - started
        if done.returncode != status:
            raise RuntimeError(f"{command} failed:\n{done.stderr.decode()[-3000:]}")
        spent = f"{wall:.2f} s, CPU {cpu_seconds() - cpu:.2f} s"
        print(f"{self.folder.name}: {feature}, {interface}: {spent}", file=sys.stderr)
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


def basics(case):
    """Returns the study's run and model."""
    options = [f"--{k}={v}" for k, v in {**case.options, "trials": TRIALS}.items()]
    study = json.loads(
        case.command("Tune", "tune", "table.csv", "--target=target", *options, "--json")
    )
    if case.is_first:
        case.time("Start-up", "Command", [sys.executable, "-c", OPEN_STORE])
    case.command("Predict", "predict", study["model_uri"], "table.csv")
    case.command("Evaluate", "evaluate", study["model_uri"], "table.csv", "--all-rows")
    return study["run_id"], study["model_uri"]


def commands(case, run, model):
    costs = ["--cost-fp=1", "--cost-fn=20", "--json"]
    other = json.loads(case.command("Retune", "retune", model, *costs))["model_uri"]
    case.command("Compare", "compare", model, other)
    case.command("Promote", "promote", model, "--name=first")
    case.command("Promote over a champion", "promote", other, "--name=first", "--force")
    case.command("Resume", "tune", f"--resume={run}", f"--trials={TRIALS + 1}")
    if case.is_first:
        case.command("Roll back", "rollback", "first")
        case.command("History", "history", "first")
        case.command("`--help`", "tune", "--help")
        case.command("A mistyped option", "tune", "--trails=3", status=2)


def projects(case, run, model):
    case.project("Tune", "main", data="table.csv", target="target", trials=TRIALS)
    case.project("Predict", "predict", model=model, data="table.csv")
    case.project("Evaluate", "evaluate", model=model, data="table.csv", all_rows=True)
    if case.is_first:
        startup = case.folder / "startup"
        startup.mkdir()
        entry_points = {"main": {"command": f"python -c '{OPEN_STORE}'"}}
        (startup / "MLproject").write_text(json.dumps({"entry_points": entry_points}))
        case.project("Start-up", "main", startup)
        case.project("Retune", "retune", model=model, cost_fp=1, cost_fn=9)
        case.project("Promote", "promote", model=model, name="second")
        case.project("Resume", "main", resume=run, trials=TRIALS + 2)


def python(case, run, model):
    fitted = case.python("Tune", FIT, TRIALS)
    case.python("Predict", PREDICT, model)
    case.python("Evaluate", EVALUATE, model)
    if case.is_first:
        case.python("Start-up", OPEN_STORE)
        case.python("Resume", FIT, TRIALS + 1, fitted)


def http(case, run, model):
    """Requests to a warm server. A health check stands in for the start-up time."""
    url, rows = f"http://127.0.0.1:{(port := free_port())}", case.table.drop(columns="target")
    command = [*MLFLOW, "models", "serve", "-m", model, "--env-manager", "local"]
    command += ["--host", "127.0.0.1", "--port", port]
    requests = {"Start-up": urllib.request.Request(f"{url}/ping")}
    for feature, part in (("Predict one row", rows[:1]), ("Predict", rows)):
        body, headers = part.to_csv(index=False).encode(), {"Content-Type": "text/csv"}
        requests[feature] = urllib.request.Request(f"{url}/invocations", body, headers)
    with serving(command, f"{url}/ping", case.folder / "serve.log", env=case.environment):
        urllib.request.urlopen(requests["Predict one row"]).read()
        for feature, request in requests.items():
            started = time.perf_counter()
            urllib.request.urlopen(request).read()
            case.seconds[feature, "HTTP"] = time.perf_counter() - started


def streaming(case, model):
    for copies in (1, 10):
        pd.concat([case.table] * copies).to_csv(case.folder / "long.csv", index=False)
        timed = run_timed([*PRODUCT, "predict", model, "long.csv"], case.folder)
        rows = f"{copies * len(case.table):,}"
        yield [rows, f"{timed.seconds:.1f}", f"{timed.peak_megabytes:.0f} MB"]


def cell(cases, feature, interface):
    seconds = [
        each.seconds[feature, interface] for each in cases if (feature, interface) in each.seconds
    ]
    text = " / ".join(f"{each:.{1 if each >= 1 else 2 if each >= 0.1 else 3}f}" for each in seconds)
    if not seconds or feature == "Start-up" or interface == "HTTP":
        return text
    startup = cases[0].seconds["Start-up", interface]
    return f"{text} ({' / '.join(f'{each / startup:.1f}' for each in seconds)}×)"


def shapes(cases):
    return " / ".join("{:,} × {}".format(*each.table.shape) for each in cases)


def print_table(header, rows):
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    print(lines[0], "|---" * len(header) + "|", *lines[1:], "", sep="\n", flush=True)


INTERFACES = {"commands": commands, "projects": projects, "python": python, "http": http}


def time_interfaces(cases, parts):
    for case in cases:
        run, model = basics(case)
        for name, interface in INTERFACES.items():
            if name in parts:
                interface(case, run, model)
    features, interfaces = zip(*cases[0].seconds, strict=True)
    features, interfaces = dict.fromkeys(["Start-up", *features]), dict.fromkeys(interfaces)
    rows = [
        [feature, *(cell(cases, feature, interface) for interface in interfaces)]
        for feature in features
    ]
    print_table([f"Seconds on {shapes(cases)}", *interfaces], rows)
    if "memory" in parts:
        print_table(["Rows predicted", "Seconds", "Peak memory"], streaming(case, model))


def time_kinds(kinds):
    features, rows = ("Tune", "Predict", "Evaluate"), []
    for kind, cases in kinds.items():
        for case in cases:
            basics(case)
        rows.append([kind, shapes(cases), *(cell(cases, each, "Command") for each in features)])
    print_table(["Seconds of the command", "Rows × columns", *features], rows)


def main(work, parts, sizes):
    def cases(kind):
        return [Case(work, kind, size, size == sizes[0]) for size in sizes]

    binary, *others = KINDS
    if parts - {"kinds"}:
        time_interfaces(cases(binary), parts)
    if "kinds" in parts:
        time_kinds({kind: cases(kind) for kind in others})


if __name__ == "__main__":
    everything = [*INTERFACES, "memory", "kinds"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a new folder")
    parser.add_argument("--only", nargs="+", choices=everything, default=everything)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
    given = parser.parse_args()
    main(given.work.resolve(), set(given.only), given.sizes)
