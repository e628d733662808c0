"""Defines `mlflow-imbalance predict`."""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import click

from mlflow_imbalance.cli.options import MODEL_HELP, drop_none, options_from, threshold_option
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.settings import BatchOptions, split_names

NOT_CSV = (".parquet", ".xlsx", ".xls", ".json", ".jsonl", ".gz", ".zip", ".tsv")


@contextmanager
def atomic_output(output: Path | None) -> Iterator[IO[bytes]]:
    """Yields a temporary file, which reaches `output` or standard output only on success."""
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
    """Rejects an output path that is the input file, or whose suffix suggests another format."""
    if output.exists() and data.exists() and output.samefile(data):
        raise InputError(f"--output {output} would overwrite the file being scored. Name another.")
    if output.suffix.lower() in NOT_CSV:
        raise InputError(f"--output is {output.name}, but it is always written as CSV. Use .csv.")


@click.command(epilog=MODEL_HELP)
@click.argument("model")
@click.argument("data")
@click.option(
    "--output",
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
    help="A CSV file to write. Default: standard output.",
)
@click.option("--keep", metavar="COLS", help="Columns of DATA to copy to the output, such as ids.")
@threshold_option
@click.option(
    "--top",
    type=click.IntRange(1),
    metavar="K",
    help="Write only the top K rows, by probability or (with a cost column) by expected gain.",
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
    """Score the file DATA with MODEL, and write the predictions as CSV."""
    options = BatchOptions.parse(drop_none(values))
    output = None if output == Path("-") else output

    from tqdm import tqdm

    from mlflow_imbalance.io.csv_writer import write_csv
    from mlflow_imbalance.tracking.downloads import as_local_path
    from mlflow_imbalance.tracking.model_loading import open_model
    from mlflow_imbalance.workflows.predict import Scoring

    path = as_local_path(data)
    if output is not None:
        check_output(output, path)
    native = open_model(model).require_native("Use `mlflow models predict`.")
    scoring = Scoring(native, path, options, list(dict.fromkeys(split_names(keep))), threshold)

    def with_progress() -> Iterator[Any]:
        seconds = 0.1 if sys.stderr.isatty() else 5
        bar = tqdm(desc="Scored", unit=" rows", unit_scale=True, delay=1, mininterval=seconds)
        with bar:
            for chunk in scoring.chunks(ranked=top is not None):
                bar.update(len(chunk))
                yield chunk
        click.echo(f"Scored {bar.n:,} rows.", err=True)

    with atomic_output(output) as file:
        write_csv(with_progress() if top is None else [scoring.top(with_progress(), top)], file)
    for note in scoring.notes:
        click.echo(f"Note: {note}", err=True)
