"""Merges the options that a user gives for a finished model with those in its metadata."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from mlflow_imbalance.errors import InputError
from mlflow_imbalance.production.metadata import ModelMetadata
from mlflow_imbalance.settings import (
    BatchOptions,
    DecisionOptions,
    Options,
    TableOptions,
    options_with,
)

COSTS, CONSTRAINTS = set(options_with("cost")), set(options_with("limit"))
UNSETTABLE = {"costs": COSTS, "limits": CONSTRAINTS, "prevalence": {"prevalence"}}


class EvalOptions(DecisionOptions, TableOptions, BatchOptions):
    """Holds the options of the commands that run a finished model on labelled rows."""

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Validates the options, which may name the positive class as scikit-learn does."""
        return super().parse({"positive" if k == "pos_label" else k: v for k, v in values.items()})

    def given(self, kind: type[Options]) -> dict[str, Any]:
        """Returns those options of one `kind` that the user gave."""
        return {k: getattr(self, k) for k in self.model_fields_set & set(kind.model_fields)}


def decision_options(
    metadata: ModelMetadata | None, options: EvalOptions, unset: Sequence[str] = ()
) -> DecisionOptions:
    """Returns the model's recorded decision options, overridden by the user's.

    One new cost keeps the other costs, but a new constraint replaces all the old constraints.
    `unset` names the groups of recorded options to drop.
    """
    given = options.given(DecisionOptions)
    dropped: set[str] = set()
    for name in unset:
        if name not in UNSETTABLE:
            raise InputError(f"--unset is {name!r}. Choose among {', '.join(UNSETTABLE)}.")
        dropped |= UNSETTABLE[name]
    if "cost_matrix" in given:
        dropped |= COSTS
    if given.keys() & CONSTRAINTS:
        capacity = {"max_alerts", "per"}
        dropped |= CONSTRAINTS - capacity if given.keys() & capacity else CONSTRAINTS
    if (given.keys() | dropped) & (COSTS | CONSTRAINTS):
        # An old objective such as F1 would go on choosing the threshold, whatever the new costs.
        dropped.add("objective")
    kept = metadata.options(DecisionOptions) if metadata else {}
    return DecisionOptions.parse({k: v for k, v in kept.items() if k not in dropped} | given)
