"""Reads and writes MLflow's runs, models, saved views and registry."""
