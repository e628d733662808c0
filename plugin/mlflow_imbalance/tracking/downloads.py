"""Downloads a table that is named by an artifact URI."""

import atexit
import re
import shlex
import shutil
import tempfile
from pathlib import Path

from mlflow_imbalance.errors import InputError
from mlflow_imbalance.redaction import redact


def as_local_path(location: str) -> Path:
    """Returns a local path for a file or an artifact URI.

    An artifact is downloaded to a copy that lasts until the process ends.
    """
    if Path(location).expanduser().exists() or ":/" not in location:
        return Path(location).expanduser()
    # MLflow takes any web address for a tracking server's artifacts.
    if re.match("https?://", location, re.IGNORECASE) and "/mlflow-artifacts/" not in location:
        raise InputError(
            f"{redact(location)} is a web address, and only files and MLflow's artifacts can be "
            f"read. Download it first, as with: curl -LO {shlex.quote(redact(location))}"
        )
    from mlflow.artifacts import download_artifacts
    from mlflow.exceptions import MlflowException

    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    try:
        return Path(download_artifacts(location, dst_path=folder))
    except (MlflowException, OSError, ImportError) as error:
        raise InputError(redact(f"{location} cannot be downloaded: {error}")) from error
