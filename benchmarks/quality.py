"""Test quality at equal time, against AutoGluon and FLAML, and the time that scoring takes.

usage: quality.py WORK_FOLDER [--tables check|tuning] [--only NAME...] [--systems NAME...]

Each result is kept in WORK_FOLDER, so an interrupted run resumes where it stopped.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score, confusion_matrix_at_thresholds, log_loss

from common import PRODUCT, real_tables, run_timed, write_split

HERE = Path(__file__).resolve().parent
SYSTEMS = ["autogluon-60", "flaml-60", "ours-15", "ours-60"]
FALSE_NEGATIVE_COSTS = (5, 20, 100)


def peer_python(work):
    python = work / "peers" / "bin" / "python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", work / "peers"], check=True)
        requirements = HERE / "peer-requirements.txt"
        subprocess.run([python, "-m", "pip", "install", "--quiet", "-r", requirements], check=True)
    return python


def run_peer(peer, seconds, split, folder):
    command = [peer_python(split.parent), HERE / "fit_peer.py", peer, split, seconds, folder]
    timed = run_timed(command, folder)
    fitted_at = float(np.load(folder / "scores.npz")["fitted_at"])
    return {"seconds": fitted_at - timed.started_at, "peak_megabytes": timed.peak_megabytes}


def run_ours(seconds, split, folder):
    """The test file is never shown to the study, so it holds nothing out, like the peers."""
    import mlflow

    options = ["--target", "target", "--test-size", 0, "--time-budget", seconds, "--json"]
    timed = run_timed([*PRODUCT, "tune", split / "train.parquet", *options], folder)
    study = json.loads(timed.output)
    written = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    mlflow.set_tracking_uri(f"sqlite:///{folder / 'mlflow.db'}")
    test = pd.read_parquet(split / "test.parquet").drop(columns="target")

    def probability(uri, name):
        model = mlflow.artifacts.download_artifacts(uri, dst_path=folder / name)
        return mlflow.pyfunc.load_model(model).get_raw_model().predict(test)["probability"]

    blends = mlflow.search_runs([study["experiment_id"]], "tags.imbalance.role = 'blend'")
    blend = blends["tags.imbalance.model_uri"][0] if len(blends) else study["model_uri"]
    final = probability(study["model_uri"], "model")
    np.savez(folder / "scores.npz", probability=final, blend=probability(blend, "blend"))
    return {
        "seconds": timed.seconds,
        "peak_megabytes": timed.peak_megabytes,
        "serves_blend": study["chosen"].startswith("blend"),
        "trials": sum(study["trials"].values()),
        "written_megabytes": written / 1e6,
    }


def relative_cost(y, alerts, cost_fn):
    paid = np.mean(alerts & (y == 0)) + cost_fn * np.mean(~alerts & (y == 1))
    return paid / min(np.mean(y == 0), cost_fn * np.mean(y == 1))


def cost_at(y, probability, scores, cost_fn):
    """Returns the test cost at the Bayes threshold, or a peer's validation one if cheaper."""
    thresholds = [1 / (1 + cost_fn)]
    if "validation_scores" in scores:
        validation = scores["validation_labels"], scores["validation_scores"]
        _, fp, fn, _, curve = confusion_matrix_at_thresholds(*validation)
        thresholds.append(curve[np.argmin(fp + cost_fn * fn)])
    return min(relative_cost(y, probability >= threshold, cost_fn) for threshold in thresholds)


def quality(y, probability, scores):
    costs = {
        f"cost_1_{cost_fn}": cost_at(y, probability, scores, cost_fn)
        for cost_fn in FALSE_NEGATIVE_COSTS
    }
    return {
        "ap": average_precision_score(y, probability),
        "cost": np.mean(list(costs.values())),
        "log_loss": log_loss(y, probability) / log_loss(y, np.full(len(y), y.mean())),
        **costs,
    }


def measure(system, split):
    """A study also gives a row for its logged blend, whether or not that is the final model."""
    name, seconds = system.split("-")
    folder = split / system
    record = folder / "timing.json"
    if not record.exists():
        timing = (
            run_ours(seconds, split, folder)
            if name == "ours"
            else run_peer(name, seconds, split, folder)
        )
        record.write_text(json.dumps(timing))
    y = pd.read_parquet(split / "test.parquet")["target"].to_numpy()
    scores = np.load(folder / "scores.npz")
    final = quality(y, scores["probability"].astype(float), scores)
    yield {"table": split.name, "system": system, **final, **json.loads(record.read_text())}
    if "blend" in scores:
        blend = quality(y, scores["blend"], scores)
        yield {"table": split.name, "system": f"{system} blend", **blend}


def scoring_times(split):
    models = {
        "autogluon": (peer_python(split.parent), split / "autogluon-60" / "model"),
        "pyfunc": (sys.executable, split / "ours-60" / "model"),
    }
    for kind, (python, model) in models.items():
        command = [python, HERE / "time_scoring.py", kind, model, split / "test.parquet"]
        timed = run_timed(command, split / "scoring")
        yield {"table": split.name, "model": kind, **json.loads(timed.output)}


def show(results, by, measures):
    for name in measures:
        table = results.pivot(index="table", columns=by, values=name).dropna(axis=1, how="all")
        table = table.astype(float)
        table.loc["mean"] = table.mean()
        print(f"\n{name}\n{table.round(3).to_string()}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=lambda text: Path(text).resolve())
    parser.add_argument("--tables", choices=["check", "tuning"], default="check")
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--systems", nargs="+", default=SYSTEMS)
    parser.add_argument("--no-scoring", action="store_true")
    args = parser.parse_args()
    splits = [
        write_split(table, args.work / name)
        for name, table in real_tables(args.tables, args.work)
        if not args.only or name in args.only
    ]
    results = pd.DataFrame(
        row for split in splits for system in args.systems for row in measure(system, split)
    )
    show(results, "system", results.columns[2:])
    if not args.no_scoring:
        times = pd.DataFrame(row for split in splits for row in scoring_times(split))
        show(times, "model", ["one_row", "many_rows"])


if __name__ == "__main__":
    main()
