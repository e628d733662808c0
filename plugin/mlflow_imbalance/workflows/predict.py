"""Scores a file of any size, a chunk at a time."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from mlflow_imbalance.data.column_checks import CHECKED_ROWS
from mlflow_imbalance.data.roles import require_columns
from mlflow_imbalance.decision.costs import parse_cost_options
from mlflow_imbalance.decision.metric_properties import METRICS
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.model.array_types import Mask
from mlflow_imbalance.model.parsing import matching_names
from mlflow_imbalance.model.rules import ThresholdRule
from mlflow_imbalance.production.batch_check import check_batch
from mlflow_imbalance.production.classifiers import NativeModel
from mlflow_imbalance.settings import BatchOptions, DecisionOptions
from mlflow_imbalance.workflows.input_tables import ScoringFile


class Scoring:
    """Scores one file. Once every chunk has been taken, `notes` has what the user should know."""

    def __init__(
        self,
        model: NativeModel,
        path: Path,
        options: BatchOptions,
        keep: Sequence[str] = (),
        threshold: float | None = None,
    ) -> None:
        if model.predictor.schema.layout == "sparse":
            raise InputError("This model takes a sparse matrix, so it cannot score a file.")
        self.model, self.options, self.keep, self.threshold = model, options, keep, threshold
        self.file = ScoringFile(path, options, model)
        self.notes: list[str] = []

    def chunks(self, ranked: bool = False) -> Iterator[pd.DataFrame]:
        """Yields the predictions a chunk at a time, after the columns to keep.

        With `ranked`, each row also gets its number in the file, and any expected gain. The batch
        is checked as a whole, so a broken one raises only after its last chunk.
        """
        predictor, parser, rule = self.model.predictor, self.file.parser, self.model.predictor.rule
        if ranked and len(predictor.labels) > 2:
            raise InputError("--top needs a model of two classes, and this one has more.")
        sample, start = ReservoirSample(), 1
        for chunk in self.file.chunks():
            kept = kept_columns(chunk, self.keep)
            cells = self.model.select_columns(
                chunk, list(matching_names(self.keep, chunk).values())
            )
            scored = predictor.predict(cells, self.threshold, parser)
            if ranked:
                scored.insert(0, "row", np.arange(start, start + len(chunk)))
                if isinstance(rule, ThresholdRule) and rule.row_costs is not None:
                    amounts = predictor.amounts(cells, parser)
                    probability = scored["probability"].to_numpy()
                    scored["expected_gain"] = rule.priority(probability, amounts)
            if clash := set(self.keep) & set(scored.columns):
                raise InputError(f"--keep names {clash.pop()!r}, also an output column. Rename it.")
            start += len(chunk)
            sample.add(cells)
            yield pd.concat([kept, scored], axis=1)
        self.notes += check_batch(self.model, sample.rows, parser, not self.options.no_check)
        self.notes += parser.notes

    def top(self, chunks: Iterable[pd.DataFrame], count: int) -> pd.DataFrame:
        """Returns the rows of ranked `chunks` most worth reviewing. Earlier rows win ties."""
        best, rows = pd.DataFrame(), 0
        by = "expected_gain" if self.model.predictor.cost_columns else "probability"
        for chunk in chunks:
            rows += len(chunk)
            best = pd.concat([best if len(best) else None, chunk[self._worth_reviewing(chunk)]])
            best = best.sort_values(by, ascending=False, kind="stable").head(count)
        if len(best) < min(count, rows):
            self.notes.append(
                f"Only {len(best):,} rows are listed: by the model's costs, reviewing any other "
                "is expected to lose money."
            )
        return best

    def _worth_reviewing(self, scored: pd.DataFrame) -> Mask:
        """Returns which rows the study's savings count as reviewed, if there is room for them."""
        recorded = self.model.metadata.options(DecisionOptions)
        costs = parse_cost_options(DecisionOptions.parse(recorded))
        objective = METRICS.get(recorded["objective"], METRICS["cost"])
        if costs is None or (objective.sets_threshold and objective is not METRICS["cost"]):
            return np.ones(len(scored), dtype=bool)
        if "expected_gain" in scored:
            worthwhile = scored["expected_gain"] > 0
        else:
            worthwhile = costs.priority(scored["probability"].to_numpy(), {}) > 0
        # --min-recall or --threshold may ask for rows that lose money; --max-alerts never does.
        if recorded["max_alerts"] is None or self.threshold is not None:
            worthwhile |= scored["prediction"] == self.model.predictor.labels[1]
        return np.asarray(worthwhile)


def kept_columns(chunk: pd.DataFrame, keep: Sequence[str]) -> pd.DataFrame:
    """Returns the columns that `--keep` names, spelt as the user gave them."""
    names = matching_names(keep, chunk.columns)
    require_columns(chunk, "--keep", [name for name in keep if name not in names])
    return chunk[[names[name] for name in keep]].set_axis(list(keep), axis=1)


class ReservoirSample:
    """Keeps a random sample, of bounded size, of all the rows added so far."""

    def __init__(self) -> None:
        self.rows: pd.DataFrame | None = None
        self._random, self._keys = np.random.default_rng(0), np.empty(0)

    def add(self, rows: pd.DataFrame) -> None:
        keys = np.append(self._keys, self._random.random(len(rows)))
        kept = np.argsort(keys)[:CHECKED_ROWS]
        self.rows, self._keys = pd.concat([self.rows, rows]).iloc[kept], keys[kept]
