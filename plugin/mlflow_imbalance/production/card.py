"""What a model records about its origin, beside the predictor."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from mlflow_imbalance.data.digests import digest
from mlflow_imbalance.data.features import Source
from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.data.periods import gap_length
from mlflow_imbalance.data.roles import Roles
from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.model.arrays import Flags, Ints
from mlflow_imbalance.model.columns import Column
from mlflow_imbalance.model.inputs import Inputs
from mlflow_imbalance.model.profiles import Profile
from mlflow_imbalance.model.rules import CostMatrix, Costs
from mlflow_imbalance.production.arrays import pack_arrays, unpack_arrays
from mlflow_imbalance.production.fingerprints import group_fingerprints, row_fingerprints
from mlflow_imbalance.production.footprint import Footprint, Marks
from mlflow_imbalance.production.scores import Scores
from mlflow_imbalance.settings import DecisionOptions, Options, describe

FOOTPRINT_FILE = "footprint_{}.npz"
HELD_OUT_FILE = "held_out.npz"
TUNING_SCORES_FILE, LIMIT_SCORES_FILE = "tuning_scores.npz", "limit_scores.npz"
PROBE_FILE = "probe.json"
SINGLE_ROLES = ("weight", "group", "time")


@dataclass(frozen=True)
class Card:
    """`facts` are the contents of card.json, and `files` the others in the data folder."""

    facts: Mapping[str, Any]
    files: Mapping[str, bytes]

    def options(self, kind: type[Options]) -> dict[str, Any]:
        """The recorded values of one set of options, ready to be overridden and parsed."""
        return {k: v for k, v in self.facts["settings"].items() if k in kind.model_fields}

    @cached_property
    def roles(self) -> Roles:
        stored = self.facts["roles"]
        return Roles(
            stored["target"],
            tuple(stored["labels"]),
            stored["one_against_rest"],
            costs=tuple(map(as_column, stored["costs"])),
            **{role: stored[role] and as_column(stored[role]) for role in SINGLE_ROLES},
        )

    @cached_property
    def footprints(self) -> list[Footprint]:
        """The study's, then one for each table that the model was retuned on."""
        names = map(FOOTPRINT_FILE.format, range(len(self.files)))
        return [Footprint.from_bytes(self.files[name]) for name in names if name in self.files]

    @property
    def held_out_rows(self) -> Ints:
        return np.flatnonzero(np.unpackbits(unpack_arrays(self.files[HELD_OUT_FILE])["rows"]))

    def scores(self, file: str) -> Scores | None:
        content = self.files.get(file)
        return None if content is None else Scores.from_bytes(content, len(self.roles.labels))

    def footprint(self, learnt: Marks, unseen: Marks | None = None) -> bytes:
        gap = gap_length(self.facts["settings"]["gap"], self.roles.time)
        return Footprint.of(learnt, unseen, len(self.roles.labels), gap).as_bytes()

    def has_learnt(self, marks: Marks) -> Flags:
        return np.any([footprint.covers(marks) for footprint in self.footprints], axis=0)

    def marks(self, source: Source, inputs: Inputs, y: Ints, roles: Roles) -> Marks:
        """`roles` are the table's, which may have the model's groups or dates by another name."""
        table = source.frame
        group, time = (
            own and (own if own.name in table.columns else renamed)
            for own, renamed in ((self.roles.group, roles.group), (self.roles.time, roles.time))
        )
        return Marks(
            row_fingerprints(inputs),
            y,
            None if group is None else group_fingerprints(table[group.name]),
            None if time is None else source.parser.parse([time], table)[time.name],
        )


def as_column(stored: Mapping[str, Any]) -> Column:
    def with_tuples(fields: Mapping[str, Any]) -> dict[str, Any]:
        return {
            k: tuple(value) if isinstance(value, list) else value for k, value in fields.items()
        }

    fields = with_tuples(stored)
    if fields.get("profile"):
        fields["profile"] = Profile(**with_tuples(fields["profile"]))
    return Column(**fields)


def roles_facts(roles: Roles) -> dict[str, Any]:
    """A group column's levels are customers' ids, and stay out of the store."""
    return asdict(replace(roles, group=roles.group and replace(roles.group, levels=())))


def decision_facts(options: DecisionOptions, policy: Policy) -> dict[str, Any]:
    """A cost matrix is recorded by its cells, since its file may be gone when they are needed."""
    facts = {name: getattr(options, name) for name in DecisionOptions.model_fields}
    if callable(options.objective):
        facts["objective"] = describe(options.objective)
    if isinstance(policy.costs, CostMatrix):
        facts["cost_matrix"] = policy.costs.cells.tolist()
    elif isinstance(policy.costs, Costs) and options.cost_matrix is not None:
        cells = {f"cost_{name}": repr(cell.factor) for name, cell in vars(policy.costs).items()}
        facts |= {**cells, "cost_matrix": None}
    return facts


def held_out_file(rows: Ints) -> bytes:
    return pack_arrays({"rows": np.packbits(np.bincount(rows) > 0)})


def held_out_digest(inputs: Inputs, outcomes: Outcomes) -> str:
    """Groups are numbered within their whole table, which may have grown since."""
    return digest(row_fingerprints(inputs), replace(outcomes, group=None))
