"""`mlflow-imbalance predict`."""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import click

from mlflow_imbalance.cli.options import given, options_from
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.settings import BatchOptions, split_names

NOT_CSV = (".parquet", ".xlsx", ".xls", ".json", ".jsonl", ".gz", ".zip", ".tsv")


@contextmanager
def whole_or_nothing(output: Path | None) -> Iterator[IO[bytes]]:
    """Nothing reaches the file, or standard output, until every row has been scored."""
    if output is None or (output.exists() and not output.is_file()):
        with tempfile.TemporaryFile() as draft:
            yield draft
            draft.seek(0)
            with click.open_file(output or "-", "wb") as stream:
                shutil.copyfileobj(draft, stream)
                stream.flush()
        return
    target = output.resolve()
    try:
        scratch = tempfile.TemporaryDirectory(prefix=".scoring-", dir=target.parent)
    except OSError as error:
        raise InputError(
            f"--output cannot be written in {target.parent}: {error.strerror}."
        ) from None
    with scratch as folder:
        finished = Path(folder) / target.name
        with finished.open("wb") as file:
            yield file
        if target.exists():
            shutil.copymode(target, finished)
        finished.replace(target)


def check_output(output: Path, data: Path) -> None:
    if output.exists() and data.exists() and output.samefile(data):
        raise InputError("--output is the file being scored, which would be lost. Name another.")
    if output.suffix.lower() in NOT_CSV:
        raise InputError(f"--output is written as CSV, so {output.name} would mislead. Use .csv.")


@click.command()
@click.argument("model")
@click.argument("data")
@click.option(
    "--output",
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
    help="A CSV file to write. Default: standard output.",
)
@click.option("--keep", metavar="COLS", help="Columns to copy to the output, such as an id.")
@click.option("--threshold", type=float, metavar="T", help="Replaces the model's own rule.")
@click.option(
    "--top",
    type=click.IntRange(1),
    metavar="K",
    help="At most K rows, those most worth reviewing, best first.",
)
@options_from(BatchOptions)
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
    options = BatchOptions.parse(given(values))
    output = None if output == Path("-") else output

    from tqdm import tqdm

    from mlflow_imbalance.io.csv_writer import write_csv
    from mlflow_imbalance.tracking.downloads import local_file
    from mlflow_imbalance.tracking.model_loading import open_model
    from mlflow_imbalance.workflows.predict import Scoring

    path = local_file(data)
    if output is not None:
        check_output(output, path)
    own = open_model(model).native("Use `mlflow models predict`.")
    scoring = Scoring(own, path, options, list(dict.fromkeys(split_names(keep))), threshold)

    def with_progress() -> Iterator[Any]:
        seconds = 0.1 if sys.stderr.isatty() else 5
        with tqdm(
            desc="Scored", unit=" rows", unit_scale=True, delay=1, mininterval=seconds
        ) as bar:
            for chunk in scoring.chunks(ranked=top is not None):
                bar.update(len(chunk))
                yield chunk
        click.echo(f"Scored {bar.n:,} rows.", err=True)

    with whole_or_nothing(output) as file:
        if top is None:
            write_csv(with_progress(), file)
        else:
            write_csv([scoring.top(with_progress(), top)], file)
    for note in scoring.notes:
        click.echo(f"Note: {note}", err=True)
