"""Converts what format 1 stored into the current format. No other module knows that format.

Format 1 pickled its classes, recorded alias moves as sentences, and left out a study's presets.
"""

import io
import json
import pickle
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
from scipy.special import ndtri

from mlflow_imbalance.components.forests import isolation_scorer, probability_trees
from mlflow_imbalance.data.column_names import named_as_period
from mlflow_imbalance.data.profiling import QUANTILES, category_profile
from mlflow_imbalance.model import calibration, encoding, rules, scorers
from mlflow_imbalance.model.array_types import Floats, Ints
from mlflow_imbalance.model.columns import MAGNITUDE_SHARES, Column, Profile, magnitudes_of
from mlflow_imbalance.model.encoding import NumberStatistics
from mlflow_imbalance.model.predictor import FoldModel, Member, Predictor
from mlflow_imbalance.model.schema import Schema
from mlflow_imbalance.model.serialization import Serialized, serialize
from mlflow_imbalance.model.storage import EXAMPLES_FILE, FORMAT_VERSION
from mlflow_imbalance.production.classifiers import NativeModel
from mlflow_imbalance.production.metadata import ROW_INDEX_FILE, SINGLE_ROLES, ModelMetadata

MOVE_SENTENCE = re.compile(
    r"(?P<time>\S+) (?P<name>.+)@(?P<alias>\S+) (?P<action>promoted|forced|rolled back) "
    r"to version (?P<version>\d+)(?: from (?P<previous>\d+))?, run (?P<run_id>\w+)"
)
# Where all that is known is that some values were missing, no share of them may count as unusual.
SOME_MISSING = 1.0
SCALES = (
    "lowest",
    "highest",
    "median",
    "spread",
    "deviation",
    "squashed_mean",
    "squashed_deviation",
)


def convert_move(sentence: str) -> dict[str, Any]:
    """Returns the fields of an alias move. They are empty if the sentence is not one."""
    found = MOVE_SENTENCE.fullmatch(sentence)
    return found.groupdict() if found else {}


def convert_study(record: dict[str, Any]) -> dict[str, Any]:
    """Adds to a study's record the presets, ranges and kind of folds that its release had."""
    defaults = json.loads(Path(__file__).with_name("format_1_defaults.json").read_bytes())
    return {**record, "defaults": defaults, "folds_balance_rows": False}


def convert_model(folder: Path, card: dict[str, Any]) -> NativeModel:
    """Opens a model's data folder, whose card.json has already been read."""
    files = {
        path.name.replace("footprint", "training_rows").replace("limit", "threshold"): (
            path.read_bytes()
        )
        for path in folder.glob("*.npz")
    }
    if ROW_INDEX_FILE.format(0) not in files:
        raise FileNotFoundError("footprint_0.npz is missing")
    for path in folder.glob("probe.json"):
        probe = json.loads(path.read_bytes())
        examples = {"rows": probe["rows"], "predictions": probe["answers"]}
        files[EXAMPLES_FILE] = json.dumps(examples).encode()
    roles = card["roles"]
    columns = {role: roles[role] and column(**roles[role]) for role in SINGLE_ROLES}
    added = {"is_test_file": False, "seed": 0, "table_rows": None}
    changes = {
        "format_version": FORMAT_VERSION,
        "roles": {**roles, **columns, "costs": [column(**each) for each in roles["costs"]]},
        "held_out": card["held_out"] and card["held_out"] | added,
    }
    predictor = unpickle((folder / "predictor.pkl").read_bytes())
    return NativeModel(with_rough_profiles(predictor), ModelMetadata(**card | changes, files=files))


def unpickle(content: bytes) -> Any:
    return ConvertingUnpickler(io.BytesIO(content)).load()


class ConvertingUnpickler(pickle.Unpickler):
    """Builds today's objects through their constructors, so a field that has changed raises."""

    def find_class(self, module: str, name: str) -> Any:
        # A user's own calibrator may also refer to the package's functions.
        if not module.startswith("mlflow_imbalance.model.") or name not in CONSTRUCTORS:
            return super().find_class(module, name)

        class Converted:
            """Becomes the new object, whether pickle calls it or sets its fields."""

            def __init__(self, *values: Any, **fields: Any) -> None:
                converted = CONSTRUCTORS[name](*values, **fields)
                vars(self).update(vars(converted))
                self.__class__ = type(converted)

            def __setstate__(self, state: dict[str, Any]) -> None:
                # Cached properties were pickled beside the fields.
                Converted.__init__(self, **{k: v for k, v in state.items() if k[0] != "_"})

        return Converted


def column(levels: Sequence[str], gap_level: str | None, **fields: Any) -> Column:
    return Column(**fields, levels=tuple(levels), missing_level=gap_level)


