"""Reads a search space from a preset, a YAML file or a mapping. See docs/search-spaces.md."""

import difflib
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from mlflow_imbalance.components.base import Calibrator, ClassWeight, Features, Learner, Resampler
from mlflow_imbalance.components.boosting import BOOSTERS
from mlflow_imbalance.components.calibrators import CALIBRATORS
from mlflow_imbalance.components.class_weights import CLASS_WEIGHTS
from mlflow_imbalance.components.estimators import wrap_estimator
from mlflow_imbalance.components.forests import FORESTS
from mlflow_imbalance.components.linear import LOGISTIC_LEARNER
from mlflow_imbalance.components.mlp import MLP_LEARNER
from mlflow_imbalance.components.preprocessing import FEATURES
from mlflow_imbalance.components.ranges import (
    Number,
    OneOf,
    Range,
    check_value,
    join_names,
    parse_range,
    range_as_json,
    range_from_json,
)
from mlflow_imbalance.components.resamplers import RESAMPLERS
from mlflow_imbalance.components.search_space import Entry, SearchSpace
from mlflow_imbalance.components.svm import SVC_LEARNER
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.imports import import_object
from mlflow_imbalance.yaml_files import read_yaml

LEARNERS = {"logistic": LOGISTIC_LEARNER, "svc": SVC_LEARNER, "mlp": MLP_LEARNER}
LEARNERS |= BOOSTERS | FORESTS
SECTIONS: dict[str, tuple[str, Mapping[str, Any], type]] = {
    "learners": ("learner", LEARNERS, Learner),
    "class_weights": ("class_weight", CLASS_WEIGHTS, ClassWeight),
    "resamplers": ("resampler", RESAMPLERS, Resampler),
    "calibrations": ("calibration", CALIBRATORS, Calibrator),
    "features": ("features", FEATURES, Features),
}
SECTION_DEFAULTS = {**dict.fromkeys(SECTIONS, "none"), "learners": None, "calibrations": "sigmoid"}
ROW_COUNT = Number(1, 1, 1, least=100)


@dataclass(frozen=True)
class Defaults:
    """Holds what a search space takes from the release: presets and built-in ranges.

    A study stores these, so that it resumes with the space that it began with.
    """

    presets: Mapping[str, Any]
    ranges: Mapping[str, Mapping[str, Mapping[str, Range]]]

    @classmethod
    def current(cls) -> "Defaults":
        found = sorted(files("mlflow_imbalance.search_spaces").iterdir(), key=str)
        presets = {f.name[:-5]: read_yaml(f) for f in found if f.name.endswith(".yaml")}
        ranges = {
            section: {name: component.settings for name, component in built_in.items()}
            for section, (_, built_in, _) in SECTIONS.items()
        }
        return cls(presets, ranges)

    def as_json(self) -> dict[str, Any]:
        return {"presets": self.presets, "ranges": self._mapped(self.ranges, range_as_json)}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Defaults":
        return cls(stored["presets"], cls._mapped(stored["ranges"], range_from_json))

    @staticmethod
    def _mapped(ranges: Mapping[str, Any], convert: Callable[[Any], Any]) -> dict[str, Any]:
        return {
            section: {
                name: {setting: convert(domain) for setting, domain in settings.items()}
                for name, settings in components.items()
            }
            for section, components in ranges.items()
        }


def space_document(source: str | Mapping[str, Any], defaults: Defaults | None = None) -> Any:
    """Reads a space as a mapping of sections, merged with any preset that it starts from."""
    presets = (defaults or Defaults.current()).presets
    if isinstance(source, str) and source not in presets and not Path(source).is_file():
        raise InputError(
            f"--search-space is {source!r}, which is neither a file nor a preset "
            f"({join_names(sorted(presets))})."
        )
    document = presets.get(source) or read_yaml(Path(source)) if isinstance(source, str) else source
    if not isinstance(document, Mapping) or "preset" not in document:
        return document
    own = dict(document)
    require_known("The search space", "preset", preset := str(own.pop("preset")), presets)
    return {**presets[preset], **own}


