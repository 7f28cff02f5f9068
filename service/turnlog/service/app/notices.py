"""What to tell whoever asked a question that may not be answered soon. Pure."""

from collections.abc import Set

from turnlog.events.domain.head import Head
from turnlog.events.domain.names import interaction_id
from turnlog.events.domain.routes import HUMAN

NEED_A_MODEL = ("chat", "planner", "react")
"""The built-in agents that are served only where there is one."""
MODEL_ADVICE = "set TURNLOG_MODEL_URL and TURNLOG_MODEL where the agents run"
_AGENTS_NAMED = 20


def unserved(agent: str, served: Set[str] | None) -> str:
    """Empty if the agent is alive. `served` is None when that cannot be known."""
    if served is None or agent in served or agent == HUMAN:
        return ""
    names = sorted(served)
    listed = ", ".join(names[:_AGENTS_NAMED]) + (" and others" if len(names) > _AGENTS_NAMED else "")
    others = f"those that are served: {listed}" if names else "no agent is known to be running"
    # Were there a model, `turnlog up` would serve all three.
    lacks_model = agent in NEED_A_MODEL and served.isdisjoint(NEED_A_MODEL)
    advice = f"; it needs a language model: {MODEL_ADVICE}" if lacks_model else ""
    return f"no live process is known to serve the agent '{agent}' ({others}{advice})"


def behind(head: Head, number: int, served: Set[str] | None) -> str:
    """What the open question of this number waits behind. Empty if its turn has come."""
    if not (ahead := [asked for asked in head.queue if asked.number < number]):
        return ""
    first = ahead[0]
    more = f" and {len(ahead) - 1:,} more" if len(ahead) > 1 else ""
    said = f"it waits behind {interaction_id(head.conversation_id, first.number)} (to the agent '{first.agent}'){more}"
    if missing := unserved(first.legs[-1].agent, served):
        return f"{said}, and {missing}; cancel that question to go on"
    return said


def holdups(head: Head | None, number: int, agent: str, served: Set[str] | None) -> str:
    """All that is known to hold this question up. Without a head, only what concerns its own agent."""
    queued = behind(head, number, served) if head else ""
    own = unserved(agent, served)
    return "; ".join(filter(None, (queued, "" if own in queued else own)))
