"""Saves predictors as MLflow models that need nothing from this package."""

import hashlib
import io
import json
import re
import sys
import tempfile
import warnings
import zipfile
from copy import copy
from functools import cache, lru_cache
from importlib.metadata import packages_distributions, version
from pathlib import Path
from typing import Any

import mlflow
from mlflow.entities import LoggedModelOutput
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema
from mlflow.types.schema import AnyType

import mlflow_imbalance.model
from mlflow_imbalance.model.predictor import Predictor
from mlflow_imbalance.model.pyfunc import NO_THRESHOLD
from mlflow_imbalance.model.storage import METADATA_FILE, predictor_files
from mlflow_imbalance.production.classifiers import NativeModel
from mlflow_imbalance.production.metadata import TESTED_MODEL_FILE, ModelMetadata
from mlflow_imbalance.tracking.store import Run, write_files

MODEL_URI_TAG, TESTED_URI_TAG = "imbalance.model_uri", "imbalance.tested_model_uri"
DATA_FOLDER = "data/predictor"
BASE_PACKAGES = {"mlflow", "cloudpickle", "numpy", "pandas", "pyarrow", "scipy", "threadpoolctl"}
# Searching every installed distribution for a module takes most of a second.
DISTRIBUTIONS = {
    "sklearn": "scikit-learn",
    "imblearn": "imbalanced-learn",
    "lightgbm": "lightgbm",
    **{name: name for name in BASE_PACKAGES},
}


@cache
def bundled_code() -> tuple[str, dict[str, bytes]]:
    """Returns the name and the files of the copy of the `model` package that a model bundles.

    The name is made from the contents, so that releases cannot collide.
    """
    sources = sorted(Path(mlflow_imbalance.model.__file__).parent.glob("*.py"))
    contents = {source.name: source.read_bytes() for source in sources}
    name = f"imbalance_model_{hashlib.sha256(b''.join(contents.values())).hexdigest()[:12]}"
    return name, {f"{name}/{file}": content for file, content in contents.items()}


@cache
def pin(module: str) -> str | None:
    """Returns the requirement that pins the installed distribution of a module.

    It is None for the standard library, this package, and code that no distribution installed.
    """
    if module in sys.stdlib_module_names or module == "mlflow_imbalance":
        return None
    name = DISTRIBUTIONS.get(module) or next(iter(packages_distributions().get(module, [])), None)
    return name and f"{name}=={version(name)}"


def make_signature(inputs: tuple[str, ...], labels: tuple[Any, ...]) -> ModelSignature:
    """Returns a model signature whose input columns are optional and untyped.

    Typed columns would reject integers for floats, or turn "false" into true. The predictor parses
    values itself, and names any column that is missing.
    """
    kinds = {type(label) for label in labels}
    label_type = {bool: "boolean", int: "long", float: "double", str: "string"}.get(kinds.pop())
    probabilities = ["probability"] if len(labels) == 2 else [f"probability_{k}" for k in labels]
    prediction = ColSpec(label_type if label_type and not kinds else AnyType(), "prediction")
    return ModelSignature(
        Schema([ColSpec(AnyType(), name, required=False) for name in inputs]) if inputs else None,
        Schema([prediction, *(ColSpec("double", name) for name in probabilities)]),
        ParamSchema([ParamSpec("threshold", "double", NO_THRESHOLD)]),
    )


@lru_cache(maxsize=16)
def model_template(
    inputs: tuple[str, ...], label_key: str, pins: tuple[str, ...]
) -> tuple[Model, dict[str, bytes]]:
    """Returns what a study's models share: their MLmodel, and all files but their data."""
    name, code = bundled_code()
    # MLflow asks for an input example, which would put a user's row in the store.
    quiet = warnings.catch_warnings(action="ignore", category=UserWarning)
    with quiet, tempfile.TemporaryDirectory() as scratch:
        folder, data = Path(scratch) / "model", Path(scratch) / Path(DATA_FOLDER).name
        data.mkdir()
        write_files(Path(scratch), code)
        mlflow.pyfunc.save_model(
            folder,
            loader_module=f"{name}.pyfunc",
            data_path=data,
            code_paths=[str(Path(scratch) / name)],
            pip_requirements=list(pins),
            signature=make_signature(inputs, tuple(json.loads(label_key))),
            # Otherwise a uv project in the working folder would replace the pins.
            uv_project_path=data,
        )
        paths = filter(Path.is_file, folder.rglob("*"))
        files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
        template = Model.load(folder)
    template.model_size_bytes = None
    return template, files


def data_files(predictor: Predictor, metadata: ModelMetadata) -> tuple[dict[str, bytes], list[str]]:
    """Returns the files of a model's data folder, and the requirements of its learners."""
    files, requirements = predictor_files(predictor, pin)
    return files | metadata.files | {METADATA_FILE: metadata.as_card()}, requirements


def with_tested_model(metadata: ModelMetadata, tested: NativeModel) -> ModelMetadata:
    """Packs the tested model into its refit's files, so that every copy of the refit has it."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in data_files(tested.predictor, tested.metadata)[0].items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return metadata.updated(files=metadata.files | {TESTED_MODEL_FILE: buffer.getvalue()})


def model_files(
    predictor: Predictor, metadata: ModelMetadata, model_id: str, run_id: str
) -> dict[str, bytes]:
    """Returns every file of a logged model, by its path in the model's folder."""
    data, requirements = data_files(predictor, metadata)
    inputs = tuple(predictor.input_names) if predictor.schema.layout == "frame" else ()
    pins = tuple(sorted({*requirements, *filter(None, map(pin, BASE_PACKAGES))}))
    template, shared = model_template(inputs, json.dumps(predictor.labels), pins)
    model = copy(template)
    model.model_id, model.model_uuid, model.run_id = model_id, model_id, run_id
    return {
        **shared,
        "MLmodel": model.to_yaml().encode(),
        **{f"{DATA_FOLDER}/{name}": content for name, content in data.items()},
    }


def log_model(run: Run, name: str, predictor: Predictor, metadata: ModelMetadata) -> str:
    """Logs a model as an output of the run, and returns its URI."""
    client = run.client
    name = re.sub(r"""[/:.%"']""", "_", name)
    model_id = client.create_logged_model(run.experiment_id, name, run.id).model_id
    files = model_files(predictor, metadata, model_id, run.id)
    with tempfile.TemporaryDirectory() as folder:
        write_files(Path(folder), files)
        client.log_model_artifacts(model_id, folder)
    client.finalize_logged_model(model_id, "READY")
    client.log_outputs(run.id, [LoggedModelOutput(model_id, 0)])
    return f"models:/{model_id}"
