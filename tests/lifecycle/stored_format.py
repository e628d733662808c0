"""Makes and restores the fixture of a stored format: a tiny study, with its models and table.

    python tests/lifecycle/stored_format.py

Run it once for each new format version; a released version's fixture must never change. Runs
are kept as JSON, not as a database, so that the fixture outlives MLflow's own schema.
"""

import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import mlflow
from mlflow.entities import LoggedModelOutput, Metric, Param

FIXTURES = Path(__file__).with_name("formats")
FOLDER = "<folder>"
SPACE = """\
learners: {logistic: {}, lightgbm: {num_leaves: 4, learning_rate: 0.3, max_rounds: 12}}
calibrations: [sigmoid, beta]
"""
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


def run_study(folder):
    from lifecycle.tables import mixed_table

    mixed_table().to_csv(folder / "table.csv", index=False)
    (folder / "space.yaml").write_text(SPACE)
    command = [sys.executable, "-m", "mlflow_imbalance", "tune", "table.csv", "--target", "target"]
    command += ["--search-space", "space.yaml", "--trials", "3", "--folds", "2", "--jobs", "1"]
    command += ["--min-recall", "0.5", "--no-prune", "--json"]
    study = json.loads(
        subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE).stdout
    )
    answers = mlflow.pyfunc.load_model(study["model_uri"]).predict(mixed_table())
    answers.to_csv(folder / "answers.csv", index=False)
    return study


def exported(folder, experiment_id):
    files = {
        name: (folder / name).read_bytes() for name in ("table.csv", "space.yaml", "answers.csv")
    }
    client, runs = mlflow.MlflowClient(), []
    for found in client.search_runs([experiment_id]):
        run = client.get_run(found.info.run_id)
        models = [each.model_id for each in run.outputs.model_outputs]
        if client.list_artifacts(run.info.run_id):
            files |= files_at(run.info.artifact_uri, run.info.run_id)
        for model_id in models:
            files |= files_at(f"models:/{model_id}", model_id)
        tags = {k: v for k, v in run.data.tags.items() if not k.startswith(LEFT_OUT_TAGS)}
        data = {"tags": tags, "params": run.data.params, "metrics": run.data.metrics}
        runs.append({"id": run.info.run_id, "models": models, **data})
    files["runs.json"] = json.dumps(runs, indent=1).encode()
    return {name: replaced(name, content, {str(folder): FOLDER}) for name, content in files.items()}


def make():
    from mlflow_imbalance.model.loader import FORMAT_VERSION

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve()
        os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{folder / 'mlflow.db'}"
        files = exported(folder, run_study(folder)["experiment_id"])
    FIXTURES.mkdir(exist_ok=True)
    with tarfile.open(FIXTURES / f"version_{FORMAT_VERSION}.tar.xz", "x:xz") as archive:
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
    sys.path[0] = str(Path(__file__).parents[1])
    make()
