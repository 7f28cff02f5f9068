"""`turnlog demo`: the main job from end to end, under a prefix of its own."""

import asyncio
import secrets
import tempfile
from pathlib import Path
from typing import Any

import typer
from rich.text import Text

from turnlog.agents.documents.ingest import ingest
from turnlog.agents.retrieval.config import NO_EMBEDDER
from turnlog.events.tasks import together
from turnlog.projector.opensearch import search, translated
from turnlog.projector.projections.generations import public_alias
from turnlog.projector.projections.mappings import CONVERSATIONS, INTERACTIONS
from turnlog.service.app.account import Account
from turnlog.service.app.backend import Backend
from turnlog.service.cli import display
from turnlog.service.cli.command import Invocation, run_loop
from turnlog.service.cli.process import interrupt_on_signals, own_servers
from turnlog.service.local import free_port
from turnlog.service.roles import run_roles
from turnlog.service.servers import located
from turnlog.service.settings import Settings

_HANDBOOK = Path(__file__).parents[1] / "handbook"
_QUESTIONS = (
    ("ann", "How fast is express delivery?"),
    ("bob", "How many days do I have to return something?"),
    ("ann", "And what does it cost?"),
    ("bob", "When will I get my refund?"),
    ("ann", "Is the workshop open on Saturdays?"),
    ("bob", "Who won the football world cup in 1966?"),
)


def run_demo(invocation: Invocation) -> None:
    interrupt_on_signals()
    prefix = f"demo-{secrets.token_hex(4)}"
    with tempfile.TemporaryDirectory(prefix="turnlog-demo-") as home:
        own = {"prefix": prefix, "home": Path(home), "kafka_port": free_port(), "opensearch_port": free_port()}
        plain = {"index": f"{prefix}-docs", "embedder": NO_EMBEDDER, "assistants": {}, "semantic_history": False}
        quiet = located(invocation.settings(log_level="error"))
        with own_servers(quiet.model_copy(update=own | plain), short_lived=True) as (settings, _):
            if not run_loop(_demonstrate(invocation, settings)):
                raise typer.Exit(1)


async def _demonstrate(invocation: Invocation, settings: Settings) -> bool:
    backend, stop, equal = Backend(settings, install=True), asyncio.Event(), False

    async def story() -> None:
        nonlocal equal
        await _ask_about_the_handbook(invocation, backend)
        equal = await _drop_and_rebuild(invocation, backend)

    try:
        await backend.open()
        try:
            roles = ("writer", "projector", "agents")
            await together(run_roles(settings, roles, stop, agents={"search": None}, other_agents=False), story())
        finally:
            await _remove(backend)
    finally:
        await backend.close()
    invocation.say("\nNext: `turnlog up` runs all of this for good, with a console to talk in.")
    return equal


def _step(invocation: Invocation, title: str) -> None:
    invocation.say(Text(f"\n{title}", "bold magenta"))


async def _ask_about_the_handbook(invocation: Invocation, backend: Backend) -> None:
    client, settings = Account(backend), backend.settings
    _step(invocation, "1. Ingest a bicycle shop's handbook")
    report = await ingest(backend.opensearch, settings.prefix, _HANDBOOK, settings.index)
    invocation.emit(
        {"files": report.files, "passages": report.passages}, f"{report.files} files, {report.passages} passages"
    )

    _step(invocation, f"2. Fire {len(_QUESTIONS)} questions at two conversations, without waiting for an answer")
    receipts = await asyncio.gather(*(client.send(name, text, agent="search") for name, text in _QUESTIONS))
    invocation.say("Stored as " + ", ".join(receipt.interaction_id for receipt in receipts))

    _step(invocation, "3. The answers, in each conversation's order")
    for receipt in sorted(receipts, key=lambda receipt: (receipt.conversation_id, receipt.number)):
        item = await client.wait(receipt.interaction_id)
        invocation.emit(item, display.interaction(item))

    _step(invocation, "4. The counts, from OpenSearch")
    await _show_counts(invocation, client)


async def _drop_and_rebuild(invocation: Invocation, backend: Backend) -> bool:
    _step(invocation, "5. Drop the indices. The projector rebuilds them from the conversations' topics")
    before = await _documents(backend)
    generations = backend.history
    for generation in await generations.all():
        await generations.remove(generation)
        invocation.say(f"Dropped {generation.index(CONVERSATIONS)} and {generation.index(INTERACTIONS)}")
    await _show_counts(invocation, Account(backend))
    after = await _documents(backend)
    verdict = Text("They are equal.", "bold green") if before == after else Text("They differ!", "bold red")
    invocation.emit(
        {"documents_before": len(before), "documents_after": len(after), "equal": before == after},
        Text.assemble(f"{len(before)} documents before, {len(after)} after. ", verdict),
    )
    return before == after


async def _show_counts(invocation: Invocation, client: Account) -> None:
    found = (await client.conversations()).items
    for conversation in found:
        invocation.emit(conversation)
    rows = [(each.conversation_id, each.num_interactions, display.clock(each.last_interaction_time)) for each in found]
    invocation.say(display.table(("conversation", "num_interactions", "last_interaction_time"), rows))


async def _documents(backend: Backend) -> dict[str, Any]:
    await Account(backend).search()  # Waits until the interactions can be searched.
    aliases = ",".join(public_alias(backend.settings.prefix, kind) for kind in (CONVERSATIONS, INTERACTIONS))
    reply = await search(backend.opensearch, aliases, {"size": 100})
    return {hit["_id"]: hit["_source"] for hit in reply["hits"]["hits"]}


async def _remove(backend: Backend) -> None:
    """The servers may be the user's own."""
    prefix = backend.settings.prefix
    await backend.store.remove_every_topic()
    with translated("removing the demo's indices"):
        for index in await backend.opensearch.indices.get_alias(index=f"{prefix}-*"):
            await backend.opensearch.indices.delete(index=index)
