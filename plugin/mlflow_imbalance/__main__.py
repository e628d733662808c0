"""Runs the command as `python -m mlflow_imbalance`."""

from mlflow_imbalance.cli.main import main

if __name__ == "__main__":
    main()
