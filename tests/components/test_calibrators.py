import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import expit, softmax
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from mlflow_imbalance.components.calibrators import CALIBRATORS, calibrate


def overconfident(rows=20_000, seed=0):
    random = np.random.default_rng(seed)
    truth = random.normal(-3.5, 1.5, rows)
    return 2 * truth + 3, (random.random(rows) < expit(truth)).astype(int), expit(truth)


@pytest.mark.parametrize("name", ["sigmoid", "beta", "isotonic", "temperature"])
def test_it_recovers_known_probabilities(name):
    score, y, truth = overconfident()
    probability = calibrate(CALIBRATORS[name], score, y, np.ones(len(y)))(score)
    assert np.abs(probability - truth).mean() < 0.008
    assert probability.mean() == pytest.approx(y.mean(), rel=0.01)


def test_sigmoid_and_isotonic_agree_with_scikit_learn_under_weights():
    score, y, _ = overconfident()
    weight = np.random.default_rng(1).uniform(0.2, 3, len(y))
    logistic = LogisticRegression(C=1e9).fit(score[:, None], y, weight)
    expected = {
        "sigmoid": logistic.predict_proba(score[:, None])[:, 1],
        "isotonic": IsotonicRegression().fit(score, y, weight).predict(score),
    }
    for name, theirs in expected.items():
        assert np.abs(calibrate(CALIBRATORS[name], score, y, weight)(score) - theirs).mean() < 0.001


@given(
    st.sampled_from(list(CALIBRATORS)), st.integers(0, 999), st.sampled_from([-30, -1, 0, 1, 30])
)
def test_the_ranking_survives_whatever_the_labels_say(name, seed, separation):
    y = np.arange(60) % 6 == 0
    score = np.random.default_rng(seed).normal(size=60) + separation * y
    fitted = calibrate(CALIBRATORS[name], score, y.astype(int), np.ones(60))
    probability = fitted(np.linspace(-45, 45, 181))
    assert (np.diff(probability) > 0).all()
    assert probability[0] > 0
    assert probability[-1] < 1


@pytest.mark.parametrize("name", ["sigmoid", "beta", "isotonic"])
def test_constant_scores_give_the_share_of_positives(name):
    y = (np.arange(200) < 20).astype(int)
    fitted = calibrate(CALIBRATORS[name], np.full(200, 0.3), y, np.ones(200))
    assert fitted(np.array([0.3])) == pytest.approx(0.1, abs=0.002)


def test_temperature_with_biases_undoes_class_weights():
    random = np.random.default_rng(0)
    logits = random.normal(size=(8000, 3)) + np.log([0.85, 0.1, 0.05])
    y = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    skewed = 2 * (logits - np.log([0.85, 0.1, 0.05]))
    probability = calibrate(CALIBRATORS["temperature"], skewed, y, np.ones(len(y)))(skewed)
    assert np.abs(probability - softmax(logits, axis=1)).mean() < 0.01


def three_class_logits(scale):
    random = np.random.default_rng(0)
    logits = random.normal(size=(3000, 3)) + np.array([2, 0, -1])
    y = np.argmax(logits + random.gumbel(size=logits.shape), axis=1)
    return scale * logits, y, random.uniform(0.5, 2, len(y))


@pytest.mark.parametrize("scale", [0.05, 1, 300])
def test_temperature_reaches_the_least_log_loss(scale):
    logits, y, weight = three_class_logits(scale)

    def loss(probability):
        return log_loss(y, probability, sample_weight=weight)

    least = minimize(lambda at: loss(softmax(at[0] * logits / scale + at[1:], axis=1)), np.ones(4))
    fitted = calibrate(CALIBRATORS["temperature"], logits, y, weight)
    assert loss(fitted(logits)) == pytest.approx(least.fun, abs=0.001)


def test_temperature_never_reverses_the_scores():
    logits, y, weight = three_class_logits(-1)
    probability = calibrate(CALIBRATORS["temperature"], logits, y, weight)(logits)
    np.testing.assert_allclose(
        probability.mean(axis=0), np.bincount(y, weight) / weight.sum(), atol=0.005
    )
    for k in (1, 2):
        odds = np.log(probability[:, k] / probability[:, 0])
        slope = np.polyfit(logits[:, k] - logits[:, 0], odds, 1)[0]
        assert 0 < slope < 0.1


@pytest.mark.parametrize("name", ["sigmoid", "beta", "isotonic"])
def test_scores_that_fail_on_the_calibration_rows_still_get_probabilities_that_vary(name):
    random = np.random.default_rng(0)
    y = (random.random(4000) < 0.05).astype(int)
    score = np.sort(random.normal(size=len(y)))[
        np.argsort(np.argsort(random.normal(size=len(y)) - y))
    ]
    probability = calibrate(CALIBRATORS[name], score, y, np.ones(len(y)))(np.sort(score))
    assert (np.diff(probability) > 0).all()
    assert 1.1 < probability[-1] / probability[0] < 2
    assert probability.mean() == pytest.approx(y.mean(), rel=0.02)


def test_one_extreme_score_does_not_cost_a_good_calibrator_its_place():
    random = np.random.default_rng(0)
    score = random.normal(-5, 1, 5000)
    y = (random.random(len(score)) < 1 / (1 + np.exp(-score))).astype(int)
    score[y.argmin()] = 60
    fitted = calibrate(CALIBRATORS["isotonic"], score, y, np.ones(len(y)))
    assert fitted(np.array([-2.7])) > 0.035
