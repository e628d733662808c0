"""Defines `mlflow-imbalance ui`."""

import os
import socket
import sys

import click

from mlflow_imbalance.cli.options import json_option, print_result
from mlflow_imbalance.errors import InputError
from mlflow_imbalance.settings import UI_HOST, UI_PORT


@click.command()
@click.argument("run_id", required=False)
@click.option(
    "--port",
    type=click.IntRange(1, 65535),
    default=UI_PORT,
    metavar="N",
    help=f"The port to serve the UI on. Default: {UI_PORT}.",
)
@json_option
def ui(run_id: str | None, port: int, as_json: bool) -> None:
    """Start MLflow's UI on this machine, and print the links to a study.

    RUN_ID is the study's run. By default it is the latest study.
    """
    from mlflow_imbalance.tracking.store import open_existing_store
    from mlflow_imbalance.tracking.ui import (
        find_published_study,
        server_address,
        study_links,
        ui_address,
    )

    store = open_existing_store()
    study = find_published_study(store, run_id)
    address = server_address(store.uri)
    if address is None:
        require_free_port(port)
    links = study_links(study, port) if study else {"experiments": ui_address(store, port)}
    lines = [f"{name.capitalize() + ':':<13}{link}" for name, link in links.items()]
    if address is None:
        lines.append("The links work in a few seconds. Stop the UI with Ctrl-C.")
    print_result(as_json, {"run_id": study and study.id, "links": links}, lines)
    if address is None:
        exec_server(store.uri, port)


def require_free_port(port: int) -> None:
    try:
        socket.create_server((UI_HOST, port)).close()
    except OSError as error:
        raise InputError(
            f"Port {port} cannot be used ({os.strerror(error.errno or 0)}). If MLflow's UI is "
            "running there, the study's link already works; otherwise choose another with --port."
        ) from None


def exec_server(uri: str, port: int) -> None:
    """Replaces this process with MLflow's server, so signals reach it and memory is freed."""
    command = [sys.executable, "-m", "mlflow", "server", "--host", UI_HOST, "--port", str(port)]
    command += ["--workers", "1", "--uvicorn-opts", "--log-level warning"]
    # A password on the command line could be read by every user of the machine.
    settings = {"MLFLOW_BACKEND_STORE_URI": uri, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    sys.stdout.flush()
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    os.execve(sys.executable, command, os.environ | settings)
