"""Makes command options from the settings, so that the two cannot drift apart."""

import json
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import click

from mlflow_imbalance.errors import InputError
from mlflow_imbalance.settings import Options, flag_name, options_with

PROMOTION_REFUSED = 3
Decorator = Callable[[Any], Any]
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")


def options_from(*models: type[Options], skip: Iterable[str] = ()) -> Decorator:
    """Values arrive as text, or None when not given; the model validates them."""
    fields = {f.alias or name: f for model in models for name, f in model.model_fields.items()}

    def decorate(command: Any) -> Any:
        for name, field in reversed(fields.items()):
            if name in skip:
                continue
            text = field.description or ""
            if field.annotation == bool | None:
                spelling = f"{flag_name(name)}/{flag_name('no_' + name)}"
                option = click.option(spelling, name, default=None, help=text)
            elif field.annotation is bool:
                option = click.option(flag_name(name), is_flag=True, default=None, help=text)
            else:
                default = (
                    f" Default: {field.default}." if field.default not in (None, (), {}) else ""
                )
                option = click.option(flag_name(name), metavar=field.title, help=text + default)
            command = option(command)
        return command

    return decorate


def given(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def read_config(path: str | None) -> dict[str, Any]:
    """Files that the config names are looked for beside it first."""
    if path is None:
        return {}
    from mlflow_imbalance.yaml_files import read_yaml

    document = read_yaml(Path(path)) or {}
    if not isinstance(document, dict):
        raise InputError(f"{path} must map option names to values, as in `target: fraud`.")
    values = given({str(key).replace("-", "_"): value for key, value in document.items()})
    for name in options_with("path"):
        if isinstance(values.get(name), str):
            beside = Path(path).parent / values[name]
            # Otherwise it is a preset or a URI, or is reported as it was written.
            values[name] = str(beside) if beside.is_file() else values[name]
    return values


def emit(as_json: bool, facts: Mapping[str, Any], lines: Iterable[str]) -> None:
    click.echo(json.dumps(facts, default=str, allow_nan=False) if as_json else "\n".join(lines))
