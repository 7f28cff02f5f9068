"""`import` and `export`."""

import io
import os
import sys
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing, contextmanager
from enum import StrEnum
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated, cast

import typer

from turnlog.events.domain.errors import Misconfigured
from turnlog.service.cli.command import Attribute, Invocation, MaxScore, MinScore, command

if TYPE_CHECKING:
    from turnlog.service.settings import Settings
    from turnlog.service.transfer.model import BadRecord, DocumentRecord, Item

commands = typer.Typer()


class Format(StrEnum):
    jsonl = "jsonl"
    avro = "avro"
    openai = "openai"


@command(commands, "import")
async def import_conversations(
    invocation: Invocation,
    source: Annotated[
        str, typer.Argument(metavar="FILE", help="A file, a folder, - for stdin, or an OpenSearch's URL.")
    ],
    owner: Annotated[str, typer.Option(help="For conversations that name none.")] = "",
    apply_deletions: Annotated[
        bool, typer.Option("--apply-deletions", help="Erase what the file says was deleted.")
    ] = False,
    merge: Annotated[
        bool, typer.Option("--merge", help="Where a conversation has gone on since, add the file's rest at its end.")
    ] = False,
    encoding: Annotated[str | None, typer.Option(help="By default UTF-8, -16 or -32, as JSON is.")] = None,
    ca_file: Annotated[Path | None, typer.Option(help="For a URL: a private CA.")] = None,
    cert_file: Annotated[Path | None, typer.Option(help="For a URL: the admin certificate.")] = None,
    key_file: Annotated[Path | None, typer.Option(help="For a URL: that certificate's key.")] = None,
) -> None:
    """Import a backup, or conversations from elsewhere.

    It reads OpenAI's, LangChain's and the AI SDK's messages, ChatGPT's export, ShareGPT, and ml-commons' memory.
    A second run adds nothing. Exits 1 if a record was bad; the rest go in.
    """
    from dataclasses import asdict

    from turnlog.service.cli.display import counted, plain, progress_bar
    from turnlog.service.transfer.importer import Importer

    def on_bad(bad: "BadRecord") -> None:
        invocation.emit(bad)
        print(plain(f"{bad.where}: {bad.reason}"), file=sys.stderr)

    async with invocation.backend() as backend:
        importer, owner = (
            Importer(backend, on_bad, may_delete=apply_deletions, merge=merge),
            owner or backend.settings.default_owner,
        )
        with progress_bar("Importing") as show:

            def on_progress(share: float) -> None:
                show(share, counted(importer.report.conversations, "conversation"))

            if source.startswith(("http://", "https://")):
                items = _from_opensearch(source, owner, (ca_file, cert_file, key_file), on_progress)
            else:
                items = _from_file(source, owner, encoding, on_progress)
            async with aclosing(items):
                report = await importer.run(items)
    parts = [f"{counted(report.conversations, 'conversation')}: {counted(report.added, 'event')} added"]
    counts = {"already there": report.already_there, "settings": report.settings, "bad": report.bad}
    counts |= {
        "API keys among the settings": report.keys,
        "left out as deleted": report.deleted,
        "erased": report.erased,
        "passages of documents": report.passages,
    }
    invocation.emit(asdict(report), ", ".join([*parts, *(f"{n:,} {what}" for what, n in counts.items() if n)]) + ".")
    for index in report.indices_left_alone:
        _warn(
            f"the index {index} is there already, and keeps the documents that it has; to restore it, delete it first"
        )
    if report.lacks_documents:
        _warn(
            "this export holds no ingested documents. If there were any, ingest them again, "
            "or import an export that was made with --documents"
        )
    if report.bad:
        raise typer.Exit(1)


def _warn(text: str) -> None:
    from turnlog.service.cli.display import plain

    print(plain(f"turnlog: {text}"), file=sys.stderr)


async def _from_file(
    name: str, owner: str, encoding: str | None, on_progress: Callable[[float], None]
) -> AsyncGenerator["Item"]:
    from turnlog.service.transfer.files import read_file, read_folder

    try:
        "-".encode(encoding or "utf-8")
    except LookupError:
        raise typer.BadParameter(f"there is no text encoding called {encoding}") from None
    if name != "-" and (folder := Path(name).expanduser()).is_dir():
        for item in read_folder(folder, owner, encoding, on_progress):
            yield item
        return
    try:
        file = cast(io.BufferedReader, sys.stdin.buffer) if name == "-" else Path(name).expanduser().open("rb")
    except OSError as error:
        raise Misconfigured(f"{name} cannot be read: {error.strerror}") from None
    with file:
        for item in read_file(file, owner, encoding, on_progress):
            yield item


