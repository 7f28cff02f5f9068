"""Settings: flags, then TURNLOG_* variables, then turnlog.toml. docs/settings.md describes each."""

import difflib
import json
import os
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, ValidationError, ValidationInfo, field_validator
from pydantic_settings import BaseSettings, EnvSettingsSource, NoDecode, SettingsConfigDict, SettingsError

from turnlog.agents.config import Assistants, ModelConfig
from turnlog.agents.retrieval.config import (
    DEFAULT_EMBEDDER,
    DEFAULT_INDEX,
    EmbedderConfig,
    IndexConfig,
    RerankerConfig,
)
from turnlog.agents.spending.config import BudgetConfig, Price
from turnlog.events.domain.errors import Misconfigured

Seconds = Annotated[float, Field(gt=0, le=365 * 86400)]
Days = Annotated[float, Field(gt=0, le=36500)]
Port = Annotated[int, Field(ge=1, le=65535)]
_OTHER_VARIABLES = ("CONFIG", "CACHE")
# The tests' own, and those that Kubernetes gives every pod for a service whose name begins with "turnlog".
_NOT_OURS = re.compile(r"TEST_\w+|(\w+_)?(SERVICE_(HOST|PORT(_\w+)?)|PORT_\d+_(TCP|UDP)(_\w+)?)")
_OrNone = BeforeValidator(lambda value: None if str(value).lower() == "none" else value)


def _flattened(table: Any, path: str = "") -> Any:
    """Topic settings as text under dotted names. TOML reads `segment.bytes = 1` as a table within a table."""
    if not isinstance(table, dict):
        return table
    flat: dict[str, Any] = {}
    for name, value in table.items():
        if isinstance(value, dict):
            flat |= _flattened(value, f"{path}{name}.")
        else:
            flat[f"{path}{name}"] = str(value).lower() if isinstance(value, bool) else _as_text(value)
    return flat


def _as_text(value: Any) -> Any:
    return str(value) if isinstance(value, int | float) else value


TopicSettings = Annotated[dict[str, str], BeforeValidator(_flattened)]


def _listed(value: Any) -> Any:
    """A variable holds a list as JSON, or with commas."""
    if not isinstance(value, str):
        return value
    return json.loads(value) if value.startswith("[") else [part.strip() for part in value.split(",")]


def _origin(text: str) -> str:
    """As a browser sends it, since the two are compared as text."""
    if not re.fullmatch(r"\*|[a-z][a-z0-9+.-]*://[^/*?#@\s]+/?", origin := text.lower()):
        raise ValueError("an origin is a scheme, a host and any port, such as https://shop.example, or else *")
    return re.sub(r"^(http://.+):80$|^(https://.+):443$", r"\1\2", origin.removesuffix("/"))


Names = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_listed)]
Origins = Annotated[tuple[Annotated[str, AfterValidator(_origin)], ...], NoDecode, BeforeValidator(_listed)]


def _default_home() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share").expanduser() / "turnlog"


