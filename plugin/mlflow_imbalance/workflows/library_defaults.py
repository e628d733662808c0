"""Keeps the caller's global settings out of fitting and scoring."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from mlflow_imbalance.tracking.mlflow_internals import without_autologging


@contextmanager
def library_defaults() -> Iterator[None]:
    """Gives this process the settings that worker processes and a served model have."""
    # scikit-learn is slow to import, and has its defaults if nobody has imported it.
    sklearn = sys.modules.get("sklearn")
    defaults = {"transform_output": "default", "enable_metadata_routing": False}
    with without_autologging(), sklearn.config_context(**defaults) if sklearn else nullcontext():
        yield
