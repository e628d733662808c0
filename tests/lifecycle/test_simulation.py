import runpy
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


def test_equals_are_seldom_promoted_and_a_better_model_nearly_always():
    gate = runpy.run_path(Path(__file__).parents[2] / "benchmarks" / "gate.py")
    scenarios = gate["scenarios"]()
    promoted, *_ = gate["simulate"](scenarios["equal, same columns"], 200, repeats=60)
    assert promoted <= 0.1
    promoted, *true_aps = gate["simulate"](scenarios["better, one more column"], 200, repeats=60)
    assert true_aps == pytest.approx([0.28, 0.34], abs=0.002)
    assert promoted >= 0.9
