"""Runs, models, views and the registry: the only place that talks to MLflow."""
