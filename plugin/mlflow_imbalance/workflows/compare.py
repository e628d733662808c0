"""Compares several models on the same rows."""

from collections.abc import Mapping, Sequence

from mlflow_imbalance.errors import InputError
from mlflow_imbalance.evaluation.permutation_test import SIGNIFICANCE
from mlflow_imbalance.evaluation.scoring import prefixed
from mlflow_imbalance.production.classifiers import ModelOutput
from mlflow_imbalance.production.eval_set import (
    EvalSet,
    Evaluation,
    evaluate_outputs,
    make_eval_set,
    model_output,
)
from mlflow_imbalance.production.gate import FEWEST_TO_COMPARE, paired_comparison
from mlflow_imbalance.production.options import EvalOptions
from mlflow_imbalance.tracking.model_loading import StoredModel, require_external
from mlflow_imbalance.tracking.store import RunContext
from mlflow_imbalance.workflows.input_tables import Table, held_out_source, read_eval_set
from mlflow_imbalance.workflows.results import (
    ComparedModel,
    ComparisonResult,
    RowCounts,
    warning_lines,
)


def compare(
    context: RunContext,
    models: Sequence[StoredModel],
    data: Table | None,
    options: EvalOptions,
    threshold: float | None = None,
) -> ComparisonResult:
    """Each against the first, by the terms of the first that has any."""
    named = {f"model {number}": model for number, model in enumerate(models, start=1)}
    if threshold is not None:
        require_external(models)
    evaluation = largest_evaluation(named, data, options, threshold)
    evaluation.require_rows(FEWEST_TO_COMPARE, "Supply --data with rows that are new to them all.")
    metric, (first, *others) = evaluation.common_metric(), named
    # The comparisons share the risk, or one of many equals would come out better by luck.
    risk, reference = SIGNIFICANCE / len(others), evaluation.output[first].prediction
    comparisons = {
        name: paired_comparison(
            evaluation.eval_set, evaluation.output[name].prediction, reference, metric, risk
        )
        for name in others
    }
    figures = {name: evaluation.metrics(name) for name in named}
    lines = [f"{name}: {model.title}" for name, model in named.items()]
    lines += ["", *evaluation.metric_lines(figures), ""]
    lines += [f"{name} against {first}: {c.verdict}, {c}." for name, c in comparisons.items()]
    with context.run("comparison", f"compare {len(models)} models", {}) as run:
        lines += [*warning_lines(evaluation.notes), "", f"Record: run {run.id}"]
        result = ComparisonResult(
            run_id=run.id,
            metric=metric,
            models=[
                ComparedModel(
                    model_uri=model.shown,
                    **model.identity,
                    metrics=figures[name],
                    **(comparisons[name].describe() if name in comparisons else {}),
                )
                for name, model in named.items()
            ],
            data=RowCounts(**evaluation.describe()),
            warnings=evaluation.notes,
            summary="\n".join(lines),
        )
        run.log_files(result.files("comparison"))
        for name, model in named.items():
            key = name.replace(" ", "_")
            run.log({f"compare.{key}": model.title}, prefixed(key, figures[name]))
    return result


def largest_evaluation(
    named: Mapping[str, StoredModel],
    data: Table | None,
    options: EvalOptions,
    threshold: float | None,
) -> Evaluation:
    """Without `data`, on whichever study's held-out rows leave the most rare rows to judge by."""

    def evaluation_on(eval_set: EvalSet) -> Evaluation:
        return evaluate_outputs(
            eval_set, {name: output_of(model, eval_set, threshold) for name, model in named.items()}
        )

    own = [model.native("") for model in named.values() if model.is_native]
    if data is not None or not own:
        return evaluation_on(read_eval_set(own[0] if own else None, data, options))
    evaluations, failures, unchecked = [], [], options.model_copy(update={"no_check": True})
    for model in {each.metadata.held_out: each for each in own}.values():
        try:
            evaluations.append(
                evaluation_on(make_eval_set(held_out_source(model), own[0], unchecked))
            )
        except InputError as error:
            failures.append(error)
    if not evaluations:
        raise failures[0]
    return max(evaluations, key=lambda evaluation: evaluation.eval_set.scarce_class[1])


def output_of(model: StoredModel, eval_set: EvalSet, threshold: float | None) -> ModelOutput:
    try:
        return model_output(eval_set, model.classifier, threshold)
    except InputError as error:
        raise InputError(f"{model.shown} cannot be compared. {error}") from error
