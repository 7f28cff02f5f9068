"""Whether a role is alive and moving, judged from its announcements and its backlog. Pure; the clock is an argument."""

from collections.abc import Sequence, Set
from typing import Literal

from pydantic import Field

from turnlog.events.domain.model import Frozen
from turnlog.events.domain.routes import HUMAN
from turnlog.events.log.backlog import Waiting
from turnlog.events.log.presence import Announcement

_CLOCK_TOLERANCE = 120

AgentState = Literal["busy", "with_staff", "stopped", "unknown_name", "unknown"]


class Lag(Frozen):
    waiting: int = Field(0, description="Records not yet dealt with; an estimate when there are thousands.")
    oldest_seconds: float = 0
    stalled: bool = Field(False, description="Work has waited too long, and nothing moves.")
    down: bool = Field(False, description="No process of this role says that it is alive, and none is seen to move.")
    problem: str = ""


def problem_of(processes: Sequence[Announcement]) -> str:
    """What the processes of one role say is wrong. A wrong clock comes first, as it causes other faults."""
    problems = []
    if off := next((each.clock_ahead for each in processes if abs(each.clock_ahead) > _CLOCK_TOLERANCE), 0):
        problems.append(f"its clock is {abs(off) / 60:,.0f} minutes {'ahead of' if off > 0 else 'behind'} the brokers'")
    problems += [each.problem for each in processes if each.problem][:1]
    return "; ".join(problems)


def agent_state(name: str, served: Set[str] | None, familiar: Set[str]) -> AgentState:
    """Why this agent's questions are open. `familiar` are the names that are configured, or were once alive."""
    if name == HUMAN:
        return "with_staff"
    if served is None:
        return "unknown"
    if name in served:
        return "busy"
    # With no agent alive at all, the role is what is missing, and nothing can be said of a name.
    return "stopped" if name in familiar or not served else "unknown_name"


class RoleWatch:
    """Remembers where a role stood at each look, to tell one that is behind from one that is stalled or down."""

    def __init__(self, stall_seconds: float) -> None:
        self._stall_seconds = stall_seconds
        self._moved: dict[int, tuple[int, float]] = {}
        self._was_announced = False
        # The first release announces nothing, and stands still while it has no work.
        self._moves_unannounced = False

    def look(self, shards: Sequence[Waiting], processes: Sequence[Announcement] | None, now: float) -> Lag:
        """`processes` is None when the announcements cannot be read."""
        has_moved = is_stalled = False
        for shard, waiting in enumerate(shards):
            position, moved_at = self._moved.get(shard, (waiting.position, -float("inf")))
            if position != waiting.position:
                has_moved, moved_at = True, now
            self._moved[shard] = waiting.position, moved_at
            is_stalled |= min(waiting.oldest_seconds, now - moved_at) > self._stall_seconds
        if processes or is_stalled:
            self._moves_unannounced = False
        elif has_moved and not self._was_announced:
            self._moves_unannounced = True
        self._was_announced = bool(processes)
        return Lag(
            waiting=sum(waiting.records for waiting in shards),
            oldest_seconds=round(max(waiting.oldest_seconds for waiting in shards), 1),
            stalled=is_stalled,
            down=processes is not None and not processes and not self._moves_unannounced,
            problem=problem_of(processes or ()),
        )
