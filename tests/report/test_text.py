import pytest

from mlflow_imbalance.components.class_weights import CLASS_WEIGHTS
from mlflow_imbalance.components.resamplers import RESAMPLERS
from mlflow_imbalance.evaluation.intervals import Ablation, Effect
from mlflow_imbalance.report.findings import rebalancing_sentence
from mlflow_imbalance.report.text import COMPONENT_TITLES, count, number, percent, signed


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (1234.5, "1,234"),
        (38.807, "38.8"),
        (3.881, "3.88"),
        (1, "1.000"),
        (-0.062, "−0.062"),
        (-1.2e-5, "−1.2e-05"),
    ],
)
def test_no_number_looks_like_thousands_or_has_a_hyphen(value, text):
    assert number(value) == text


def test_every_kind_of_number_has_the_same_minus():
    assert (count(-105), count(-2.5), signed(-105)) == ("−105", "−2.5", "−105")


def test_the_ends_of_an_interval_have_the_same_decimals():
    assert (percent(0.964, 0.9923), percent(0.9923, 0.964)) == ("96.40%", "99.23%")


def test_every_rebalancing_method_has_a_name_for_sentences():
    assert {*COMPONENT_TITLES["resampler"], "none"} == set(RESAMPLERS)
    assert {*COMPONENT_TITLES["class_weight"], "none"} == set(CLASS_WEIGHTS)


def test_rebalancing_methods_are_named_in_words():
    def ablation(kind, name, finding):
        return Ablation(kind, name, [], 1, 0, 0.5, Effect(0, 0, 0, finding))

    ablations = [
        ablation("class_weight", "balanced", "worse"),
        ablation("resampler", "under", "worse"),
        ablation("resampler", "nearmiss", "better"),
    ]
    assert rebalancing_sentence(ablations, "f1") == (
        "Yes. Nearmiss resampler significantly improved F1. Balanced class weights and "
        "undersampling made it worse."
    )
