"""Exposes the commands as `mlflow run` entry points. Run it to print the MLproject file."""

from collections.abc import Sequence

import click

from mlflow_imbalance.cli.main import BAD_INPUT, commands
from mlflow_imbalance.settings import flag_name

ENTRY_POINTS = {
    "main": "tune",
    "predict": "predict",
    "evaluate": "evaluate",
    "promote": "promote",
    "retune": "retune",
}
HEADER = """\
# Made by `make MLproject` from the commands' options. An empty parameter is one not given.
name: mlflow-imbalance
python_env: plugin/python_env.yaml
entry_points:
"""
SWITCH_VALUES = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def parameters(command: str) -> dict[str, click.Parameter]:
    """Returns a command's arguments and options by their MLproject names, one for each flag."""
    return {
        flag.lstrip("-").replace("-", "_"): parameter
        for parameter in commands.commands[command].params
        for flag in (*parameter.opts, *parameter.secondary_opts)
    }


def project_file() -> str:
    """Returns the text of the MLproject file."""
    text = HEADER
    for entry_point, command in ENTRY_POINTS.items():
        names = parameters(command)
        text += f"  {entry_point}:\n    parameters:\n"
        text += "".join(f'      {name}: {{type: string, default: ""}}\n' for name in names)
        text += f"    command: >-\n      python plugin/launch.py {command}\n"
        text += "".join(f"      {name}={{{name}}}\n" for name in names)
    return text


def command_line(command: str, pairs: Sequence[str]) -> list[str]:
    """Turns name=value pairs into the command's own arguments."""
    known, options, arguments = parameters(command), [], []
    for pair in pairs:
        name, _, value = pair.partition("=")
        flag = flag_name(name)
        if name not in known:
            # MLflow appends a misspelt parameter as `--name value`; the command will refuse it.
            options.append(pair)
        elif not value:
            continue
        elif isinstance(known[name], click.Argument):
            arguments.append(value)
        elif not getattr(known[name], "is_flag", False):
            options.append(f"{flag}={value}")
        elif value.lower() not in SWITCH_VALUES:
            click.echo(f"Error: -P {name} is {value!r}, but it takes true or false.", err=True)
            raise SystemExit(BAD_INPUT)
        elif SWITCH_VALUES[value.lower()]:
            options.append(flag)
        else:
            options += [other for other in known[name].secondary_opts if other != flag]
    named = {option.partition("=")[0] for option in options}
    if command == "tune" and not arguments and not named & {"--config", "--resume", "--target"}:
        from mlflow_imbalance.io.files import DEMO, DEMO_TARGET

        arguments, options = [DEMO], [f"--target={DEMO_TARGET}", *options]
    return [command, *options, "--", *arguments]


if __name__ == "__main__":
    print(project_file(), end="")
