"""Defines the resamplers, and applies one to a fold's training rows.

Row weights, missing values and categories are preserved. `ratio` is the size of the rare class
over the common one, afterwards.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from mlflow_imbalance.components.base import FitContext, Resampler
from mlflow_imbalance.components.ranges import Number, Params
from mlflow_imbalance.model.array_types import Floats, Ints
from mlflow_imbalance.model.encoding import Encoder
from mlflow_imbalance.model.schema import Inputs, Schema

RATIO = {"ratio": Number(0.3, 0.02, 1.0, log=True, least=1e-6, most=1.0)}
SYNTHESIS = RATIO | {"k_neighbors": Number(5, 1, 10, least=1)}
CLEANING = {"n_neighbors": Number(3, 1, 5, least=1)}
# Finding every row's neighbours is quadratic.
NEIGHBOUR_SEARCH_ROWS = 20_000


cleaner = partial(Resampler, max_negatives=NEIGHBOUR_SEARCH_ROWS)


@dataclass(frozen=True)
class Sample:
    """Holds the inputs, labels and row weights that a learner is trained on."""

    inputs: Inputs
    y: Ints
    weight: Floats

    def take(self, rows: Ints) -> "Sample":
        return Sample(self.inputs.take(rows), self.y[rows], self.weight[rows])


def resample(
    resampler: Resampler,
    params: Params,
    sample: Sample,
    schema: Schema,
    encoder: Encoder,
    seed: int,
) -> Sample:
    """Applies a resampler's steps in turn, and returns the rows in their unscaled form."""
    inputs = sample.inputs
    numbers, codes = inputs.numbers.shape[1], inputs.codes.shape[1]
    nominal = resampler.takes_codes and codes > 0 and inputs.sparse is None
    for step in resampler.steps:
        if not resampler.uses_distances:
            matrix = np.zeros((len(sample.y), 1))
        elif nominal:
            scaled = encoder.numbers.scaled(sample.inputs.numbers, squash=False)
            matrix = np.hstack([scaled, sample.inputs.codes])
        else:
            matrix = encoder.matrix(sample.inputs, "standard")
        categorical = range(numbers, numbers + codes) if nominal else range(0)
        context = FitContext(np.bincount(sample.y), categorical, matrix.shape[1], seed)
        if not (sampler := step(params, context)):
            continue
        new_matrix, new_y = sampler.fit_resample(matrix, sample.y)
        if hasattr(sampler, "sample_indices_"):
            sample = sample.take(sampler.sample_indices_)
        else:
            anchored = sample.take(nearest_real_rows(matrix, sample.y, new_matrix, new_y))
            sample = with_synthetic_values(anchored, new_matrix, schema, encoder, nominal)
    return sample


def nearest_real_rows(matrix: Any, y: Ints, new_matrix: Any, new_y: Ints) -> Ints:
    """Returns each resampled row's anchor: the nearest real row of its class."""
    from sklearn.metrics import pairwise_distances_argmin

    # Oversamplers return the real rows first, and those need no search.
    starts_real = len(new_y) >= len(y) and abs(new_matrix[: len(y)] - matrix).sum() == 0
    anchors = np.arange(len(new_y))
    unplaced = anchors[len(y) :].copy() if starts_real else anchors.copy()
    for k in np.unique(new_y[unplaced]):
        real, synthetic = np.flatnonzero(y == k), unplaced[new_y[unplaced] == k]
        anchors[synthetic] = real[pairwise_distances_argmin(new_matrix[synthetic], matrix[real])]
    return anchors


def with_synthetic_values(
    anchored: Sample, matrix: Any, schema: Schema, encoder: Encoder, nominal: bool
) -> Sample:
    """Replaces the anchor rows' numbers with those that the sampler interpolated.

    Weights, missing values and categories cannot be interpolated, and stay the anchors'. The
    nominal samplers vote on categories themselves, so their categories are taken too.
    """
    inputs = anchored.inputs
    width = inputs.numbers.shape[1]
    scaled = matrix[:, :width].toarray() if sparse.issparse(matrix) else matrix[:, :width]
    unmoved = scaled == encoder.numbers.scaled(inputs.numbers, squash=False)
    mixed = scaled * encoder.numbers.deviation + encoder.numbers.mean
    # A far outlier is a code more than a quantity, like a missing value, and is not interpolated.
    within = (inputs.numbers >= encoder.numbers.floor) & (inputs.numbers <= encoder.numbers.ceiling)
    numbers = np.where(within & ~unmoved, mixed, inputs.numbers)
    inputs = replace(inputs, numbers=numbers)
    if nominal:
        inputs = replace(inputs, codes=matrix[:, width:].astype(np.int32))
    if inputs.sparse is not None:
        inputs = replace(inputs, sparse=matrix[:, -inputs.sparse.shape[1] :].tocsr())
    if isinstance(inputs.raw, pd.DataFrame):
        raw = inputs.raw.reset_index(drop=True)
        names = schema.names("number")
        raw[names] = numbers[:, : len(names)]
        inputs = replace(inputs, raw=raw)
    return replace(anchored, inputs=inputs)


