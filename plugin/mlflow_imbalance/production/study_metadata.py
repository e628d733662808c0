"""Makes the metadata of a study's models."""

from dataclasses import replace

import numpy as np

from mlflow_imbalance.data.subsets import Subset
from mlflow_imbalance.model.storage import EXAMPLES_FILE
from mlflow_imbalance.production.metadata import (
    HELD_OUT_FILE,
    ROW_INDEX_FILE,
    THRESHOLD_SCORES_FILE,
    TUNING_SCORES_FILE,
    HeldOut,
    ModelMetadata,
    StoredScores,
    TableShape,
    decision_settings,
    held_out_digest,
    pack_held_out_rows,
    record_predictions,
    synthetic_rows,
)
from mlflow_imbalance.production.training_rows import RowHashes
from mlflow_imbalance.redaction import redact
from mlflow_imbalance.search.final_model import FinalModel, FittedModel
from mlflow_imbalance.search.fold_data import FoldData
from mlflow_imbalance.search.problem import Problem
from mlflow_imbalance.settings import ReadOptions, TableOptions


def study_metadata(problem: Problem, study_run_id: str) -> ModelMetadata:
    """Returns the metadata that all of a study's models share. Each gives it its own name."""
    settings, roles, test = problem.settings, problem.roles, problem.test
    # The other options say nothing of how the model is used, and may hold addresses.
    wanted = {*TableOptions.model_fields, *ReadOptions.model_fields}
    recorded = {name: value for name, value in settings.recorded().items() if name in wanted}
    columns = list(problem.train.source.frame.columns)
    metadata = ModelMetadata(
        name="",
        study_run_id=study_run_id,
        data_digest=problem.digest,
        settings=recorded | decision_settings(settings, problem.policy),
        # A group column's levels are customers' ids, and stay out of the store.
        roles=replace(roles, group=roles.group and replace(roles.group, levels=())),
        class_shares=FoldData.of(problem).shares(None).tolist(),
        rows_for_k=len(test.rows) if test else int(problem.counts.sum()),
        table=TableShape(width=len(columns), target_position=columns.index(roles.target)),
        held_out=held_out(problem, test) if test else None,
    )
    files = {HELD_OUT_FILE: pack_held_out_rows(test.rows)} if test else {}
    files[ROW_INDEX_FILE.format(0)] = training_row_index(problem, metadata)
    return metadata.updated(files=files)


def final_metadata(shared: ModelMetadata, final: FinalModel, model: FittedModel) -> ModelMetadata:
    """Adds what only the served and the tested model keep: scores to retune on, and examples."""
    problem = model.problem
    scores = {TUNING_SCORES_FILE: StoredScores(final.validation.outcomes, model.tuning_probability)}
    if problem.threshold_set is not None and model.threshold_probability is not None:
        outcomes = problem.threshold_set.outcomes
        scores[THRESHOLD_SCORES_FILE] = StoredScores(outcomes, model.threshold_probability)
    timed = problem.policy.capacity is not None
    files = {name: each.as_bytes(keep_time=timed) for name, each in scores.items()}
    rows = synthetic_rows(model.predictor, problem.train.inputs)
    if examples := record_predictions(model.predictor, rows):
        files[EXAMPLES_FILE] = examples
    if model is not final.tested:
        files[ROW_INDEX_FILE.format(0)] = training_row_index(problem, shared)
    return shared.updated(
        name=final.name,
        class_shares=FoldData.of(problem).shares(None).tolist(),
        limits=model.guarantee and model.guarantee.as_dict(problem.roles),
        files=shared.files | files,
    )


def held_out(problem: Problem, test: Subset) -> HeldOut:
    """Records where the test set came from, with a hash of its rows."""
    order = np.argsort(test.rows)
    return HeldOut(
        source=redact(test.source.name),
        is_test_file=problem.test_source_size is None,
        digest=held_out_digest(test.inputs.take(order), test.outcomes.take(order)),
        cost_columns=tuple(test.outcomes.amounts),
        seed=problem.settings.seed,
        table_rows=problem.test_source_size,
    )


def training_row_index(problem: Problem, metadata: ModelMetadata) -> bytes:
    """Packs the index of the study's training rows.

    The threshold set counts among them, since it set the threshold.
    """
    roles = [role.name for role in (metadata.roles.group, metadata.roles.time) if role]

    def row_hashes(part: Subset) -> RowHashes:
        table = part.source.frame[list(dict.fromkeys(roles))].iloc[part.rows]
        source = replace(part.source, frame=table)
        return metadata.row_hashes(source, part.inputs, part.outcomes.y, metadata.roles)

    trained_on = [vars(row_hashes(part)) for part in (problem.train, problem.threshold_set) if part]
    joined = {
        name: np.concatenate([each[name] for each in trained_on])
        for name, first in trained_on[0].items()
        if first is not None
    }
    # A separate test file may repeat the training rows, which would then pass for chance matches.
    test = problem.test
    unseen = row_hashes(test) if test and problem.splits_off_test else None
    return metadata.pack_row_index(RowHashes(**joined), unseen)
