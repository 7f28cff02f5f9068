"""Having a model write a rolling summary."""

from collections.abc import Sequence

from turnlog.agents.generation.messages import as_data, shown_response
from turnlog.agents.memory.messages import day_of
from turnlog.agents.memory.templates import SUMMARY
from turnlog.agents.models import Message, Model, ModelFailed, Reply, Request, complete
from turnlog.agents.prompts import Templates
from turnlog.events.domain.transcript import Interaction

_LONGEST_LINE = 4000
_CHARACTERS_AT_ONCE = 20_000


async def summarise(
    model: Model,
    templates: Templates,
    owner: str,
    lines: Sequence[tuple[str, str]],
    earlier: str = "",
    reference: str = "",
) -> Reply:
    """Carry the summary `earlier` on through these speakers' texts. `reference` names a registered template."""
    said = [f"{speaker}: {as_data(' '.join(text.split()))}" for speaker, text in lines if text.strip()]
    template = await templates.resolve(SUMMARY, reference)
    text = template.fill(summary=as_data(earlier) or "There is no summary yet.", turns="\n".join(said))
    reply = await complete(model, Request(messages=(Message("user", text, cuttable=tuple(said)),), owner=owner))
    if not reply.text.strip():
        raise ModelFailed(f"the model's reply held no summary (it ended with: {reply.finish_reason})", "empty_reply")
    return reply


def lines_of(turn: Interaction) -> list[tuple[str, str]]:
    return [(f"User ({day_of(turn.time)})", _ends(turn.input)), ("Assistant", _ends(shown_response(turn)))]


def _ends(text: str) -> str:
    half = _LONGEST_LINE // 2
    return text if len(text) <= _LONGEST_LINE else f"{text[:half]} … {text[-half:]}"


def first_batch(turns: Sequence[Interaction]) -> list[Interaction]:
    """As many as one call of a model should read."""
    size = 0
    for count, turn in enumerate(turns):
        size += sum(len(text) for _, text in lines_of(turn))
        if count and size > _CHARACTERS_AT_ONCE:
            return list(turns[:count])
    return list(turns)
