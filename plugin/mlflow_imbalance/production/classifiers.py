"""Any classifier's answers, put in terms of the labels that it is judged by."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from mlflow_imbalance.data.features import Source
from mlflow_imbalance.data.roles import Roles
from mlflow_imbalance.data.target import encode_labels, listed_labels
from mlflow_imbalance.decision.metric_properties import Output
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.evaluation.metrics import Prediction
from mlflow_imbalance.model.array_types import Flags, Floats, Ints
from mlflow_imbalance.model.cells import MISSING_MARKER
from mlflow_imbalance.model.columns import Column
from mlflow_imbalance.model.parsing import matching_names, plain_cells
from mlflow_imbalance.model.predictor import Predictor
from mlflow_imbalance.model.rules import Rule
from mlflow_imbalance.model.schema import Inputs, numbered_names
from mlflow_imbalance.production.metadata import ModelMetadata


@dataclass(frozen=True)
class ModelOutput:
    """What a model says of an exam's rows.

    Attributes
    ----------
    gives : The most that the model tells. With less than probabilities, those are stand-ins.
    trained_on : The rows that it learnt from; None when that is not known.
    rule : Its decision rule, where that is known and speaks of the same positive class.
    cut : Whether its decisions are its own, follow from the costs alone, or are at a cut that is
        no fair ground for a comparison, such as a library's 0.5.
    """

    prediction: Prediction
    gives: Output = "probabilities"
    trained_on: Flags | None = None
    rule: Rule | None = None
    notes: Sequence[str] = field(default_factory=tuple)
    cut: Literal["own", "costs", "unchosen"] = "own"


class Classifier(ABC):
    metadata: ModelMetadata | None = None

    @abstractmethod
    def features(self, source: Source, roles: Roles) -> Any:
        """What its `predict` is given."""

    @abstractmethod
    def predict(self, features: Any) -> Any:
        """What it answers when served."""

    @abstractmethod
    def answer(self, source: Source, roles: Roles, y: Ints) -> ModelOutput:
        """Every row of `source` has a label, whose index among `roles.labels` is in `y`."""


class NativeModel(Classifier):
    metadata: ModelMetadata

    def __init__(self, predictor: Predictor, metadata: ModelMetadata) -> None:
        self.predictor, self.metadata = predictor, metadata

    @property
    def columns(self) -> list[Column]:
        """All that it reads: its features, and any costs that are not among them."""
        predictor = self.predictor
        return list(
            {c.name: c for c in (*predictor.cost_columns, *predictor.schema.columns)}.values()
        )

    def cells(self, source: Source, roles: Roles) -> Any:
        """The model's columns of a labelled table, as the table has them."""
        schema = self.predictor.schema
        if schema.layout == "sparse" and source.sparse is None:
            raise InputError("This model takes a sparse matrix, so it cannot score a table.")
        if schema.layout == "sparse":
            return source.sparse
        names = self.predictor.input_names
        if len(matching_names(names, source.frame.columns)) == len(names):
            return self.columns_of(source.frame)
        others = replace(roles, time=None) if roles.time and roles.time.name in names else roles
        return self.columns_of(without_roles(source.frame, others))

    def inputs(self, source: Source, roles: Roles) -> Inputs:
        return self.predictor.schema.read(self.cells(source, roles), source.parser)

    def features(self, source: Source, roles: Roles) -> Any:
        """Spelt so that the served model reads them alike without the rest of the table."""
        cells = self.cells(source, roles)
        if not isinstance(cells, pd.DataFrame):
            return cells
        spelt = [column for column in self.columns if column.kind in ("number", "date")]
        values = source.parser.parse(spelt, cells)
        plain = {column.name: plain_cells(column, values[column.name]) for column in spelt}
        for name in (column.name for column in self.columns if column.na_levels):
            plain[name] = cells[name].astype(object).fillna(MISSING_MARKER)
        return cells.assign(**plain)

    def columns_of(self, table: pd.DataFrame, others: Sequence[str] = ()) -> pd.DataFrame:
        """A model that was fitted on an array takes all but the `others`, by their place."""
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

    def answer(self, source: Source, roles: Roles, y: Ints) -> ModelOutput:
        predictor, own = self.predictor, self.metadata.roles
        cells = self.cells(source, roles)
        inputs = predictor.schema.read(cells, source.parser)
        probability = predictor.probability(inputs)
        prediction = Prediction(
            probability, predictor.decide(probability, cells, None, source.parser)
        )
        classes = class_codes(own.labels, roles, own.one_against_rest)
        same_order = np.array_equal(classes, np.arange(len(roles.labels)))
        if not same_order:
            prediction = in_classes(prediction, classes, len(roles.labels))
            y = encode_labels(
                roles.target, source.frame[roles.target], own.labels, own.one_against_rest
            )
        notes = []
        if len(own.labels) == len(roles.labels) == 2 and not same_order:
            its, evaluated = own.labels[1], roles.labels[1]
            notes = [f"Its positive class is {its!r}, and it is judged on finding {evaluated!r}."]
        trained_on = self.metadata.was_trained_on(
            self.metadata.row_hashes(source, inputs, y, roles)
        )
        return ModelOutput(
            prediction,
            trained_on=trained_on,
            rule=predictor.rule if same_order else None,
            notes=notes,
        )


def without_roles(table: pd.DataFrame, roles: Roles) -> pd.DataFrame:
    named = [role.name for role in (roles.weight, roles.group, roles.time) if role]
    return table.drop(columns=[roles.target, *named], errors="ignore")


def class_codes(labels: Sequence[Any], roles: Roles, one_against_rest: bool = False) -> Ints:
    """For each of a model's labels, its index among `roles.labels`."""
    against_rest = roles.one_against_rest or (one_against_rest and len(roles.labels) == 2)
    try:
        spelt = pd.Series(list(labels), dtype=object)
        codes = encode_labels(roles.target, spelt, roles.labels, against_rest)
    except InputError:
        codes = np.empty(0, dtype=np.int64)
    if set(codes.tolist()) != set(range(len(roles.labels))):
        raise InputError(
            f"The model's classes are {listed_labels(labels)}, but it is judged by "
            f"{listed_labels(roles.labels)}. Check --target and --positive."
        )
    return codes


def in_classes(prediction: Prediction, codes: Ints, classes: int) -> Prediction:
    """Reorders a model's classes, and adds up those that are judged as one."""
    probability, decision = prediction.probability, codes[prediction.decision]
    if probability.ndim == 1:
        if codes[1] == 1:
            return prediction
        # 1 - p would round small probabilities into ties.
        return Prediction(1 - probability, decision, -prediction.scores)
    merged: Floats = probability @ np.eye(classes)[codes]
    return Prediction(merged[:, 1].clip(0, 1) if classes == 2 else merged, decision)
