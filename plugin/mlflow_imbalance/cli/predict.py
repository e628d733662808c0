"""`mlflow-imbalance predict`."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

import click

from mlflow_imbalance.cli.options import given, options_from
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.settings import ReadOptions, split_names


@contextmanager
def whole_or_nothing(output: Path | None) -> Iterator[TextIO]:
    """Nothing reaches the file, or standard output, until every row has been scored."""
    if output is not None and not output.parent.is_dir():
        raise InputError(f"--output is in {output.parent}, which is not a folder. Create it first.")
    with tempfile.TemporaryDirectory(dir=output and output.parent) as folder:
        draft = Path(folder) / "scores.csv"
        with draft.open("w", encoding="utf-8", newline="") as file:
            yield file
        if output is not None:
            draft.replace(output)
            return
        with draft.open("rb") as finished:
            shutil.copyfileobj(finished, sys.stdout.buffer)


@click.command()
@click.argument("model")
@click.argument("data")
@click.option(
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="A CSV file to write. Default: standard output.",
)
@click.option("--keep", metavar="COLS", help="Columns to copy to the output, such as an id.")
@click.option("--threshold", type=click.FloatRange(0, 1), help="Replaces the model's own rule.")
@click.option(
    "--top",
    type=click.IntRange(1),
    metavar="K",
    help="Only the K rows most worth reviewing, best first.",
)
@options_from(ReadOptions, skip=["decimal", "date_order"])
def predict(
    model: str,
    data: str,
    output: Path | None,
    keep: str | None,
    threshold: float | None,
    top: int | None,
    **values: Any,
) -> None:
    """Score DATA with MODEL: a model URI, or the id of a study's or a trial's run."""
    reading = ReadOptions.parse(given(values))

    from tqdm import tqdm

    from mlflow_imbalance.tracking.models import open_predictor, resolve_model
    from mlflow_imbalance.tracking.store import Store, local_file
    from mlflow_imbalance.workflows.predict import scored_chunks, top_rows, write_csv

    path = local_file(data)
    if output is not None and output.exists() and path.exists() and os.path.samefile(output, path):  # noqa: PTH121
        raise InputError("--output is the file being scored, which would be lost. Name another.")
    if output is not None and output.suffix.lower() in (
        ".parquet",
        ".xlsx",
        ".json",
        ".jsonl",
        ".gz",
    ):
        raise InputError(f"--output is written as CSV, so {output.name} would mislead. Use .csv.")
    predictor, _ = open_predictor(model if Path(model).exists() else resolve_model(Store(), model))
    kept = list(dict.fromkeys(split_names(keep)))

    def with_progress() -> Iterator[Any]:
        with tqdm(desc="Scored", unit=" rows", unit_scale=True, delay=1) as bar:
            for chunk in scored_chunks(predictor, path, reading, kept, threshold, top is not None):
                bar.update(len(chunk))
                yield chunk

    with whole_or_nothing(output) as file:
        write_csv(with_progress() if top is None else iter([top_rows(with_progress(), top)]), file)
