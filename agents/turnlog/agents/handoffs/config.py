"""The settings with which any assistant names the agents that it works with."""

from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, field_validator

from turnlog.events.domain.limits import AGENT_NAME, AGENT_NAME_RULE
from turnlog.events.domain.routes import HUMAN


def _as_table(given: Any) -> Any:
    if isinstance(given, list | tuple) and all(isinstance(name, str) for name in given):
        return dict.fromkeys(given, "")
    if not isinstance(given, dict):
        raise ValueError("must be a list of agents' names, or a table of names and what each is for")
    return given


def _well_named(agents: dict[str, str]) -> dict[str, str]:
    for name in agents:
        if not AGENT_NAME.fullmatch(name):
            raise ValueError(f"the name {name!r} {AGENT_NAME_RULE}")
    return agents


_Agents = Annotated[dict[str, str], BeforeValidator(_as_table), AfterValidator(_well_named)]


class TeamSettings(BaseModel):
    description: str = Field("", description="What it is for. Told to the assistants that hand off or delegate to it.")
    handoffs: _Agents = Field(default_factory=dict, description="The agents that it may pass a conversation to.")
    delegates: _Agents = Field(default_factory=dict, description="The agents that it may ask, and use the answer.")

    @field_validator("delegates")
    @classmethod
    def _are_not_people(cls, agents: dict[str, str]) -> dict[str, str]:
        if HUMAN in agents:
            raise ValueError(f"an assistant cannot wait for people; put {HUMAN!r} in `handoffs`")
        return agents
