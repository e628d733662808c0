"""Converts a study and its trials to and from the plain JSON that resuming needs."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import asdict, fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from mlflow_imbalance.components.features import FEATURES
from mlflow_imbalance.components.ranges import OneOf, Range
from mlflow_imbalance.components.search_space import proposal_values
from mlflow_imbalance.components.search_space_file import Defaults, space_as_json, space_document
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.model.storage import FORMAT_VERSION
from mlflow_imbalance.redaction import redact
from mlflow_imbalance.search.fitting import FitStats
from mlflow_imbalance.search.fold_data import FoldData
from mlflow_imbalance.search.problem import Problem, ResumeState
from mlflow_imbalance.search.trials import Trial
from mlflow_imbalance.settings import Settings, flag_name, json_default, options_with
from mlflow_imbalance.tracking.store import REASON_TAG

STUDY_FILE, SCORES_FILE = "study.json", "validation_scores.npy"
STATE_TAG = "imbalance.state"
VERSION_TAG, NUMBER_TAG = "imbalance.format_version", "imbalance.trial"
RECORD_TAG = "imbalance.record"
NOT_COMPARED = (*options_with("may_change", "path"), "resume", "experiment")


def jsonable(value: Any) -> Any:
    """Returns a form of any value that JSON can hold, and that is the same in every process."""
    if isinstance(value, bool | int | float | str | None):
        return value
    if isinstance(value, Mapping):
        return {str(key): jsonable(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(each) for each in value]
    if not isinstance(value, type):
        if is_dataclass(value):
            return {field.name: jsonable(getattr(value, field.name)) for field in fields(value)}
        if hasattr(value, "get_params"):
            return {"class": json_default(type(value)), **jsonable(value.get_params(deep=False))}
    shown = json_default(value)
    return re.sub(r" at 0x\w+", "", shown) if isinstance(shown, str) else jsonable(shown)


def fingerprint(value: Any) -> str:
    return hashlib.sha256(json.dumps(jsonable(value)).encode()).hexdigest()[:32]


def study_record(problem: Problem) -> dict[str, Any]:
    """Returns the contents of study.json: the settings, search space, data and fingerprints."""
    settings = problem.settings
    document = space_document(settings.search_space, problem.defaults)
    folds = hashlib.sha256()
    for split in problem.folds.splits:
        for rows in split:
            folds.update(np.asarray(rows, np.int64).tobytes())
    ranges = [
        {name: entry.ranges for name, entry in each.items()}
        for each in problem.space.entries.values()
        if any(entry.component is not FEATURES["none"] for entry in each.values())
    ]
    return {
        "format_version": FORMAT_VERSION,
        "settings": settings.recorded(),
        "documents": as_yaml(inline_options(settings, document)),
        "search_space": jsonable(space_as_json(problem.space)),
        "folds_balance_rows": problem.splitter.balance_rows,
        "defaults": problem.defaults.as_json(),
        "data": problem.describe(),
        "digest": problem.digest,
        "fingerprints": {
            "--search-space": fingerprint([document, ranges]),
            "--cost-matrix": fingerprint(problem.policy.costs),
            "the folds (cv)": folds.hexdigest()[:32],
        },
    }


def resume_state_of(record: Mapping[str, Any]) -> ResumeState:
    """Returns the decisions that a stored study made when it began."""
    defaults = Defaults.from_json(record["defaults"])
    return ResumeState(defaults, record["data"]["ignored"], record["folds_balance_rows"])


def inline_options(settings: Settings, space: Any) -> dict[str, Any]:
    """Returns the options whose contents are stored, so that resuming does not need their files."""
    is_preset = isinstance(settings.search_space, str) and not Path(settings.search_space).is_file()
    found = {} if is_preset else {"search_space": space}
    inline = not isinstance(settings.cost_matrix, str | None)
    return found | ({"cost_matrix": settings.cost_matrix} if inline else {})


def as_yaml(options: Mapping[str, Any]) -> str | None:
    """Returns the options as YAML, since JSON would turn keys such as 0 into text.

    Returns None if they hold Python objects, which must be given again to resume.
    """
    try:
        return yaml.safe_dump(options, sort_keys=False)
    except yaml.YAMLError:
        return None


def changeable_options(problem: Problem) -> dict[str, str]:
    """Returns, as text, the options that a resumed study starts from and may change.

    An option that was not given is empty.
    """
    settings, recorded = problem.settings, problem.settings.recorded()
    options = {name: recorded[name] for name in options_with("may_change")}
    options["data"] = settings.data and problem.train.source.name
    options["test_data"] = settings.test_data and problem.test and problem.test.source.name
    path = settings.cost_matrix
    options["cost_matrix"] = Path(path).expanduser().resolve() if isinstance(path, str) else None
    return {name: redact(str(value)) if value else "" for name, value in options.items()}


def require_same_settings(stored: Mapping[str, Any], settings: Settings) -> None:
    """Raises InputError if an option has changed that a resumed study must keep."""
    before = Settings.parse({}).recorded() | stored["settings"]
    changed = [
        f"{flag_name(name)} was {format_setting(before[name])} and is now {format_setting(value)}"
        for name, value in settings.recorded().items()
        if name not in NOT_COMPARED and str(value) != str(before[name]) and value != before[name]
    ]
    if changed:
        raise InputError(
            f"The study cannot be resumed with other settings: {'; '.join(changed)}. Its trials "
            "would not be comparable. Keep the settings, or start a new study."
        )


def format_setting(value: Any) -> str:
    return "not given" if value in (None, [], {}) else repr(value)


def require_same_study(stored: Mapping[str, Any], problem: Problem) -> None:
    """Raises InputError if the settings, data, search space, costs or folds have changed."""
    require_same_settings(stored, problem.settings)
    now = json.loads(json.dumps(study_record(problem)))
    differences = data_differences(stored["data"], now["data"])
    if differences or now["digest"] != stored["digest"]:
        names = dict.fromkeys(part.source.name for part in (problem.train, problem.test) if part)
        found = "; ".join(differences) or "some values, or the order of the rows, differ"
        raise InputError(
            f"The data in {' or '.join(names)} has changed since the study began: {found}. "
            "Give the original table, or start a new study."
        )
    for name, value in now["fingerprints"].items():
        if stored["fingerprints"][name] != value:
            raise InputError(
                f"The study cannot be resumed, because {name} has changed since it began. Give "
                "the original, or start a new study."
            )


def data_differences(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """Returns phrases that say how the table's size and columns have changed."""
    counts = [
        f"it had {before[key]:,} {key.replace('_', ' ')} and now has {now[key]:,}"
        for key in ("rows", "positives", "test_rows")
        if before[key] != now[key]
    ]
    old, new = before["features"], now["features"]
    columns = [repr(name) for name in old | new if old.get(name) != new.get(name)]
    return counts[:1] + ([f"the columns {', '.join(columns[:10])} differ"] if columns else [])


