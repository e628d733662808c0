"""Failures that reach the user as one message, without a traceback."""

from mlflow_imbalance.model.errors import InputError

__all__ = ["InputError", "StoreError", "StudyError"]


class StudyError(RuntimeError):
    """The input was fine, but the work could not be finished."""


class StoreError(StudyError):
    """The tracking store stayed away, is full, or refused a request."""
