"""Makes and restores the fixtures of a stored format: tiny studies of simulated tables.

    python tests/lifecycle/stored_format.py

It makes the fixtures that the installed release's format lacks. A released format's fixtures must
never change. Runs are kept as JSON, not as a database, so that they outlive MLflow's own schema.
"""

import contextlib
import io
import json
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
from mlflow.entities import LoggedModelOutput, Metric, Param

FIXTURES = Path(__file__).with_name("formats")
FOLDER = "<folder>"
# Who made it and where, and what only people look at.
LEFT_OUT_TAGS = ("mlflow.user", "mlflow.source", "mlflow.note", "imbalance.coordinator")
LEFT_OUT_FILES = (".png", ".webp", ".svg", ".html", ".txt", ".pyc")
TEXT_FILES = (".json", "MLmodel")


def files_at(uri, prefix):
    folder = Path(mlflow.artifacts.download_artifacts(uri))
    return {
        f"{prefix}/{path.relative_to(folder).as_posix()}": path.read_bytes()
        for path in sorted(folder.rglob("*"))
        if path.is_file() and (path.name == "requirements.txt" or path.suffix not in LEFT_OUT_FILES)
    }


def replaced(name, content, changes):
    for old, new in changes.items() if name.endswith(TEXT_FILES) else ():
        content = content.replace(old.encode(), new.encode())
    return content


def event_table(rows=500):
    from lifecycle.tables import mixed_table

    random, table = np.random.default_rng(1), mixed_table(rows, seed=1)
    return table.assign(
        size=table["size"].mask(random.random(rows) < 0.05),
        at=pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(rows) * 5, unit="h"),
        amount=random.lognormal(3, 1, rows).round(2),
        shop=[f"shop {n}" for n in random.integers(60, size=rows)],
        customer=random.integers(1000, 1200, rows),
        importance=random.integers(1, 4, rows),
    )


def message_table(rows=300):
    random = np.random.default_rng(2)
    topic = random.choice(["order", "refund", "theft"], rows, p=[0.6, 0.25, 0.15])
    words = np.array(["please", "today", "parcel", "late", "card", "thanks", "my", "the"])
    hints = np.where(random.random(rows) < 0.8, topic, "question")
    messages = [" ".join([hint, *random.choice(words, 6)]) for hint in hints]
    return pd.DataFrame({"message": messages, "age": random.integers(18, 80, rows)}).assign(
        target=topic
    )


def tune_by_command(folder, table, options, files=None):
    table.to_csv(folder / "table.csv", index=False)
    for name, text in (files or {}).items():
        (folder / name).write_text(text)
    command = [sys.executable, "-m", "mlflow_imbalance", "tune", "table.csv", "--target", "target"]
    command += ["--folds", "2", "--jobs", "1", "--no-prune", "--json", *options.split()]
    done = subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE)
    return json.loads(done.stdout)["experiment_id"]


def recall_floor(folder):
    from lifecycle.tables import mixed_table

    space = """\
learners: {logistic: {}, lightgbm: {num_leaves: 4, learning_rate: 0.3, max_rounds: 12}}
calibrations: [sigmoid, beta]
"""
    options = "--search-space space.yaml --trials 3 --min-recall 0.5"
    return tune_by_command(folder, mixed_table(), options, {"space.yaml": space})


def default_preset(folder):
    table = event_table(180).drop(columns=["at", "importance"])
    return tune_by_command(folder, table, "--trials 4 --group customer")


def fast_preset(folder):
    table = event_table().drop(columns="customer")
    options = "--search-space fast --trials 3 --time at --gap 1D --weight importance"
    return tune_by_command(folder, table, f"{options} --cost-fp 5 --cost-fn amount")


def every_learner(folder):
    from lifecycle.tables import mixed_table

    forest = "{n_estimators: 3, max_features: 0.5, min_samples_leaf: 10, criterion: gini}"
    space = f"""\
learners:
  random_forest: {forest}
  balanced_random_forest: {forest}
  balanced_bagging: {forest}
  easy_ensemble: {{n_estimators: 2, rounds: 3}}
  isolation_forest: {{n_estimators: 3, max_samples: 16}}
  mlp: {{units: 8, layers: 2, alpha: 0.1, learning_rate: 0.01, scaling: squashed}}
  ridge: {{use: "sklearn.linear_model:RidgeClassifier"}}
calibrations: [isotonic]
"""
    options = "--search-space space.yaml --sampler grid --trials 7 --cost-fp 1 --cost-fn 5"
    return tune_by_command(folder, mixed_table(), options, {"space.yaml": space})


