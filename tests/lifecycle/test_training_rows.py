from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from mlflow_imbalance.model.schema import Inputs
from mlflow_imbalance.production.training_rows import (
    RowHashes,
    TrainingRowIndex,
    hash_groups,
    hash_rows,
    splitmix64,
)


def rows(count, seed, repeated=0.0):
    """A share `repeated` of the negatives are one and the same row, as in mammography."""
    random = np.random.default_rng(seed)
    y = (random.random(count) < 0.05).astype(np.int64)
    values = random.integers(1, 2**62, count).astype(np.uint64)
    values[(random.random(count) < repeated) & (y == 0)] = 0
    return RowHashes(splitmix64(values), y)


def joined(*parts):
    return RowHashes(*(np.concatenate([getattr(p, name) for p in parts]) for name in ("rows", "y")))


def part(hashes, chosen):
    return RowHashes(hashes.rows[chosen], hashes.y[chosen])


def stored_index(trained_on, unseen):
    return TrainingRowIndex.from_bytes(TrainingRowIndex.of(trained_on, unseen, 2).as_bytes())


@pytest.mark.parametrize("repeated", [0, 0.31])
def test_last_months_table_plus_new_rows_leaves_exactly_the_new_ones(repeated):
    old, new = rows(4000, 0, repeated), rows(1000, 1, repeated)
    covered = stored_index(old, rows(1000, 2, repeated)).covers(joined(old, new))
    assert covered.tolist() == [True] * 4000 + [False] * 1000


@pytest.mark.parametrize("held_out", [True, False])
def test_natural_repeats_stay(held_out):
    known = stored_index(rows(4000, 0, 0.31), rows(1000, 1, 0.31) if held_out else None)
    assert not any(known.covers(rows(3000, seed, 0.31)).any() for seed in range(2, 40))


def test_a_sample_of_old_rows_does_not_take_the_new_repeats_with_it():
    old, new = rows(8000, 0, 0.31), rows(2000, 1, 0.31)
    covered = stored_index(old, rows(2000, 2, 0.31)).covers(joined(part(old, slice(1600)), new))
    assert 1600 <= covered.sum() < 1750


def test_old_positives_are_found_among_many_natural_repeats():
    old, new = rows(4000, 0, 0.31), rows(8000, 1, 0.31)
    positives = part(old, old.y == 1)
    covered = stored_index(old, rows(1000, 2, 0.31)).covers(joined(positives, new))
    assert covered[: len(positives.y)].all()
    assert covered[len(positives.y) :].sum() < 10


def test_one_old_row_is_found_where_rows_never_repeat():
    old = rows(4000, 0)
    assert stored_index(old, rows(1000, 1)).covers(joined(part(old, [7]), rows(5000, 2))).sum() == 1


def test_a_row_with_a_corrected_label_is_still_known():
    old = rows(500, 0)
    assert stored_index(old, None).covers(replace(old, y=1 - old.y)).all()


def test_groups_and_dates_decide_where_they_are_known():
    old, new = rows(3, 0), rows(3, 1)
    grouped = stored_index(replace(old, groups=hash_groups(pd.Series(["007", "b", None]))), None)
    asked = replace(new, groups=hash_groups(pd.Series([7, "c", None])))
    assert grouped.covers(asked).tolist() == [True, False, False]
    dated = stored_index(replace(old, time=np.array([1.0, 2, 3])), None)
    assert dated.covers(replace(new, time=np.array([0.0, 3, 4]))).tolist() == [True, True, False]


def test_a_large_table_takes_about_two_bytes_a_row():
    old = rows(100_000, 0)
    assert len(TrainingRowIndex.of(old, None, 2).as_bytes()) < 2.3 * 100_000
    assert stored_index(old, None).covers(rows(100_000, 1)).sum() < 30


def test_hashes_survive_a_changed_last_digit_and_never_change():
    numbers = np.array([[0.1, -0.0, np.nan], [1 / 3, 2.0, 1e300]])
    codes = np.array([[0], [-1]], dtype=np.int32)
    resaved = np.array([[np.nextafter(0.1, 1), 0.0, -np.nan], [0.333333333333, 2.0, 1e300]])
    expected = [12005781279267969189, 14514727070453961181]
    assert hash_rows(Inputs(numbers, codes)).tolist() == expected
    assert hash_rows(Inputs(resaved, codes)).tolist() == expected


def test_repeated_negatives_do_not_hide_a_few_old_positives():
    old, new = rows(4000, 0, 0.31), rows(2000, 1, 0.31)
    known_frauds = part(old, np.flatnonzero(old.y)[:5])
    covered = stored_index(old, rows(800, 2, 0.31)).covers(joined(known_frauds, new))
    assert covered.tolist() == [True] * 5 + [False] * 2000


def test_rows_in_the_gap_are_not_evaluated():
    dated = TrainingRowIndex.of(replace(rows(3, 0), time=np.array([1.0, 2, 3])), None, 2, gap=10)
    asked = replace(rows(2, 1), time=np.array([12.0, 14]))
    assert dated.covers(asked).tolist() == [True, False]
