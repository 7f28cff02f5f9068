"""The commands for notes."""

import typer

commands = typer.Typer()
