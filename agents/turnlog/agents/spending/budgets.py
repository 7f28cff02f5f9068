"""Refusing model calls to an owner who has spent their allowance for the period."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta

import structlog

from turnlog.agents.models.interface import ModelFailed
from turnlog.agents.spending.config import Allowance, BudgetConfig, Price, cost_of
from turnlog.events.domain.errors import TurnlogError
from turnlog.events.log.spending import Amount, SpendingLedger

BUDGET_EXCEEDED = "budget_exceeded"
_LONGEST_WAIT = 900

log = structlog.get_logger("turnlog.agents")


class Budgets:
    """Make one for each process, since it knows which of that process's calls are under way."""

    def __init__(
        self,
        config: BudgetConfig,
        prices: Mapping[str, Price],
        ledger: SpendingLedger,
        clock: Callable[[], datetime] = lambda: datetime.now(UTC),
    ) -> None:
        self._config = config
        self._prices = prices
        self._ledger = ledger
        self._clock = clock
        # By owner: for each call under way, what tells of its end, and the most that it can spend.
        self._under_way: dict[str, dict[asyncio.Future[None], Amount]] = {}
        self._unpriced: set[str] = set()

    async def require(self, owner: str) -> Amount:
        """What the owner has spent. Raises `ModelFailed` if that is all that they may."""
        if (allowance := self._allowance(owner)) is None:
            return Amount()
        period, ends = period_at(self._clock(), self._config.period)
        await self._ledger.refresh(period)
        if reached := _reached(allowance, spent := self._ledger.spent(period, owner)):
            renewal = f"it starts again at {ends:%Y-%m-%d %H:%M} UTC"
            reason = f"the owner has spent this {self._config.period}'s budget of {reached}; {renewal}"
            raise ModelFailed(reason, BUDGET_EXCEEDED)
        return spent

    @asynccontextmanager
    async def admitted(self, owner: str, model: str, prompt_tokens: int, most_output: int) -> AsyncIterator[None]:
        """Around one call, and its `charge`. It waits while those under way might use up what is left."""
        if (allowance := self._allowance(owner)) is None:
            yield
            return
        while True:
            spent, others = await self.require(owner), self._under_way.get(owner, {})
            if not _reached(allowance, spent.plus(*others.values())):
                break
            if not (await asyncio.wait(others, timeout=_LONGEST_WAIT, return_when=asyncio.FIRST_COMPLETED))[0]:
                raise ModelFailed("the owner's other model calls hold the rest of their budget", "model_busy")
        ended = asyncio.get_running_loop().create_future()
        self._under_way.setdefault(owner, {})[ended] = self._amount(model, prompt_tokens, most_output)
        try:
            yield
        finally:
            del self._under_way[owner][ended]
            if not self._under_way[owner]:
                del self._under_way[owner]
            ended.set_result(None)

    async def charge(self, owner: str, model: str, prompt_tokens: int, completion_tokens: int) -> None:
        """It never fails: the tokens are spent, and the answer should not be lost as well."""
        if (allowance := self._allowance(owner)) is None:
            return
        if allowance.cost is not None and cost_of(self._prices, model, 0, 0) is None and model not in self._unpriced:
            self._unpriced.add(model)
            log.warning("a model has no price, so its calls do not count towards a budget's cost", model=model)
        period, _ = period_at(self._clock(), self._config.period)
        try:
            await self._ledger.add(period, owner, self._amount(model, prompt_tokens, completion_tokens))
        except TurnlogError as error:
            log.warning("other processes learn of a model call only with its owner's next", reason=str(error))

    def _allowance(self, owner: str) -> Allowance | None:
        allowance = self._config.owners.get(owner, self._config)
        return None if allowance.tokens is None and allowance.cost is None else allowance

    def _amount(self, model: str, prompt_tokens: int, completion_tokens: int) -> Amount:
        cost = cost_of(self._prices, model, prompt_tokens, completion_tokens)
        return Amount(prompt_tokens + completion_tokens, cost or 0.0)


def _reached(allowance: Allowance, amount: Amount) -> str:
    """The limit that this amount reaches, in words. Empty if there is room."""
    if allowance.tokens is not None and amount.tokens >= allowance.tokens:
        return f"{allowance.tokens:,} tokens"
    if allowance.cost is not None and amount.cost >= allowance.cost:
        return f"{allowance.cost:g} in cost"
    return ""


def period_at(now: datetime, length: str) -> tuple[str, datetime]:
    """Its name, and when it ends."""
    hour = now.replace(minute=0, second=0, microsecond=0)
    if length == "hour":
        return f"{now:%Y-%m-%dT%H}", hour + timedelta(hours=1)
    if length == "day":
        return f"{now:%Y-%m-%d}", hour.replace(hour=0) + timedelta(days=1)
    return f"{now:%Y-%m}", (hour.replace(day=1, hour=0) + timedelta(days=32)).replace(day=1)
