"""Spells out how a study is run again."""

import json
import shlex
from typing import Any

from joblib import cpu_count

from mlflow_imbalance.redaction import redact
from mlflow_imbalance.settings import Settings, flag_name, options_with, parameter_name

CONFIG = "repeat-study.json"
FIT_ARGUMENTS = {"(groups)": "groups", "(sample_weight)": "sample_weight"}


def repeat_command(settings: Settings, trials: int) -> str:
    """Trials replace a time budget, and the workers are named, since proposals depend on both."""
    defaults = Settings.parse({}).recorded()
    options = {
        name: value
        for name, value in settings.recorded().items()
        if value != defaults[name] and name not in options_with("not_repeated")
    }
    options = {"target": settings.target, **options}
    options |= {"trials": trials, "jobs": settings.jobs or cpu_count()}
    if settings.data is None:
        return redact(python_call(options))
    words = ["mlflow-imbalance", "tune", "./" * settings.data.startswith("-") + settings.data]
    spelt = {name: as_words(name, value) for name, value in options.items()}
    words += [word for each in spelt.values() for word in each or []]
    command = shlex.join(map(redact, words))
    if filed := {name: options[name] for name, each in spelt.items() if each is None}:
        content = shlex.quote(redact(json.dumps(filed)))
        return f"printf %s {content} > {CONFIG}\n{command} --config {CONFIG}"
    return command


def as_words(name: str, value: Any) -> list[str] | None:
    """None for a value that only a file can hold."""
    if isinstance(value, bool) and name != "positive":
        return [flag_name(name if value else f"no_{name}")]
    if name == "kinds":
        value = [f"{column}={kind}" for column, kind in value.items()]
    if isinstance(value, list) and all(isinstance(v, str) and "," not in v for v in value):
        value = ",".join(value)
    return None if isinstance(value, list | dict) else [flag_name(name), str(value)]


def python_call(options: dict[str, Any]) -> str:
    given, fitted = [], ["X", "y"]
    for name, value in options.items():
        if isinstance(value, str) and value in FIT_ARGUMENTS:
            fitted.append(f"{FIT_ARGUMENTS[value]}={FIT_ARGUMENTS[value]}")
        elif name != "target":
            given.append(f"{parameter_name(name)}={value!r}")
    return (
        "# Pass your own estimator, splitter, objective or test_data again, if you gave any.\n"
        f"ImbalancedSearchCV({', '.join(given)}).fit({', '.join(fitted)})"
    )
