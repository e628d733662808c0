"""A wheel and a git install, each run outside the checkout on this environment's libraries."""

import json
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


@pytest.fixture
def install(shell, tmp_path):
    def into_new_environment(requirement):
        folder = tmp_path / "environment"
        shell(sys.executable, "-m", "venv", "--without-pip", folder)
        shell("uv", "pip", "install", "--no-deps", "--python", folder, requirement)
        # A path in a .pth file lends its libraries, but not its editable install of this package.
        (packages,) = folder.glob("lib/*/site-packages")
        (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
        return folder

    return into_new_environment


def assert_runs_a_study(shell, environment):
    command = [environment / "bin" / "mlflow-imbalance", "tune", "claims.csv", "--target", "target"]
    done = shell(*command, "--search-space", "traced", "--trials", 1, "--jobs", 1, "--json")
    assert json.loads(done.stdout)["trials"]["complete"] == 1
    (fitted_by,) = set((environment.parent / "fits.txt").read_text().splitlines())
    assert Path(fitted_by).is_relative_to(environment)


def test_a_wheel_holds_every_file_and_runs_a_study(shell, repository, install, tmp_path):
    shell("git", "clone", repository, "source")
    shell("uv", "build", "source", "--out-dir", "dist")
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    tracked = shell("git", "-C", "source", "ls-files", "plugin/mlflow_imbalance", "search_spaces")
    assert packed == {
        name.removeprefix("plugin/") if name.startswith("plugin/") else f"mlflow_imbalance/{name}"
        for name in tracked.stdout.splitlines()
    }
    assert_runs_a_study(shell, install(wheel))


def test_a_git_install_runs_a_study(shell, repository, install):
    assert_runs_a_study(shell, install(f"git+{repository.as_uri()}"))
