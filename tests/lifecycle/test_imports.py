import subprocess
import sys

import pytest

SLOW_AND_UNUSED = ("mlflow_imbalance.search", "matplotlib", "optuna", "scipy.stats", "sklearn")


@pytest.mark.slow
def test_commands_that_draw_nothing_import_neither_figures_nor_the_search():
    workflows = "aliases, compare, predict, promote, retune"
    program = f"import sys; from mlflow_imbalance.workflows import {workflows}; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", program], text=True).split()

    assert "mlflow" in imported
    assert not set(SLOW_AND_UNUSED) & set(imported)
