"""The tokens that an event accounts for, by agent and model.

Only an answer and a recorded pair have fields for usage, and for one model. Whatever those cannot say travels in a
label among an event's `extensions`, which every release can read past.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress

from pydantic import Field, TypeAdapter, ValidationError

from turnlog.events.domain import model as m

USAGE_LABEL = "turnlog.usage"
COUNTS = ("prompt_tokens", "completion_tokens", "model_calls")
_OTHER_NAMES = {"prompt_tokens": "input_tokens", "completion_tokens": "output_tokens"}
_LONGEST_NAME = 256
# The indices sum in floating point, which is exact far beyond this.
_LARGEST_COUNT = 1 << 40
_MOST_SPENDS = 100


class Spend(m.Frozen, extra="ignore"):
    """What one agent used of one model."""

    agent: str = ""
    model: str = ""
    prompt_tokens: int = Field(0, ge=0)
    completion_tokens: int = Field(0, ge=0)
    model_calls: int = Field(0, ge=0)


_spends = TypeAdapter(tuple[Spend, ...])


def spends_of(event: m.Event) -> tuple[Spend, ...]:
    """A label that cannot be read counts as none, since any service may have written it."""
    if USAGE_LABEL in event.extensions:
        with suppress(ValidationError):
            return combined(_spends.validate_json(event.extensions[USAGE_LABEL]))
    if isinstance(event, m.QuestionAnswered | m.InteractionRecorded) and event.usage:
        return reported(event.agent, event.model, event.usage)
    return ()


def label_for(spends: Iterable[Spend]) -> dict[str, str]:
    """To add to an event's `extensions`. It stands in place of the event's own `usage`."""
    return {USAGE_LABEL: _spends.dump_json(found).decode()} if (found := combined(spends)) else {}


def reported(agent: str, model: str, usage: Mapping[str, int]) -> tuple[Spend, ...]:
    counts = {name: max(0, usage.get(name, usage.get(_OTHER_NAMES.get(name, name), 0))) for name in COUNTS}
    return combined([Spend.model_construct(None, agent=agent, model=model, **counts)])


def unaccounted(told: Iterable[Spend], known: Iterable[Spend]) -> tuple[Spend, ...]:
    """What an agent has reported beyond the calls that are known of."""
    counted = totals(known)
    return combined(
        spend.model_copy(update={name: max(0, getattr(spend, name) - counted[name]) for name in COUNTS})
        for spend in told
    )


def combined(spends: Iterable[Spend]) -> tuple[Spend, ...]:
    """One for each agent and model that used anything, within what the indices can hold."""
    sums: dict[tuple[str, str], Counter[str]] = {}
    for spend in spends:
        if counts := +Counter({name: getattr(spend, name) for name in COUNTS}):
            sums.setdefault((_storable(spend.agent), _storable(spend.model)), Counter()).update(counts)
    return tuple(
        Spend(agent=agent, model=model, **{name: min(count, _LARGEST_COUNT) for name, count in counts.items()})
        for (agent, model), counts in list(sums.items())[:_MOST_SPENDS]
    )


def totals(spends: Iterable[Spend]) -> dict[str, int]:
    listed = list(spends)
    return {name: sum(getattr(spend, name) for spend in listed) for name in COUNTS}


def _storable(name: str) -> str:
    return name[:_LONGEST_NAME].encode(errors="replace").decode()
