"""Finds the model that a user names, opens it, and checks that it can be served."""

import hashlib
import re
import sys
import tempfile
from collections.abc import Iterable
from contextlib import redirect_stdout
from functools import cached_property
from pathlib import Path
from typing import Any

import mlflow
import numpy as np
from mlflow.artifacts import download_artifacts
from mlflow.exceptions import MlflowException
from mlflow.models import Model

from mlflow_imbalance.errors import InputError
from mlflow_imbalance.model.storage import (
    EXAMPLES_FILE,
    METADATA_FILE,
    predictions_agree,
    read_examples,
    read_json,
)
from mlflow_imbalance.production import format_1
from mlflow_imbalance.production.classifiers import Classifier, NativeModel
from mlflow_imbalance.production.eval_set import EvalSet
from mlflow_imbalance.redaction import redact
from mlflow_imbalance.tracking.external_models import ExternalModel, error_text
from mlflow_imbalance.tracking.mlflow_internals import pyfunc_implementation
from mlflow_imbalance.tracking.model_logging import DATA_FOLDER, MODEL_URI_TAG
from mlflow_imbalance.tracking.registry import Registry
from mlflow_imbalance.tracking.scoring_process import ScoringProcess, ScoringProcessError
from mlflow_imbalance.tracking.store import Store, get_or_none

MODEL_HINT = "Give a model URI, or the id of a study's or a trial's run."
# Added to a model's folder by downloading and importing it.
IGNORED_IN_DIGEST = {"registered_model_meta", "__pycache__"}

MAX_CHECKED_ROWS = 200


class StoredModel:
    """Holds a local copy of an MLflow model, which stays the same even if an alias moves."""

    def __init__(self, uri: str, requested_uri: str | None = None) -> None:
        """Downloads the model. `requested_uri` has the alias, or `latest`, that led to `uri`."""
        self.uri, self.shown = uri, redact(requested_uri or uri)
        self._temp_dir = tempfile.TemporaryDirectory(prefix="mlflow-imbalance-")
        if ":/" not in uri and not Path(uri).is_dir():
            raise InputError(f"There is no model {self.shown}. {MODEL_HINT}")
        try:
            self.folder = Path(download_artifacts(uri, dst_path=self._temp_dir.name))
        except (MlflowException, OSError) as error:
            raise InputError(redact(f"The model {uri} cannot be opened: {error}")) from error
        if not (self.folder / "MLmodel").is_file():
            raise InputError(f"{self.shown} is not an MLflow model. {MODEL_HINT}")

    def __del__(self) -> None:
        self._temp_dir.cleanup()

    @cached_property
    def description(self) -> Any:
        """Returns the contents of the MLmodel file."""
        return Model.load(self.folder / "MLmodel")

    @property
    def identity(self) -> dict[str, Any]:
        """Returns the id, name and version that identify the model, even after an alias moves."""
        found = re.fullmatch(r"models:/([^/@]+)/([0-9]+)/?", self.uri)
        return {
            "model_id": self.description.model_id,
            "model_name": found and found[1],
            "model_version": found and int(found[2]),
        }

    @property
    def title(self) -> str:
        """Returns the URI as it was given, with the version if it named an alias or `latest`."""
        version = self.identity["model_version"]
        return self.shown if self.shown == redact(self.uri) else f"{self.shown} (version {version})"

    @cached_property
    def digest(self) -> str:
        """Returns a hash of the model's files, which is the same under every URI for them."""
        content = hashlib.sha256()
        for path in sorted(self.folder.rglob("*")):
            inside = path.relative_to(self.folder)
            if path.is_file() and IGNORED_IN_DIGEST.isdisjoint(inside.parts):
                with path.open("rb") as file:
                    content.update(bytes(inside) + hashlib.file_digest(file, "sha256").digest())
        return content.hexdigest()[:32]

    @property
    def is_native(self) -> bool:
        """Tells whether this package trained the model."""
        return (self.folder / DATA_FOLDER / METADATA_FILE).is_file()

    @cached_property
    def classifier(self) -> Classifier:
        """Loads the model, or raises InputError if it cannot be loaded."""
        try:
            if self.is_native:
                return load_native(self.folder / DATA_FOLDER)
            with redirect_stdout(sys.stderr):
                return ExternalModel(mlflow.pyfunc.load_model(str(self.folder)))
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"The model {self.shown} cannot be loaded ({error_text(error)}). Check that "
                "its files are complete, and that its requirements.txt is installed."
            ) from error

    def require_native(self, hint: str) -> NativeModel:
        """Returns the loaded native model. For an external one, raises InputError with `hint`."""
        if not self.is_native:
            raise InputError(f"{self.shown} was not trained by mlflow-imbalance. {hint}")
        assert isinstance(self.classifier, NativeModel)
        return self.classifier


