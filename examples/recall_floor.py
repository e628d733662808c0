"""Maximise precision on calcifications, with a recall of at least 70% at 90% confidence.

    python examples/recall_floor.py mammography.parquet

The data is by Woods et al. (1993), and is on OpenML as number 310. The label is the last column.
"""

import os
import sys

import pandas as pd

from mlflow_imbalance import ImbalancedSearchCV

path = sys.argv[1] if sys.argv[1:] else f"{os.environ['IMBALANCE_DATA']}/tuning/mammography.parquet"
scans = pd.read_parquet(path)

search = ImbalancedSearchCV(min_recall=0.7, confidence=0.9, trials=20)
search.fit(scans.iloc[:, :-1], scans.iloc[:, -1])
print(search.summary_)
print(search.limits_)
