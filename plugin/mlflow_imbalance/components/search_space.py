"""Defines a search space: which components may be combined, and over which ranges."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from mlflow_imbalance.components.base import Features, TrainingRows
from mlflow_imbalance.components.ranges import OneOf, Params, Range
from mlflow_imbalance.data.splits import Folds
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.model.array_types import Ints

KINDS = ("learner", "class_weight", "resampler", "calibration", "features")
Suggest = Callable[[str, Range], Any]

# A ratio barely above the present one would add or remove almost no rows.
MIN_RATIO_STEP = 1.2
# Subsampling by a smaller factor would save too little time.
MIN_SUBSAMPLING = 1.5


@dataclass(frozen=True)
class Entry:
    """Holds a component of a search space, and the range of each of its settings."""

    component: Any
    ranges: Mapping[str, Range]


@dataclass(frozen=True)
class Choice:
    """Holds the name of a chosen component, and the values of its settings."""

    name: str
    params: Params

    @property
    def key(self) -> str:
        """Returns text that is equal for equal choices."""
        return json.dumps([self.name, self.params], default=repr)


NONE = Choice("none", {})


@dataclass(frozen=True)
class TrialConfig:
    """Holds one point of a search space. `max_negatives` subsamples the common classes."""

    learner: Choice
    class_weight: Choice = NONE
    resampler: Choice = NONE
    calibration: Choice = NONE
    max_negatives: int | None = None
    features: Choice = NONE

    @property
    def name(self) -> str:
        features = [] if self.features == NONE else [self.features.name]
        weight = [] if self.class_weight.name == "none" else [f"{self.class_weight.name} weight"]
        sampler = [] if self.resampler.name == "none" else [self.resampler.name]
        calibration = "uncalibrated" if self.calibration.name == "none" else self.calibration.name
        return " · ".join([self.learner.name, *features, *weight, *sampler, calibration])

    def flat(self) -> dict[str, Any]:
        """Returns the config as flat parameters, such as `learner` and `learner.C`."""
        params: dict[str, Any] = {}
        for kind in KINDS:
            choice = getattr(self, kind)
            params[kind] = choice.name
            params |= {f"{kind}.{name}": value for name, value in choice.params.items()}
        return params | ({"max_negatives": self.max_negatives} if self.max_negatives else {})


@dataclass(frozen=True)
class SearchSpace:
    """Holds the components to search as `entries[kind][name]`.

    None among `max_negatives` means all rows.
    """

    entries: Mapping[str, Mapping[str, Entry]]
    max_negatives: OneOf

    def component(self, kind: str, choice: Choice) -> Any:
        return self.entries[kind][choice.name].component

    def sample(self, suggest: Suggest) -> TrialConfig:
        """Builds a config by asking `suggest` for each value that can have an effect."""

        def choose(kind: str) -> Choice:
            name = suggest(kind, OneOf(tuple(self.entries[kind])))
            ranges = self.entries[kind][name].ranges
            return Choice(name, {k: suggest(f"{kind}.{name}.{k}", r) for k, r in ranges.items()})

        learner = choose("learner")
        component = self.component("learner", learner)
        class_weight = choose("class_weight") if component.takes_class_weight else NONE
        resampler, calibration = choose("resampler"), choose("calibration")
        cap = suggest("max_negatives", self.max_negatives)
        # A user's own pipeline is given the table's columns, and would not see generated ones.
        is_offered = list(self.entries["features"]) != ["none"] and component.view != "raw"
        features = choose("features") if is_offered else NONE
        return TrialConfig(learner, class_weight, resampler, calibration, cap, features)

    def nearest(self, wanted: TrialConfig) -> TrialConfig:
        """Returns the config closest to `wanted`. Unstated settings take their defaults."""
        values = proposal_values(wanted)
        return self.sample(lambda name, domain: domain.nearest(values.get(name, domain.default)))

    def grid(self) -> Iterator[TrialConfig]:
        """Yields every combination, with the last value asked for changing fastest."""
        path: list[int] = []
        while True:
            sizes: list[int] = []

            def follow(name: str, domain: Range, sizes: list[int] = sizes) -> Any:
                sizes.append(len(domain.grid()))
                path.extend([0] * (len(sizes) - len(path)))
                return domain.grid()[path[len(sizes) - 1]]

            yield self.sample(follow)
            while path and path[-1] + 1 == sizes[len(path) - 1]:
                path.pop()
            if not path:
                return
            path[-1] += 1

    def negatives_cap(self, config: TrialConfig) -> int | None:
        """Returns the lowest `max_negatives` of a config, its learner and its resampler."""
        kinds = ("learner", "resampler")
        own = (self.component(kind, getattr(config, kind)).max_negatives for kind in kinds)
        return min(filter(None, [config.max_negatives, *own]), default=None)

    def fit_key(self, config: TrialConfig, weighted_rows: bool) -> str:
        """Returns a key that is equal for configs that fit the same models."""
        resampler = self.component("resampler", config.resampler)
        even = resampler.meets_ratio and config.resampler.params["ratio"] == 1 and not weighted_rows
        cap = self.negatives_cap(config)
        if even and cap is None and config.class_weight.name == "balanced":
            config = replace(config, class_weight=NONE)
        return json.dumps(replace(config, calibration=NONE, max_negatives=cap).flat(), default=repr)


def proposal_values(config: TrialConfig) -> dict[str, Any]:
    """Returns a config's values under the names that `SearchSpace.sample` asks for."""
    values: dict[str, Any] = {"max_negatives": config.max_negatives}
    for kind in KINDS:
        choice = getattr(config, kind)
        values[kind] = choice.name
        values |= {f"{kind}.{choice.name}.{name}": value for name, value in choice.params.items()}
    return values


