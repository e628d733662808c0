"""Sort short texts into 15 topics, some of them rare, so that each topic counts alike.

    python examples/multiclass_text.py moments.parquet

The table has a column of text and the column `target`. The public one is HappyDB (Asai et al.,
2018) with the concept labels of the CL-Aff shared task (Jaidka et al., 2019), on GitHub as
kj2013/claff-happydb; these are its rows with a single concept.
"""

import os
import sys

import pandas as pd

from mlflow_imbalance import ImbalancedSearchCV

NAME = "features/mc_happydb_concepts.parquet"
moments = pd.read_parquet(sys.argv[1] if sys.argv[1:] else f"{os.environ['IMBALANCE_DATA']}/{NAME}")
texts = moments.drop(columns="target").iloc[:, 0]

search = ImbalancedSearchCV(objective="balanced_accuracy", search_space="linear", trials=6, cv=3)
search.fit(texts, moments["target"])

print(search.summary_)
print(search.predict(["I passed my last exam today.", "We had pizza for dinner."]))
