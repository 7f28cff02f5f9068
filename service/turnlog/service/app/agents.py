"""Which agents a caller can ask, for the doors that must know before they store a question."""

from turnlog.agents.config import AssistantConfig, ChatAssistant, SearchAssistant
from turnlog.agents.tools.config import ToolAssistant
from turnlog.events.domain.model import QuestionAsked
from turnlog.events.domain.routes import HUMAN
from turnlog.events.log.presence import agents_of
from turnlog.service.app.account import Account
from turnlog.service.app.customers import open_agents
from turnlog.service.app.errors import FieldRefused
from turnlog.service.settings import Settings

_BUILT_IN: dict[str, AssistantConfig] = {
    "chat": ChatAssistant(),
    "search": SearchAssistant(),
    "planner": ToolAssistant(kind="planner"),
    "react": ToolAssistant(kind="react"),
}


def assistant_named(settings: Settings, name: str) -> AssistantConfig | None:
    """None for `echo`, and for an agent of the user's own."""
    return settings.assistants.get(name) or _BUILT_IN.get(name)


async def live_agents(account: Account, most_seconds_old: float = 0.1) -> list[str]:
    """Those that some process serves now, and that the caller may ask."""
    live = agents_of(await (await account.backend.open()).presence.alive(most_seconds_old))
    return sorted(live.intersection(open_agents(account.backend.settings)) if account.is_customer else live)


async def require_agent(account: Account, name: str) -> None:
    """One that the settings name will do even while it is down, and so will one that does not announce itself."""
    settings = account.backend.settings
    if account.is_customer:
        account.check_write(account.build(QuestionAsked, conversation_id="-", text="", agent=name))
        return
    if name in settings.assistants or name in (HUMAN, settings.default_agent, *settings.customer_agents):
        return
    presence = (await account.backend.open()).presence
    if name in agents_of(presence.known()) or name in (live := await live_agents(account)):
        return
    if presence.is_readable:
        running = f"those that are: {', '.join(live)}" if live else "none is"
        raise FieldRefused("model_not_found", f"no agent named '{name[:64]}' is running; {running}", "model")
