"""`mlflow-imbalance ui`."""

import click

COMMANDS: list[click.Command] = []
