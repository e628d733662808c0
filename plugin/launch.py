"""Runs a command for `mlflow run`, with this checkout's code and in the caller's folder.

MLflow caches environments by their requirements, so an installed copy would go stale.
Python puts this file's folder first on the path, ahead of any such copy.
"""

import os
import sys
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent
SHELLS = ("bash", "sh", "cmd.exe")


def require_libraries() -> None:
    """Exits with a hint if this Python lacks the dependencies.

    MLflow starts whichever `python` is first on PATH, not the one that it runs in itself.
    """
    missing = [name for name in ("mlflow", "imblearn", "optuna", "psutil") if not find_spec(name)]
    if missing:
        print(
            f"Error: {sys.executable} lacks {', '.join(missing)}. Activate an environment that has "
            "plugin/requirements.txt installed, or let MLflow build one with --env-manager uv.",
            file=sys.stderr,
        )
        sys.exit(2)


def use_checkout_presets() -> None:
    """Makes the checkout's search spaces importable, as an installation would."""
    name = "mlflow_imbalance.search_spaces"
    spec = spec_from_file_location(name, CHECKOUT / "search_spaces" / "__init__.py")
    assert spec is not None
    sys.modules[name] = module_from_spec(spec)


def follow_caller() -> None:
    """Changes to the folder that `mlflow run` was called from, and stops when it stops."""
    import psutil

    from mlflow_imbalance.interrupts import stop_with_launcher

    caller = next(process for process in psutil.Process().parents() if process.name() not in SHELLS)
    # MLflow moves into the project, which would redirect relative paths and sqlite:///mlflow.db.
    os.chdir(caller.cwd())
    # SIGTERM ends `mlflow run` without reaching this process.
    stop_with_launcher(lambda: caller.is_running() and caller.status() != psutil.STATUS_ZOMBIE)


if __name__ == "__main__":
    require_libraries()
    use_checkout_presets()
    follow_caller()

    from mlflow_imbalance.cli.main import main
    from mlflow_imbalance.cli.project import command_line

    main(command_line(sys.argv[1], sys.argv[2:]))
