"""Reads the YAML files that users write: search spaces and configurations."""

import re
from typing import Any

import yaml

from mlflow_imbalance.errors import InputError


class NumberLoader(yaml.SafeLoader):
    """Reads 1e-3 as the number that people mean; YAML 1.1 would need 1.0e-3."""


NumberLoader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?[\d.]+[eE][-+]?\d+$"), list("-+0123456789.")
)


def read_yaml(path: Any) -> Any:
    """Returns the contents of a YAML file, or raises `InputError` if it cannot be read."""
    try:
        return yaml.load(path.read_bytes(), NumberLoader)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