class Settings(BaseSettings):
    """Every setting of every role. Make one with `load_settings`, which also reads the file."""

    model_config = SettingsConfigDict(
        env_prefix="TURNLOG_",
        env_ignore_empty=True,
        env_nested_delimiter="__",
        extra="forbid",
        frozen=True,
        hide_input_in_errors=True,
        protected_namespaces=(),
    )

    kafka: str = ""
    opensearch: str = ""
    prefix: str = "turnlog"
    home: Path = Field(default_factory=_default_home)
    timeout_seconds: Seconds = 15
    kafka_port: Port = 19092
    opensearch_port: Port = 19200

    kafka_tls: bool = False
    kafka_ca_file: Path | None = None
    kafka_cert_file: Path | None = None
    kafka_key_file: Path | None = None
    kafka_sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"] | None = None
    kafka_username: str | None = None
    kafka_password: SecretStr | None = None
    kafka_token_provider: str | None = None
    kafka_oauth_url: str | None = None
    kafka_oauth_client_id: str | None = None
    kafka_oauth_client_secret: SecretStr | None = None
    kafka_oauth_scope: str | None = None
    kafka_oauth_extensions: dict[str, str] = Field(default_factory=dict)
    kafka_aws_region: str | None = None
    opensearch_ca_file: Path | None = None
    opensearch_cert_file: Path | None = None
    opensearch_key_file: Path | None = None
    opensearch_username: str | None = None
    opensearch_password: SecretStr | None = None
    opensearch_aws_region: str | None = None
    index_settings: dict[str, Any] = Field(default_factory=dict)
    schema_registry: SecretStr | None = None

    shards: int | None = Field(None, ge=1, le=1024)
    replicas: int | None = Field(None, ge=1, le=100)
    topic_settings: dict[str, TopicSettings] = Field(default_factory=dict)
    live_topics: Annotated[Annotated[int, Field(ge=1)] | None, _OrNone] = 2000
    erasure_days: Days = 8
    expire_idle_days: Days | None = None
    answers_format: Literal["avro", "json"] = "avro"
    default_owner: str = Field("local", min_length=1, max_length=64)
    default_agent: str = Field("search", pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")
    question_deadline_seconds: Seconds = 3600
    cancel_grace_seconds: Seconds = 5
    max_waiting: int = Field(1000, ge=1)
    max_hops: int = Field(8, ge=0, le=100)
    max_open_questions: int = Field(100_000, ge=1)
    session_timeout_seconds: float = Field(10, ge=1, le=1800)

    agent_concurrency: int = Field(256, ge=1)
    agent_attempts: int = Field(3, ge=1)
    agent_timeout_seconds: Seconds = 300
    drain_seconds: Seconds = 20

    host: str = "127.0.0.1"
    port: Port = 8765
    auth: Literal["auto", "keys"] = "auto"
    oidc_jwks_url: str = ""
    oidc_issuer: str = ""
    oidc_audience: str = ""
    oidc_user_claim: str = "sub"
    oidc_groups_claim: str = "groups"
    oidc_operator_group: str = ""
    oidc_staff_group: str = ""
    oidc_customer_group: str = ""
    oidc_default_role: Literal["user", "customer"] = "user"
    customer_agents: Names = ()
    cors_origins: Origins = ()
    stall_seconds: Seconds = 30
    max_requests_per_second: int = Field(10_000, ge=1)
    max_streams: int = Field(5000, ge=1)
    max_bytes_in_flight: int = Field(128 << 20, ge=8 << 20)

    index: str = DEFAULT_INDEX
    indices: dict[str, IndexConfig] = Field(default_factory=dict)
    embedder: str = DEFAULT_EMBEDDER
    embedders: dict[str, EmbedderConfig] = Field(default_factory=dict)
    reranker: RerankerConfig | None = None
    cross_encoder: bool = True
    semantic_history: bool = False
    model_url: str | None = None
    model: str | None = None
    model_key: SecretStr | None = None
    models: dict[str, ModelConfig] = Field(default_factory=dict)
    assistants: Assistants = Field(default_factory=dict)
    prices: dict[str, Price] = Field(default_factory=dict)
    budget: BudgetConfig | None = None

    log_level: Literal["debug", "info", "warning", "error"] = "info"
    health_file: Path | None = None
    metrics_port: Port | None = None
    metrics_host: str = "127.0.0.1"
    otlp_url: str = ""

    @field_validator("budget")
    @classmethod
    def _has_prices(cls, budget: BudgetConfig | None, info: ValidationInfo) -> BudgetConfig | None:
        if budget and budget.needs_prices and info.data.get("prices") == {}:
            raise ValueError("a limit on `cost` needs [prices.MODEL] tables")
        return budget


def load_settings(**given: Any) -> Settings:
    """`given` stands for the flags: a value of None counts as not given."""
    flags = {name: value for name, value in given.items() if value is not None}
    try:
        fields = _merged(_merged(_from_file(), EnvSettingsSource(Settings)()), flags)
        settings = Settings(**fields)
    except SettingsError as error:
        raise Misconfigured(f"a TURNLOG_ variable that should hold JSON does not: {error}") from None
    except ValidationError as error:
        raise Misconfigured("; ".join(_explained(problem) for problem in error.errors()[:3])) from None
    return settings.model_copy(update={"home": settings.home.expanduser().absolute()})


def unknown_variables(settings: Settings) -> list[str]:
    """A warning for each TURNLOG_* variable that nothing reads. It holds the name, and never the value."""
    prefix = Settings.model_config["env_prefix"]
    known = [*(name.upper() for name in Settings.model_fields), *_OTHER_VARIABLES]
    named = settings.model_dump_json(warnings=False)  # Such as a model's `key_env`.
    warnings = []
    for variable in sorted(each for each in os.environ if each.upper().startswith(prefix)):
        name = variable.upper().removeprefix(prefix).partition("__")[0]
        is_foreign = _NOT_OURS.fullmatch(name) or (name.endswith("_PORT") and os.environ[variable].startswith("tcp://"))
        if name not in known and not is_foreign and not re.search(rf"\b{re.escape(variable)}\b", named):
            advice = "".join(f" (did you mean {prefix}{each}?)" for each in _nearest(name, known))
            warnings.append(f"the variable {variable} is no setting, and is ignored{advice}")
    return warnings


def _nearest(name: str, known: list[str]) -> list[str]:
    """At most one. `OPENSEARCH_URL` is spelled more like `OPENSEARCH_PORT`, but means `OPENSEARCH`."""
    shorter = re.sub(r"_(URLS?|HOSTS?|ADDRESS|BROKERS?|(BOOTSTRAP_)?SERVERS|BOOTSTRAP|NAME)$", "", name)
    return [shorter] if shorter in known else difflib.get_close_matches(name, known, 1)


def _from_file() -> dict[str, Any]:
    named = os.environ.get("TURNLOG_CONFIG")
    path = Path(named or "turnlog.toml")
    try:
        return tomllib.loads(path.read_text("utf-8-sig")) if named or path.exists() else {}
    except (OSError, ValueError) as error:
        raise Misconfigured(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}") from None


def _merged(under: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    both = {name for name in over if isinstance(over[name], dict) and isinstance(under.get(name), dict)}
    return under | over | {name: _merged(under[name], over[name]) for name in both}


def _explained(problem: Any) -> str:
    name = ".".join(map(str, problem["loc"]))
    if problem["type"] != "extra_forbidden":
        return f"the setting {name}: {problem['msg']}"
    similar = difflib.get_close_matches(name, list(Settings.model_fields), 1)
    return f"there is no setting {name}" + (f" (did you mean {similar[0]}?)" if similar else "")
