"""The report is built last, after all the work, so no kind of study may break it."""

import numpy as np
import pandas as pd
import pytest
from reports import report_of, text_of
from scipy import sparse

from mlflow_imbalance import ImbalancedSearchCV
from support import LOGISTIC, gaussian_table, search


def varied_table():
    table = gaussian_table(600, 0.2)
    random = np.random.default_rng(1)
    return table.assign(
        amount=random.lognormal(3, 1, 600),
        day=np.arange(600) // 10,
        customer=random.integers(150, size=600),
        region=random.choice(["north", "south", None], 600),
        note=[f"call number {i} about the {'late' if i % 3 else 'new'} order" for i in range(600)],
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"cost_fp": 5, "cost_fn": "amount", "weight": "amount"}, "Counts are weighted"),
        ({"cost_fp": 1, "cost_fn": 0, "cost_tp": -1e9}, "always predicting “1”"),
        ({"min_recall": 0.5, "group": "customer"}, "to set the guaranteed threshold"),
        ({"time": "day", "max_alerts": 2, "per": 1}, "ranking each period"),
        ({"time": "day", "test_size": 0}, "There is no test set"),
        ({"prevalence": 0.001, "objective": "log_loss"}, "Log loss"),
    ],
)
def test_every_kind_of_study_gets_a_page_without_undefined_numbers(store, options, expected):
    fitted = search(varied_table(), cv=2, track=True, subgroups=["region", "amount"], **options)
    page = report_of(store, fitted.run_id_)
    assert expected in text_of(page)
    assert not {"nan", "inf", "nan%", "-inf", "NaN"} & set(page.replace(",", " ").split())


def test_a_sparse_matrix_has_no_columns_to_shuffle(store):
    table = gaussian_table(300, 0.2)
    fitted = ImbalancedSearchCV(search_space=LOGISTIC, trials=1, n_jobs=1, cv=2)
    fitted.fit(sparse.csr_matrix(table.drop(columns="target")), table["target"])
    assert "no named columns to shuffle" in text_of(report_of(store, fitted.run_id_))


def test_the_one_informative_column_of_many_is_found(store):
    table = gaussian_table(400, 0.3, shift=4)
    noise = pd.DataFrame(np.random.default_rng(1).normal(size=(400, 70))).add_prefix("noise")
    text = text_of(report_of(store, search(noise.join(table), cv=2, track=True).run_id_))
    assert "when shuffled x0 +" in text
    assert "Of 75 columns, the 48 most likely to matter were tested" in text
