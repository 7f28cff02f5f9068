"""An assistant's `memory` setting: true, or a table."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field

from turnlog.events.domain.model import Frozen

MEMORY_TOOLS = ("recall_turns", "save_note")


class MemoryConfig(Frozen):
    recall: Literal["all", "conversation", "none"] = Field("all", description="Where earlier turns are recalled from.")
    turns: int = Field(4, ge=1, le=20, description="How many are recalled from this conversation, and from the others.")
    summaries: bool = Field(True, description="Keep a summary of what has left the window. It needs a model.")
    notes: bool = Field(True, description="Give it the owner's notes, and a tool assistant a tool to write them.")
    write_notes: bool = Field(
        False, description="After each turn, have the model note what the user said of themselves."
    )
    model: str = Field("", description="The model that writes summaries and notes. Default: the assistant's.")
    tokens: int = Field(3000, ge=200, description="Roughly the most of a prompt that memory takes.")
    templates: dict[Literal["summary", "notes"], str] = Field(
        default_factory=dict, description="Registered templates by role."
    )


def _as_table(given: Any) -> Any:
    if isinstance(given, bool):
        return MemoryConfig() if given else None
    if given is not None and not isinstance(given, dict | MemoryConfig):
        raise ValueError("must be true, false or a table")
    return given


MemorySetting = Annotated[MemoryConfig | None, BeforeValidator(_as_table)]


class MemorySettings(BaseModel):
    memory: MemorySetting = Field(None, description="true gives it summaries, recall and notes.")


def asks_for_memory(agent: object) -> bool:
    """A user's agent may well keep state of its own as `memory`, so a dict counts only if it names a setting."""
    given = getattr(agent, "memory", None)
    return given is True or (isinstance(given, dict) and any(name in given for name in MemoryConfig.model_fields))
