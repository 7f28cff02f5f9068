"""How results look on a terminal."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Table
from rich.text import Text

from turnlog.agents.generation.lineage import is_inherited
from turnlog.events.domain import codec
from turnlog.events.domain import model as m
from turnlog.events.domain.transcript import Interaction, StoredAttachment
from turnlog.projector.queries.search import Hit

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_COLOURS = {"answered": "green", "recorded": "green", "failed": "red", "cancelled": "yellow", "pending": "yellow"}


def plain(text: object) -> str:
    """Without what a terminal would obey."""
    return _CONTROLS.sub("\ufffd", str(text).replace("\r\n", "\n"))


def brief(text: str, length: int = 100) -> str:
    line = " ".join(plain(text[: length * 10]).split())
    return line if len(line) <= length else line[: length - 1] + "…"


def clock(time: datetime | None) -> str:
    return time.astimezone().strftime("%Y-%m-%d %H:%M:%S") if time else ""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    made = Table(*headings, box=None, header_style="bold", pad_edge=False)
    for column in made.columns:
        column.overflow = "fold"
    for row in rows:
        made.add_row(*(Text(plain(cell)) for cell in row))
    return made


def answer(item: Interaction, *, with_text: bool = True) -> Text:
    lines = [Text(plain(item.response))] if item.response and with_text else []
    if item.withheld:
        lines.append(Text(f"(withheld) {item.withheld}", "yellow"))
    if item.status in ("failed", "cancelled", "pending"):
        lines.append(Text(plain(f"({item.status}) {item.error or ''}".strip()), _COLOURS[item.status]))
    if approval := item.approval:
        by = f" by {brief(approval.decided_by)}" if approval.decided_by else ""
        lines.append(Text(f"(approval {approval.approval_id}: {approval.status_at(datetime.now(UTC))}{by})", "yellow"))
    lines += [
        Text(f"  [{number}] {brief(source.title, 80)}  {brief(f'{source.index}/{source.document_id}')}", "dim")
        for number, source in enumerate(item.sources, 1)
        if not is_inherited(source)
    ]
    return Text("\n").join(lines)


def heading(item: Interaction) -> Text:
    about = "  ".join(filter(None, (clock(item.time), brief(item.agent), *map(brief, item.flags))))
    return Text.assemble((item.interaction_id, "cyan"), "  ", (about, "dim"))


def interaction(item: Interaction) -> Text:
    asked = (f"> {plain(item.input)}\n", "bold")
    return Text.assemble(heading(item), "\n", asked, *map(_attachment, item.attachments), answer(item), "\n")


def _attachment(attached: StoredAttachment) -> Text:
    where = f"{counted(attached.size, 'byte')}, id {attached.attachment_id}" if attached.attachment_id else attached.url
    return Text(f"  attached: {brief(attached.name or attached.media_type)} ({brief(where)})\n", "dim")


def hit(found: Hit) -> Text:
    item = found.interaction
    title = Text.assemble(heading(item), "  ", (item.status, _COLOURS[item.status]))
    return Text("\n").join([title, *matched_lines(found), Text()])


def matched_lines(found: Hit) -> list[Text]:
    item, lines = found.interaction, []
    for field, lead in (("input", "> "), ("response", "  ")):
        line = Text(lead)
        highlight = next((each for each in found.highlights if each.field == field), None)
        for place, part in enumerate(
            highlight.parts if highlight else [brief(getattr(item, field) or item.error or "", 200)]
        ):
            line.append(plain(part).replace("\n", " "), "bold yellow" if place % 2 else "")
        lines.append(line)
    return lines


def event(logged: m.Event) -> Text:
    said = (getattr(logged, name, "") for name in ("name", "input", "response", "text", "decision", "reason", "kind"))
    status = m.OUTCOME_STATUS.get(type(logged), "")
    return Text.assemble(
        (clock(logged.recorded_at)[11:], "dim"),
        "  ",
        (f"{brief(logged.conversation_id, 40)} #{logged.number}", "cyan"),
        "  ",
        (codec.json_type(logged), _COLOURS.get(status, "bold")),
        "  ",
        " → ".join(brief(text) for text in said if text),
    )


@contextmanager
def progress_bar(title: str, *, shown: bool = True) -> Iterator[Callable[[float, str], None]]:
    """On stderr, and only on a terminal. Yields a function that takes the share done and a detail."""
    console = Console(stderr=True)
    columns = (TextColumn(title), BarColumn(), TaskProgressColumn(), TextColumn("{task.description}", markup=False))
    with Progress(
        *columns, TimeRemainingColumn(), console=console, transient=True, disable=not (shown and console.is_terminal)
    ) as bar:
        task = bar.add_task("", total=1)
        yield lambda share, detail: bar.update(task, completed=share, description=detail)