def require_external(models: Iterable[StoredModel]) -> None:
    """Refuses --threshold unless at least one of the models is external."""
    if all(model.is_native for model in models):
        raise InputError(
            "--threshold applies only to a model that mlflow-imbalance did not train, and none "
            "was given. To change the threshold of a study's model, use `retune`."
        )


def load_native(data: Path) -> NativeModel:
    """Loads and checks everything in a model's data folder."""
    stored = read_json(data / METADATA_FILE)
    if stored["format_version"] == 1:
        return format_1.convert_model(data, stored)
    return NativeModel.read(data)


def as_native_model(loaded: Any) -> NativeModel | None:
    """Reloads a native pyfunc with this release's classes, in place of its bundled ones.

    Returns None for any other model.
    """
    folder = getattr(pyfunc_implementation(loaded), "folder", None)
    is_native = isinstance(folder, Path) and (folder / METADATA_FILE).is_file()
    return load_native(folder) if folder and is_native else None


def open_model(model: str) -> StoredModel:
    """Opens a model from its URI, id or folder, or from the id of a study's or a trial's run."""
    if re.fullmatch(r"m-[0-9a-f]{32}", model):
        model = f"models:/{model}"
    if model.startswith(("models:/", "runs:/")):
        return StoredModel(resolve_alias(Store(), model), model)
    if re.fullmatch(r"[0-9a-f]{32}", model):
        model = run_model_uri(Store(), model)
    return StoredModel(model)


def resolve_alias(store: Store, uri: str) -> str:
    """Returns the URI of the version that an alias, or `latest`, points to now.

    Any other URI is returned as it is.
    """
    found = re.fullmatch(r"models:/([^/@]+)(?:@([^/]+)|/latest)/?", uri)
    if found is None:
        return uri
    registry, alias = Registry(store, found[1]), found[2]
    version = registry.aliases().get(alias) if alias else max(registry.versions(), default=None)
    return uri if version is None else registry.uri(version)


def run_model_uri(store: Store, run_id: str) -> str:
    """Returns the URI of a study's final model, or of a run's only model."""
    if (run := get_or_none(store.client.get_run, run_id)) is None:
        raise InputError(f"There is no run {run_id} in this store. Check MLFLOW_TRACKING_URI.")
    if MODEL_URI_TAG in run.data.tags:
        return run.data.tags[MODEL_URI_TAG]
    logged = run.outputs.model_outputs if run.outputs else []
    if len(logged) != 1:
        raise InputError(
            f"The run {run_id} has {len(logged) or 'no'} models. Give a finished study, a "
            "complete trial, or a model's URI."
        )
    return f"models:/{logged[0].model_id}"


def serving_error(
    process: ScoringProcess, model: StoredModel, eval_set: EvalSet | None = None
) -> str | None:
    """Returns why the model fails in a new process, or None if it predicts as expected.

    It must reproduce the predictions recorded at training, and those that it makes here on some of
    `eval_set`. `process` must have been told to load `model`.
    """
    cases = []
    if model.is_native and (examples := model.require_native("").metadata.files.get(EXAMPLES_FILE)):
        cases.append(read_examples(examples))
    if eval_set is not None:
        sample = eval_set.take(np.arange(len(eval_set.outcomes))[:MAX_CHECKED_ROWS])
        features = model.classifier.features(sample.source, sample.roles)
        cases.append((features, model.classifier.predict(features)))
    try:
        output = process.predict([table for table, _ in cases])
    except ScoringProcessError as error:
        return str(error)
    if not all(map(predictions_agree, output, (expected for _, expected in cases))):
        return "In a new process it does not reproduce its recorded predictions."
    return None
