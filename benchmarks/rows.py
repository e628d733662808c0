"""Time and memory of the same trials on 100,000 rows and on a million.

usage: rows.py WORK_FOLDER
"""

import sys
from pathlib import Path

import pandas as pd
from sklearn.datasets import make_classification

from common import PRODUCT, run_timed

TRIALS = 6
# Settings are fixed, since the default portfolio gives a larger table shorter first trials.
SPACE = """
learners:
  logistic: {C: 1, scaling: standard}
  lightgbm: {max_rounds: 100, learning_rate: 0.15, num_leaves: 16, min_child_samples: 10,
             reg_lambda: 5, colsample_bytree: 0.5, subsample: 0.8, extra_trees: [false, true],
             categories: one_hot}
class_weights: [none, balanced]
max_negatives: 20000
"""


def study(rows, work):
    X, y = make_classification(rows, 20, n_informative=8, weights=[0.99], flip_y=0, random_state=0)
    folder = work / f"rows-{rows}"
    folder.mkdir(parents=True)
    pd.DataFrame(X).add_prefix("x").assign(target=y).to_parquet(folder / "table.parquet")
    (folder / "space.yaml").write_text(SPACE)
    options = (
        f"--target target --search-space space.yaml --sampler grid --no-prune --trials {TRIALS}"
    )
    timed = run_timed([*PRODUCT, "tune", "table.parquet", *options.split()], folder)
    print(f"{rows:>9,} rows: {timed.seconds:6.1f} s, {timed.peak_megabytes:,.0f} MB")
    return timed


if __name__ == "__main__":
    small, large = (study(rows, Path(sys.argv[1]).resolve()) for rows in (100_000, 1_000_000))
    print(f"time ×{large.seconds / small.seconds:.1f}")
    print(f"memory ×{large.peak_megabytes / small.peak_megabytes:.1f}")
