"""Real files, as their authors saved them."""

import pandas as pd
import pytest

from mlflow_imbalance.data.target import encode_labels, read_target
from mlflow_imbalance.data.type_inference import infer_features
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.io.files import read_table
from mlflow_imbalance.settings import ReadOptions

pytestmark = pytest.mark.real_data

# For each file, how many of its features are numbers, and the ids among its columns.
MESSY = {
    "Bank_Personal_Loan_Modelling.xlsx": (6, ["ID"]),
    "Bank_Seleccion_Variables.csv": (7, []),
    "Cosmetics.csv": (0, []),
    "Telco-Customer-Churn.csv": (4, ["customerID"]),
    "alexia.csv": (3, []),
    "australian-datos-faltantes.csv": (14, []),
    "bank-additional-preprocessed-delete.csv": (13, ["Unnamed: 0"]),
    "employee.csv": (7, []),
    "healthcare-dataset-stroke-data.csv": (5, ["id"]),
    "spam.csv": (0, []),
    "DataSetFallosMaquina.csv": (18, []),
    "adult-test.csv": (6, []),
    "hypothyroid.data.txt": (7, []),
    "mammography.csv": (6, []),
}


@pytest.mark.parametrize("name", MESSY)
def test_messy_files(real_data, name):
    expected = pd.read_csv(real_data / "messy" / "expected.csv", index_col="file").loc[name]
    path, options = real_data / "messy" / name, ReadOptions()
    if not expected["header"]:
        with pytest.raises(InputError, match="--no-header"):
            read_table(path, options)
        options = ReadOptions(header=False)
    table = read_table(path, options)
    labels = table.pop(expected["target"])
    codes = encode_labels("y", labels, read_target("y", labels, None).labels, False)
    assert (len(table), codes.sum()) == (expected["rows"], expected["positives"])
    features, ignored = infer_features(table, options, {})
    numbers = sum(column.kind == "number" for column in features)
    ids = [name for name, reason in ignored.items() if "the same value" not in reason]
    assert (numbers, ids) == MESSY[name]


@pytest.mark.parametrize(
    ("file", "name", "kind"),
    [
        ("messy/spam.csv", "text", "text"),
        ("features/mc_happydb_concepts.parquet", "moment", "text"),
        ("features/diabetes_readmission.parquet", "diag_1", "category"),
        ("features/flights_cancelled.parquet", "time_hour", "date"),
    ],
)
def test_kinds_of_real_columns(real_data, file, name, kind):
    table = read_table(real_data / file, ReadOptions())
    (column,), _ = infer_features(table[[name]], ReadOptions(), {})
    assert column.kind == kind