Narrowed = tuple[dict[str, Entry], list[str]]


def restrict_to_table(space: SearchSpace, fold_counts: list[Ints]) -> tuple[SearchSpace, list[str]]:
    """Removes what does not suit the folds' class counts, and says why for each component."""
    classes = len(fold_counts[0])
    present = max(counts.min() / counts.max() for counts in fold_counts)
    entries = {kind: dict(each) for kind, each in space.entries.items()}
    entries["resampler"], left_out = usable_resamplers(space.entries["resampler"], present)
    entries["learner"], unsuited = usable_learners(space, classes)
    left_out += unsuited
    if classes == 2 and "sigmoid" in entries["calibration"]:
        entries["calibration"].pop("temperature", None)
    for kind, example in (("learner", "logistic"), ("resampler", "none")):
        if not entries[kind]:
            raise InputError(
                f"No {kind} of the search space suits this table: {'; '.join(left_out)}. "
                f"Add another, such as {example}."
            )
    return SearchSpace(entries, usable_caps(space.max_negatives, fold_counts)), left_out


def restrict_features(space: SearchSpace, rows: TrainingRows, folds: Folds) -> SearchSpace:
    """Removes the feature steps for which the table has no columns, or too few rows."""

    @cache
    def has_inner_folds() -> bool:
        with suppress(InputError):
            return all(rows.splitter.folds(rows.outcomes.take(own), 2) for own, _ in folds.splits)
        return False

    def suits(step: Features) -> bool:
        has_columns = step.suits is None or step.suits(rows)
        return has_columns and (not step.needs_inner_folds or has_inner_folds())

    listed = space.entries["features"]
    suited = {name: entry for name, entry in listed.items() if suits(entry.component)}
    if not suited:
        raise InputError(
            f"The table has no columns for the search space's features ({', '.join(listed)}), or "
            "too few rows of a class for their inner folds. Add none to that list."
        )
    return replace(space, entries={**space.entries, "features": suited})


def usable_resamplers(resamplers: Mapping[str, Entry], present_ratio: float) -> Narrowed:
    """Narrows each `ratio` to values above the present one, and drops resamplers with none."""
    kept, left_out = dict(resamplers), []
    for name, entry in resamplers.items():
        if "ratio" not in entry.ranges:
            continue
        possible = entry.ranges["ratio"].within(min(present_ratio * MIN_RATIO_STEP, 1.0), 1.0)
        if possible is None or present_ratio == 1:
            del kept[name]
            left_out.append(f"{name} (the classes already have a ratio of {present_ratio:.2g})")
        else:
            kept[name] = replace(entry, ranges={**entry.ranges, "ratio": possible})
    return kept, left_out


def usable_learners(space: SearchSpace, classes: int) -> Narrowed:
    kept, left_out = {}, []
    for name, entry in space.entries["learner"].items():
        if entry.component.two_classes_only and classes > 2:
            left_out.append(f"{name} (it needs two classes)")
        elif not entry.component.takes_class_weight and "none" not in space.entries["class_weight"]:
            left_out.append(f"{name} (it takes no class weight)")
        else:
            kept[name] = entry
    return kept, left_out


def usable_caps(max_negatives: OneOf, fold_counts: list[Ints]) -> OneOf:
    """Replaces caps that would remove few rows by None, and raises others to the rare count."""
    common = max(counts.max() for counts in fold_counts)
    rare = max(counts.min() for counts in fold_counts)
    caps = (
        None if cap is None or cap * MIN_SUBSAMPLING >= common else int(max(cap, rare))
        for cap in max_negatives.values
    )
    return OneOf(tuple(dict.fromkeys(caps)))
