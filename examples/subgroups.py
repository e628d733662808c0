"""Does one threshold serve women and men alike? The study's report has the intervals.

    python examples/subgroups.py adult.csv

The data is Kohavi and Becker's Adult, from the UCI repository, in the format of Kaggle's
uciml/adult-census-income.
"""

import os
import sys

import pandas as pd

from mlflow_imbalance import ImbalancedSearchCV

path = sys.argv[1] if sys.argv[1:] else f"{os.environ['IMBALANCE_DATA']}/raw/adult.csv"
people = pd.read_csv(path)

search = ImbalancedSearchCV(subgroups=["sex", "race"], drop=["fnlwgt"], trials=10)
search.fit(people.drop(columns="income"), people["income"])

print(search.summary_)
print(pd.Series(search.metrics_).filter(like="sex").round(3).to_string())
