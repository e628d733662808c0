import numpy as np
import pandas as pd
import pytest

from mlflow_imbalance.data.target import encode_labels, read_target
from mlflow_imbalance.errors import InputError


def codes(target, cells):
    return encode_labels("y", pd.Series(cells), target.labels, target.one_against_rest).tolist()


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        ([0, 0, 1, None], (0, 1)),
        (["0", "0.0", "1", "NA"], (0, 1)),
        ([1, 1, 0, None], (1, 0)),
        (["'-1'", "-1", "+1", "?"], (-1, 1)),
        ([False, False, True, None], (False, True)),
        (["false", "FALSE", "true", ""], (False, True)),
        (["ok", " OK ", "fraud", " "], ("ok", "fraud")),
        (["no", "no.", "yes", "unknown"], ("no", "yes")),
        (pd.Categorical(["b", "b", "a", None], categories=["a", "b", "unused"]), ("b", "a")),
    ],
)
def test_the_rarer_class_is_positive_under_the_users_own_label(cells, labels):
    target = read_target("y", pd.Series(cells), None)
    assert (target.labels, codes(target, cells)) == (labels, [0, 0, 1, -1])
    assert list(map(type, target.labels)) == list(map(type, labels))


def test_a_tie_goes_to_the_later_label():
    assert read_target("y", pd.Series(["10", "9"]), None).labels == (9, 10)


@pytest.mark.parametrize(
    ("cells", "positive", "labels"),
    [
        ([0, 0, 1], "0", (1, 0)),
        (["a", "a", "b"], "A", ("b", "a")),
        ([True, False], 0, (True, False)),
    ],
)
def test_a_chosen_positive(cells, positive, labels):
    assert read_target("y", pd.Series(cells), positive).labels == labels


def test_multiclass():
    values = pd.Series(["NA", "EU", None, "APAC"])
    target = read_target("y", values, None)
    assert (target.labels, codes(target, values)) == (("APAC", "EU", "NA"), [2, 1, -1, 0])
    target = read_target("y", values, "eu")
    assert (target.labels, codes(target, values)) == (("not EU", "EU"), [0, 1, -1, 0])
    assert target.one_against_rest


@pytest.mark.parametrize(
    ("cells", "positive", "message"),
    [
        (["a", "A", None], None, "only one class, 'a'"),
        ([None, None], None, "no labels"),
        ([0.1, 0.25, 3.0], None, "looks continuous"),
        (np.arange(500), None, "looks continuous"),
        ([f"c{n}" for n in range(101)], None, "101 classes, and the limit is 100"),
        (["a", "b"], "c", "--positive 'c' is not a label of 'y', which has 'a', 'b'"),
    ],
)
def test_refusals(cells, positive, message):
    with pytest.raises(InputError, match=message):
        read_target("y", pd.Series(cells), positive)


def test_labels_of_new_data():
    values = pd.Series([" >50K.", "<=50k", None])
    assert encode_labels("y", values, ("<=50K", ">50K"), False).tolist() == [1, 0, -1]
    assert encode_labels("y", pd.Series([3.0, 9.0]), ("not 3", "3"), True).tolist() == [1, 0]
    with pytest.raises(InputError, match="'maybe', which is not among the known labels, '0', '1'"):
        encode_labels("y", pd.Series(["1", "maybe"]), (0, 1), False)
