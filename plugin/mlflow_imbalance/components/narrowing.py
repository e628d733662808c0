"""Leaves out of a search space what a table makes impossible."""

from collections.abc import Mapping
from dataclasses import replace

from mlflow_imbalance.components.ranges import OneOf
from mlflow_imbalance.components.space import Entry, Space
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.model.arrays import Ints

# A ratio barely above the present one would add or remove next to no rows.
LEAST_RATIO_STEP = 1.2
# Thinning by less than this would save too little time.
LEAST_THINNING = 1.5

Narrowed = tuple[dict[str, Entry], list[str]]


def fitted_to_table(space: Space, fold_counts: list[Ints]) -> tuple[Space, list[str]]:
    """The space that is left, and a few words on each component that is not."""
    classes = len(fold_counts[0])
    present = max(counts.min() / counts.max() for counts in fold_counts)
    entries = {kind: dict(each) for kind, each in space.entries.items()}
    entries["resampler"], left_out = resamplers_for(space.entries["resampler"], present)
    entries["learner"], unsuited = learners_for(space, classes)
    left_out += unsuited
    if classes == 2 and "sigmoid" in entries["calibration"]:
        entries["calibration"].pop("temperature", None)
    for kind, example in (("learner", "logistic"), ("resampler", "none")):
        if not entries[kind]:
            raise InputError(
                f"No {kind} of the search space suits this table: {'; '.join(left_out)}. "
                f"Add another, such as {example}."
            )
    return Space(entries, caps_for(space.max_negatives, fold_counts)), left_out


def resamplers_for(resamplers: Mapping[str, Entry], present_ratio: float) -> Narrowed:
    kept, left_out = dict(resamplers), []
    for name, entry in resamplers.items():
        if "ratio" not in entry.ranges:
            continue
        possible = entry.ranges["ratio"].within(min(present_ratio * LEAST_RATIO_STEP, 1.0), 1.0)
        if possible is None or present_ratio == 1:
            del kept[name]
            left_out.append(f"{name} (the classes already have a ratio of {present_ratio:.2g})")
        else:
            kept[name] = replace(entry, ranges={**entry.ranges, "ratio": possible})
    return kept, left_out


def learners_for(space: Space, classes: int) -> Narrowed:
    kept, left_out = {}, []
    for name, entry in space.entries["learner"].items():
        if entry.component.two_classes_only and classes > 2:
            left_out.append(f"{name} (it needs two classes)")
        elif not entry.component.takes_class_weight and "none" not in space.entries["class_weight"]:
            left_out.append(f"{name} (it takes no class weight)")
        else:
            kept[name] = entry
    return kept, left_out


def caps_for(max_negatives: OneOf, fold_counts: list[Ints]) -> OneOf:
    common = max(counts.max() for counts in fold_counts)
    rare = max(counts.min() for counts in fold_counts)
    caps = (
        None if cap is None or cap * LEAST_THINNING >= common else int(max(cap, rare))
        for cap in max_negatives.values
    )
    return OneOf(tuple(dict.fromkeys(caps)))
