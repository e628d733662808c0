"""Makes the cards of a study's models. What they all share is computed once."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from mlflow_imbalance.data.parts import Part
from mlflow_imbalance.production.card import (
    FOOTPRINT_FILE,
    HELD_OUT_FILE,
    LIMIT_SCORES_FILE,
    PROBE_FILE,
    TUNING_SCORES_FILE,
    Card,
    decision_facts,
    held_out_digest,
    held_out_file,
    roles_facts,
)
from mlflow_imbalance.production.footprint import Marks
from mlflow_imbalance.production.probes import made_up_rows, record_answers
from mlflow_imbalance.production.scores import Scores
from mlflow_imbalance.redaction import redact
from mlflow_imbalance.search.problem import Problem
from mlflow_imbalance.search.verdict import Verdict
from mlflow_imbalance.search.workbench import Workbench
from mlflow_imbalance.settings import ReadOptions, TableOptions

Contents = tuple[Mapping[str, Any], Mapping[str, bytes]]
"""The contents of card.json, and more files for the model's data folder."""


class ModelCards:
    def __init__(self, problem: Problem, study_run_id: str) -> None:
        self._problem = problem
        self._facts = {"study_run_id": study_run_id, **study_facts(problem)}
        self._files = {FOOTPRINT_FILE.format(0): footprint(problem, Card(self._facts, {}))}
        if problem.test is not None:
            self._files[HELD_OUT_FILE] = held_out_file(problem.test.rows)

    def for_trial(self, name: str) -> Contents:
        return {"name": name, **self._facts}, self._files

    def for_verdict(self, verdict: Verdict) -> Contents:
        problem, validation = self._problem, verdict.validation
        scores = {TUNING_SCORES_FILE: Scores(validation.outcomes, verdict.tuning_probability)}
        if problem.limit is not None and verdict.limit_probability is not None:
            scores[LIMIT_SCORES_FILE] = Scores(problem.limit.outcomes, verdict.limit_probability)
        timed = problem.policy.capacity is not None
        files = {name: each.as_bytes(keep_time=timed) for name, each in scores.items()}
        rows = made_up_rows(verdict.predictor, problem.train.inputs)
        if probe := record_answers(verdict.predictor, rows):
            files[PROBE_FILE] = probe
        facts, shared = self.for_trial(verdict.name)
        limits = verdict.promise and verdict.promise.as_dict(problem.roles)
        return {**facts, "limits": limits}, {**shared, **files}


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
        "class_shares": Workbench.of(problem).shares(None).tolist(),
        "rows_for_k": len(test.rows) if test else int(problem.counts.sum()),
        "table": {"width": len(columns), "target_position": columns.index(problem.roles.target)},
        "held_out": test and held_out_facts(problem, test),
    }


def held_out_facts(problem: Problem, test: Part) -> dict[str, Any]:
    order = np.argsort(test.rows)
    return {
        "source": redact(test.source.name),
        "digest": held_out_digest(test.inputs.take(order), test.outcomes.take(order)),
        "cost_columns": list(test.outcomes.amounts),
        "seed": problem.settings.seed,
        "table_rows": problem.test_drawn_from,
    }


def footprint(problem: Problem, card: Card) -> bytes:
    """Limit rows count as learnt from: they set the cut."""
    roles = [role.name for role in (card.roles.group, card.roles.time) if role]

    def marks(part: Part) -> Marks:
        table = part.source.frame[list(dict.fromkeys(roles))].iloc[part.rows]
        return card.marks(
            replace(part.source, frame=table), part.inputs, part.outcomes.y, card.roles
        )

    learnt = [vars(marks(part)) for part in (problem.train, problem.limit) if part]
    joined = {
        name: np.concatenate([each[name] for each in learnt])
        for name, first in learnt[0].items()
        if first is not None
    }
    # A test file of its own may repeat the training rows, which would then pass for natural.
    test = problem.test
    unseen = marks(test) if test and test.source is problem.train.source else None
    return card.footprint(Marks(**joined), unseen)
