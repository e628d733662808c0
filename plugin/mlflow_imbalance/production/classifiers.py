"""Gives native and external models one interface, in the labels of the evaluation data."""

import io
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.resources.abc import Traversable
from typing import Any, Literal

import numpy as np
import pandas as pd

from mlflow_imbalance.data.features import Source
from mlflow_imbalance.data.roles import Roles
from mlflow_imbalance.data.target import encode_labels, format_labels
from mlflow_imbalance.decision.metric_properties import Output
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.evaluation.metrics import Prediction
from mlflow_imbalance.model.array_types import Floats, Ints, Mask
from mlflow_imbalance.model.cells import MISSING_MARKER
from mlflow_imbalance.model.columns import Column
from mlflow_imbalance.model.parsing import matching_names, unambiguous_cells
from mlflow_imbalance.model.predictor import Predictor
from mlflow_imbalance.model.rules import Rule
from mlflow_imbalance.model.schema import Inputs, numbered_names
from mlflow_imbalance.model.storage import METADATA_FILE, read_json, read_predictor
from mlflow_imbalance.production.metadata import TESTED_MODEL_FILE, ModelMetadata
from mlflow_imbalance.production.training_rows import RowHashes


@dataclass(frozen=True)
class ModelOutput:
    """Holds a model's predictions for an evaluation set.

    Attributes
    ----------
    kind : The most that the model outputs. With only labels or scores, the probabilities in
        `prediction` are placeholders.
    trained_on : Which of the rows it was trained on; None when that is unknown.
    rule : Its decision rule, where that is known and is for the same positive class.
    threshold_source : Whether its decisions are its own, follow from the costs alone, or use a
        threshold that would make a comparison unfair, such as a library's default of 0.5.
    row_hashes : A native model's hashes of the rows that it was run on.
    refit_prediction : A refit's own prediction, if its tested model scored some of the rows.
    at_refit_threshold : `prediction` with the refit's threshold, if a constraint gave it its own.
    """

    prediction: Prediction
    kind: Output = "probabilities"
    trained_on: Mask | None = None
    rule: Rule | None = None
    notes: Sequence[str] = ()
    threshold_source: Literal["own", "costs", "unfair"] = "own"
    row_hashes: RowHashes | None = None
    refit_prediction: Prediction | None = None
    at_refit_threshold: Prediction | None = None

    def take(self, rows: Ints) -> "ModelOutput":
        """Returns the output with its predictions of only these rows."""
        taken: dict[str, Any] = {
            n: v.take(rows) for n, v in vars(self).items() if isinstance(v, Prediction)
        }
        return replace(self, **taken)

    def with_note(self, note: str) -> "ModelOutput":
        return replace(self, notes=[*self.notes, note])


class Classifier(ABC):
    """Represents a model that can be evaluated. Only a native one has `metadata`."""

    metadata: ModelMetadata | None = None

    @abstractmethod
    def features(self, source: Source, roles: Roles) -> Any:
        """Returns the input that `predict` takes for the rows of a labelled table."""

    @abstractmethod
    def predict(self, features: Any) -> Any:
        """Returns what the model outputs when MLflow serves it."""

    @abstractmethod
    def predict_output(self, source: Source, roles: Roles, y: Ints) -> ModelOutput:
        """Predicts the rows of `source`, in terms of `roles.labels`.

        Every row has a label, whose index among `roles.labels` is in `y`.
        """


