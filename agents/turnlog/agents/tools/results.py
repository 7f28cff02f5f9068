"""Calls and their results as a model reads them."""

import re
from collections.abc import Sequence

from turnlog.agents.generation.lineage import own_sources
from turnlog.agents.generation.messages import as_data
from turnlog.agents.tools.excerpts import compact, cut, shares
from turnlog.agents.tools.ledger import CallRecord
from turnlog.events.domain.model import Source

_RESULTS_TAG = re.compile(r"<(?=\s*/?\s*results\b)", re.I)
_SHORTEST = 60


def outcomes(calls: Sequence[CallRecord], sources: Sequence[Source], characters: int) -> list[str]:
    """What came of each call, within one budget. Documents get the numbers that they have in `sources`."""
    numbers = {(source.index, source.document_id): number for number, source in enumerate(sources, 1)}
    budgets = shares([len(compact(call.result)) for call in calls], characters)
    shown = []
    for call, budget in zip(calls, budgets, strict=True):
        text = cut(call.result, max(budget, _SHORTEST)) if call.status == "ok" else f"ERROR: {call.error}"
        if own := own_sources(call.sources):
            cited = (f"[{numbers[source.index, source.document_id]}] {source.document_id}" for source in own)
            text += f"\nCite these documents as: {', '.join(cited)}"
        shown.append(quoted(text))
    return shown


def quoted(text: str) -> str:
    """Text that cannot close the tags around it."""
    return _RESULTS_TAG.sub("&lt;", as_data(text))
