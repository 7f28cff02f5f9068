"""Which agents a caller can ask, for the doors that must know before they store a question."""

import math
import time

from turnlog.agents.config import AssistantConfig, ChatAssistant, SearchAssistant
from turnlog.agents.tools.config import ToolAssistant
from turnlog.events.domain.model import QuestionAsked
from turnlog.events.domain.routes import HUMAN
from turnlog.events.log.presence import agents_of
from turnlog.service.app.account import Account
from turnlog.service.app.customers import open_agents
from turnlog.service.app.errors import FieldRefused
from turnlog.service.settings import Settings

_REMEMBERED_SECONDS = 60
_BUILT_IN: dict[str, AssistantConfig] = {
    "chat": ChatAssistant(),
    "search": SearchAssistant(),
    "planner": ToolAssistant(kind="planner"),
    "react": ToolAssistant(kind="react"),
}


def assistant_named(settings: Settings, name: str) -> AssistantConfig | None:
    """None for `echo`, and for an agent of the user's own."""
    return settings.assistants.get(name) or _BUILT_IN.get(name)


async def live_agents(account: Account) -> list[str]:
    """Those that some process serves now, and that the caller may ask."""
    live = agents_of(await (await account.backend.open()).presence.alive(most_seconds_old=0.1))
    return sorted(live.intersection(open_agents(account.backend.settings)) if account.is_customer else live)


class KnownAgents:
    """Make one for each process. An agent that was alive a moment ago may only be restarting, so it still counts."""

    def __init__(self) -> None:
        self._seen_at: dict[str, float] = {}

    async def require(self, account: Account, name: str) -> None:
        """One that the settings name will do even while it is down, or if it never announces itself."""
        settings, now = account.backend.settings, time.monotonic()
        if account.is_customer:
            account.check_write(account.build(QuestionAsked, conversation_id="-", text="", agent=name))
            return
        is_named = name in settings.assistants or name in (HUMAN, settings.default_agent, *settings.customer_agents)
        if is_named or now < self._seen_at.get(name, -math.inf) + _REMEMBERED_SECONDS:
            return
        live = await live_agents(account)
        self._seen_at |= dict.fromkeys(live, now)
        if name not in live and account.backend.store.presence.is_readable:
            running = f"those that are: {', '.join(live)}" if live else "none is"
            raise FieldRefused("model_not_found", f"no agent named '{name[:64]}' is running; {running}", "model")
