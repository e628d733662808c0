"""Keeps the caller's global settings out of a study."""

from collections.abc import Iterator
from contextlib import contextmanager

from sklearn import config_context

from mlflow_imbalance.tracking.mlflow_internals import without_autologging


@contextmanager
def library_defaults() -> Iterator[None]:
    """Worker processes and a served model see these, so this process must see the same."""
    with (
        without_autologging(),
        config_context(transform_output="default", enable_metadata_routing=False),
    ):
        yield
