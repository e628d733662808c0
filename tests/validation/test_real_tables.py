"""Short default studies on real tables with groups, time, several classes and text."""

import pytest

pytestmark = pytest.mark.real_data
SHORT = ["--trials", 3, "--no-blend", "--json"]


def study(cli, path, *options, target="target"):
    answer = cli("tune", path, "--target", target, *SHORT, *options)
    assert answer.status == 0, answer.err
    facts = answer.json
    assert facts["trials"]["failed"] == 0
    return facts


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("diabetes_readmission", ["--group", "patient_nbr", "--search-space", "fast"]),
        ("flights_cancelled", ["--time", "time_hour", "--search-space", "fast"]),
        ("german_health_panel", ["--group", "id", "--time", "year"]),
        ("mc_cardiotocography", []),
        ("mc_covertype", []),
        ("mc_happydb_concepts", ["--trials", 1]),
        ("mc_yeast", []),
    ],
)
def test_a_study_beats_the_trivial_baseline(cli, real_data, record_property, name, options):
    metrics = study(cli, real_data / "features" / f"{name}.parquet", *options)["metrics"]
    ours, trivial = metrics["test/average_precision"], metrics["baseline/average_precision"]
    record_property("average_precision", (ours, trivial))
    assert ours > trivial
    assert metrics["test/average_precision_minus_baseline_low"] > 0


def test_spam(cli, real_data, record_property):
    facts = study(cli, real_data / "messy" / "spam.csv", target="label")
    record_property("average_precision", facts["metrics"]["test/average_precision"])
    assert facts["data"]["features"]["text"] == "text"
    assert facts["metrics"]["test/average_precision"] > 0.96
