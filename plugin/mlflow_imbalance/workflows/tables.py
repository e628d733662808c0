"""Finds and reads the table that an option names."""

from collections.abc import Collection, Mapping

from mlflow_imbalance.data.demo import DEMO, demo_table
from mlflow_imbalance.data.features import Source
from mlflow_imbalance.data.files import read_table
from mlflow_imbalance.redaction import redact
from mlflow_imbalance.settings import ReadOptions, Settings
from mlflow_imbalance.tracking.downloads import local_file


def read_source(location: str, options: ReadOptions, as_text: Collection[str] = ()) -> Source:
    if location == DEMO:
        return Source(DEMO, demo_table())
    path = local_file(location)
    # An absolute path can be read again from any folder, to promote or to resume.
    name = redact(location) if ":/" in location else str(path.resolve())
    return Source(name, read_table(path, options, as_text))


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
    spelt += list(source.frame.select_dtypes(exclude="number"))
    return source, read_source(settings.test_data, settings, spelt)
