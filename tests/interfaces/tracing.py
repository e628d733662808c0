"""Copied into the test repository's package, to show which copy of the code does the fitting."""

import os

from sklearn.linear_model import LogisticRegression


class Tracing(LogisticRegression):
    def fit(self, X, y, sample_weight=None):
        from mlflow_imbalance.search import fitting

        with open(os.environ["FIT_TRACE"], "a") as trace:
            print(fitting.__file__, file=trace)
        return super().fit(X, y, sample_weight)
