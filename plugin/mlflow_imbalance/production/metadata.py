"""Defines what a model stores beside its predictor: origin, options, training rows, scores."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.resources.abc import Traversable
from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict, Field

from mlflow_imbalance import __version__
from mlflow_imbalance.data.features import Source
from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.data.periods import parse_gap
from mlflow_imbalance.data.profiling import may_identify
from mlflow_imbalance.data.roles import Roles
from mlflow_imbalance.data.subsets import rows_digest
from mlflow_imbalance.decision.policy import Policy
from mlflow_imbalance.model.array_types import Floats, Ints, Mask
from mlflow_imbalance.model.calibration import shift_prior
from mlflow_imbalance.model.cells import MISSING_MARKER
from mlflow_imbalance.model.columns import Column
from mlflow_imbalance.model.parsing import unambiguous_cells
from mlflow_imbalance.model.predictor import Predictor
from mlflow_imbalance.model.rules import CostMatrix, Costs
from mlflow_imbalance.model.schema import Inputs
from mlflow_imbalance.model.serialization import pack_arrays, unpack_arrays
from mlflow_imbalance.model.storage import FORMAT_VERSION
from mlflow_imbalance.production.training_rows import (
    RowHashes,
    TrainingRowIndex,
    hash_groups,
    hash_rows,
)
from mlflow_imbalance.settings import DecisionOptions, Options, json_default

ROW_INDEX_FILE = "training_rows_{}.npz"
HELD_OUT_FILE = "held_out.npz"
TUNING_SCORES_FILE, THRESHOLD_SCORES_FILE = "tuning_scores.npz", "threshold_scores.npz"
TESTED_MODEL_FILE = "tested_model.zip"
SINGLE_ROLES = ("weight", "group", "time")

ROWS = 16
WORDS = ["the", "a", "of", "to", "you", "not", "free", "1", "!", "?"]


@dataclass(frozen=True)
class StoredScores:
    """Holds the probabilities and true outcomes of some rows, on which a threshold can be set."""

    outcomes: Outcomes
    probability: Floats

    def take(self, rows: Ints) -> "StoredScores":
        return StoredScores(self.outcomes.take(rows), self.probability[rows])

    def shifted(self, shift: float) -> "StoredScores":
        """Returns the scores with `shift` added to their log-odds."""
        return replace(self, probability=shift_prior(self.probability, shift))

    def as_bytes(self, keep_time: bool) -> bytes:
        """Packs the scores as an npz file.

        They are sorted by score, so that nothing can be joined back to the table by position.
        """
        kept = self.take(np.argsort(np.atleast_2d(self.probability.T)[0]))
        outcomes = kept.outcomes
        group = None if outcomes.group is None else pd.factorize(outcomes.group)[0]
        arrays: dict[str, Any] = {
            "probability": kept.probability,
            "y": outcomes.y.astype(np.int16),
            "weight": outcomes.weight,
            "group": group,
            "time": outcomes.time if keep_time else None,
            "amount_names": np.array(list(outcomes.amounts), dtype=str),
            "amounts": np.array(list(outcomes.amounts.values())),
        }
        return pack_arrays(arrays)

    @classmethod
    def from_bytes(cls, content: bytes, classes: int) -> "StoredScores":
        stored = unpack_arrays(content)
        amounts = dict(zip(stored["amount_names"].tolist(), stored["amounts"], strict=True))
        y = stored["y"].astype(np.int64)
        group, time = stored.get("group"), stored.get("time")
        outcomes = Outcomes(y, classes, stored["weight"], group, time, amounts)
        return cls(outcomes, stored["probability"])


class Record(BaseModel):
    """Validates a part of card.json when it is read."""

    model_config = ConfigDict(frozen=True, extra="forbid")


class TableShape(Record):
    """Holds the training table's width and target position, to name a headerless file's columns."""

    width: int
    target_position: int


class HeldOut(Record):
    """Records where the study's test set came from, so that it can be read and evaluated again.

    Attributes
    ----------
    source : The path or URI of the file, without secrets.
    is_test_file : Whether that was `--test-data`, and not the training table.
    rows_digest, cost_columns : A hash of the rows, and the cost columns that it covers.
    seed, table_rows : The study's seed and the training table's size, which fix the intervals.
    """

    source: str
    is_test_file: bool
    digest: str
    cost_columns: tuple[str, ...]
    seed: int
    table_rows: int | None


class ModelMetadata(Record):
    """Holds the contents of card.json, with the model's other data files.

    Attributes
    ----------
    settings : The study's options on reading, columns and decisions.
    class_shares : The shares of the classes that the probabilities are calibrated to.
    rows_for_k : The number of rows among which `--k` counts alerts.
    limits : Whether the constraints are met, as `Guarantee.as_dict` gives it.
    tuning_rows_were_new : Whether the tuning scores are of rows that the study never saw.
    files : The training-row hashes, the scores, the example predictions and a refit's tested model,
        by file name.
    """

    format_version: int = FORMAT_VERSION
    release: str = __version__
    name: str
    study_run_id: str
    data_digest: str
    settings: dict[str, Any]
    roles: Roles
    class_shares: list[float]
    rows_for_k: int
    table: TableShape
    held_out: HeldOut | None
    limits: dict[str, Any] | None = None
    tuning_rows_were_new: bool = False
    retuned_from: str | None = None
    retune_run_id: str | None = None
    files: dict[str, bytes] = Field(default={}, exclude=True, repr=False)

    def as_card(self) -> bytes:
        """Returns the contents of card.json, which lists the other files with their checksums."""
        checksums = {name: zlib.crc32(content) for name, content in self.files.items()}
        return json.dumps({**self.model_dump(), "files": checksums}, indent=1).encode()

    @classmethod
    def from_card(cls, card: dict[str, Any], folder: Traversable) -> "ModelMetadata":
        """Reads the files that a card lists. Without one, training rows could pass for new ones."""
        files = {name: (folder / name).read_bytes() for name in card["files"]}
        for name, content in files.items():
            if zlib.crc32(content) != card["files"][name]:
                raise ValueError(f"{name} is damaged")
        return cls.model_validate(card | {"files": files})

    def updated(self, **changes: Any) -> "ModelMetadata":
        """Returns a validated copy with some fields changed."""
        kept = {name: getattr(self, name) for name in ModelMetadata.model_fields}
        return ModelMetadata(**kept | changes)

    def options(self, kind: type[Options]) -> dict[str, Any]:
        """Returns the recorded options of one `kind`, ready to be overridden and parsed."""
        return {k: v for k, v in self.settings.items() if k in kind.model_fields}

    @cached_property
    def row_indexes(self) -> list[TrainingRowIndex]:
        """Returns the study's training-row index, then one for each table it was retuned on."""
        names = map(ROW_INDEX_FILE.format, range(len(self.files)))
        return [TrainingRowIndex.from_bytes(self.files[n]) for n in names if n in self.files]

    @property
    def held_out_rows(self) -> Ints:
        """Returns the positions of the test set's rows in their file."""
        return np.flatnonzero(np.unpackbits(unpack_arrays(self.files[HELD_OUT_FILE])["rows"]))

    def scores(self, file: str) -> StoredScores | None:
        """Reads a file of scores; None if the model does not have it."""
        content = self.files.get(file)
        return None if content is None else StoredScores.from_bytes(content, len(self.roles.labels))

    def pack_row_index(self, trained_on: RowHashes, unseen: RowHashes | None = None) -> bytes:
        """Returns the npz file of a training-row index for these rows."""
        gap = parse_gap(self.settings["gap"], self.roles.time)
        return TrainingRowIndex.of(trained_on, unseen, len(self.roles.labels), gap).as_bytes()

    def was_trained_on(self, row_hashes: RowHashes) -> Mask:
        """Returns, for each row, whether the model was trained or retuned on it."""
        return np.any([row_index.covers(row_hashes) for row_index in self.row_indexes], axis=0)

    def row_hashes(self, source: Source, inputs: Inputs, y: Ints, roles: Roles) -> RowHashes:
        """Hashes a table's rows, to look them up in a training-row index.

        `roles` are the table's, which may have the model's groups or dates under another name.
        """
        table = source.frame
        group, time = (
            own and (own if own.name in table.columns else renamed)
            for own, renamed in ((self.roles.group, roles.group), (self.roles.time, roles.time))
        )
        return RowHashes(
            hash_rows(inputs),
            y,
            None if group is None else hash_groups(table[group.name]),
            None if time is None else source.parser.parse([time], table)[time.name],
        )


