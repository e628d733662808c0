"""Reads a search space from a preset, a YAML file or a mapping. See docs/search-spaces.md."""

import difflib
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from mlflow_imbalance.components.base import Learner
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
from mlflow_imbalance.components.registry import SECTIONS
from mlflow_imbalance.components.search_space import Entry, SearchSpace
from mlflow_imbalance.components.sklearn_adapter import wrap_estimator
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.imports import import_object
from mlflow_imbalance.yaml_files import read_yaml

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
        return {"presets": self.presets, "ranges": map_ranges(self.ranges, range_as_json)}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Defaults":
        return cls(stored["presets"], map_ranges(stored["ranges"], range_from_json))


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
    ranges = {
        section: {name: entry.ranges for name, entry in space.entries[kind].items()}
        for section, (kind, _, _) in SECTIONS.items()
    }
    return {**map_ranges(ranges, range_as_json), "max_negatives": space.max_negatives.values}


def map_ranges(ranges: Any, convert: Callable[[Any], Any], depth: int = 3) -> Any:
    """Converts each range in a mapping by section, component and setting."""
    if depth == 0:
        return convert(ranges)
    return {name: map_ranges(each, convert, depth - 1) for name, each in ranges.items()}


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
    if where == "features.none" and use is not None:
        raise InputError("features.none means no feature step. Give yours another name.")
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
