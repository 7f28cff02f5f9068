"""Sums of usage, from the rows that each interaction's document holds."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from opensearchpy import AsyncOpenSearch

from turnlog.events.domain.usage import COUNTS
from turnlog.projector.opensearch import search
from turnlog.projector.projections.mappings import USAGE_ROWS
from turnlog.projector.queries.search import time_clauses

_BUCKETS_AT_ONCE = 1000


@dataclass(frozen=True)
class UsageFilters:
    owner: str | None = None
    conversation_id: str | None = None
    agent: str | None = None
    model: str | None = None
    since: datetime | None = None
    until: datetime | None = None


class Bucket(NamedTuple):
    key: dict[str, str]
    counts: dict[str, int]


async def usage_buckets(
    opensearch: AsyncOpenSearch, index: str, filters: UsageFilters, by: Sequence[str], after: dict[str, str] | None
) -> AsyncIterator[Bucket]:
    """In the order of their keys, read only as they are taken."""
    of_turn = [*_terms(filters, "", "owner", "conversation_id"), *time_clauses(filters.since, filters.until)]
    of_row = _terms(filters, f"{USAGE_ROWS}.", "agent", "model")
    sources = [{name: {"terms": {"field": f"{USAGE_ROWS}.{name}"}}} for name in by]
    sums = {name: {"sum": {"field": f"{USAGE_ROWS}.{name}"}} for name in COUNTS}
    while True:
        composite = {"size": _BUCKETS_AT_ONCE, "sources": sources} | ({"after": after} if after else {})
        chosen = {"filter": {"bool": {"filter": of_row}}, "aggs": {"groups": {"composite": composite, "aggs": sums}}}
        rows = {"nested": {"path": USAGE_ROWS}, "aggs": {"chosen": chosen}}
        body = {"size": 0, "track_total_hits": False, "query": {"bool": {"filter": of_turn}}, "aggs": {"rows": rows}}
        found = (await search(opensearch, index, body))["aggregations"]["rows"]["chosen"]["groups"]["buckets"]
        for bucket in found:
            yield Bucket(bucket["key"], {name: round(bucket[name]["value"]) for name in COUNTS})
        if len(found) < _BUCKETS_AT_ONCE:
            return
        after = found[-1]["key"]


def _terms(filters: UsageFilters, path: str, *names: str) -> list[dict[str, Any]]:
    return [{"term": {path + name: value}} for name in names if (value := getattr(filters, name)) is not None]
