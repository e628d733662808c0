"""Finds and reads the table that an option names."""

from collections.abc import Collection, Mapping
from pathlib import Path

from mlflow_imbalance.data.demo import DEMO, demo_table
from mlflow_imbalance.data.features import Source
from mlflow_imbalance.data.files import read_table
from mlflow_imbalance.redaction import redact
from mlflow_imbalance.settings import ReadOptions, Settings
from mlflow_imbalance.tracking.downloads import local_file
from mlflow_imbalance.workflows.later_reading import LaterFile


def read_source(location: str, options: ReadOptions, as_text: Collection[str] = ()) -> Source:
    if location == DEMO:
        return Source(DEMO, demo_table())
    return Source(source_name(location), read_table(local_file(location), options, as_text))


def source_name(location: str) -> str:
    """An absolute path can be read again from any folder, to promote or to resume."""
    return redact(location) if ":/" in location else str(Path(location).expanduser().resolve())


def read_test_source(location: str, options: ReadOptions) -> Source:
    """The study's decimal mark and date order are its training file's. This one shows its own."""
    if location == DEMO:
        return read_source(location, options)
    own = options.model_copy(update={"decimal": None, "date_order": None})
    return LaterFile(local_file(location), own, None).source(source_name(location))


def text_columns(kinds: Mapping[str, str], *groups: str | None) -> list[str]:
    """Those that are kept as they are spelt, even if they look like numbers."""
    named = [name for name, kind in kinds.items() if kind in ("category", "text")]
    return [*named, *filter(None, groups)]


def study_sources(settings: Settings) -> tuple[Source, Source | None]:
    """The training table, and the test file if there is one."""
    assert settings.data is not None
    spelt = text_columns(settings.kinds, settings.group)
    source = read_source(settings.data, settings, spelt)
    if settings.test_data is None:
        return source, None
    return source, read_test_source(settings.test_data, settings)
