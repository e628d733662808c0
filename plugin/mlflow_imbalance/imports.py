"""Imports the objects that users name as `module:name`."""

from pkgutil import resolve_name
from typing import Any

from mlflow_imbalance.errors import InputError


def import_object(where: str, path: str) -> Any:
    """Returns the object at `path`. `where` names the option or entry in the error message."""
    try:
        return resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"{where} names {path!r}, which cannot be imported ({error}). Write it as "
            "module:name, and install the module or put its folder on PYTHONPATH."
        ) from error
