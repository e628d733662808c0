"""Compares several models on the same rows."""

from collections.abc import Mapping, Sequence

from mlflow_imbalance.errors import InputError
from mlflow_imbalance.evaluation.chance import SIGNIFICANCE
from mlflow_imbalance.evaluation.scorecard import prefixed
from mlflow_imbalance.production.classifiers import Answers
from mlflow_imbalance.production.contest import FEWEST_TO_COMPARE, contest
from mlflow_imbalance.production.exam import Exam, Sitting, ask, sit
from mlflow_imbalance.production.options import ExamOptions
from mlflow_imbalance.production.terms import set_exam
from mlflow_imbalance.tracking.commands import Venue
from mlflow_imbalance.tracking.opening import StoredModel, require_foreign
from mlflow_imbalance.workflows.later_tables import Table, exam_for, held_out_source
from mlflow_imbalance.workflows.results import (
    ComparedModel,
    ComparisonResult,
    RowCounts,
    warning_lines,
)


def compare(
    venue: Venue,
    models: Sequence[StoredModel],
    data: Table | None,
    options: ExamOptions,
    threshold: float | None = None,
) -> ComparisonResult:
    """Each against the first, by the terms of the first that has any."""
    named = {f"model {number}": model for number, model in enumerate(models, start=1)}
    if threshold is not None:
        require_foreign(models)
    sitting = fullest_sitting(named, data, options, threshold)
    sitting.require_rows(FEWEST_TO_COMPARE, "Supply --data with rows that are new to them all.")
    metric, (first, *others) = sitting.common_metric(), named
    # The comparisons share the risk, or one of many equals would come out better by luck.
    risk, reference = SIGNIFICANCE / len(others), sitting.answers[first].prediction
    contests = {
        name: contest(sitting.exam, sitting.answers[name].prediction, reference, metric, risk)
        for name in others
    }
    figures = {name: sitting.metrics(name) for name in named}
    lines = [f"{name}: {model.title}" for name, model in named.items()]
    lines += ["", *sitting.metric_lines(figures), ""]
    lines += [f"{name} against {first}: {c.verdict}, {c}." for name, c in contests.items()]
    with venue.run("comparison", f"compare {len(models)} models", {}) as run:
        lines += [*warning_lines(sitting.notes), "", f"Record: run {run.id}"]
        result = ComparisonResult(
            run_id=run.id,
            metric=metric,
            models=[
                ComparedModel(
                    model_uri=model.shown,
                    **model.identity,
                    metrics=figures[name],
                    **(contests[name].describe() if name in contests else {}),
                )
                for name, model in named.items()
            ],
            data=RowCounts(**sitting.describe()),
            warnings=sitting.notes,
            summary="\n".join(lines),
        )
        run.log_files(result.files("comparison"))
        for name, model in named.items():
            key = name.replace(" ", "_")
            run.log({f"compare.{key}": model.title}, prefixed(key, figures[name]))
    return result


def fullest_sitting(
    named: Mapping[str, StoredModel],
    data: Table | None,
    options: ExamOptions,
    threshold: float | None,
) -> Sitting:
    """Without `data`, on whichever study's held-out rows leave the most rare rows to judge by."""

    def sitting_on(exam: Exam) -> Sitting:
        return sit(
            exam, {name: answers_of(model, exam, threshold) for name, model in named.items()}
        )

    own = [model.own("") for model in named.values() if model.is_own]
    if data is not None or not own:
        return sitting_on(exam_for(own[0] if own else None, data, options))
    sittings, failures, unchecked = [], [], options.model_copy(update={"no_check": True})
    for model in {str(each.card.facts["held_out"]): each for each in own}.values():
        try:
            sittings.append(sitting_on(set_exam(held_out_source(model), own[0], unchecked)))
        except InputError as error:
            failures.append(error)
    if not sittings:
        raise failures[0]
    return max(sittings, key=lambda sitting: sitting.exam.scarce_class[1])


def answers_of(model: StoredModel, exam: Exam, threshold: float | None) -> Answers:
    try:
        return ask(exam, model.classifier, threshold)
    except InputError as error:
        raise InputError(f"{model.shown} cannot be compared. {error}") from error