def parse_space(document: Any, defaults: Defaults | None = None) -> SearchSpace:
    """Validates the result of `space_document`, and builds the search space."""
    if not isinstance(document, Mapping):
        raise InputError(f"A search space is a mapping with the keys {join_names(list(SECTIONS))}.")
    for key in document:
        require_known("The search space", "key", key, [*SECTIONS, "max_negatives", "preset"])
    entries, ranges = {}, (defaults or Defaults.current()).ranges
    for section, (kind, _, _) in SECTIONS.items():
        members = parse_section(section, document.get(section, SECTION_DEFAULTS.get(section)))
        entries[kind] = {
            name: parse_entry(section, name, spec, ranges.get(section, {}))
            for name, spec in members.items()
        }
    caps = document.get("max_negatives", "all")
    caps = caps if isinstance(caps, list) and caps else [caps]
    rows = (None if cap == "all" else check_value("max_negatives", cap, ROW_COUNT) for cap in caps)
    return SearchSpace(entries, OneOf(tuple(rows)))


def space_as_json(space: SearchSpace) -> dict[str, Any]:
    """Returns every component of a space with the range of each of its settings."""
    sections = {
        section: {
            name: {setting: range_as_json(domain) for setting, domain in entry.ranges.items()}
            for name, entry in space.entries[kind].items()
        }
        for section, (kind, _, _) in SECTIONS.items()
    }
    return {**sections, "max_negatives": range_as_json(space.max_negatives)}


def parse_section(section: str, members: Any) -> dict[str, Any]:
    """Returns a section as a mapping from component names to their settings.

    A section may be written as one name, as such a mapping, or as a list of either.
    """
    if not members:
        raise InputError(f"The search space has no {section}. List at least one.")
    found: dict[str, Any] = {}
    for member in members if isinstance(members, list) else [members]:
        pairs = member if isinstance(member, Mapping) else {member: None}
        found |= {"none" if name is None else str(name): spec for name, spec in pairs.items()}
    return found


def parse_entry(
    section: str, name: str, spec: Any, built_in_ranges: Mapping[str, Mapping[str, Range]]
) -> Entry:
    """Finds a component, and overrides its default ranges with those in `spec`."""
    where = f"{section}.{name}"
    if not isinstance(spec, Mapping | None):
        raise InputError(f"{where} must be empty or map settings to values, but is {spec!r}.")
    spec = dict(spec or {})
    use = spec.pop("use", None)
    component, known = find_component(section, name, use)
    built_in = use or name if isinstance(use, str | None) else ""
    ranges = built_in_ranges.get(built_in, component.settings)
    for setting in spec:
        require_known(where, "setting", setting, known)
    given = {k: parse_range(f"{where}.{k}", v, ranges.get(k)) for k, v in spec.items()}
    return Entry(component, {**ranges, **given})


def find_component(section: str, name: str, use: Any) -> tuple[Any, Collection[str]]:
    """Returns a built-in or user-supplied component, and the names of its settings."""
    _, built_in, expected = SECTIONS[section]
    where = f"{section}.{name}.use"
    if use is None:
        require_known(f"The search space's {section}", "choice", name, built_in)
        use = built_in[name]
    elif isinstance(use, str):
        use = built_in.get(use) or import_object(where, use)
    if isinstance(use, Learner) and use.requires and find_spec(use.requires) is None:
        raise InputError(
            f"The learner {name!r} needs the {use.requires} extra: install this package as "
            f"mlflow-imbalance[{use.requires}]."
        )
    if isinstance(use, expected):
        return use, use.settings  # type: ignore[attr-defined]
    if expected is not Learner:
        raise InputError(f"{where} must be a {expected.__name__}; see docs/architecture.md.")
    estimator = use() if callable(use) else use
    if not (hasattr(estimator, "fit") and hasattr(estimator, "get_params")):
        raise InputError(
            f"{where} must be a scikit-learn classifier, or a function that makes one."
        )
    return wrap_estimator(estimator), estimator.get_params()


def require_known(where: str, what: str, name: Any, known: Collection[str]) -> None:
    if name not in known:
        closest = difflib.get_close_matches(str(name), known, n=1)
        hint = f"Did you mean {closest[0]!r}? " if closest else ""
        choices = f"Choose from {join_names(list(known))}." if known else "It has none."
        raise InputError(f"{where}: there is no {what} {name!r}. {hint}{choices}")
