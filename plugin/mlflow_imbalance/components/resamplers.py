"""Defines the resamplers. `ratio` is the size of the rare class over the common one, afterwards."""

from functools import partial
from typing import Any

import numpy as np

from mlflow_imbalance.components.base import FitContext, Resampler
from mlflow_imbalance.components.ranges import Number, Params

RATIO = {"ratio": Number(0.3, 0.02, 1.0, log=True, least=1e-6, most=1.0)}
SYNTHESIS = RATIO | {"k_neighbors": Number(5, 1, 10, least=1)}
CLEANING = {"n_neighbors": Number(3, 1, 5, least=1)}
# Finding every row's neighbours is quadratic.
NEIGHBOUR_SEARCH_ROWS = 20_000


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


cleaner = partial(Resampler, max_negatives=NEIGHBOUR_SEARCH_ROWS)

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