async def _from_opensearch(
    url: str, owner: str, tls_files: tuple[Path | None, Path | None, Path | None], on_progress: Callable[[float], None]
) -> AsyncGenerator["Item"]:
    from turnlog.projector.opensearch import OpenSearchConfig, connect
    from turnlog.service.servers import tls_context
    from turnlog.service.transfer.ml_commons import read_memories

    async with connect(
        OpenSearchConfig(url, tls_context("source", *tls_files) if any(tls_files) else None, timeout=60)
    ) as source:
        async for item in read_memories(source, owner):
            on_progress(0)
            yield item


@command(commands)
async def export(
    invocation: Invocation,
    path: Annotated[Path | None, typer.Argument(metavar="[FILE]", help="By default, stdout.")] = None,
    format: Annotated[Format | None, typer.Option(help="By default avro for a .avro file, else jsonl.")] = None,
    owner: Annotated[str | None, typer.Option(help="Only this owner's.")] = None,
    conversation: Annotated[str | None, typer.Option(help="Only this one.")] = None,
    min_score: MinScore = None,
    max_score: MaxScore = None,
    attribute: Attribute = None,
    documents: Annotated[bool, typer.Option("--documents", help="Add the ingested documents to a backup.")] = False,
) -> None:
    """Export everything, an owner or a conversation.

    An export of everything, as avro or jsonl, is a backup. With a score or an attribute, those formats give the
    conversations that have such a turn, and openai gives a line for each such turn.
    """
    from dataclasses import asdict

    from turnlog.events.log.store import open_store
    from turnlog.projector.queries.selection import Selection
    from turnlog.service.cli.display import counted, progress_bar
    from turnlog.service.servers import kafka_config, layout_of
    from turnlog.service.transfer import exporter

    format = format or (Format.avro if path and path.suffix == ".avro" else Format.jsonl)
    if format is Format.avro and path is None and (invocation.as_json or sys.stdout.isatty()):
        raise typer.BadParameter("Avro is binary; name a file for it")
    settings, selection = invocation.settings(), Selection.of(min_score, max_score, attribute)
    is_backup = format is not Format.openai and owner is None and conversation is None and selection.is_everything
    if documents and not is_backup:
        raise typer.BadParameter("--documents is for a backup: an export of everything, as avro or jsonl")
    async with (
        open_store(kafka_config(settings), layout_of(settings), salvage=True) as store,
        aclosing(_documents(settings)) as passages,
    ):
        total = sum([await store.catalog.count(shard) for shard in range(store.shards)]) if path else 0
        with _output(path) as file, progress_bar("Exporting", shown=path is not None) as show:

            def on_progress(so_far: exporter.Exported) -> None:
                show((so_far.conversations + so_far.deletions) / max(total, 1), counted(so_far.events, "event"))

            report = await exporter.export(
                store, file, format.value, owner, conversation, on_progress, selection, passages if documents else None
            )
    if path:
        also = f" and {counted(report.passages, 'passage')} of documents" if documents else ""
        written = f"Wrote {counted(report.conversations, 'conversation')}{also} to {path}."
        invocation.emit(asdict(report) | {"lacks_documents": not documents}, written)
    if is_backup and not documents:
        _warn("ingested documents are not in this backup; --documents adds them")
    for problem in report.unreadable:
        _warn(f"left out: {problem}")
    if report.unreadable:
        raise typer.Exit(1)


async def _documents(settings: "Settings") -> AsyncGenerator["DocumentRecord"]:
    from turnlog.projector.opensearch import connect
    from turnlog.service.servers import opensearch_config
    from turnlog.service.transfer.documents import read_documents

    async with connect(opensearch_config(settings)) as opensearch:
        async for record in read_documents(opensearch, settings.prefix):
            yield record


@contextmanager
def _output(path: Path | None) -> Iterator[IO[bytes]]:
    """A file appears only once it is whole, so a failed export never replaces a good backup."""
    import gzip
    import tempfile

    if path is None:
        yield sys.stdout.buffer
        return
    try:
        if path.exists() and not path.is_file():
            with path.open("wb") as device:
                yield device
            return
        with tempfile.TemporaryDirectory(prefix=".turnlog-export-", dir=path.parent) as folder:
            (partial := Path(folder, path.name)).touch(0o600)
            with gzip.open(partial, "wb") if path.suffix == ".gz" else partial.open("wb") as file:
                yield cast(IO[bytes], file)
            with partial.open("rb") as written:
                os.fsync(written.fileno())
            partial.replace(path)
    except OSError as error:
        raise Misconfigured(f"{path} cannot be written: {error.strerror}") from None
