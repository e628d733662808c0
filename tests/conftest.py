import os
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.update(
    MLFLOW_DISABLE_TELEMETRY="true", DO_NOT_TRACK="true", MLFLOW_MODEL_CATALOG_URI=""
)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    if "IMBALANCE_DATA" not in os.environ:
        pytest.skip("set IMBALANCE_DATA to the folder of real tables")
    return Path(os.environ["IMBALANCE_DATA"]).resolve()
