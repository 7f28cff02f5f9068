"""Commands that look after the store."""

from contextlib import aclosing
from typing import Annotated

import typer

from turnlog.service.cli.command import Invocation, command

commands = typer.Typer()


@command(commands)
async def status(invocation: Invocation) -> None:
    """Show each role's lag, open questions, rejections and live topics."""
    from turnlog.service.app.status import Monitor
    from turnlog.service.cli import display

    async with invocation.backend() as backend:
        now = await Monitor(backend).status()
    invocation.emit(now)
    rows: list[tuple[object, ...]] = []
    for role, lag in (("writer", now.writer), ("projector", now.projector)):
        state = "down!" if lag.down else "stalled!" if lag.stalled else ""
        rows.append((role, lag.waiting, f"{lag.oldest_seconds:g} s", f"{state} {lag.problem}".strip()))
    for name, agent in now.agents.items():
        remarks = [f"oldest: {agent.oldest}" if agent.oldest else "waiting for their turn"]
        if agent.unserved:
            remarks.append("no live process is known to serve it")
        rows.append((f"agent {name}", agent.open_questions, f"{agent.oldest_seconds:g} s", "; ".join(remarks)))
    invocation.say(display.table(("role", "waiting", "oldest", ""), rows))
    parts = [display.counted(now.open_questions, "open question"), display.counted(now.live_topics, "live topic")]
    parts += [display.counted(now.parked_conversations, "parked conversation"), display.counted(now.shards, "shard")]
    invocation.say("\n" + ", ".join(parts))
    invocation.say(f"Live agents: {display.plain(', '.join(now.live_agents)) or 'none'}")
    if now.indices.unindexed:
        invocation.say(f"Not wholly indexed: {display.counted(now.indices.unindexed, 'conversation')}")
        invocation.say("\n".join(f"  {display.plain(example)}" for example in now.indices.examples))
    if now.indices.mended:
        invocation.say(f"Mended since the last rebuild: {display.counted(now.indices.mended, 'document')}")
    if now.rebuild:
        done, total = now.rebuild.conversations, now.rebuild.total
        rest = f" of {total:,} conversations" if done < total else " conversations replayed so far; not finished yet"
        invocation.say(f"Rebuilding: {done:,}{rest}")
    codes = ", ".join(f"{count} {code}" for code, count in now.rejections.items())
    invocation.say(f"Recent rejections: {codes or 'none'}")
    if latest := now.latest_rejections:
        rows = [(display.clock(each.time), display.brief(each.conversation_id, 40), each.reason) for each in latest]
        invocation.say(display.table(("time", "conversation", "reason"), rows))


@command(commands)
async def rebuild(
    invocation: Invocation,
    skip_unreadable: Annotated[bool, typer.Option("--skip-unreadable", help="Go on past a damaged log.")] = False,
) -> None:
    """Replay the logs into fresh indices, while the store keeps serving."""
    from turnlog.projector.projections import rebuild as rebuilding
    from turnlog.service.cli import display

    async with invocation.backend() as backend:
        store = await backend.open()
        with display.progress_bar("Rebuilding") as show:

            def report(now: rebuilding.RebuildProgress) -> None:
                show(now.conversations / max(now.total, 1), f"{now.events / max(now.seconds, 0.001):,.0f} events/s")

            # History is first, and its figures are those reported: each projection replays the same logs.
            done, *others = [
                await rebuilding.rebuild(store, generations, report, skip_unreadable=skip_unreadable)
                for generations in await backend.projections()
            ]
    done = done.model_copy(update={"seconds": round(done.seconds + sum(other.seconds for other in others), 3)})
    what = f"{display.counted(done.events, 'event')} of {display.counted(done.conversations, 'conversation')}"
    invocation.emit(
        done,
        "\n".join([f"Replayed {what} in {done.seconds:.1f} s.", *(f"Skipped: {each}" for each in done.unreadable)]),
    )


@command(commands)
async def verify(invocation: Invocation) -> None:
    """Compare the logs with the indices. Exits 0 only when they agree."""
    from turnlog.projector.projections.verification import Verification
    from turnlog.service.cli.display import counted, plain

    async with invocation.backend() as backend:
        checking = Verification(await backend.open(), await backend.projections(), backend.settings.timeout_seconds)
        count = 0
        async with aclosing(checking.differences()) as differences:
            async for each in differences:
                count += 1
                invocation.emit(each, plain(f"{each.kind}: {each.subject}: {each.detail}"))
    verdict = counted(count, "difference") if count else "the logs and the indices agree"
    invocation.emit(
        {"ok": not count, "differences": count, "conversations": checking.conversations, "events": checking.events},
        f"Checked {counted(checking.events, 'event')} of {counted(checking.conversations, 'conversation')}: {verdict}.",
    )
    if count:
        raise typer.Exit(1)


@command(commands)
async def doctor(invocation: Invocation) -> None:
    """Check a cluster's settings and permissions, and say what to change. Exits 1 on a problem."""
    from rich.text import Text

    from turnlog.service.doctor import examine

    colours, problems = {"ok": "green", "warning": "yellow", "problem": "red"}, 0
    async with invocation.backend() as backend:
        async for finding in examine(backend):
            problems += finding.level == "problem"
            advice = f"\n         {finding.advice}" if finding.advice else ""
            level = (f"{finding.level:9}", colours[finding.level])
            invocation.emit(finding, Text.assemble(level, f"{finding.check}: {finding.detail}{advice}"))
    if problems:
        raise typer.Exit(1)
