"""Keeps a user's autologging from recording the fits inside a study as runs of their own."""

from contextlib import AbstractContextManager, nullcontext

from mlflow.utils import autologging_utils


def without_autologging() -> AbstractContextManager[None]:
    # MLflow's context switches autologging on when it ends, even if it was off before.
    if autologging_utils._AUTOLOGGING_GLOBALLY_DISABLED:
        return nullcontext()
    return autologging_utils.disable_autologging()