def oversampling_targets(context: FitContext, ratio: float) -> dict[int, int]:
    wanted = round(context.counts.max() * ratio)
    return {k: wanted for k, count in enumerate(context.counts) if count < wanted}


def undersampling_targets(context: FitContext, ratio: float) -> dict[int, int]:
    wanted = round(context.counts.min() / ratio)
    return {k: wanted for k, count in enumerate(context.counts) if count > wanted}


def smote_arguments(params: Params, context: FitContext) -> dict[str, Any] | None:
    """Returns the arguments that SMOTE and its variants share; None if no class can grow."""
    wanted = oversampling_targets(context, params["ratio"])
    targets = {k: n for k, n in wanted.items() if context.counts[k] > 1}
    if not targets:
        return None
    # A row cannot be its own neighbour.
    neighbours = min(params["k_neighbors"], int(context.counts[list(targets)].min()) - 1)
    return {"sampling_strategy": targets, "k_neighbors": neighbours, "random_state": context.seed}


def under(params: Params, context: FitContext) -> Any:
    from imblearn.under_sampling import RandomUnderSampler

    targets = undersampling_targets(context, params["ratio"])
    return targets and RandomUnderSampler(sampling_strategy=targets, random_state=context.seed)


def over(params: Params, context: FitContext) -> Any:
    from imblearn.over_sampling import RandomOverSampler

    targets = oversampling_targets(context, params["ratio"])
    return targets and RandomOverSampler(sampling_strategy=targets, random_state=context.seed)


def smote(params: Params, context: FitContext) -> Any:
    from imblearn.over_sampling import SMOTE, SMOTEN, SMOTENC

    arguments = smote_arguments(params, context)
    if arguments is None:
        return None
    if len(context.categorical) == context.width:
        return SMOTEN(**arguments)
    if context.categorical:
        return SMOTENC(list(context.categorical), **arguments)
    return SMOTE(**arguments)


def smote_halfway(params: Params, context: FitContext) -> Any:
    """Goes half of the way to the ratio, on a log scale, and leaves the rest to undersampling."""
    present = context.counts.min() / context.counts.max()
    return smote({**params, "ratio": np.sqrt(present * params["ratio"])}, context)


def borderline_smote(params: Params, context: FitContext) -> Any:
    from imblearn.over_sampling import BorderlineSMOTE

    arguments = smote_arguments(params, context)
    around = min(10, int(context.counts.sum()) - 1)
    return arguments and BorderlineSMOTE(m_neighbors=around, **arguments)


def adasyn(params: Params, context: FitContext) -> Any:
    arguments = smote_arguments(params, context)
    return arguments and AdasynWherePossible(arguments)


class AdasynWherePossible:
    """Applies ADASYN to each class, and skips those for which it has nothing to generate.

    ADASYN grows a class where other classes are near it, and raises when they nowhere are.
    """

    NOTHING_TO_DO = ("Not any neigbours belong", "No samples will be generated")

    def __init__(self, arguments: dict[str, Any]) -> None:
        self.arguments = arguments

    def fit_resample(self, matrix: Any, y: Any) -> tuple[Any, Any]:
        from imblearn.over_sampling import ADASYN

        for label, rows in self.arguments["sampling_strategy"].items():
            sampler = ADASYN(
                sampling_strategy={label: rows},
                n_neighbors=self.arguments["k_neighbors"],
                random_state=self.arguments["random_state"],
            )
            try:
                matrix, y = sampler.fit_resample(matrix, y)
            except (RuntimeError, ValueError) as error:
                if not str(error).startswith(self.NOTHING_TO_DO):
                    raise
        return matrix, y


def majority_class(context: FitContext) -> list[int]:
    """Returns the only class to clean. Cleaning another could remove a rare class altogether."""
    return [int(context.counts.argmax())]


def tomek(params: Params, context: FitContext) -> Any:
    from imblearn.under_sampling import TomekLinks

    return TomekLinks(sampling_strategy=majority_class(context))


def edited_neighbours(params: Params, context: FitContext) -> Any:
    from imblearn.under_sampling import EditedNearestNeighbours

    classes = majority_class(context)
    return EditedNearestNeighbours(sampling_strategy=classes, n_neighbors=params["n_neighbors"])


RESAMPLERS = {
    "none": Resampler([]),
    "under": Resampler([under], RATIO, uses_distances=False, meets_ratio=True),
    "over": Resampler([over], RATIO, uses_distances=False, meets_ratio=True),
    "smote": Resampler([smote], SYNTHESIS, takes_codes=True, meets_ratio=True),
    "borderline_smote": Resampler([borderline_smote], SYNTHESIS),
    "adasyn": Resampler([adasyn], SYNTHESIS),
    "tomek": cleaner([tomek]),
    "enn": cleaner([edited_neighbours], CLEANING),
    "smote_under": Resampler([smote_halfway, under], SYNTHESIS, takes_codes=True, meets_ratio=True),
    "smote_tomek": cleaner([smote, tomek], SYNTHESIS),
    "smote_enn": cleaner([smote, edited_neighbours], SYNTHESIS | CLEANING),
}
