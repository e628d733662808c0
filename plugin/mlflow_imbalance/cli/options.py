"""Builds command-line options from the settings, so that the two cannot drift apart."""

import json
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import click

from mlflow_imbalance.errors import InputError
from mlflow_imbalance.settings import Options, flag_name, options_with

PROMOTION_REFUSED = 3
MODEL_HELP = (
    "MODEL is a model's URI, such as models:/fraud@champion, or its folder, or the id of a study's "
    "or a trial's run."
)
Decorator = Callable[[Any], Any]
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")

threshold_option = click.option(
    "--threshold", type=float, metavar="T", help="A threshold to replace the model's decision rule."
)


def options_from(*models: type[Options], skip: Iterable[str] = ()) -> Decorator:
    """Returns a decorator that adds the fields of these models to a command, as options.

    Values arrive as text, or None when not given, and the model validates them.
    """
    fields = {f.alias or name: f for model in models for name, f in model.model_fields.items()}

    def decorate(command: Any) -> Any:
        for name, field in reversed(fields.items()):
            if name in skip:
                continue
            text = field.description or ""
            if field.annotation == bool | None:
                flags = f"{flag_name(name)}/{flag_name('no_' + name)}"
                option = click.option(flags, name, default=None, help=text)
            elif field.annotation is bool:
                option = click.option(flag_name(name), is_flag=True, default=None, help=text)
            else:
                if field.default not in (None, (), {}):
                    text += f" Default: {field.default}."
                option = click.option(flag_name(name), metavar=field.title, help=text)
            command = option(command)
        return command

    return decorate


def drop_none(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def read_config(path: str | None) -> dict[str, Any]:
    """Reads the options in a `--config` file. Files that it names are sought beside it first."""
    if path is None:
        return {}
    from mlflow_imbalance.yaml_files import read_yaml

    document = read_yaml(Path(path)) or {}
    if not isinstance(document, dict):
        raise InputError(f"{path} must map option names to values, as in `target: fraud`.")
    values = drop_none({str(key).replace("-", "_"): value for key, value in document.items()})
    for name in options_with("path"):
        if isinstance(values.get(name), str):
            beside = Path(path).parent / values[name]
            # Otherwise it is a preset or a URI, or is reported as it was written.
            values[name] = str(beside) if beside.is_file() else values[name]
    return values


def print_result(as_json: bool, document: Mapping[str, Any], lines: Iterable[str]) -> None:
    """Prints the document as JSON if `as_json`, and otherwise the lines."""
    click.echo(json.dumps(document, default=str, allow_nan=False) if as_json else "\n".join(lines))
