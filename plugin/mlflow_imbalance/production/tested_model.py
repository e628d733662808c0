"""Lets a refit's tested model score the rows that only the refit has learnt."""

from dataclasses import replace

import numpy as np

from mlflow_imbalance.data.features import Source
from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.data.roles import Roles
from mlflow_imbalance.model.array_types import Mask
from mlflow_imbalance.model.rules import ThresholdRule
from mlflow_imbalance.production.classifiers import ModelOutput, NativeModel
from mlflow_imbalance.production.metadata import TUNING_SCORES_FILE


def with_tested_scores(
    output: ModelOutput,
    model: NativeModel,
    source: Source,
    roles: Roles,
    outcomes: Outcomes,
    is_test_set: bool,
) -> ModelOutput:
    """Returns `model`'s output, with its tested model's for the rows that may not be new to it.

    `is_test_set` says that these are the test rows of its study, which hashes cannot always tell.
    """
    assert output.trained_on is not None
    assert output.row_hashes is not None
    learnt = output.trained_on | is_test_set
    doubtful = model.metadata.row_indexes[0].cannot_rule_out(output.row_hashes)
    if not (learnt | doubtful).any() or (tested := model.tested) is None:
        return output
    by_tested = tested.predict_output(source, roles, outcomes.y)
    trained_on = tested_training_rows(model, tested, by_tested, learnt)
    rows, output = (learnt | doubtful) & ~trained_on, replace(output, trained_on=trained_on)
    if not rows.any():
        return output
    own, only_tested = output.prediction, (rows | trained_on).all()
    prediction, at_refit_threshold = by_tested.prediction.where(rows, own), None
    if output.rule is not None and (rule := equivalent_rule(model, tested)):
        amounts = tested.predictor.amounts(tested.cells(source, roles), source.parser)
        decision = np.where(rows, rule.decide(prediction.probability, amounts), own.decision)
        at_refit_threshold = replace(prediction, decision=decision)
    return replace(
        output,
        prediction=prediction,
        rule=by_tested.rule if only_tested or by_tested.rule == output.rule else None,
        refit_prediction=own,
        at_refit_threshold=at_refit_threshold,
    ).with_note(
        f"It is a refit, and {rows.sum():,} of these rows may not be new to it. They are scored by "
        "the model that its study tested."
    )


def tested_training_rows(
    refit: NativeModel, tested: NativeModel, output: ModelOutput, learnt: Mask
) -> Mask:
    """Returns which rows the tested model was trained on, given those that the refit has learnt."""
    assert output.trained_on is not None
    assert output.row_hashes is not None
    index, own = refit.metadata.row_indexes[0], tested.metadata.row_indexes[0]
    # If more are left than the refit added, the tested model's own test has missed its rows.
    if (learnt & ~output.trained_on).sum() > len(index.keys) - len(own.keys):
        return output.trained_on | own.covers(output.row_hashes, overlaps=True)
    return output.trained_on


def equivalent_rule(refit: NativeModel, tested: NativeModel) -> ThresholdRule | None:
    """Returns the tested model's rule, moved to raise as many alerts as the refit's does.

    Alerts are counted on the scores that both were tuned on, as their probabilities may differ in
    scale. Returns None unless constraints have given each its own threshold.
    """
    own, theirs = (each.metadata.scores(TUNING_SCORES_FILE) for each in (refit, tested))
    rule = tested.predictor.rule
    if not (refit.metadata.limits and own and theirs and isinstance(rule, ThresholdRule)):
        return None
    alerts = refit.predictor.rule.decide(own.probability, own.outcomes.amounts).mean()
    priority = rule.priority(theirs.probability, theirs.outcomes.amounts)
    return replace(rule, threshold=float(np.quantile(priority, 1 - alerts, method="higher")))
