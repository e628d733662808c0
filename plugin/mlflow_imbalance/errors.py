"""Defines the errors that reach the user as one message, without a traceback."""

from mlflow_imbalance.model.errors import InputError

__all__ = ["InputError", "StoreError", "StudyError"]


class StudyError(RuntimeError):
    """Reports that the input was valid, but the work could not be finished."""


class StoreError(StudyError):
    """Reports that the tracking store is unreachable or full, or refused a request."""
