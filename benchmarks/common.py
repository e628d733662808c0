"""What the benchmarks share: real tables, their splits, and timed processes."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from sklearn.model_selection import train_test_split

OFFLINE = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
}
os.environ.update(OFFLINE)
TEST_SHARE = 0.4
PRODUCT = [sys.executable, "-m", "mlflow_imbalance"]


def data_folder():
    if "IMBALANCE_DATA" not in os.environ:
        sys.exit("Set IMBALANCE_DATA to the folder of real tables; see docs/performance.md.")
    return Path(os.environ["IMBALANCE_DATA"]).resolve()


def card_fraud_file(work):
    subprocess.run(
        [sys.executable, data_folder() / "get_creditcard.py", work],
        check=True,
        stdout=subprocess.DEVNULL,
    )
    return work / "creditcard.csv"


def write_split(table, folder, seed=0):
    """Writes the stratified 60/40 split that every system gets."""
    folder.mkdir(parents=True, exist_ok=True)
    table = table.reset_index(drop=True)
    parts = train_test_split(
        table, test_size=TEST_SHARE, stratify=table["target"], random_state=seed
    )
    np.save(folder / "test_rows.npy", parts[1].index)
    for name, part in zip(("train", "test"), parts, strict=True):
        part.reset_index(drop=True).to_parquet(folder / f"{name}.parquet")
    return folder


def table_names(collection):
    names = sorted(path.stem for path in (data_folder() / collection).glob("*.parquet"))
    return [*names, "card_fraud"] if collection == "check" else names


def real_table(name, work):
    if name == "card_fraud":
        return pd.read_csv(card_fraud_file(work)).rename(columns={"Class": "target"})
    return pd.read_parquet(next(data_folder().glob(f"*/{name}.parquet")))


@dataclass
class Timed:
    started_at: float
    seconds: float
    peak_megabytes: float
    output: str


def resident_megabytes(process):
    """Summed over the process tree, so shared libraries count once for each process."""
    try:
        return sum(p.memory_info().rss for p in [process, *process.children(recursive=True)]) / 1e6
    except psutil.NoSuchProcess:
        return 0.0


def run_timed(command, folder, **variables):
    """Runs a whole process in `folder`, which also holds its MLflow store."""
    folder.mkdir(parents=True, exist_ok=True)
    environment = {
        **os.environ,
        **variables,
        "MLFLOW_TRACKING_URI": f"sqlite:///{folder / 'mlflow.db'}",
    }
    with open(folder / "stdout", "w") as out, open(folder / "stderr", "w") as err:
        started_at, peak = time.time(), 0.0
        process = psutil.Popen(
            [str(part) for part in command], cwd=folder, env=environment, stdout=out, stderr=err
        )
        while process.poll() is None:
            peak = max(peak, resident_megabytes(process))
            time.sleep(0.1)
        seconds = time.time() - started_at
    if process.returncode:
        raise RuntimeError(f"{command} failed:\n{(folder / 'stderr').read_text()[-3000:]}")
    return Timed(started_at, seconds, peak, (folder / "stdout").read_text())
