"""What a table's columns are and what to judge by, from a model's card and the options."""

from dataclasses import replace

import pandas as pd

from mlflow_imbalance.data.features import Source, named_alike
from mlflow_imbalance.data.roles import Roles, find_roles, require_columns
from mlflow_imbalance.data.target import listed_labels, the_rest
from mlflow_imbalance.decision.costs import cost_names, parse_cost, require_usable_amounts
from mlflow_imbalance.decision.policy import Policy, make_policy
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.model.parsing import AS_TRAINED, LaterParser
from mlflow_imbalance.production.batch_check import check_batch
from mlflow_imbalance.production.card import SINGLE_ROLES, Card
from mlflow_imbalance.production.classifiers import Classifier, OwnModel
from mlflow_imbalance.production.exam import Exam
from mlflow_imbalance.production.options import ExamOptions, decision_options
from mlflow_imbalance.settings import DecisionOptions, ReadOptions, TableOptions


def frame_source(name: str, frame: pd.DataFrame, options: ExamOptions) -> Source:
    """Wraps a data frame that is to be scored, whose text is parsed as a file's would be."""
    for option in options.given(ReadOptions).keys() - {"decimal", "date_order", "last_year"}:
        raise InputError(f"{option!r} is an option for files, and the data is a data frame.")
    table = frame.reset_index(drop=True)
    parser = LaterParser(options.decimal, options.date_order, options.last_year, lambda: [table])
    return Source(name, table, parser=parser)


def set_exam(source: Source, model: Classifier | None, options: ExamOptions) -> Exam:
    """The model's card says what the columns are and what to judge by, unless `options` do."""
    own = model if isinstance(model, OwnModel) else None
    card, source = own.card if own else None, with_model_names(source, own, options)
    decision = decision_options(card, options)
    roles = exam_roles(source, card, options, decision)
    if card is not None and roles.labels != card.roles.labels:
        # The card's costs and limits speak of another positive class.
        decision = decision_options(None, options)
        roles = exam_roles(source, card, options, decision)
    own_k = card is not None and options.k is None
    exam = Exam.of(source, roles, Policy(), own.columns if own else ())
    rows_for_k = card.facts["rows_for_k"] if card and own_k else len(exam.outcomes)
    return checked(replace(exam, policy=judging_policy(decision, roles, rows_for_k)), own, options)


def with_model_names(source: Source, model: OwnModel | None, options: ExamOptions) -> Source:
    """Columns that the options name stay as the user spelt them."""
    if model is None:
        return source
    given = [options.target, options.weight, options.group, options.time, *options.subgroups]
    cells = (options.cost_fp, options.cost_fn, options.cost_tp, options.cost_tn)
    given += [parse_cost("A cost", text).column for text in cells]
    return named_alike(source, [*model.card.roles.names, *model.predictor.input_names], given)


def checked(exam: Exam, model: OwnModel | None, options: ExamOptions) -> Exam:
    """Refuses rows that would give misleading figures, and notes what is only unusual in them."""
    roles, notes = exam.roles, []
    if model is not None and exam.source.parser is not AS_TRAINED:
        cells = model.cells(exam.source, roles)
        notes += check_batch(model, cells, exam.source.parser, stop=not options.no_check)
    require_usable_amounts(exam.policy.costs, exam.outcomes)
    if roles.one_against_rest:
        rest = the_rest(roles.target, exam.source.frame[roles.target], roles.labels)
        notes.append(f"These labels count as negative: {listed_labels(rest, 20)}.")
    return replace(exam, notes=tuple(notes))


def judging_policy(decision: DecisionOptions, roles: Roles, rows_for_k: int) -> Policy:
    """Judging promises nothing, so what rules out a promise does not matter."""
    return make_policy(decision.model_copy(update={"confidence": 0.0}), roles, rows_for_k)


def exam_roles(
    source: Source, card: Card | None, options: ExamOptions, decision: DecisionOptions
) -> Roles:
    costs, given = cost_names(decision), options.given(TableOptions)
    if card is None:
        return find_roles(source.frame, TableOptions.parse(given), options, costs)
    own = card.roles
    target = options.target or own.target
    if options.target is None and target not in source.frame:
        raise InputError(f"The data has no column {target!r}. Name its labels with --target.")
    require_columns(source.frame, "--target", [target])
    known = {column.name: column for column in own.costs}
    new_costs = [name for name in costs if name not in known]
    found = own
    if new_costs or given.keys() & {"positive", *SINGLE_ROLES}:
        positive = own.labels[1] if len(own.labels) == 2 else None
        table = TableOptions.parse({"positive": positive, **given, "target": target})
        found = find_roles(source.frame, table, options, new_costs)
    columns = {role: getattr(found, role) or getattr(own, role) for role in SINGLE_ROLES}
    for role, column in columns.items():
        if column is not None and column.name not in source.frame:
            raise InputError(
                f"The model's study had the --{role} column {column.name!r}, and the data has "
                f"none of that name. Add it, or name it with --{role}."
            )
    known |= {column.name: column for column in found.costs}
    labelled = own if options.positive is None else found
    return replace(labelled, target=target, costs=tuple(known[n] for n in costs), **columns)
