"""Test quality at equal time against AutoML peers, and the time that scoring takes.

usage: quality.py WORK_FOLDER [--tables NAME...] [--systems NAME...] [--no-scoring]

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

from common import PRODUCT, TEST_SHARE, real_table, run_timed, table_names, write_split

HERE = Path(__file__).resolve().parent
PEER, SYSTEMS = "autogluon-60", ["autogluon-60", "ours-15", "ours-60"]
# The feature steps were designed on these, so they stay out of the means.
DESIGNED_ON = ["amazon_access", "polish_bankruptcy"]
RELEASE = "53c3d6c"
FALSE_NEGATIVE_COSTS = (5, 20, 100)
FEW_POSITIVES, SPLITS_IF_FEW = 100, 5
RESAMPLES = 200


def peer_python(work):
    python = work / "peers" / "bin" / "python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", work / "peers"], check=True)
        requirements = HERE / "peer-requirements.txt"
        subprocess.run([python, "-m", "pip", "install", "--quiet", "-r", requirements], check=True)
    return python


def release_packages(work):
    """Returns a folder in which the last release is installed, to compare scoring times with."""
    source, packages = work / "release_source", work / "release"
    if not packages.exists():
        subprocess.run(["git", "clone", "--quiet", HERE.parent, source], check=True)
        subprocess.run(["git", "-C", source, "checkout", "--quiet", RELEASE], check=True)
        install = ["pip", "install", "--quiet", "--no-deps", "--target", packages, source]
        subprocess.run([sys.executable, "-m", *install], check=True)
    return packages


def run_peer(peer, seconds, split, folder):
    command = [peer_python(split.parents[1]), HERE / "fit_peer.py", peer, split, seconds, folder]
    timed = run_timed(command, folder)
    fitted_at = float(np.load(folder / "scores.npz")["fitted_at"])
    return {"seconds": fitted_at - timed.started_at, "peak_megabytes": timed.peak_megabytes}


def run_study(seconds, split, folder, **variables):
    """Runs a study with default settings. It is never shown the split's test file."""
    import mlflow

    options = ["--target", "target", "--time-budget", seconds, "--json"]
    timed = run_timed([*PRODUCT, "tune", split / "train.parquet", *options], folder, **variables)
    study = json.loads(timed.output)
    written = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    mlflow.set_tracking_uri(f"sqlite:///{folder / 'mlflow.db'}")
    model = mlflow.artifacts.download_artifacts(study["model_uri"], dst_path=folder / "model")
    test = pd.read_parquet(split / "test.parquet").drop(columns="target")
    output = mlflow.pyfunc.load_model(model).get_raw_model().predict(test)
    np.savez(folder / "scores.npz", probability=output["probability"])
    return {
        "seconds": timed.seconds,
        "peak_megabytes": timed.peak_megabytes,
        "trials": sum(study["trials"].values()),
        "written_megabytes": written / 1e6,
    }


def fit(system, split):
    """Fits a system on a split unless that is done, and returns its timings."""
    (name, seconds), folder = system.split("-"), split / system
    if not (record := folder / "timing.json").exists():
        if name == "ours":
            timing = run_study(seconds, split, folder)
        elif name == "release":
            packages = str(release_packages(split.parents[1]))
            timing = run_study(seconds, split, folder, PYTHONPATH=packages)
        else:
            timing = run_peer(name, seconds, split, folder)
        record.write_text(json.dumps(timing))
    return json.loads(record.read_text())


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


def labels(split):
    return pd.read_parquet(split / "test.parquet", columns=["target"])["target"].to_numpy()


def quality(system, split):
    y, scores = labels(split), np.load(split / system / "scores.npz")
    probability = scores["probability"].astype(float)
    return {
        "ap": average_precision_score(y, probability),
        "cost": np.mean([cost_at(y, probability, scores, each) for each in FALSE_NEGATIVE_COSTS]),
        "log_loss": log_loss(y, probability) / log_loss(y, np.full(len(y), y.mean())),
    }


def resampled_ap(system, splits):
    """Returns the mean AP over the splits, on each bootstrap resample of the table's rows.

    A row has one weight in all splits and for all systems, so differences are paired, and
    overlapping test sets do not pass for independent ones.
    """
    by_split = []
    for split in splits:
        y, rows = labels(split), np.load(split / "test_rows.npy")
        probability = np.load(split / system / "scores.npz")["probability"]
        draws = (np.random.default_rng(k).poisson(size=rows.max() + 1) for k in range(RESAMPLES))
        by_split.append(
            [average_precision_score(y, probability, sample_weight=w[rows]) for w in draws]
        )
    return np.mean(by_split, axis=0)


def measure(name, systems, work):
    """Yields a row of results for each system. The systems take turns on each split."""
    table = real_table(name, work)
    positives = round(TEST_SHARE * table["target"].sum())
    seeds = range(SPLITS_IF_FEW if positives < FEW_POSITIVES else 1)
    splits = [write_split(table, work / name / f"split_{seed}", seed) for seed in seeds]
    rows = [{"system": s, **fit(s, each), **quality(s, each)} for each in splits for s in systems]
    by_system = pd.DataFrame(rows).groupby("system")
    means, peer = by_system.mean(), resampled_ap(PEER, splits) if PEER in systems else None
    for system, values in means.iterrows():
        row = {"table": name, "system": system, **values}
        row["longest_seconds"] = by_system["seconds"].max()[system]
        if peer is not None and system != PEER:
            row["ap_minus_peer"] = values["ap"] - means["ap"][PEER]
            row["standard_error"] = np.std(resampled_ap(system, splits) - peer)
        yield row


def scoring_times(name, work):
    """Times each model. "predictor" is ours without MLflow's check of every cell."""
    split = work / name / "split_0"
    ways = [
        (PEER, "autogluon"),
        ("release-60", "pyfunc"),
        ("ours-60", "pyfunc"),
        ("ours-60", "predictor"),
    ]
    for system, kind in ways:
        fit(system, split)
        python = peer_python(work) if system == PEER else sys.executable
        model, test = split / system / "model", split / "test.parquet"
        timed = run_timed([python, HERE / "time_scoring.py", kind, model, test], split / "scoring")
        yield {"table": name, "system": f"{system} {kind}", **json.loads(timed.output)}


def show(results):
    for name in results.columns[2:]:
        table = results.pivot(index="table", columns="system", values=name).dropna(
            axis=1, how="all"
        )
        counted = table.drop(DESIGNED_ON, errors="ignore")
        of_mean = np.sqrt((counted**2).mean() / len(counted))
        table.loc["mean"] = of_mean if name == "standard_error" else counted.mean()
        print(f"\n{name}\n{table.round(4).to_string()}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=lambda text: Path(text).resolve())
    parser.add_argument("--tables", nargs="+", default=table_names("check") + DESIGNED_ON)
    parser.add_argument("--systems", nargs="+", default=SYSTEMS, help="flaml-60 is another")
    parser.add_argument("--no-scoring", action="store_true")
    args = parser.parse_args()
    show(
        pd.DataFrame(row for name in args.tables for row in measure(name, args.systems, args.work))
    )
    if not args.no_scoring:
        timed = [name for name in args.tables if name not in DESIGNED_ON]
        show(pd.DataFrame(row for name in timed for row in scoring_times(name, args.work)))


if __name__ == "__main__":
    main()
