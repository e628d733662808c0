"""What `mlflow run` starts: this checkout's code, in the folder of whoever called it.

MLflow caches environments by their requirements, so an installed copy would go stale.
Python puts this file's folder first on the path, ahead of any such copy.
"""

import os
import sys
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

import psutil

CHECKOUT = Path(__file__).resolve().parent.parent
SHELLS = ("bash", "sh", "cmd.exe")


def use_checkout_presets() -> None:
    name = "mlflow_imbalance.search_spaces"
    spec = spec_from_file_location(name, CHECKOUT / "search_spaces" / "__init__.py")
    assert spec is not None
    sys.modules[name] = module_from_spec(spec)


def return_to_callers_folder() -> None:
    """MLflow moves into the project, where relative paths and sqlite:///mlflow.db mean others."""
    caller = next(process for process in psutil.Process().parents() if process.name() not in SHELLS)
    os.chdir(caller.cwd())


if __name__ == "__main__":
    use_checkout_presets()
    return_to_callers_folder()

    from mlflow_imbalance.cli.main import main
    from mlflow_imbalance.cli.project import command_line

    main(command_line(sys.argv[1], sys.argv[2:]))
