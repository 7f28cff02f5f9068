"""The commands for recall."""

import typer

commands = typer.Typer()
