"""Turns the estimator's parameters into a study's settings."""

from collections.abc import Collection, Mapping
from numbers import Integral
from typing import Any

import numpy as np
from joblib import effective_n_jobs
from sklearn.utils import check_random_state

from mlflow_imbalance.components.space_file import Defaults, space_document
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.estimator.tables import GROUP, ORDER, TARGET, WEIGHT
from mlflow_imbalance.settings import Settings

# Parameters that are not options under the same name.
OWN_PARAMETERS = (
    "estimator",
    "param_distributions",
    "cv",
    "pos_label",
    "n_jobs",
    "random_state",
    "track",
)
OPTION_FOR_VECTOR = {GROUP: "group", WEIGHT: "weight", ORDER: "time"}


def settings_from(parameters: Mapping[str, Any], vectors: Collection[str]) -> Settings:
    """`vectors` names the columns that were given beside X."""
    options = {name: plain(v) for name, v in parameters.items() if name not in OWN_PARAMETERS}
    for column in vectors:
        name = OPTION_FOR_VECTOR[column]
        if options[name] is not None:
            raise InputError(f"Give {name}= or {column.strip('()')} in fit, not both.")
        options[name] = column
    cv, seed, jobs = parameters["cv"], parameters["random_state"], parameters["n_jobs"]
    if isinstance(cv, Integral):
        options["folds"] = cv
    if ORDER in vectors and options["gap"] is None:
        options["gap"] = cv.gap
    return Settings.parse(
        {
            **options,
            "search_space": space_from(parameters),
            "target": TARGET,
            "positive": plain(parameters["pos_label"]),
            "jobs": None if jobs is None else effective_n_jobs(jobs),
            "seed": seed if isinstance(seed, Integral) else check_random_state(seed).randint(2**31),
        }
    )


def plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def space_from(parameters: Mapping[str, Any]) -> Any:
    space, estimator = parameters["search_space"], parameters["estimator"]
    space = space if isinstance(space, Mapping) else str(space)
    ranges = parameters["param_distributions"] or {}
    if estimator is None:
        if ranges:
            raise InputError(
                "param_distributions needs an estimator. For built-in learners, use search_space."
            )
        return space
    if not isinstance(ranges, Mapping):
        raise InputError("param_distributions must be one dict, from parameter names to values.")
    own = {"use": estimator, **{name: as_range(name, spec) for name, spec in ranges.items()}}
    # A preset stays a name, since a resumed study knows best what it held.
    is_preset = isinstance(space, str) and space in Defaults.current().presets
    others = {"preset": space} if is_preset else space_document(space)
    return {**others, "learners": {"estimator": own}}


def as_range(name: str, spec: Any) -> Any:
    """Reads what scikit-learn's searches take: any sequence, or a SciPy distribution."""
    if isinstance(spec, tuple):
        return list(spec)
    if not hasattr(spec, "rvs"):
        return spec
    family = getattr(getattr(spec, "dist", None), "name", None)
    if family not in ("uniform", "randint", "loguniform", "reciprocal"):
        raise InputError(
            f"param_distributions[{name!r}] has no even range to search. Use a list, "
            "{'low': ..., 'high': ..., 'log': True}, or SciPy's uniform, loguniform or randint."
        )
    low, high = map(int if family == "randint" else float, spec.support())
    return {"low": low, "high": high, "log": family in ("loguniform", "reciprocal")}
