"""Objects that the user names by import path."""

from pkgutil import resolve_name
from typing import Any

from mlflow_imbalance.errors import InputError


def import_object(where: str, path: str) -> Any:
    try:
        return resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"{where} names {path!r}, which cannot be imported ({error}). Write it as "
            "module:name, and install the module or put its folder on PYTHONPATH."
        ) from error
