"""The commands that act on finished models."""

import click

COMMANDS: list[click.Command] = []
