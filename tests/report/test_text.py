import pytest

from mlflow_imbalance.report.text import count, number, percent, signed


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
