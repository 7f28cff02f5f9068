"""The `[prices.MODEL]` and `[budget]` tables of turnlog.toml. Light: every command imports this."""

import re
from collections.abc import Mapping
from typing import Literal, Self

from pydantic import Field, model_validator

from turnlog.events.domain.model import Frozen

ANY_MODEL = "*"
_DATED = re.compile(r"-\d{4}-?\d\d-?\d\d$")


class Price(Frozen):
    """Of a million tokens, in whichever currency all prices share."""

    input: float = Field(ge=0, allow_inf_nan=False)
    output: float = Field(ge=0, allow_inf_nan=False)


class Allowance(Frozen):
    """For one period. Whichever is reached first counts, and one that is left out is no limit."""

    tokens: int | None = Field(None, ge=0)
    cost: float | None = Field(None, ge=0, allow_inf_nan=False)


class BudgetConfig(Allowance):
    period: Literal["hour", "day", "month"] = Field("day", description="By the calendar, in UTC.")
    owners: dict[str, Allowance] = Field(default_factory=dict, description="In place of the usual allowance.")

    @model_validator(mode="after")
    def _limits_something(self) -> Self:
        if self.tokens is None and self.cost is None and not self.owners:
            raise ValueError("a budget needs `tokens`, `cost` or `owners`")
        return self

    @property
    def needs_prices(self) -> bool:
        return any(each.cost is not None for each in (self, *self.owners.values()))


def cost_of(prices: Mapping[str, Price], model: str, prompt_tokens: int, completion_tokens: int) -> float | None:
    """None if the model has no price. An endpoint may add a date to the name that it was asked for."""
    price = prices.get(model) or prices.get(_DATED.sub("", model)) or prices.get(ANY_MODEL)
    return None if price is None else (prompt_tokens * price.input + completion_tokens * price.output) / 1e6