def decision_settings(options: DecisionOptions, policy: Policy) -> dict[str, Any]:
    """Returns the decision options as JSON values, for the metadata's `settings`.

    A cost matrix is recorded by its cells, since its file may be gone when they are needed.
    """
    settings = {name: getattr(options, name) for name in DecisionOptions.model_fields}
    if callable(options.objective):
        settings["objective"] = json_default(options.objective)
    if isinstance(policy.costs, CostMatrix):
        settings["cost_matrix"] = policy.costs.cells.tolist()
    elif isinstance(policy.costs, Costs) and options.cost_matrix is not None:
        cells = {f"cost_{name}": repr(cell.factor) for name, cell in vars(policy.costs).items()}
        settings |= {**cells, "cost_matrix": None}
    return settings


def pack_held_out_rows(rows: Ints) -> bytes:
    """Packs the positions of the test set's rows as a bit mask in an npz file."""
    return pack_arrays({"rows": np.packbits(np.bincount(rows) > 0)})


def held_out_digest(inputs: Inputs, outcomes: Outcomes) -> str:
    """Returns a hash of the test set, which shows whether its file has changed since.

    Groups are left out, since they are numbered within their whole table, which may have grown.
    """
    return rows_digest(hash_rows(inputs), replace(outcomes, group=None))


