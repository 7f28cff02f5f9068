"""What models were used for whom, and what that cost."""

from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime, time
from typing import Any

from pydantic import Field

from turnlog.agents.spending.config import Price, cost_of
from turnlog.events.domain.errors import Unavailable
from turnlog.events.domain.model import Frozen
from turnlog.events.domain.usage import COUNTS
from turnlog.projector.projections import mappings
from turnlog.projector.projections.generations import Generation
from turnlog.projector.queries.pages import MAX_PAGE, check_page_size, make_token, read_token
from turnlog.projector.queries.usage import Bucket, UsageFilters, usage_buckets
from turnlog.service.app.authorisation import Authorisation
from turnlog.service.app.errors import FieldRefused
from turnlog.service.app.rights import EVERYONE

DIMENSIONS = ("owner", "agent", "model", "day")


class UsageSum(Frozen):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    model_calls: int
    cost: float | None = Field(description="Of the models that have a price. Null if none has.")


class UsageRow(UsageSum):
    """What it is not summed by is null."""

    owner: str | None = None
    agent: str | None = None
    model: str | None = None
    day: date | None = Field(None, description="When the turn began, in UTC.")


class UsageReport(Frozen):
    usage: list[UsageRow]
    total: UsageSum = Field(description="Of every page.")
    unpriced_models: list[str] = Field(description="Those that no cost includes.")
    next_token: str | None = None


class UsageReads(Authorisation):
    """The use case that sums usage."""

    async def usage(
        self,
        *,
        by: Sequence[str] = DIMENSIONS,
        owner: str | None = None,
        conversation_id: str | None = None,
        agent: str | None = None,
        model: str | None = None,
        since: date | None = None,
        until: date | None = None,
        max_results: int = MAX_PAGE,
        next_token: str | None = None,
    ) -> UsageReport:
        """Tokens and cost, summed by any of owner, agent, model and day. `until` is not included.

        An operator, and staff who serve everyone, get every owner's. Anyone else gets their own.
        """
        check_page_size(max_results)
        by = _dimensions(by)
        filters = UsageFilters(self._usage_owner(owner), conversation_id, agent, model, _time(since), _time(until))
        # Prices go by model, so each row is first summed by model too.
        names = by if "model" in by else [*by, "model"]
        purpose, after = f"usage by {','.join(by)}", None
        if next_token is not None:
            after = dict(zip(names, read_token(next_token, purpose, *[str] * len(names)), strict=True))
        prices, opensearch = self.backend.settings.prices, self.backend.opensearch

        async def read(live: Generation) -> UsageReport:
            if live.version < mappings.VERSION:
                raise Unavailable("usage can be read once the projector has rebuilt the indices for this version")
            index, token = live.index(mappings.INTERACTIONS), None
            groups: dict[tuple[str, ...], list[Bucket]] = {}
            async for bucket in usage_buckets(opensearch, index, filters, names, after):
                key = tuple(bucket.key[name] for name in by)
                if key not in groups and len(groups) == max_results:
                    last = next(reversed(groups.values()))[-1]
                    token = make_token(purpose, *(last.key[name] for name in names))
                    break
                groups.setdefault(key, []).append(bucket)
            models = [bucket async for bucket in usage_buckets(opensearch, index, filters, ["model"], None)]
            return UsageReport(
                usage=[
                    UsageRow(**dict(zip(by, key, strict=True)) | _sum(each, prices)) for key, each in groups.items()
                ],
                total=UsageSum(**_sum(models, prices)),
                unpriced_models=[each.key["model"] for each in models if _cost(each, prices) is None],
                next_token=token,
            )

        return await (await self.backend.queries()).barrier.read(read, searching=(mappings.INTERACTIONS,))

    def _usage_owner(self, asked_for: str | None) -> str | None:
        if self.is_operator or EVERYONE in self._serves:
            return asked_for
        if asked_for not in (None, self.owner):
            reason = "only an operator, or staff who serve everyone, read another owner's usage"
            raise FieldRefused("forbidden", reason, "owner")
        return self.owner


def _dimensions(by: Sequence[str]) -> list[str]:
    names = [name.strip() for each in ([by] if isinstance(by, str) else by) for name in each.split(",")]
    if not set(names) <= set(DIMENSIONS):
        raise FieldRefused("invalid_field", f"by takes any of {', '.join(DIMENSIONS)}", "by")
    return list(dict.fromkeys(names))


def _time(day: date | None) -> datetime | None:
    return day if day is None or isinstance(day, datetime) else datetime.combine(day, time(), UTC)


def _sum(buckets: Sequence[Bucket], prices: Mapping[str, Price]) -> dict[str, Any]:
    counts = {name: sum(bucket.counts[name] for bucket in buckets) for name in COUNTS}
    costs = [cost for bucket in buckets if (cost := _cost(bucket, prices)) is not None]
    tokens = counts["prompt_tokens"] + counts["completion_tokens"]
    return {**counts, "total_tokens": tokens, "cost": round(sum(costs), 9) if costs else None}


def _cost(bucket: Bucket, prices: Mapping[str, Price]) -> float | None:
    return cost_of(prices, bucket.key["model"], bucket.counts["prompt_tokens"], bucket.counts["completion_tokens"])
