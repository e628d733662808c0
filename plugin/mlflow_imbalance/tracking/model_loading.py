"""Finds the model that a user names, and opens it."""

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
from mlflow.exceptions import MlflowException
from mlflow.models import Model

from mlflow_imbalance.errors import InputError
from mlflow_imbalance.model.storage import EXAMPLES_FILE, METADATA_FILE, read_json, read_predictor
from mlflow_imbalance.production import format_1
from mlflow_imbalance.production.classifiers import Classifier, NativeModel
from mlflow_imbalance.production.metadata import ModelMetadata
from mlflow_imbalance.redaction import redact
from mlflow_imbalance.tracking.external_models import ExternalModel, cause
from mlflow_imbalance.tracking.mlflow_internals import pyfunc_implementation
from mlflow_imbalance.tracking.model_logging import DATA_FOLDER, MODEL_URI_TAG
from mlflow_imbalance.tracking.registry import Registry
from mlflow_imbalance.tracking.store import Store, unless_missing

HOW_TO_NAME = "Give a model URI, or the id of a study's or a trial's run."
# Added to a model's folder by downloading and importing it.
NOT_THE_MODELS = {"registered_model_meta", "__pycache__"}


class StoredModel:
    """A local copy, so that what is judged cannot change when an alias moves."""

    def __init__(self, uri: str, named: str | None = None) -> None:
        """`named` is the alias, or `latest`, that led to this version."""
        self.uri, self.shown = uri, redact(named or uri)
        self._scratch = tempfile.TemporaryDirectory(prefix="mlflow-imbalance-")
        if ":/" not in uri and not Path(uri).is_dir():
            raise InputError(f"There is no model {self.shown}. {HOW_TO_NAME}")
        try:
            self.folder = Path(
                mlflow.artifacts.download_artifacts(uri, dst_path=self._scratch.name)
            )
        except (MlflowException, OSError) as error:
            raise InputError(redact(f"The model {uri} cannot be opened: {error}")) from error
        if not (self.folder / "MLmodel").is_file():
            raise InputError(f"{self.shown} is not an MLflow model. {HOW_TO_NAME}")

    def __del__(self) -> None:
        self._scratch.cleanup()

    @cached_property
    def description(self) -> Any:
        """Its MLmodel file."""
        return Model.load(self.folder / "MLmodel")

    @property
    def identity(self) -> dict[str, Any]:
        """What tells this model from others, wherever an alias leads later."""
        found = re.fullmatch(r"models:/([^/@]+)/([0-9]+)/?", self.uri)
        return {
            "model_id": self.description.model_id,
            "model_name": found and found[1],
            "model_version": found and int(found[2]),
        }

    @property
    def title(self) -> str:
        version = self.identity["model_version"]
        return self.shown if self.shown == redact(self.uri) else f"{self.shown} (version {version})"

    @cached_property
    def digest(self) -> str:
        """The same under every URI that leads to these files."""
        content = hashlib.sha256()
        for path in sorted(self.folder.rglob("*")):
            inside = path.relative_to(self.folder)
            if path.is_file() and NOT_THE_MODELS.isdisjoint(inside.parts):
                with path.open("rb") as file:
                    content.update(bytes(inside) + hashlib.file_digest(file, "sha256").digest())
        return content.hexdigest()[:32]

    @property
    def is_native(self) -> bool:
        return (self.folder / DATA_FOLDER / METADATA_FILE).is_file()

    @cached_property
    def classifier(self) -> Classifier:
        try:
            if self.is_native:
                return open_native(self.folder / DATA_FOLDER)
            with redirect_stdout(sys.stderr):
                return ExternalModel(mlflow.pyfunc.load_model(str(self.folder)))
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"The model {self.shown} cannot be loaded ({cause(error)}). Check that its files "
                "are whole, and that its requirements.txt is installed."
            ) from error

    def native(self, way_out: str) -> NativeModel:
        if not self.is_native:
            raise InputError(f"{self.shown} was not made by mlflow-imbalance. {way_out}")
        assert isinstance(self.classifier, NativeModel)
        return self.classifier


def require_external(models: Iterable[StoredModel]) -> None:
    if all(model.is_native for model in models):
        raise InputError(
            "--threshold is for another tool's model, and none of these is. To give a study's "
            "model another cut, use `retune`."
        )


def open_native(data: Path) -> NativeModel:
    """Loads and checks everything in a model's data folder."""
    stored = read_json(data / METADATA_FILE)
    if stored["format_version"] == 1:
        return format_1.convert_model(data, stored)
    paths = [*data.glob("*.npz"), *data.glob(EXAMPLES_FILE)]
    files = {path.name: path.read_bytes() for path in paths}
    return NativeModel(read_predictor(data), ModelMetadata(**stored, files=files))


def native_model_in(loaded: Any) -> NativeModel | None:
    """Reopens a loaded pyfunc with this release's classes, in place of its bundled ones."""
    folder = getattr(pyfunc_implementation(loaded), "folder", None)
    return (
        open_native(folder)
        if isinstance(folder, Path) and (folder / METADATA_FILE).is_file()
        else None
    )


def open_model(model: str) -> StoredModel:
    """From a model's URI or folder, or from the id of a study's or a trial's run."""
    if re.fullmatch(r"m-[0-9a-f]{32}", model):
        model = f"models:/{model}"
    if model.startswith(("models:/", "runs:/")):
        return StoredModel(version_uri(Store(), model), model)
    if re.fullmatch(r"[0-9a-f]{32}", model):
        model = model_of_run(Store(), model)
    return StoredModel(model)


def version_uri(store: Store, uri: str) -> str:
    """The version that an alias, or `latest`, leads to now. Any other URI stays as it is."""
    found = re.fullmatch(r"models:/([^/@]+)(?:@([^/]+)|/latest)/?", uri)
    if found is None:
        return uri
    registry = Registry(store, found[1])
    version = (
        registry.aliases().get(found[2]) if found[2] else max(registry.versions(), default=None)
    )
    return uri if version is None else registry.uri(version)


def model_of_run(store: Store, run_id: str) -> str:
    if (run := unless_missing(store.client.get_run, run_id)) is None:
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
