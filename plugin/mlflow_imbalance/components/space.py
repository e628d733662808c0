"""A search space: which components may be combined, and over which ranges."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from mlflow_imbalance.components.ranges import OneOf, Params, Range

KINDS = ("learner", "class_weight", "resampler", "calibration")
Suggest = Callable[[str, Range], Any]


@dataclass(frozen=True)
class Entry:
    component: Any
    ranges: Mapping[str, Range]


@dataclass(frozen=True)
class Choice:
    name: str
    params: Params


NONE = Choice("none", {})


@dataclass(frozen=True)
class Recipe:
    """One point of a space. `max_negatives` thins the common classes of a large table."""

    learner: Choice
    class_weight: Choice = NONE
    resampler: Choice = NONE
    calibration: Choice = NONE
    max_negatives: int | None = None

    @property
    def name(self) -> str:
        weight = [] if self.class_weight.name == "none" else [f"{self.class_weight.name} weight"]
        sampler = [] if self.resampler.name == "none" else [self.resampler.name]
        calibration = "uncalibrated" if self.calibration.name == "none" else self.calibration.name
        return " · ".join([self.learner.name, *weight, *sampler, calibration])

    def flat(self) -> dict[str, Any]:
        params: dict[str, Any] = {}
        for kind in KINDS:
            choice = getattr(self, kind)
            params[kind] = choice.name
            params |= {f"{kind}.{name}": value for name, value in choice.params.items()}
        return params | ({"max_negatives": self.max_negatives} if self.max_negatives else {})


@dataclass(frozen=True)
class Space:
    """`entries[kind][name]`, for each of `KINDS`. None among `max_negatives` means all rows."""

    entries: Mapping[str, Mapping[str, Entry]]
    max_negatives: OneOf

    def component(self, kind: str, choice: Choice) -> Any:
        return self.entries[kind][choice.name].component

    def sample(self, suggest: Suggest) -> Recipe:
        """Asks `suggest` for every value. A value that cannot have an effect is not asked for."""

        def choose(kind: str) -> Choice:
            name = suggest(kind, OneOf(tuple(self.entries[kind])))
            ranges = self.entries[kind][name].ranges
            return Choice(name, {k: suggest(f"{kind}.{name}.{k}", r) for k, r in ranges.items()})

        learner = choose("learner")
        weighted = self.component("learner", learner).takes_class_weight
        class_weight = choose("class_weight") if weighted else NONE
        resampler, calibration = choose("resampler"), choose("calibration")
        return Recipe(
            learner,
            class_weight,
            resampler,
            calibration,
            suggest("max_negatives", self.max_negatives),
        )

    def nearest(self, wanted: Recipe) -> Recipe:
        """The point of this space closest to `wanted`; unstated settings take their defaults."""
        values = proposal_values(wanted)
        return self.sample(lambda name, among: among.nearest(values.get(name, among.default)))

    def grid(self) -> Iterator[Recipe]:
        """Every combination, the last value asked for changing fastest."""
        path: list[int] = []
        while True:
            sizes: list[int] = []

            def follow(name: str, among: Range, sizes: list[int] = sizes) -> Any:
                sizes.append(len(among.grid()))
                path.extend([0] * (len(sizes) - len(path)))
                return among.grid()[path[len(sizes) - 1]]

            yield self.sample(follow)
            while path and path[-1] + 1 == sizes[len(path) - 1]:
                path.pop()
            if not path:
                return
            path[-1] += 1

    def negatives_cap(self, recipe: Recipe) -> int | None:
        kinds = ("learner", "resampler")
        own = (self.component(kind, getattr(recipe, kind)).max_negatives for kind in kinds)
        return min(filter(None, [recipe.max_negatives, *own]), default=None)

    def fit_key(self, recipe: Recipe, weighted_rows: bool) -> str:
        """Equal for recipes that fit the same models."""
        resampler = self.component("resampler", recipe.resampler)
        even = resampler.meets_ratio and recipe.resampler.params["ratio"] == 1 and not weighted_rows
        cap = self.negatives_cap(recipe)
        if even and cap is None and recipe.class_weight.name == "balanced":
            recipe = replace(recipe, class_weight=NONE)
        return json.dumps(replace(recipe, calibration=NONE, max_negatives=cap).flat(), default=repr)


def proposal_values(recipe: Recipe) -> dict[str, Any]:
    """A recipe's values under the names that `Space.sample` asks for."""
    values: dict[str, Any] = {"max_negatives": recipe.max_negatives}
    for kind in KINDS:
        choice = getattr(recipe, kind)
        values[kind] = choice.name
        values |= {f"{kind}.{choice.name}.{name}": value for name, value in choice.params.items()}
    return values
