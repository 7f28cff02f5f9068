"""Commands that set assistants up: documents, starters and prompt templates."""

import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from turnlog.service.cli.command import Invocation, command

if TYPE_CHECKING:
    from turnlog.agents.prompts import Templates

commands = typer.Typer()
templates = typer.Typer(help="Register and read prompt templates.", no_args_is_help=True)
commands.add_typer(templates, name="templates")


@command(commands)
async def ingest(
    invocation: Invocation,
    path: Annotated[
        Path, typer.Argument(help="A file or a folder: Markdown, text, HTML, PDF, Word, JSON Lines or CSV.")
    ],
    index: Annotated[str | None, typer.Option(help="[default: documents]")] = None,
    embedder: Annotated[
        str, typer.Option(help="`multilingual`, a name from [embedders], or `none` for keywords only.")
    ] = "",
    reader: Annotated[
        list[str] | None, typer.Option(help="Who may read documents that list nobody. Repeatable.")
    ] = None,
    id_field: str = "",
    title_field: str = "",
    text_field: str = "",
    encoding: Annotated[str, typer.Option(help="By default, detected.")] = "",
    language: Annotated[str, typer.Option(help="Such as `german`, for a new index. By default, any.")] = "",
) -> None:
    """Load documents for the agents to search.

    A second run updates and removes. Exits 1 if a file or a record could not be read; the rest go in.
    """
    from dataclasses import asdict

    from turnlog.agents.documents import ingest as ingesting
    from turnlog.agents.documents.files import why_skipped
    from turnlog.agents.documents.model import Layout
    from turnlog.agents.retrieval.embedders import Embedders
    from turnlog.service.cli.display import counted, plain, progress_bar

    async with invocation.backend() as backend:
        settings = backend.settings
        with progress_bar("Ingesting") as show:
            report = await ingesting.ingest(
                backend.opensearch,
                settings.prefix,
                path,
                index or settings.index,
                embedders=Embedders(settings.embedders, settings.embedder),
                embedder=embedder,
                language=language,
                readers=reader or None,
                layout=Layout(id_field=id_field, title_field=title_field, text_field=text_field, encoding=encoding),
                progress=lambda so_far, share: show(share, counted(so_far.passages, "passage")),
            )
    passed_over = [f"{file}: skipped, as {why_skipped(Path(file))}" for file in report.skipped]
    for line in (*passed_over, *report.notices, *report.problems):
        print(plain(line), file=sys.stderr)
    changes = ", ".join(f"{getattr(report, name):,} {name}" for name in ("added", "updated", "unchanged", "removed"))
    what = f"{counted(report.documents, 'document')} in {counted(report.files, 'file')}"
    skipped = f" Skipped {counted(len(report.skipped), 'file')} of other kinds." if report.skipped else ""
    invocation.emit(
        asdict(report) | {"passages": report.passages}, f"{report.index}: {what}. Passages: {changes}.{skipped}"
    )
    if report.problems:
        raise typer.Exit(1)


@command(commands)
def init(
    invocation: Invocation,
    starters: Annotated[
        list[str] | None, typer.Argument(help="docs, shop, tools or desk. By default, all but desk.")
    ] = None,
    folder: Path = Path(),
) -> None:
    """Write a turnlog.toml with starter assistants. Overwrites nothing."""
    from turnlog.service.starters import NEXT_STEPS, USUAL, write_starters

    names = starters or USUAL
    for written in write_starters(folder, names):
        invocation.emit({"path": written.path, "action": written.action}, f"{written.action:9}{written.path}")
    steps = [f"  {step}" for name in names for step in NEXT_STEPS[name]]
    invocation.say("\n".join(["\nStart `turnlog up` in that folder, and then:", *steps]))


@asynccontextmanager
async def _templates(invocation: Invocation) -> AsyncIterator["Templates"]:
    from turnlog.service.app.assistants import open_templates

    async with invocation.backend() as backend:
        yield open_templates((await backend.open()).config)


@command(templates, "list")
async def list_templates(
    invocation: Invocation, name: Annotated[str | None, typer.Argument(help="List this one's versions.")] = None
) -> None:
    """List the templates in force. Version 0 is built in."""
    from turnlog.service.cli import display

    async with _templates(invocation) as library:
        found = await (library.versions(name) if name else library.latest())
    for template in found:
        invocation.emit(template)
    rows = [(each.name, each.version, each.kind, display.brief(each.description, 70)) for each in found]
    invocation.say(display.table(("name", "version", "kind", "description"), rows))


@command(templates)
async def show(invocation: Invocation, name: str, version: Annotated[int | None, typer.Option(min=0)] = None) -> None:
    """Print a template's text."""
    from turnlog.service.cli.display import plain

    async with _templates(invocation) as library:
        template = await library.get(name, version)
    invocation.emit(template, plain(template.text))


@command(templates)
async def put(
    invocation: Invocation,
    name: str,
    file: Annotated[typer.FileBinaryRead, typer.Argument(help="The text, or - for stdin.")],
    kind: Annotated[str, typer.Option(help="Where it is used, such as search.system. For a new name.")] = "",
    description: str = "",
) -> None:
    """Register a template, or a new version of one."""
    try:
        text = file.read().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise typer.BadParameter("the file is not UTF-8") from None
    async with _templates(invocation) as library:
        template = await library.register(name, text, kind=kind, description=description)
    invocation.emit(template, f"Registered {template.reference}")


@command(templates)
async def delete(invocation: Invocation, name: str) -> None:
    """Retire a name. Assistants that pin a version keep it."""
    async with _templates(invocation) as library:
        await library.delete(name)
    invocation.emit({"deleted": name}, f"Retired {name}")
