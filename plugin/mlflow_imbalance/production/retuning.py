"""A new decision rule, and perhaps a new calibration, for learners that stay as they are."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mlflow_imbalance.components.calibrators import CALIBRATORS, calibrate
from mlflow_imbalance.data.features import Source
from mlflow_imbalance.data.outcomes import Outcomes
from mlflow_imbalance.data.roles import Roles
from mlflow_imbalance.data.splits import Splitter
from mlflow_imbalance.decision.costs import cost_names, require_usable_amounts
from mlflow_imbalance.decision.limit_rows import require_enough
from mlflow_imbalance.decision.policy import Policy, make_policy
from mlflow_imbalance.decision.promises import Promise
from mlflow_imbalance.decision.proofs import keep_promise, plain_limits
from mlflow_imbalance.decision.thresholds import bayes_cut, choose_rule
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.evaluation.metrics import Prediction
from mlflow_imbalance.evaluation.scorecard import scorecard
from mlflow_imbalance.model.arrays import Floats, Ints
from mlflow_imbalance.model.inputs import Inputs
from mlflow_imbalance.model.predictor import Predictor
from mlflow_imbalance.model.rules import CostMatrix, LeastCost, Rule
from mlflow_imbalance.production.card import (
    FOOTPRINT_FILE,
    LIMIT_SCORES_FILE,
    PROBE_FILE,
    TUNING_SCORES_FILE,
    Card,
    decision_facts,
    roles_facts,
)
from mlflow_imbalance.production.classifiers import OwnModel
from mlflow_imbalance.production.exam import Exam, Sitting, leave_out
from mlflow_imbalance.production.options import ExamOptions, decision_options
from mlflow_imbalance.production.probes import record_answers, recorded_answers
from mlflow_imbalance.production.scores import Scores
from mlflow_imbalance.production.terms import checked, exam_roles, with_model_names
from mlflow_imbalance.settings import DecisionOptions

FEWEST_TO_RETUNE = 10
SUPPLY_DATA = "Supply --data with labelled rows that the model was not trained on"


@dataclass(frozen=True)
class Evidence:
    """What a rule is chosen from, with probabilities on the scale of `model`.

    Attributes
    ----------
    tuning : Says which cut is wanted. None for a trial's model, which keeps no scores.
    proof : Of rows that neither fitted nor chose the model, to prove limits on.
    """

    model: OwnModel
    roles: Roles
    policy: Policy
    tuning: Scores | None
    proof: Scores | None
    sitting: Sitting | None = None


@dataclass(frozen=True)
class Retuned:
    """`metrics` are of the rows that chose the rule, so they are no test of it."""

    model: OwnModel
    policy: Policy
    promise: Promise | None
    metrics: dict[str, float]
    sitting: Sitting | None


def retune(
    model: OwnModel,
    options: ExamOptions,
    source: Source | None,
    recalibrate: bool = True,
    unset: Sequence[str] = (),
) -> Retuned:
    decision = decision_options(model.card, options, unset)
    if source is None:
        evidence = stored_evidence(model, decision)
    else:
        evidence = fresh_evidence(model, decision, options, source, recalibrate)
    evidence = at_prevalence(evidence)
    rule, promise = new_rule(evidence)
    policy, tuning = evidence.policy, evidence.tuning
    cost_columns = evidence.roles.costs if policy.row_costs else ()
    predictor = replace(evidence.model.predictor, rule=rule, cost_columns=cost_columns)
    metrics = {}
    if tuning is not None and knows_costs(policy, tuning):
        decided = rule.decide(tuning.probability, tuning.outcomes.amounts)
        metrics = scorecard(tuning.outcomes, Prediction(tuning.probability, decided), policy)
    card = new_card(evidence, predictor, decision, promise)
    return Retuned(OwnModel(predictor, card), policy, promise, metrics, evidence.sitting)


def stored_evidence(model: OwnModel, decision: DecisionOptions) -> Evidence:
    card, names = model.card, cost_names(decision)
    numbers = [column for column in model.predictor.schema.columns if column.kind == "number"]
    known = {column.name: column for column in (*numbers, *card.roles.costs)}
    if unknown := [name for name in names if name not in known]:
        raise InputError(
            f"A cost names {unknown[0]!r}, which is not among the model's columns of numbers. "
            "Check the spelling, or supply --data with that column."
        )
    roles = replace(card.roles, costs=tuple(known[name] for name in names))
    policy = make_policy(decision, roles, card.facts["rows_for_k"])
    tuning, proof = card.scores(TUNING_SCORES_FILE), card.scores(LIMIT_SCORES_FILE)
    if tuning is not None and knows_costs(policy, tuning):
        require_usable_amounts(policy.costs, tuning.outcomes)
    if proof is None and card.facts.get("tuning_rows_were_new") and not needs_own_rows(policy):
        proof = tuning
    return Evidence(model, roles, policy, tuning, proof)


def needs_own_rows(policy: Policy) -> bool:
    """Whether limits cannot be proved on the rows that calibrate and say which cut is wanted.

    An order statistic holds whatever is wanted, so long as the rows' order is fixed. Precision
    is tested in a planned sequence, and per-row costs order the rows by their calibration.
    """
    by_sequence = any(limit.metric == "precision" for limit in policy.limits)
    return policy.promises and (by_sequence or policy.row_costs is not None)


def fresh_evidence(
    model: OwnModel,
    decision: DecisionOptions,
    options: ExamOptions,
    source: Source,
    recalibrate: bool,
) -> Evidence:
    source = with_model_names(source, model, options)
    roles = exam_roles(source, model.card, options, decision)
    policy = make_policy(decision, roles, model.card.facts["rows_for_k"])
    exam = checked(Exam.of(source, roles, policy, model.columns), model, options)
    sitting, inputs = unlearnt_rows(model, exam)
    exam, predictor = sitting.exam, model.predictor
    tuning = proof = np.arange(len(inputs))
    if needs_own_rows(exam.policy):
        tuning, proof = Splitter(seed=0).hold_out(exam.outcomes, 0.5)
        if exam.take(tuning).scarce_class[1] < FEWEST_TO_RETUNE / 2:
            raise InputError(f"Half of --data must choose the cut, and is too few. {SUPPLY_DATA}.")
    facts = {**model.card.facts, "tuning_rows_were_new": True}
    if recalibrate:
        predictor, probability = recalibrated(predictor, inputs, exam.outcomes, tuning)
        facts["class_shares"] = exam.outcomes.take(tuning).shares.tolist()
    else:
        probability = predictor.probability(inputs)
    marks = model.card.marks(exam.source, inputs, exam.outcomes.y, roles)
    footprint = model.card.footprint(marks)
    files = {**model.card.files, FOOTPRINT_FILE.format(len(model.card.footprints)): footprint}
    scores = Scores(exam.outcomes, probability)
    tuned = scores.take(tuning)
    proved = tuned if proof is tuning else scores.take(proof)
    return Evidence(
        OwnModel(predictor, Card(facts, files)), roles, exam.policy, tuned, proved, sitting
    )


def unlearnt_rows(model: OwnModel, exam: Exam) -> tuple[Sitting, Inputs]:
    inputs = model.inputs(exam.source, exam.roles)
    marks = model.card.marks(exam.source, inputs, exam.outcomes.y, exam.roles)
    sitting = leave_out(exam, {"the model": model.card.has_learnt(marks)})
    sitting.require_rows(FEWEST_TO_RETUNE, f"{SUPPLY_DATA}.")
    return sitting, inputs.take(sitting.kept)


def recalibrated(
    predictor: Predictor, inputs: Inputs, outcomes: Outcomes, rows: Ints
) -> tuple[Predictor, Floats]:
    """The predictor as calibrated on `rows`, and its probabilities for all of `inputs`.

    A slope and an intercept on the log-odds are few enough to fit on a month's rare events.
    """
    pooled = replace(predictor, blend=lambda scores: scores, prior_shift=0.0).probability(inputs)
    y, weight = outcomes.y[rows], outcomes.weight[rows]
    fitted = calibrate(CALIBRATORS["temperature"], pooled[rows], y, weight)
    return replace(predictor, blend=fitted, prior_shift=0.0), fitted(pooled)


def at_prevalence(evidence: Evidence) -> Evidence:
    model, tuning, proof = evidence.model, evidence.tuning, evidence.proof
    shares = np.array(model.card.facts["class_shares"])
    shift = evidence.policy.prior_shift(Outcomes(np.arange(len(shares)), len(shares), shares))
    change = shift - model.predictor.prior_shift
    moved = tuning and tuning.shifted(change)
    return replace(
        evidence,
        model=OwnModel(replace(model.predictor, prior_shift=shift), model.card),
        tuning=moved,
        proof=moved if proof is tuning else proof and proof.shifted(change),
    )


def knows_costs(policy: Policy, scores: Scores) -> bool:
    return policy.costs is None or set(policy.costs.columns) <= set(scores.outcomes.amounts)


def new_rule(evidence: Evidence) -> tuple[Rule, Promise | None]:
    policy, tuning, proof = evidence.policy, evidence.tuning, evidence.proof
    by_costs_alone = policy.aim == "cost" and not (policy.limits or policy.capacity)
    if by_costs_alone and isinstance(policy.costs, CostMatrix):
        return LeastCost(policy.costs), None
    if by_costs_alone and (cut := bayes_cut(policy)):
        return cut, None
    if tuning is None:
        raise InputError(
            f"This rule is chosen from scores, which only a study's chosen model keeps. "
            f"{SUPPLY_DATA}, or give costs."
        )
    if not all(knows_costs(policy, scores) for scores in (tuning, proof) if scores):
        raise InputError(f"The model keeps no values of that cost column. {SUPPLY_DATA}.")
    if policy.capacity is not None and tuning.outcomes.time is None:
        raise InputError(f"--max-alerts needs dates, and the model keeps none. {SUPPLY_DATA}.")
    if not policy.limits:
        return choose_rule(policy, tuning.outcomes, tuning.probability).rule, None
    if not policy.promises:
        promise = plain_limits(policy, tuning.outcomes, tuning.probability)
        return promise.rule, promise
    if proof is None:
        raise InputError(
            f"{policy.limits[0].option} can be promised only from rows that neither fitted nor "
            f"chose the model, and it keeps no scores of such rows. {SUPPLY_DATA}, or use "
            "--confidence 0 for the plain threshold with no promise."
        )
    where = "among the model's limit rows" if evidence.sitting is None else "to set it on in --data"
    require_enough(policy, proof.outcomes, where)
    promise = keep_promise(
        policy, tuning.outcomes, tuning.probability, proof.outcomes, proof.probability
    )
    return promise.rule, promise


def new_card(
    evidence: Evidence, predictor: Predictor, decision: DecisionOptions, promise: Promise | None
) -> Card:
    old, policy = evidence.model.card, evidence.policy
    # The study's cost columns stay, since the digest of its held-out rows covers them.
    costs = {column.name: column for column in (*old.roles.costs, *evidence.roles.costs)}
    facts: dict[str, Any] = {
        **old.facts,
        "settings": old.facts["settings"] | decision_facts(decision, policy),
        "roles": roles_facts(replace(old.roles, costs=tuple(costs.values()))),
        "limits": promise and promise.as_dict(evidence.roles),
    }
    renewed = (TUNING_SCORES_FILE, LIMIT_SCORES_FILE, PROBE_FILE)
    files = {name: content for name, content in old.files.items() if name not in renewed}
    timed = policy.capacity is not None or evidence.sitting is None
    if evidence.tuning is not None:
        files[TUNING_SCORES_FILE] = evidence.tuning.as_bytes(timed)
    if evidence.proof is not None and evidence.proof is not evidence.tuning:
        files[LIMIT_SCORES_FILE] = evidence.proof.as_bytes(timed)
    if PROBE_FILE in old.files:
        rows = recorded_answers(old.files[PROBE_FILE])[0].to_dict("list")
        files |= {PROBE_FILE: probe} if (probe := record_answers(predictor, rows)) else {}
    return Card(facts, files)
