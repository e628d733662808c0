"""Keeps a user's autologging from recording the fits inside a study as runs of their own."""

from contextlib import AbstractContextManager

from mlflow.utils.autologging_utils import disable_autologging


def without_autologging() -> AbstractContextManager[None]:
    return disable_autologging()
