"""Gives a model of format 1 what later formats store, as far as it can be worked out."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from mlflow_imbalance.data.column_names import named_as_period
from mlflow_imbalance.data.profiling import QUANTILES, category_profile
from mlflow_imbalance.model.array_types import Floats
from mlflow_imbalance.model.columns import Column
from mlflow_imbalance.model.encoding import NumberStatistics
from mlflow_imbalance.model.predictor import Predictor
from mlflow_imbalance.model.profiles import MAGNITUDE_SHARES, Profile, magnitudes_of

# The share of missing values, where all that is known is that there were some.
SOME_MISSING = 0.5
SCALES = (
    "lowest",
    "highest",
    "median",
    "spread",
    "deviation",
    "squashed_mean",
    "squashed_deviation",
)


def with_rough_profiles(predictor: Predictor) -> Predictor:
    """From the statistics that the first fold model scales its numbers by."""
    schema, statistics = predictor.schema, predictor.members[0].models[0].encoder.numbers
    numbers = {name: place for place, name in enumerate(schema.names("number"))}

    def profiled(column: Column) -> Column:
        if column.name in numbers:
            profile = number_profile(column.name, statistics, numbers[column.name])
            return replace(column, profile=profile, has_thousands=column.decimal == ",")
        if column.name not in schema.levels:
            return replace(column, profile=Profile(SOME_MISSING))
        levels = schema.levels[column.name]
        profile = Profile(SOME_MISSING if None in levels or column.gap_level else 0.0)
        if column.kind == "category":
            once = np.array(column.levels * 2, dtype=object)
            profile = replace(
                category_profile(column.name, once, set(once), False), missing=profile.missing
            )
        return replace(column, profile=profile)

    columns = {column.name: profiled(column) for column in schema.columns}
    return replace(
        predictor,
        schema=replace(schema, columns=tuple(columns.values())),
        cost_columns=tuple(columns.get(column.name, column) for column in predictor.cost_columns),
    )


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
        SOME_MISSING if place in statistics.with_gaps else 0.0,
        tuple(quantiles(QUANTILES).tolist()),
        tuple(np.quantile(sizes, MAGNITUDE_SHARES).tolist()) if len(sizes) else (),
        moves_on=named_as_period(name),
        starts_again=named_as_period(name),
    )