def trial_record(fold_data: FoldData, trial: Trial) -> str:
    """Returns a trial's configuration, duration and fit statistics as JSON.

    A choice among values is stored by its index, since the value may be any object.
    """
    values, params = proposal_values(trial.config), {}

    def record_value(name: str, spec: Range) -> Any:
        value = values[name]
        params[name] = choice_index(value, spec) if isinstance(spec, OneOf) else value
        return value

    fold_data.space.sample(record_value)
    stats = trial.stats and asdict(trial.stats)
    record = {"recipe": params, "seconds": trial.seconds, "facts": stats, "partial": trial.partial}
    return json.dumps(record)


def choice_index(value: Any, spec: OneOf) -> int:
    # 1 equals 1.0 and True, though a learner tells them apart.
    same = [index for index, each in enumerate(spec.values) if each is value]
    return same[0] if same else spec.values.index(value)


def read_trial(fold_data: FoldData, tags: Mapping[str, Any], started_at: float) -> Trial:
    """Rebuilds a trial from its run's tags. Its CV result is computed later, from its scores."""
    record = json.loads(tags[RECORD_TAG])
    stored = record["recipe"]
    config = fold_data.space.sample(
        lambda name, spec: spec.values[stored[name]] if isinstance(spec, OneOf) else stored[name]
    )
    return Trial(
        int(tags[NUMBER_TAG]),
        config,
        fold_data.space.fit_key(config, fold_data.outcomes.is_weighted),
        tags[STATE_TAG],
        started_at,
        record["seconds"],
        stats=record["facts"] and FitStats(**record["facts"]),
        partial=record["partial"],
        reason=tags.get(REASON_TAG, ""),
    )
