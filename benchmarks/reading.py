"""Reading and typing the card-fraud CSV, against a plain `pandas.read_csv`.

Usage: python benchmarks/reading.py WORK_FOLDER
"""

import statistics
import sys
import time
from pathlib import Path

import pandas as pd

from common import card_fraud_file
from mlflow_imbalance.data.target import read_target
from mlflow_imbalance.data.type_inference import infer_features
from mlflow_imbalance.io.files import read_table
from mlflow_imbalance.settings import ReadOptions

REPEATS = 7
TARGET_RATIO = 2.0


def read_and_type(path):
    """Everything between the file and the arrays that a study starts from."""
    options = ReadOptions()
    table = read_table(path, options, as_text=["Class"])
    target = read_target("Class", table.pop("Class"), None)
    features, _ = infer_features(table, options, {})
    return [column.read(table[column.name]) for column in features], target


def timed(read, path):
    wall, cpu = time.perf_counter(), time.process_time()
    read(path)
    return time.perf_counter() - wall, time.process_time() - cpu


def main(work):
    path = card_fraud_file(work)
    readers = {"pandas.read_csv": pd.read_csv, "mlflow-imbalance": read_and_type}
    # Taking turns spreads any other load on the machine over both.
    rounds = [[timed(read, path) for read in readers.values()] for _ in range(REPEATS)]
    medians = []
    for name, runs in zip(readers, zip(*rounds, strict=True), strict=True):
        wall, cpu = map(statistics.median, zip(*runs, strict=True))
        medians.append(wall)
        print(f"{name:18} {wall:.2f} s wall, {cpu:.2f} s CPU (median of {REPEATS})")
    ratio = medians[1] / medians[0]
    print(f"ratio {ratio:.2f}, target at most {TARGET_RATIO}")
    return int(ratio > TARGET_RATIO)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    sys.exit(main(Path(sys.argv[1])))
