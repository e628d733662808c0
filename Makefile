PYTHON ?= python3
VENV ?= .venv
export PATH := $(abspath $(VENV))/bin:$(PATH)
export MLFLOW_DISABLE_TELEMETRY := true
export DO_NOT_TRACK := true
export MLFLOW_MODEL_CATALOG_URI :=

.PHONY: install demo lint quick test MLproject

install: $(VENV)/.installed

$(VENV)/.installed: setup.cfg plugin/requirements.txt
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet uv
	$(VENV)/bin/uv pip install --quiet --compile-bytecode --python $(VENV)/bin/python \
		--editable ".[dev,dask,xgboost,catboost]"
	touch $@

demo: install
	$(VENV)/bin/mlflow run . --env-manager local --experiment-name demo -P trials=20

lint: install
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports --no-cache

quick: install
	$(VENV)/bin/pytest -n 2 -m "not slow and not real_data"

test: lint
	$(VENV)/bin/pytest -n 2

MLproject: install
	$(VENV)/bin/python -m mlflow_imbalance.cli.project > MLproject
