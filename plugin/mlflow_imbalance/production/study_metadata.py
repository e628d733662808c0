"""Makes the cards of a study's models. What they all share is computed once."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from mlflow_imbalance.data.subsets import Subset
from mlflow_imbalance.production.example_predictions import record_predictions, synthetic_rows
from mlflow_imbalance.production.metadata import (
    EXAMPLES_FILE,
    HELD_OUT_FILE,
    ROW_INDEX_FILE,
    THRESHOLD_SCORES_FILE,
    TUNING_SCORES_FILE,
    ModelMetadata,
    Scores,
    decision_facts,
    held_out_digest,
    held_out_file,
    roles_facts,
)
from mlflow_imbalance.production.training_rows import RowHashes
from mlflow_imbalance.redaction import redact
from mlflow_imbalance.search.final_model import FinalModel
from mlflow_imbalance.search.fold_data import FoldData
from mlflow_imbalance.search.problem import Problem
from mlflow_imbalance.settings import ReadOptions, TableOptions

Contents = tuple[Mapping[str, Any], Mapping[str, bytes]]
"""The contents of card.json, and more files for the model's data folder."""


class StudyMetadata:
    def __init__(self, problem: Problem, study_run_id: str) -> None:
        self._problem = problem
        self._facts = {"study_run_id": study_run_id, **study_facts(problem)}
        self._files = {
            ROW_INDEX_FILE.format(0): training_row_index(problem, ModelMetadata(self._facts, {}))
        }
        if problem.test is not None:
            self._files[HELD_OUT_FILE] = held_out_file(problem.test.rows)

    def for_trial(self, name: str) -> Contents:
        return {"name": name, **self._facts}, self._files

    def for_final_model(self, final: FinalModel) -> Contents:
        problem, validation = self._problem, final.validation
        scores = {TUNING_SCORES_FILE: Scores(validation.outcomes, final.tuning_probability)}
        if problem.threshold_set is not None and final.threshold_probability is not None:
            scores[THRESHOLD_SCORES_FILE] = Scores(
                problem.threshold_set.outcomes, final.threshold_probability
            )
        timed = problem.policy.capacity is not None
        files = {name: each.as_bytes(keep_time=timed) for name, each in scores.items()}
        rows = synthetic_rows(final.predictor, problem.train.inputs)
        if probe := record_predictions(final.predictor, rows):
            files[EXAMPLES_FILE] = probe
        facts, shared = self.for_trial(final.name)
        constraints = final.guarantee and final.guarantee.as_dict(problem.roles)
        return {**facts, "limits": constraints}, {**shared, **files}


def study_facts(problem: Problem) -> dict[str, Any]:
    settings, train, test = problem.settings, problem.train, problem.test
    # The other options say nothing of how the model is used, and may hold addresses.
    wanted = {*TableOptions.model_fields, *ReadOptions.model_fields}
    recorded = {name: value for name, value in settings.recorded().items() if name in wanted}
    columns = list(train.source.frame.columns)
    return {
        "data_digest": problem.digest,
        "settings": recorded | decision_facts(settings, problem.policy),
        "roles": roles_facts(problem.roles),
        "class_shares": FoldData.of(problem).shares(None).tolist(),
        "rows_for_k": len(test.rows) if test else int(problem.counts.sum()),
        "table": {"width": len(columns), "target_position": columns.index(problem.roles.target)},
        "held_out": test and held_out_facts(problem, test),
    }


def held_out_facts(problem: Problem, test: Subset) -> dict[str, Any]:
    order = np.argsort(test.rows)
    return {
        "source": redact(test.source.name),
        "digest": held_out_digest(test.inputs.take(order), test.outcomes.take(order)),
        "cost_columns": list(test.outcomes.amounts),
        "seed": problem.settings.seed,
        "table_rows": problem.test_drawn_from,
    }


def training_row_index(problem: Problem, metadata: ModelMetadata) -> bytes:
    """Limit rows count as learnt from: they set the cut."""
    roles = [role.name for role in (metadata.roles.group, metadata.roles.time) if role]

    def row_hashes(part: Subset) -> RowHashes:
        table = part.source.frame[list(dict.fromkeys(roles))].iloc[part.rows]
        return metadata.row_hashes(
            replace(part.source, frame=table), part.inputs, part.outcomes.y, metadata.roles
        )

    trained_on = [vars(row_hashes(part)) for part in (problem.train, problem.threshold_set) if part]
    joined = {
        name: np.concatenate([each[name] for each in trained_on])
        for name, first in trained_on[0].items()
        if first is not None
    }
    # A test file of its own may repeat the training rows, which would then pass for natural.
    test = problem.test
    unseen = row_hashes(test) if test and test.source is problem.train.source else None
    return metadata.row_index(RowHashes(**joined), unseen)
