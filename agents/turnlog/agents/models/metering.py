"""What one request to an endpoint has used, even if it broke off or was abandoned."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass, field

from turnlog.agents.models.budget import estimate_tokens
from turnlog.agents.models.wire import Chunks
from turnlog.agents.spending.budgets import Budgets
from turnlog.agents.spending.tally import current_tally


@dataclass
class Metered:
    model: str
    prompt_tokens: int
    """An estimate, for when the endpoint gives no count."""
    most_output: int
    chunks: Chunks = field(default_factory=Chunks)
    fragments: list[str] = field(default_factory=list)
    was_abandoned: bool = False
    """We left once the request was sent. An endpoint may bill that, unlike a request that it refused."""

    @property
    def usage(self) -> dict[str, int]:
        written = "".join([*self.fragments, *(call.arguments for call in self.chunks.tool_calls)])
        estimated = {"prompt_tokens": self.prompt_tokens, "completion_tokens": estimate_tokens(written)}
        return estimated | self.chunks.usage | {"model_calls": 1}


@asynccontextmanager
async def metering(call: Metered, owner: str, budgets: Budgets | None) -> AsyncIterator[None]:
    """Around a request: asks the owner's budget first, and afterwards tells it and the turn's tally."""
    async with budgets.admitted(owner, call.model, call.prompt_tokens, call.most_output) if budgets else nullcontext():
        try:
            yield
        finally:
            if call.chunks.has_choices or call.was_abandoned:
                model, usage = call.chunks.model or call.model, call.usage
                if tally := current_tally.get():
                    tally.add(model, usage)
                if budgets:
                    await budgets.charge(owner, model, usage["prompt_tokens"], usage["completion_tokens"])
