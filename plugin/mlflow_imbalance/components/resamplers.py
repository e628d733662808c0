"""The resamplers. `ratio` is the rare class's size over the common class's, afterwards."""

from typing import Any

import numpy as np

from mlflow_imbalance.components.base import FitContext, Resampler
from mlflow_imbalance.components.ranges import Number, Params

RATIO = {"ratio": Number(0.3, 0.02, 1.0, log=True, least=1e-6, most=1.0)}
NEIGHBOURS = {"k_neighbors": Number(5, 1, 10, least=1)}
CLEANING = {"n_neighbors": Number(3, 1, 5, least=1)}
# Finding every row's neighbours is quadratic.
NEIGHBOUR_SEARCH_ROWS = 20_000


def raised(context: FitContext, ratio: float) -> dict[int, int]:
    wanted = round(context.counts.max() * ratio)
    return {k: wanted for k, count in enumerate(context.counts) if count < wanted}


def lowered(context: FitContext, ratio: float) -> dict[int, int]:
    wanted = round(context.counts.min() / ratio)
    return {k: wanted for k, count in enumerate(context.counts) if count > wanted}


def synthesis(params: Params, context: FitContext) -> dict[str, Any] | None:
    """The arguments that SMOTE and its relatives share; None if no class can grow."""
    targets = {k: n for k, n in raised(context, params["ratio"]).items() if context.counts[k] > 1}
    if not targets:
        return None
    # A row cannot be its own neighbour.
    neighbours = min(params["k_neighbors"], int(context.counts[list(targets)].min()) - 1)
    return {"sampling_strategy": targets, "k_neighbors": neighbours, "random_state": context.seed}


def under(params: Params, context: FitContext) -> Any:
    from imblearn.under_sampling import RandomUnderSampler

    targets = lowered(context, params["ratio"])
    return targets and RandomUnderSampler(sampling_strategy=targets, random_state=context.seed)


def over(params: Params, context: FitContext) -> Any:
    from imblearn.over_sampling import RandomOverSampler

    targets = raised(context, params["ratio"])
    return targets and RandomOverSampler(sampling_strategy=targets, random_state=context.seed)


def smote(params: Params, context: FitContext) -> Any:
    from imblearn.over_sampling import SMOTE, SMOTEN, SMOTENC

    arguments = synthesis(params, context)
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

    arguments = synthesis(params, context)
    around = min(10, int(context.counts.sum()) - 1)
    return arguments and BorderlineSMOTE(m_neighbors=around, **arguments)


def adasyn(params: Params, context: FitContext) -> Any:
    arguments = synthesis(params, context)
    return arguments and AdasynWherePossible(arguments)


class AdasynWherePossible:
    """ADASYN grows a class where others crowd it, and raises when they nowhere do."""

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


def commonest(context: FitContext) -> list[int]:
    """Cleaning any other class could remove a rare one altogether."""
    return [int(context.counts.argmax())]


def tomek(params: Params, context: FitContext) -> Any:
    from imblearn.under_sampling import TomekLinks

    return TomekLinks(sampling_strategy=commonest(context))


def edited_neighbours(params: Params, context: FitContext) -> Any:
    from imblearn.under_sampling import EditedNearestNeighbours

    return EditedNearestNeighbours(
        sampling_strategy=commonest(context), n_neighbors=params["n_neighbors"]
    )


RESAMPLERS = {
    "none": Resampler([]),
    "under": Resampler([under], RATIO, uses_distances=False, meets_ratio=True),
    "over": Resampler([over], RATIO, uses_distances=False, meets_ratio=True),
    "smote": Resampler([smote], RATIO | NEIGHBOURS, takes_codes=True, meets_ratio=True),
    "borderline_smote": Resampler([borderline_smote], RATIO | NEIGHBOURS),
    "adasyn": Resampler([adasyn], RATIO | NEIGHBOURS),
    "tomek": Resampler([tomek], max_negatives=NEIGHBOUR_SEARCH_ROWS),
    "enn": Resampler([edited_neighbours], CLEANING, max_negatives=NEIGHBOUR_SEARCH_ROWS),
    "smote_under": Resampler(
        [smote_halfway, under], RATIO | NEIGHBOURS, takes_codes=True, meets_ratio=True
    ),
    "smote_tomek": Resampler(
        [smote, tomek], RATIO | NEIGHBOURS, max_negatives=NEIGHBOUR_SEARCH_ROWS
    ),
    "smote_enn": Resampler(
        [smote, edited_neighbours],
        RATIO | NEIGHBOURS | CLEANING,
        max_negatives=NEIGHBOUR_SEARCH_ROWS,
    ),
}
