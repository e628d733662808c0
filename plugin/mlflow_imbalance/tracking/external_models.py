"""Gets labels and the best available scores from a model that this package did not train."""

import sys
import warnings
from contextlib import redirect_stdout
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from mlflow.types import DataType

from mlflow_imbalance.data.features import Source, align_column_names
from mlflow_imbalance.data.roles import Roles, require_columns
from mlflow_imbalance.data.type_inference import infer_column
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.io.number_formats import AMBIGUOUS, DECIMAL_HINT, to_numeric_if_safe
from mlflow_imbalance.model.array_types import Ints
from mlflow_imbalance.production.classifiers import Classifier, ModelOutput, drop_role_columns
from mlflow_imbalance.production.external_outputs import RawOutput, as_model_output, parse_outputs
from mlflow_imbalance.settings import ReadOptions

MAX_ERROR_LENGTH = 300


class ExternalModel(Classifier):
    """Wraps a loaded `PyFuncModel` as a classifier.

    Once `fixed_features` is set, the model is given exactly those features.
    """

    def __init__(self, model: Any) -> None:
        self.model = model
        self.fixed_features: Any = None
        try:
            self.estimator = model.get_raw_model()
        except (NotImplementedError, AttributeError):
            self.estimator = None
        metadata = getattr(model, "metadata", None)
        self.schema: Any = metadata and metadata.get_input_schema()
        self._schema_has_names = self.schema is not None and self.schema.has_input_names()

    @property
    def has_named_inputs(self) -> bool:
        return self._schema_has_names or hasattr(self.estimator, "feature_names_in_")

    def features(self, source: Source, roles: Roles) -> Any:
        """Returns the table's features with the names, order and types that the model expects."""
        if self.fixed_features is not None:
            return self.fixed_features
        if source.sparse is not None:
            return source.sparse
        schema, named = self.schema, self._schema_has_names
        wanted = schema.input_names() if named else getattr(self.estimator, "feature_names_in_", [])
        table = parse_numbers(align_column_names(source, map(str, wanted), roles.names).frame)
        if named and not schema.is_tensor_spec():
            specs = [each for each in schema.inputs if each.required or each.name in table]
            require_columns(table, "The model", [str(each.name) for each in specs])
            return pd.DataFrame({s.name: cast_column(table[str(s.name)], s.type) for s in specs})
        names = schema.input_names() if named else self._fitted_names(table)
        require_columns(table, "The model", names or [])
        table = table[names] if names else drop_role_columns(table, roles)
        table = pd.DataFrame({name: like_read_csv(values) for name, values in table.items()})
        if schema is not None and not named and schema.is_tensor_spec():
            return table.to_numpy(schema.inputs[0].type)
        return table

    def _fitted_names(self, table: pd.DataFrame) -> list[str] | None:
        """Returns the column names that the estimator was fitted on, or None if they are unknown.

        Boosters make up or alter names, so theirs count only if the table has them all.
        """
        names = getattr(self.estimator, "feature_names_in_", None)
        is_sklearn = type(self.estimator).__module__.startswith(("sklearn", "imblearn"))
        if names is not None and is_sklearn:
            return list(names)
        for attribute in ("feature_name", "feature_names", "feature_names_"):
            found = getattr(self.estimator, attribute, None) if names is None else names
            names = found() if callable(found) else found
        return list(names) if names is not None and set(names) <= set(table.columns) else None

    def predict(self, features: Any) -> Any:
        return self._call(self.model.predict, features)

    def predict_output(self, source: Source, roles: Roles, y: Ints) -> ModelOutput:
        features = self.features(source, roles)
        raw = parse_outputs(self.predict(features), roles)
        return as_model_output(self._with_scores(raw, features), roles, y)

    def _with_scores(self, raw: RawOutput, features: Any) -> RawOutput:
        """Adds the estimator's probabilities or margins, since MLflow serves only its labels."""
        classes = getattr(self.estimator, "classes_", None)
        if classes is None:
            return raw
        raw = replace(raw, classes=np.asarray(classes).tolist())
        for method in ("predict_proba", "decision_function"):
            if raw.scores is None and hasattr(self.estimator, method):
                scores = self._call(getattr(self.estimator, method), features)
                raw = replace(raw, scores=scores, are_margins=method != "predict_proba")
        return replace(raw, labels=None) if self._labels_follow_margin(raw, features) else raw

    def _labels_follow_margin(self, raw: RawOutput, features: Any) -> bool:
        """Tells whether the labels are only the sign of the decision function.

        An SVC's labels can disagree with its probabilities, though nobody chose that threshold.
        """
        if raw.are_margins or raw.labels is None or len(raw.classes or ()) != 2:
            return False
        if raw.scores is None or not hasattr(self.estimator, "decision_function"):
            return False
        by_margin = self._call(self.estimator.decision_function, features) > 0
        return bool(np.array_equal(raw.labels, np.asarray(raw.classes)[np.asarray(by_margin, int)]))

    def _call(self, method: Any, features: Any) -> Any:
        try:
            # Standard output is kept for the command's own result.
            with warnings.catch_warnings(action="ignore"), redirect_stdout(sys.stderr):
                return method(features)
        except Exception as error:
            raise InputError(f"The model cannot score these rows: {error_text(error)}") from error


def error_text(error: Exception) -> str:
    """Returns an error's type and first line, without the rows that MLflow quotes before it."""
    text = str(error).rpartition("'. Error: ")[2].strip().partition("\n")[0]
    return f"{type(error).__name__}: {text[:MAX_ERROR_LENGTH]}"


def parse_numbers(table: pd.DataFrame) -> pd.DataFrame:
    """Converts a file's columns of plain numbers to numbers, whichever decimal mark it has."""
    if DECIMAL_HINT not in table.attrs:
        return table
    decimal = table.attrs[DECIMAL_HINT]

    def converted(values: pd.Series) -> pd.Series:
        if not isinstance(values.dtype, pd.StringDtype):
            return values
        plain = to_numeric_if_safe(values, decimal)
        if plain is not values or decimal not in (",", AMBIGUOUS):
            return plain
        column = infer_column(str(values.name), values, ReadOptions())
        is_plain = column.kind == "number" and not column.unit
        return pd.Series(column.read(values)) if is_plain else values

    return pd.DataFrame({name: converted(values) for name, values in table.items()})


def cast_column(values: pd.Series, kind: Any) -> Any:
    """Casts a column to its type in a signature, which rejects even integers for doubles."""
    name = str(values.name)
    if kind == DataType.string:
        return values.astype("str")
    if kind == DataType.datetime:
        seconds = infer_column(name, values, ReadOptions(), "date").read(values)
        return pd.Series(pd.to_datetime(seconds, unit="s").as_unit("ns"), values.index)
    values = like_read_csv(values)
    if not isinstance(kind, DataType) or kind == DataType.binary or values.dtype.kind not in "biuf":
        return values
    if kind in (DataType.float, DataType.double) or (values == values.round()).all():
        return values.astype(kind.to_pandas())
    return values


def like_read_csv(values: pd.Series) -> pd.Series:
    """Converts text to missing values, booleans and numbers as `pandas.read_csv` would.

    Our reader leaves as text some cells that most models were fitted on as values.
    """
    if not isinstance(values.dtype, pd.StringDtype):
        return values
    values = values.mask(values.isin(["NA", "N/A", "NaN", "nan", "NULL", "null"]))
    words = values.str.lower()
    if words.isin(["true", "false"]).all():
        return words == "true"
    numbers = pd.to_numeric(values, errors="coerce")
    return numbers if values.isna().any() and numbers.count() == values.count() else values
