"""Settings of tools and of the agents that use them. Importing this needs no optional package."""

from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import Field, SecretStr, StrictBool, field_validator, model_validator

from turnlog.agents.handoffs.config import TeamSettings
from turnlog.agents.instructions import PromptRule
from turnlog.agents.memory.config import MemorySettings
from turnlog.events.domain.approvals import LONGEST_SECONDS, Decider
from turnlog.events.domain.model import Frozen

ModelRole = Literal["planner", "solver", "composer"]
TemplateRole = Literal["planner", "solver", "composer", "combined", "system"]


class Limits(Frozen):
    plans: int = Field(3, ge=1, description="Plans for one question, before it is answered anyway and flagged.")
    rounds: int = Field(25, ge=1, description="The same for `react`: model replies that call tools.")
    steps: int = Field(40, ge=1, description="Steps in one plan.")
    for_each: int = Field(200, ge=1, description="Calls that one step may expand to.")
    calls: int = Field(500, ge=1, description="Calls for one question.")
    concurrency: int = Field(16, ge=1, description="Calls of one question that run at once.")
    timeout: float = Field(30, gt=0, description="Seconds for one try of a call, unless the tool sets its own.")
    retries: int = Field(2, ge=0, description="Further tries of a read-only call, unless the tool sets its own.")
    result_bytes: int = Field(8 * 2**20, ge=1, description="The largest result that is kept, as JSON.")
    result_tokens: int = Field(6000, ge=100, description="How much of all the results a model reads.")
    warm_up_tokens: int = Field(1500, ge=20, description="How much of the warm-up tree the planner reads.")
    tools_shown: int = Field(20, ge=1, description="Beyond this many tools, only the relevant ones are described.")


class McpServer(Frozen):
    command: tuple[str, ...] = Field((), description="A program and its arguments, spoken to over stdio.")
    env: dict[str, SecretStr] = Field(default_factory=dict)
    url: str = Field("", description="Or an address, spoken to over streamable HTTP.")
    headers: dict[str, SecretStr] = Field(default_factory=dict)
    prefix: str = Field("", description="Put before each tool's name, to keep servers apart.")
    only: tuple[str, ...] = Field((), description="The tools to offer. Default: all.")
    read_only: tuple[str, ...] = Field((), description="Tools that do not write, besides those the server marks.")
    trust_hints: bool = Field(True, description="Whether to believe the server's own read-only marks.")
    owner_argument: str = Field("", description="An argument to hide from the model and fill with the caller.")
    timeout: float | None = Field(None, gt=0)
    approval: StrictBool | tuple[str, ...] | dict[str, StrictBool | str] = Field(
        False,
        description="Staff approve every write, or the listed tools. Or by tool: staff, customer or `module:function`.",
    )
    approval_expires: float | None = Field(None, gt=0, le=LONGEST_SECONDS, description="Seconds to decide in.")

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("an MCP server needs either `command` or `url`")
        return self


class ToolAssistant(Frozen, TeamSettings, MemorySettings):
    """An `[assistants.NAME]` table of kind `planner` or `react`."""

    kind: Literal["planner", "react"] = "planner"
    model: str = Field("", description="A name from [models]. Default: the default model.")
    models: dict[ModelRole, str] = Field(default_factory=dict, description="Other models for single roles.")
    templates: dict[TemplateRole, str] = Field(
        default_factory=dict, description="Registered templates by role. `system` is that of `react`."
    )
    instructions: str = Field("", description="Told to every role.")
    prompt: PromptRule = Field("replace", description="What a question's own `prompt` does to the instructions.")
    customers: bool = Field(False, description="Whether customers may ask it.")
    fragments: dict[str, str] = Field(
        default_factory=dict, description="Guard rules, terms and the like, by title. Every role sees them, always."
    )
    formats: dict[str, str] = Field(
        default_factory=dict, description="How to lay out kinds of answer, by title. Only the composer sees them."
    )
    history: int = Field(10, ge=0, description="How many of the latest turns the model sees.")
    timezone: str = Field("UTC", description="Decides what day today is.")
    tools: tuple[str, ...] = Field((), description="Each is `module:name`, `file.py:name`, or a whole module or file.")
    mcp: dict[str, McpServer] = Field(default_factory=dict)
    always_shown: tuple[str, ...] = Field((), description="Tools to describe whatever the question.")
    search_documents: bool | None = Field(
        None, description="Offer document search. Default: if `index` is set, or there is no other tool."
    )
    index: str = Field("", description="Where to search, unless the question says.")
    filter: dict[str, Any] | None = Field(None, description="Applied as well as the question's own.")
    profile: str = Field("", description="`module:function` from a Caller to the user's profile, for every role.")
    warm_up: str = Field("", description="`module:function` from a Caller to a tree of context, for the planner.")
    cache_seconds: float = Field(300, ge=0, description="How long a profile or a warm-up tree is kept, per caller.")
    combine_solver: bool = Field(False, description="Solver and composer share one call, on the composer's model.")
    parallel_tool_calls: bool = Field(True, description="For `react`.")
    waiting_texts: dict[Decider, Annotated[str, Field(min_length=1)]] = Field(
        default_factory=dict, description="The answer while a call waits for approval by `staff` or the `customer`."
    )
    limits: Limits = Limits()

    @field_validator("timezone")
    @classmethod
    def _is_known(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (KeyError, ValueError, OSError):
            raise ValueError("must be a time zone such as Europe/Berlin") from None
        return name

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        if self.kind == "react" and (self.models or self.combine_solver or set(self.templates) - {"system"}):
            raise ValueError("`react` has one role: use `model` and `templates.system`")
        if self.kind == "planner" and ("system" in self.templates or not self.parallel_tool_calls):
            raise ValueError("`templates.system` and `parallel_tool_calls` are for `react`")
        return self