def text_and_classes(folder):
    space = """\
learners:
  logistic: {C: 10, scaling: standard}
  svc: {C: 5, gamma: 0.5, scaling: standard}
calibrations: [temperature, sigmoid, none]
"""
    costs = "true,order,refund,theft\norder,0,1,1\nrefund,3,0,1\ntheft,9,5,0\n"
    options = "--search-space space.yaml --sampler grid --trials 5 --cost-matrix costs.csv"
    files = {"space.yaml": space, "costs.csv": costs}
    return tune_by_command(folder, message_table(), options, files)


def fit_own_estimator(table, **options):
    """The estimator gives labels alone, and the rest of the search space is a preset's."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.multiclass import OutputCodeClassifier

    from mlflow_imbalance import ImbalancedSearchCV

    return ImbalancedSearchCV(
        OutputCodeClassifier(LogisticRegression(), code_size=5),
        param_distributions={"estimator__C": [0.5, 2.0]},
        **{"search_space": "fast", "trials": 2, "cv": 2, "n_jobs": 1, **options},
    ).fit(table.drop(columns="target"), table["target"])


def own_estimator(folder):
    from lifecycle.tables import mixed_table

    mixed_table().to_csv(folder / "table.csv", index=False)
    run_id = fit_own_estimator(pd.read_csv(folder / "table.csv")).run_id_
    return mlflow.get_run(run_id).info.experiment_id


STUDIES = (
    recall_floor,
    default_preset,
    fast_preset,
    every_learner,
    text_and_classes,
    own_estimator,
)


def table_in(folder):
    return pd.read_csv(folder / "table.csv", dtype={"zip": str})


def exported(folder, experiment_id):
    """The study's files and runs, and what each of its models answers to the table."""
    files = {p.name: p.read_bytes() for p in folder.iterdir() if p.suffix in (".csv", ".yaml")}
    client, runs = mlflow.MlflowClient(), []
    for found in client.search_runs([experiment_id]):
        run = client.get_run(found.info.run_id)
        models = [each.model_id for each in run.outputs.model_outputs]
        if client.list_artifacts(run.info.run_id):
            files |= files_at(run.info.artifact_uri, run.info.run_id)
        for model_id in models:
            files |= files_at(f"models:/{model_id}", model_id)
            answers = mlflow.pyfunc.load_model(f"models:/{model_id}").predict(table_in(folder))
            files[f"answers/{model_id}.csv"] = answers.to_csv(index=False).encode()
        tags = {k: v for k, v in run.data.tags.items() if not k.startswith(LEFT_OUT_TAGS)}
        data = {"tags": tags, "params": run.data.params, "metrics": run.data.metrics}
        runs.append({"id": run.info.run_id, "models": models, **data})
    files["runs.json"] = json.dumps(runs, indent=1).encode()
    return {name: replaced(name, content, {str(folder): FOLDER}) for name, content in files.items()}


def make(study, fixture):
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        folder = Path(scratch).resolve()
        mlflow.set_tracking_uri(f"sqlite:///{folder / 'mlflow.db'}")
        files = exported(folder, study(folder))
    fixture.parent.mkdir(exist_ok=True)
    with tarfile.open(fixture, "x:xz") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))


def contents(fixture):
    with tarfile.open(fixture) as archive:
        return {entry.name: archive.extractfile(entry).read() for entry in archive}


def restore(fixture, client, experiment_id, folder):
    """Writes the study into a store under new ids, and its table into `folder`. Returns its id."""
    files, new = contents(fixture), {FOLDER: str(folder)}
    for run in json.loads(files["runs.json"]):
        run_id = new[run["id"]] = client.create_run(experiment_id).info.run_id
        for model in run["models"]:
            new[model] = client.create_logged_model(experiment_id, "model", run_id).model_id
    for name, content in files.items():
        owner, _, rest = name.partition("/")
        if owner == "answers":
            rest = f"{new[rest.removesuffix('.csv')]}.csv"
        path = folder / new.get(owner, owner) / rest
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(replaced(name, content, new))
    runs = json.loads((folder / "runs.json").read_text())
    for run in runs:
        metrics = [Metric(key, value, 0, 0) for key, value in run["metrics"].items()]
        client.log_batch(run["id"], metrics, [Param(*pair) for pair in run["params"].items()])
        for key, value in run["tags"].items():
            client.set_tag(run["id"], key, value)
        if (folder / run["id"]).is_dir():
            client.log_artifacts(run["id"], folder / run["id"])
        for model in run["models"]:
            client.log_model_artifacts(model, str(folder / model))
            client.finalize_logged_model(model, "READY")
            client.log_outputs(run["id"], [LoggedModelOutput(model, 0)])
        client.set_terminated(run["id"])
    return next(run["id"] for run in runs if run["tags"]["imbalance.role"] == "study")


if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[1])
    from mlflow_imbalance.model.storage import FORMAT_VERSION

    for each in STUDIES:
        path = FIXTURES.resolve() / str(FORMAT_VERSION) / f"{each.__name__}.tar.xz"
        if not path.exists():
            make(each, path)
