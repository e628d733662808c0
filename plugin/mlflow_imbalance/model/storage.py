"""Writes a predictor's files, and reads and checks them. docs/format.md describes them."""

import json
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from importlib import import_module, metadata
from importlib.resources.abc import Traversable
from typing import Any

import numpy as np
import pandas as pd

from .errors import InputError
from .predictor import Predictor
from .serialization import Serialized, serialize

FORMAT_VERSION = 2
METADATA_FILE, PREDICTOR_FILE, EXAMPLES_FILE = "card.json", "predictor.json", "examples.json"
ARRAYS_FILE = "arrays_{}.npz.zst"
# Another processor or BLAS rounds single-precision learners differently.
TOLERANCE = 1e-4


def predictor_files(
    predictor: Predictor, pin: Callable[[str], str | None]
) -> tuple[dict[str, bytes], list[str]]:
    """Returns a predictor's files by name, and the requirements of its learners.

    `pin` gives the requirement, such as lightgbm==4.7.0, that installs a module.
    """
    # Each member's fold models were serialized by the worker that fitted them.
    members = [replace(member, fit=None) for member in predictor.members]  # type: ignore[arg-type]
    parts = [serialize(replace(predictor, members=members)), *(m.fit for m in predictor.members)]
    modules = {module for part in parts for module in part.modules}
    modules |= {"sklearn"} if predictor.schema.names("text") else set()
    libraries = {module: pinned for module in sorted(modules) if (pinned := pin(module))}
    stored = [{"modules": p.modules, "pickles": p.pickles, "document": p.document} for p in parts]
    document = {"format_version": FORMAT_VERSION, "libraries": libraries, "parts": stored}
    files = {ARRAYS_FILE.format(place): part.arrays for place, part in enumerate(parts)}
    return {**files, PREDICTOR_FILE: json.dumps(document).encode()}, list(libraries.values())


def read_json(path: Traversable) -> dict[str, Any]:
    """Reads one of a model's JSON files, and refuses a format that is newer than this code."""
    document = json.loads(path.read_bytes())
    if document["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"This model has format version {document['format_version']}, and this release reads "
            f"up to {FORMAT_VERSION}. Upgrade mlflow-imbalance."
        )
    return document


def read_predictor(folder: Traversable) -> Predictor:
    """Loads every part of a predictor, so that none can fail later, at a prediction.

    Under another version of a library, the model must reproduce its example predictions.
    """
    document = read_json(folder / PREDICTOR_FILE)
    mismatch = library_mismatch(document["libraries"])
    try:
        predictor = load_parts(folder, document["parts"])
        if mismatch and (folder / EXAMPLES_FILE).is_file():
            rows, recorded = read_examples((folder / EXAMPLES_FILE).read_bytes())
            if not predictions_agree(predictor.predict(rows), recorded):
                raise ValueError("it no longer gives the predictions that it was saved with")
    except Exception as error:
        remedy = "Check that its files are complete, and that any code of yours can be imported."
        raise InputError(
            f"The model cannot be loaded ({type(error).__name__}: {error}). {mismatch or remedy}"
        ) from error
    # Libraries keep their own formats readable, but promise nothing about pickles.
    if mismatch and any(part["pickles"] for part in document["parts"]):
        warnings.warn(f"The model holds a pickle. {mismatch}", stacklevel=2)
    return predictor


def load_parts(folder: Traversable, parts: list[dict[str, Any]]) -> Predictor:
    """Joins the first part, which is the predictor, with its members' fold models."""
    first, *fits = (
        Serialized(**part, arrays=(folder / ARRAYS_FILE.format(place)).read_bytes())
        for place, part in enumerate(parts)
    )
    predictor = first.load()
    members = [replace(m, fit=fit) for m, fit in zip(predictor.members, fits, strict=True)]
    for member in members:
        _ = member.models
    return replace(predictor, members=members)


def library_mismatch(libraries: Mapping[str, str]) -> str:
    """Says which libraries have another version here, if any. A missing one is an error."""
    different = []
    for module, requirement in libraries.items():
        try:
            import_module(module)
        except (ImportError, OSError) as error:
            raise InputError(
                f"The model needs {requirement}, which cannot be imported ({error}). Install it."
            ) from error
        name, _, saved = requirement.partition("==")
        # A module may come in several distributions, as xgboost does in xgboost-cpu.
        installed = [each.version for each in metadata.distributions(name=name)]
        version = installed[0] if installed else getattr(import_module(module), "__version__", "")
        if version != saved:
            different.append(f"{requirement} (this is {version or 'another'})")
    return f"It was saved with {', '.join(different)}. Install that version." if different else ""


def read_examples(content: bytes) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Returns the synthetic rows in `EXAMPLES_FILE`, and the predictions recorded for them."""
    examples = json.loads(content)
    return pd.DataFrame(examples["rows"]), pd.DataFrame(examples["predictions"])


def predictions_agree(first: Any, second: Any) -> bool:
    """Tells whether two outputs have the same labels, and the same numbers up to rounding."""
    left, right = pd.DataFrame(first), pd.DataFrame(second)
    return left.shape == right.shape and all(
        np.allclose(a, b, rtol=TOLERANCE, atol=1e-9, equal_nan=True)
        if a.dtype.kind == b.dtype.kind == "f"
        else a.tolist() == b.tolist()
        for (_, a), (_, b) in zip(left.items(), right.items(), strict=True)
    )
