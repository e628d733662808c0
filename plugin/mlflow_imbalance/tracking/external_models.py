"""Another tool's MLflow model, asked for its labels and for the best scores that it has."""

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
from mlflow_imbalance.io.number_formats import DECIMAL_HINT, UNSETTLED, typed_if_plain
from mlflow_imbalance.model.array_types import Ints
from mlflow_imbalance.production.classifiers import Classifier, ModelOutput, without_roles
from mlflow_imbalance.production.external_outputs import RawOutput, as_model_output, parse_outputs
from mlflow_imbalance.settings import ReadOptions

LONGEST_CAUSE = 300


class ExternalModel(Classifier):
    """Wraps a loaded `PyFuncModel`. Once `as_given` is set, it gets exactly those features."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.as_given: Any = None
        try:
            self.estimator = model.get_raw_model()
        except (NotImplementedError, AttributeError):
            self.estimator = None
        metadata = getattr(model, "metadata", None)
        self.schema: Any = metadata and metadata.get_input_schema()

    @property
    def names_its_inputs(self) -> bool:
        named = self.schema is not None and self.schema.has_input_names()
        return named or hasattr(self.estimator, "feature_names_in_")

    def features(self, source: Source, roles: Roles) -> Any:
        if self.as_given is not None:
            return self.as_given
        if source.sparse is not None:
            return source.sparse
        schema = self.schema
        named = schema is not None and schema.has_input_names()
        wanted = schema.input_names() if named else getattr(self.estimator, "feature_names_in_", [])
        table = with_numbers(align_column_names(source, map(str, wanted), roles.names).frame)
        if named and not schema.is_tensor_spec():
            specs = [each for each in schema.inputs if each.required or each.name in table]
            require_columns(table, "The model", [str(each.name) for each in specs])
            return pd.DataFrame({s.name: typed(table[str(s.name)], s.type) for s in specs})
        names = schema.input_names() if named else self._fitted_names(table)
        require_columns(table, "The model", names or [])
        table = table[names] if names else without_roles(table, roles)
        table = pd.DataFrame({name: as_pandas_reads(values) for name, values in table.items()})
        if schema is not None and not named and schema.is_tensor_spec():
            return table.to_numpy(schema.inputs[0].type)
        return table

    def _fitted_names(self, table: pd.DataFrame) -> list[str] | None:
        """Boosters make up or respell names, so theirs count only if the table has them all."""
        names = getattr(self.estimator, "feature_names_in_", None)
        if names is not None and type(self.estimator).__module__.startswith(
            ("sklearn", "imblearn")
        ):
            return list(names)
        for attribute in ("feature_name", "feature_names", "feature_names_"):
            found = getattr(self.estimator, attribute, None) if names is None else names
            names = found() if callable(found) else found
        return list(names) if names is not None and set(names) <= set(table.columns) else None

    def predict(self, features: Any) -> Any:
        return self._call(self.model.predict, features)

    def answer(self, source: Source, roles: Roles, y: Ints) -> ModelOutput:
        features = self.features(source, roles)
        raw = parse_outputs(self.predict(features), roles)
        return as_model_output(self._with_scores(raw, features), roles, y)

    def _with_scores(self, raw: RawOutput, features: Any) -> RawOutput:
        """MLflow serves a scikit-learn classifier's labels alone."""
        classes = getattr(self.estimator, "classes_", None)
        if classes is None:
            return raw
        raw = replace(raw, classes=np.asarray(classes).tolist())
        for method in ("predict_proba", "decision_function"):
            if raw.scores is None and hasattr(self.estimator, method):
                scores = self._call(getattr(self.estimator, method), features)
                raw = replace(raw, scores=scores, are_margins=method != "predict_proba")
        return replace(raw, labels=None) if self._cuts_margin_at_zero(raw, features) else raw

    def _cuts_margin_at_zero(self, raw: RawOutput, features: Any) -> bool:
        """An SVC's labels can disagree with its probabilities, though nobody chose their cut."""
        if raw.are_margins or raw.labels is None or len(raw.classes or ()) != 2:
            return False
        if raw.scores is None or not hasattr(self.estimator, "decision_function"):
            return False
        by_margin = self._call(self.estimator.decision_function, features) > 0
        return bool(np.array_equal(raw.labels, np.asarray(raw.classes)[by_margin * 1]))

    def _call(self, method: Any, features: Any) -> Any:
        try:
            # Standard output is kept for the command's own result.
            with warnings.catch_warnings(action="ignore"), redirect_stdout(sys.stderr):
                return method(features)
        except Exception as error:
            raise InputError(f"The model cannot score these rows: {cause(error)}") from error


def cause(error: Exception) -> str:
    """MLflow quotes the rows before it says what is wrong with them."""
    text = str(error).rpartition("'. Error: ")[2].strip().partition("\n")[0]
    return f"{type(error).__name__}: {text[:LONGEST_CAUSE]}"


def with_numbers(table: pd.DataFrame) -> pd.DataFrame:
    """A file's plain numbers as numbers, whichever decimal mark the file has."""
    if DECIMAL_HINT not in table.attrs:
        return table
    decimal = table.attrs[DECIMAL_HINT]

    def converted(values: pd.Series) -> pd.Series:
        if not isinstance(values.dtype, pd.StringDtype):
            return values
        plain = typed_if_plain(values, decimal)
        if plain is not values or decimal not in (",", UNSETTLED):
            return plain
        column = infer_column(str(values.name), values, ReadOptions())
        is_plain = column.kind == "number" and not column.unit
        return pd.Series(column.read(values)) if is_plain else values

    return pd.DataFrame({name: converted(values) for name, values in table.items()})


def typed(values: pd.Series, kind: Any) -> Any:
    """A file's column in the type of a signature, which rejects even integers for doubles."""
    name = str(values.name)
    if kind == DataType.string:
        return values.astype("str")
    if kind == DataType.datetime:
        seconds = infer_column(name, values, ReadOptions(), "date").read(values)
        return pd.Series(pd.to_datetime(seconds, unit="s").as_unit("ns"), values.index)
    values = as_pandas_reads(values)
    if not isinstance(kind, DataType) or kind == DataType.binary or values.dtype.kind not in "biuf":
        return values
    if kind in (DataType.float, DataType.double) or (values == values.round()).all():
        return values.astype(kind.to_pandas())
    return values


def as_pandas_reads(values: pd.Series) -> pd.Series:
    """Our reader leaves as text some cells that most models were fitted on as values."""
    if not isinstance(values.dtype, pd.StringDtype):
        return values
    values = values.mask(values.isin(["NA", "N/A", "NaN", "nan", "NULL", "null"]))
    words = values.str.lower()
    if words.isin(["true", "false"]).all():
        return words == "true"
    numbers = pd.to_numeric(values, errors="coerce")
    return numbers if values.isna().any() and numbers.count() == values.count() else values
