"""Holds the predictor that is served.

This package is copied into every logged model under a name of its own, so it imports its siblings
relatively and nothing else from `mlflow_imbalance`.
"""
