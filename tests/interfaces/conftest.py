import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import gaussian_table

CHECKOUT = Path(__file__).resolve().parents[2]
PROJECT_FILES = ("plugin", "search_spaces", "MLproject", "setup.cfg", "pyproject.toml", "README.md")


@pytest.fixture(scope="session")
def repository(tmp_path_factory):
    """A git repository of this checkout's files, with a preset and a learner of its own."""
    copy = tmp_path_factory.mktemp("a repository") / "project.git"
    copy.mkdir()
    for name in PROJECT_FILES:
        if (CHECKOUT / name).is_dir():
            junk = shutil.ignore_patterns("__pycache__", "*.egg-info")
            shutil.copytree(CHECKOUT / name, copy / name, ignore=junk)
        else:
            shutil.copy(CHECKOUT / name, copy)
    shutil.copy(Path(__file__).with_name("tracing.py"), copy / "plugin" / "mlflow_imbalance")
    (copy / "search_spaces" / "traced.yaml").write_text(
        "learners: {traced: {use: 'mlflow_imbalance.tracing:Tracing'}}\n"
    )
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for step in (["init", "-b", "main"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Copy"]):
        subprocess.run([*git, *step], cwd=copy, check=True, capture_output=True)
    return copy


@pytest.fixture
def shell(tmp_path):
    """Runs a command as a user would: in a folder of their own that holds claims.csv."""
    gaussian_table(400, 0.1).to_csv(tmp_path / "claims.csv", index=False)
    kept = ("MLFLOW_DISABLE_TELEMETRY", "MLFLOW_MODEL_CATALOG_URI")
    inherited = {k: v for k, v in os.environ.items() if k in kept or not k.startswith("MLFLOW_")}
    inherited.pop("PYTHONPATH", None)
    inherited["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    inherited["FIT_TRACE"] = str(tmp_path / "fits.txt")

    def run(*command, status=0, **variables):
        done = subprocess.run(
            [str(part) for part in command],
            cwd=tmp_path,
            env=inherited | {name: str(value) for name, value in variables.items()},
            capture_output=True,
            text=True,
            timeout=1500,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return run
