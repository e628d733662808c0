"""Detect card fraud, where a false negative costs its amount and 10 alerts an hour are reviewed.

    python examples/card_fraud.py creditcard.csv

The data is by Worldline and the ULB Machine Learning Group (Dal Pozzolo et al.), and is on
Kaggle as mlg-ulb/creditcardfraud.
"""

import os
import sys

import pandas as pd

from mlflow_imbalance import ImbalancedSearchCV

path = sys.argv[1] if sys.argv[1:] else f"{os.environ['IMBALANCE_DATA']}/creditcard.csv"
payments = pd.read_csv(path)

search = ImbalancedSearchCV(
    # Every alert costs a review, right or wrong.
    cost_fp=5,
    cost_tp=5,
    cost_fn="Amount",
    # Time counts seconds, and so does `per`.
    time="Time",
    max_alerts=10,
    per=3600,
    search_space="fast",
    trials=10,
).fit(payments.drop(columns="Class"), payments["Class"])
print(search.summary_)
