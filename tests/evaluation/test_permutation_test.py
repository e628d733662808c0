"""The test against chance keeps its level, and sees real signal, in groups and over time."""

import runpy
from pathlib import Path

import pandas as pd
import pytest

from support import search

BENCHMARK = runpy.run_path(Path(__file__).parents[2] / "benchmarks" / "chance.py")
each_scenario = pytest.mark.parametrize(
    "scenario", BENCHMARK["SCENARIOS"], ids=lambda f: f.__name__
)


@each_scenario
def test_scores_without_skill_seldom_pass(scenario):
    assert BENCHMARK["share_passed"](scenario, 0, repeats=150) <= 0.08


@pytest.mark.parametrize(
    "scenario",
    [each for each in BENCHMARK["SCENARIOS"] if "tied" not in each.__name__],
    ids=lambda f: f.__name__,
)
def test_scores_with_a_little_skill_mostly_pass(scenario):
    least = 0.5 if "bursts" in scenario.__name__ else 0.75
    assert BENCHMARK["share_passed"](scenario, BENCHMARK["SKILL"], repeats=40) >= least


@pytest.mark.real_data
@pytest.mark.parametrize("seed", range(3))
def test_readmission_beats_chance_on_new_patients(real_data, seed):
    table = pd.read_parquet(real_data / "features" / "diabetes_readmission.parquet")
    patients = pd.Series(table["patient_nbr"].unique()).sample(7000, random_state=seed)
    table = table[table["patient_nbr"].isin(patients)]
    fitted = search(table, search_space="fast", trials=3, group="patient_nbr", min_recall=0.6)
    assert fitted.metrics_["chance_p_value"] <= 0.01
