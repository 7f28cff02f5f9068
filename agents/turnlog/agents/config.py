"""The `[models.NAME]` and `[assistants.NAME]` tables of turnlog.toml. Light: every command imports this."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import BaseModel, BeforeValidator, ConfigDict, Discriminator, Field, SecretStr, Tag, field_validator

from turnlog.agents.handoffs.config import TeamSettings
from turnlog.agents.instructions import PromptRule
from turnlog.agents.memory.config import MemorySettings
from turnlog.agents.tools.config import ToolAssistant
from turnlog.events.domain.errors import Misconfigured

DEFAULT_MODEL = "default"
KINDS = ("search", "chat", "planner", "react")


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)


class ModelConfig(_Table):
    """One model at an OpenAI-compatible endpoint."""

    url: str = Field("", description="The base URL, usually ending in /v1. Default: model_url, with its key.")
    model: str = Field("", description="The endpoint's name for the model. Default: the only one that it lists.")
    key: SecretStr | None = None
    key_env: str = Field("", description="The name of an environment variable that holds the key.")
    context_tokens: int = Field(16384, ge=128)
    max_output_tokens: int = Field(2048, ge=1)
    temperature: float | None = Field(None, ge=0)
    concurrency: int = Field(16, ge=1, description="Calls at once, per process, shared fairly between owners.")
    timeout_seconds: float = Field(300, gt=0, description="For one attempt, from request to last token.")
    silence_seconds: float = Field(120, gt=0, description="The longest wait for the next token, the first included.")
    retries: int = Field(3, ge=0)
    reasoning: Literal["auto", "implicit", "none"] = Field(
        "auto", description="implicit: replies begin with reasoning that only a closing </think> marks."
    )
    images: bool = Field(True, description="False for a text-only model: images then only steer retrieval.")
    image_urls: bool = Field(False, description="Pass on images given by URL, which the endpoint then fetches.")
    extra_body: dict[str, Any] = Field(default_factory=dict, description="Added to every request as it is.")

    @field_validator("url")
    @classmethod
    def _is_http(cls, url: str) -> str:
        if url and not _is_http_url(url):
            raise ValueError("must be an http:// or https:// URL")
        return url


def _is_http_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def model_configs(
    tables: Mapping[str, ModelConfig], url: str | None, model: str | None, key: SecretStr | None
) -> dict[str, ModelConfig]:
    """The tables, completed by the settings `model_url`, `model` and `model_key`, which describe `default`."""
    if url and not _is_http_url(url):
        raise Misconfigured("model_url must be an http:// or https:// URL")
    configs = dict(tables)
    if url or DEFAULT_MODEL in configs:
        default = configs.get(DEFAULT_MODEL, ModelConfig())
        given: dict[str, Any] = {"model": model or default.model}
        if url and default.url and url != default.url:
            given |= {"key": None, "key_env": ""}  # a key goes only to the endpoint that it was set for
        if key:
            given |= {"key": key, "key_env": ""}
        configs[DEFAULT_MODEL] = default.model_copy(update=given | {"url": url or default.url})
    elif model and not configs:
        raise Misconfigured("a model is named, but not where it is: set TURNLOG_MODEL_URL too")
    default = configs.get(DEFAULT_MODEL, ModelConfig())
    for name, config in configs.items():
        if config.url:
            continue
        if not default.url:
            raise Misconfigured(f"[models.{name}] needs a url, as there is no model_url to inherit")
        keyed = config if config.key or config.key_env else default
        configs[name] = config.model_copy(update={"url": default.url, "key": keyed.key, "key_env": keyed.key_env})
    return configs


class _Assistant(_Table, TeamSettings, MemorySettings):
    model: str = Field("", description="A name from [models]. Default: the default model.")
    instructions: str = Field("", description="Added to the prompt.")
    prompt: PromptRule = Field("add", description="What a question's own `prompt` does to the instructions.")
    customers: bool = Field(False, description="Whether customers may ask it.")
    history: int = Field(10, ge=0, description="How many of the latest turns the model sees.")
    templates: dict[str, str] = Field(
        default_factory=dict, description='Registered templates by role, such as {system = "shop@2"}.'
    )


class SearchAssistant(_Assistant):
    kind: Literal["search"] = "search"
    index: str = Field("", description="Where to search, unless the question says.")
    filter: dict[str, Any] | None = Field(None, description="Applied as well as the question's own.")
    num_results: int = Field(5, ge=1, le=100)
    rewrite: bool = Field(True, description="Have the model rewrite follow-ups.")
    rewrite_model: str = Field("", description="Default: the model that answers.")
    per_hit_answers: bool = False
    extractive: bool = Field(False, description="Answer by quoting, even where there is a model.")


class ChatAssistant(_Assistant):
    kind: Literal["chat"] = "chat"


def _kind(table: Any) -> str:
    kind = table.get("kind", "search") if isinstance(table, dict) else getattr(table, "kind", "")
    return "tools" if kind in ("planner", "react") else str(kind)


def _kinds_from_names(tables: Any) -> Any:
    """`[assistants.chat]` adjusts the built-in `chat` without having to repeat its kind."""
    if not isinstance(tables, dict):
        return tables
    return {
        name: {"kind": name} | table if name in KINDS and isinstance(table, dict) else table
        for name, table in tables.items()
    }


AssistantConfig = Annotated[
    Annotated[SearchAssistant, Tag("search")]
    | Annotated[ChatAssistant, Tag("chat")]
    | Annotated[ToolAssistant, Tag("tools")],
    Discriminator(_kind, custom_error_type="kind", custom_error_message=f"kind must be one of: {', '.join(KINDS)}"),
]
Assistants = Annotated[dict[str, AssistantConfig], BeforeValidator(_kinds_from_names)]
