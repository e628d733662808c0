"""Offers the study as a scikit-learn estimator."""

from mlflow_imbalance.estimator.search_cv import ImbalancedSearchCV

__all__ = ["ImbalancedSearchCV"]
