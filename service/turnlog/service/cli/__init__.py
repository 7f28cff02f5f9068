"""The `turnlog` command. Its modules import the rest only inside their commands, so that `--help` is instant."""

import io
import sys
from typing import Annotated

import typer

from turnlog.service.cli import (
    approvals,
    assistants,
    attachments,
    conversations,
    keys,
    maintenance,
    notes,
    recall,
    roles,
    transfer,
    usage,
)
from turnlog.service.cli.command import Invocation, command

app = typer.Typer(
    name="turnlog",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for module in (
    roles,
    conversations,
    attachments,
    recall,
    notes,
    approvals,
    usage,
    assistants,
    maintenance,
    transfer,
    keys,
):
    app.add_typer(module.commands)


@command(app)
def demo(invocation: Invocation) -> None:
    """See it work, on servers of its own. It leaves nothing behind but the downloads."""
    from turnlog.service.cli.demo import run_demo

    run_demo(invocation)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"turnlog {version('turnlog')}")
        raise typer.Exit


@app.callback()
def _main(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """An event-sourced conversation store with asynchronous agents. Start with `turnlog demo` or `turnlog up`."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # For a terminal that lacks some of the text's characters.
    app(prog_name="turnlog")