class NativeModel(Classifier):
    """Holds the predictor and the metadata of a model that mlflow-imbalance trained."""

    metadata: ModelMetadata

    def __init__(self, predictor: Predictor, metadata: ModelMetadata) -> None:
        self.predictor, self.metadata = predictor, metadata

    @classmethod
    def read(cls, folder: Traversable) -> "NativeModel":
        """Loads and checks a data folder of the current format."""
        card = read_json(folder / METADATA_FILE)
        return cls(read_predictor(folder), ModelMetadata.from_card(card, folder))

    @cached_property
    def tested(self) -> "NativeModel | None":
        """Returns the model that its study tested, if this is a refit that learnt the test set."""
        packed = self.metadata.files.get(TESTED_MODEL_FILE)
        return None if packed is None else NativeModel.read(zipfile.Path(io.BytesIO(packed)))

    @property
    def columns(self) -> list[Column]:
        """Returns every column that it reads: its features, and any other cost columns."""
        columns = (*self.predictor.cost_columns, *self.predictor.schema.columns)
        return list({column.name: column for column in columns}.values())

    def cells(self, source: Source, roles: Roles) -> Any:
        """Returns the model's columns of a labelled table, not yet parsed."""
        if self.predictor.schema.layout == "sparse":
            if source.sparse is None:
                raise InputError("This model takes a sparse matrix, so it cannot score a table.")
            return source.sparse
        names = self.predictor.input_names
        if len(matching_names(names, source.frame.columns)) == len(names):
            return self.select_columns(source.frame)
        others = replace(roles, time=None) if roles.time and roles.time.name in names else roles
        return self.select_columns(drop_role_columns(source.frame, others))

    def inputs(self, source: Source, roles: Roles) -> Inputs:
        """Returns the model's columns of a labelled table, parsed."""
        return self.predictor.schema.read(self.cells(source, roles), source.parser)

    def features(self, source: Source, roles: Roles) -> Any:
        """Returns the model's columns, with numbers and dates in a standard format.

        The served model then parses them the same way without seeing the rest of the table.
        """
        cells = self.cells(source, roles)
        if not isinstance(cells, pd.DataFrame):
            return cells
        formatted = [column for column in self.columns if column.kind in ("number", "date")]
        values = source.parser.parse(formatted, cells)
        plain = {
            column.name: unambiguous_cells(column, values[column.name]) for column in formatted
        }
        for name in (column.name for column in self.columns if column.na_levels):
            plain[name] = cells[name].astype(object).fillna(MISSING_MARKER)
        return cells.assign(**plain)

    def select_columns(self, table: pd.DataFrame, others: Sequence[str] = ()) -> pd.DataFrame:
        """Returns the model's columns of `table`, under the names that they had in training.

        A model that was fitted on an array takes all but the `others`, by position.
        """
        schema = self.predictor.schema
        names = matching_names(self.predictor.input_names, table.columns)
        if schema.layout == "frame" or set(schema.names()) <= names.keys():
            return table[list(names.values())].set_axis(list(names), axis=1)
        if table.shape[1] != len(schema.columns):
            table = table.drop(columns=list(others))
        if table.shape[1] != len(schema.columns):
            raise InputError(
                f"The model was fitted on {len(schema.columns)} unnamed columns, and the data "
                f"has {table.shape[1]} to choose from. Give the same columns, in order."
            )
        return table.set_axis(numbered_names(table.shape[1]), axis=1)

    def predict(self, features: Any) -> pd.DataFrame:
        return self.predictor.predict(features)

    def predict_output(self, source: Source, roles: Roles, y: Ints) -> ModelOutput:
        predictor, own = self.predictor, self.metadata.roles
        cells = self.cells(source, roles)
        inputs = predictor.schema.read(cells, source.parser)
        probability = predictor.probability(inputs)
        decision = predictor.decide(probability, cells, None, source.parser)
        output = ModelOutput(Prediction(probability, decision), rule=predictor.rule)
        codes = class_codes(own.labels, roles, own.one_against_rest)
        if not np.array_equal(codes, np.arange(len(roles.labels))):
            output = ModelOutput(map_classes(output.prediction, codes, len(roles.labels)))
            # The training-row hashes use the model's own order of labels.
            labels = source.frame[roles.target]
            y = encode_labels(roles.target, labels, own.labels, own.one_against_rest)
            if len(own.labels) == len(roles.labels) == 2:
                output = output.with_note(
                    f"Its positive class is {own.labels[1]!r}, but it is evaluated with "
                    f"{roles.labels[1]!r} as the positive class."
                )
        hashes = self.metadata.row_hashes(source, inputs, y, roles)
        return replace(output, trained_on=self.metadata.was_trained_on(hashes), row_hashes=hashes)


def drop_role_columns(table: pd.DataFrame, roles: Roles) -> pd.DataFrame:
    """Drops the target, weight, group and time columns."""
    named = [role.name for role in (roles.weight, roles.group, roles.time) if role]
    return table.drop(columns=[roles.target, *named], errors="ignore")


def class_codes(labels: Sequence[Any], roles: Roles, one_against_rest: bool = False) -> Ints:
    """Returns, for each of a model's labels, its index among `roles.labels`."""
    against_rest = roles.one_against_rest or (one_against_rest and len(roles.labels) == 2)
    try:
        series = pd.Series(list(labels), dtype=object)
        codes = encode_labels(roles.target, series, roles.labels, against_rest)
    except InputError:
        codes = np.empty(0, dtype=np.int64)
    if set(codes.tolist()) != set(range(len(roles.labels))):
        raise InputError(
            f"The model's classes are {format_labels(labels)}, but the data's labels are "
            f"{format_labels(roles.labels)}. Check --target and --positive."
        )
    return codes


def map_classes(prediction: Prediction, codes: Ints, classes: int) -> Prediction:
    """Reorders a model's classes by `codes`, and adds up those that are evaluated as one."""
    probability, decision = prediction.probability, codes[prediction.decision]
    if probability.ndim == 1:
        if codes[1] == 1:
            return prediction
        # 1 - p would round small probabilities into ties.
        return Prediction(1 - probability, decision, -prediction.scores)
    merged: Floats = probability @ np.eye(classes)[codes]
    return Prediction(merged[:, 1].clip(0, 1) if classes == 2 else merged, decision)