def schema(categorical_dtypes: frozenset[str], **fields: Any) -> Schema:
    return Schema(**fields, categorical_dtypes=tuple(sorted(categorical_dtypes)))


def number_statistics(with_gaps: Ints, **fields: Any) -> NumberStatistics:
    """Adds bounds that have no effect, since format 1 did not bound numbers or mark outliers."""
    ones = np.ones(len(fields["median"]))
    unbounded = {"floor": -np.inf * ones, "ceiling": np.inf * ones, "resolution": ones}
    return NumberStatistics(
        **fields, **unbounded, with_missing=with_gaps, with_outliers=with_gaps[:0]
    )


def fold_models(data: bytes, size: int, modules: frozenset[str]) -> Serialized:
    return serialize(unpickle(pyarrow.decompress(data, size, codec="zstd", asbytes=True)))


CONSTRUCTORS: dict[str, Callable[..., Any]] = {
    "Member": Member,
    "BoosterScorer": lambda booster: scorers.LightGbmScorer(booster.model_to_string().encode()),
    "Sigmoid": calibration.Sigmoid,
    "Beta": calibration.Beta,
    "Isotonic": calibration.Isotonic,
    "KeepsRanking": calibration.StrictlyIncreasing,
    "Temperature": calibration.Temperature,
    "EachClass": calibration.OneVsRest,
    "Column": column,
    "Schema": schema,
    "Encoder": encoding.Encoder,
    "NumberStatistics": number_statistics,
    "CategoryStatistics": encoding.CategoryStatistics,
    "SparseStatistics": encoding.SparseStatistics,
    "Packed": fold_models,
    "FoldModel": FoldModel,
    "Predictor": lambda blend, **fields: Predictor(**fields, final_calibrator=blend),
    "Cost": rules.Cost,
    "Costs": rules.Costs,
    "CostMatrix": rules.CostMatrix,
    "Cut": rules.ThresholdRule,
    "LeastCost": rules.MinimumCostRule,
    "ProbabilityScorer": scorers.ProbabilityScorer,
    "MarginScorer": scorers.MarginScorer,
    "LabelScorer": scorers.LabelScorer,
    "AnomalyScorer": lambda estimator: isolation_scorer(estimator),
    "ForestScorer": lambda trees, floor: scorers.ForestScorer(probability_trees(trees), floor),
    "NetworkScorer": scorers.DenseLayersScorer,
    "KernelScorer": scorers.KernelScorer,
}


def with_rough_profiles(predictor: Predictor) -> Predictor:
    """Gives the columns profiles, worked out from how the first fold model scales its numbers."""
    schema, statistics = predictor.schema, predictor.members[0].models[0].encoder.numbers
    numbers = {name: place for place, name in enumerate(schema.names("number"))}

    def profiled(column: Column) -> Column:
        if column.name in numbers:
            profile = number_profile(column.name, statistics, numbers[column.name])
            return replace(column, profile=profile, has_thousands=column.decimal == ",")
        if column.name not in schema.levels:
            return replace(column, profile=Profile(SOME_MISSING))
        levels = schema.levels[column.name]
        profile = Profile(SOME_MISSING if None in levels or column.missing_level else 0.0)
        if column.kind == "category":
            once = np.array(column.levels * 2, dtype=object)
            profile = replace(
                category_profile(column.name, once, set(once), False), missing=profile.missing
            )
        if profile.patterns:
            # How often new entities come is unknown, so no share of them may count as unusual.
            profile = replace(profile, level_counts=(1,) * len(levels))
        return replace(column, profile=profile)

    columns = {column.name: profiled(column) for column in schema.columns}
    return replace(
        predictor,
        schema=replace(schema, columns=tuple(columns.values())),
        cost_columns=tuple(columns.get(column.name, column) for column in predictor.cost_columns),
    )


@np.errstate(over="ignore")
def number_profile(name: str, statistics: NumberStatistics, place: int) -> Profile:
    own = {key: each[place] for key, each in vars(statistics).items() if key in SCALES}

    def quantiles(count: int) -> Floats:
        """As if the squashed values were normal."""
        normal = ndtri(np.linspace(0, 1, count))
        squashed = np.clip(own["squashed_mean"] + own["squashed_deviation"] * normal, -700, 700)
        return np.clip(
            own["median"] + own["spread"] * np.sinh(squashed), own["lowest"], own["highest"]
        )

    # Where most rows share one value, these statistics say nothing of the others' size.
    sizes = magnitudes_of(quantiles(1001)) if own["spread"] != own["deviation"] else np.empty(0)
    return Profile(
        SOME_MISSING if place in statistics.with_missing else 0.0,
        tuple(quantiles(QUANTILES).tolist()),
        tuple(np.quantile(sizes, MAGNITUDE_SHARES).tolist()) if len(sizes) else (),
        advances_with_time=named_as_period(name),
        is_cyclic=named_as_period(name),
    )
