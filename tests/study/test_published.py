"""The figures of docs/published.md, from the script that prints them."""

import importlib
from pathlib import Path

import pytest

pytestmark = pytest.mark.real_data


@pytest.fixture
def published(real_data, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return importlib.import_module("published")


def beyond_tolerance(figures, count):
    figures = list(figures)
    assert len(figures) == count
    return {figure.name: figure.ours for figure in figures if not figure.agrees}


def test_card_fraud(published, card_fraud):
    differing = beyond_tolerance(published.card_fraud_figures(card_fraud.parent), 13)
    # The built-in SVC is trained on 3,000 of the rows; the page explains the difference.
    assert differing.pop("subsampled SVC, AP", 0.79) > 0.65
    assert differing == {}


def test_svc_on_all_of_card_fraud(published, card_fraud):
    assert beyond_tolerance(published.full_svc_figures(card_fraud.parent), 1) == {}


def test_adult(published):
    # scikit-learn's own pipeline gives the same on these columns.
    expected = {"Female, recall": pytest.approx(0.693, abs=0.005)}
    assert beyond_tolerance(published.adult_figures(), 4) == expected


@pytest.mark.parametrize("learner", ["logistic", "forest", "balanced bagging"])
def test_mammography(published, learner):
    differing = {}
    for key in published.MAMMOGRAPHY:
        if key[0] == learner:
            differing |= beyond_tolerance(published.mammography_figures(*key), 2)
    # Pooled folds give less than the lecture's mean of folds, which the next test reproduces.
    assert differing.pop("logistic, undersampled, AP", 0.527) > 0.42
    assert differing == {}


def test_the_mean_of_undersampled_folds(published):
    assert beyond_tolerance(published.undersampled_mean_of_folds(), 1) == {}