def synthetic_rows(predictor: Predictor, inputs: Inputs) -> dict[str, list[Any]]:
    """Draws rows that the model accepts and that reveal no real row.

    Each column is drawn independently, and numbers uniformly between two quantiles.
    """
    random, schema = np.random.default_rng(0), predictor.schema
    numbers = dict(zip(schema.names("number"), inputs.numbers[:2000].T, strict=False))

    def cells(column: Column) -> Any:
        if column.kind == "number":
            known = numbers.get(column.name, np.empty(0))
            known = known[np.isfinite(known)]
            low, high = np.quantile(known, [0.05, 0.95]) if len(known) else (1, 100)
            drawn = [float(f"{value:.3g}") for value in random.uniform(low, high, ROWS)]
            return unambiguous_cells(column, np.array(drawn))
        if column.kind == "date":
            return (np.datetime64("2024-01-01") + random.integers(999, size=ROWS)).astype(str)
        if column.kind == "text":
            return [" ".join(random.choice(WORDS, 6)) for _ in range(ROWS)]
        if column.salt is not None or may_identify(column):
            return ["unseen"] * ROWS
        levels = [MISSING_MARKER if each is None else each for each in schema.levels[column.name]]
        return random.choice(np.array(levels, dtype=object), ROWS)

    columns = (*predictor.cost_columns, *schema.columns)
    return {column.name: np.asarray(cells(column)).tolist() for column in columns}


def record_predictions(predictor: Predictor, rows: Mapping[str, list[Any]]) -> bytes | None:
    """Returns the rows and the model's predictions as JSON; None if it cannot take such rows."""
    if predictor.schema.layout == "sparse":
        return None
    rows = {name: rows.get(name, list(range(1, ROWS + 1))) for name in predictor.input_names}
    try:
        output = predictor.predict(pd.DataFrame(rows))
    except Exception:
        # A user's own pipeline may refuse values that it never saw.
        if predictor.schema.keeps_raw:
            return None
        raise
    return json.dumps({"rows": rows, "predictions": output.to_dict("list")}).encode()
