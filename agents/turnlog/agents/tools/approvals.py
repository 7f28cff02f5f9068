"""Which calls of a tool wait for a person, and what a decision does to them."""

import asyncio
import inspect
import json
from collections.abc import Sequence

import structlog

from turnlog.agents.caller import Caller
from turnlog.agents.pauses import Pauses, called, identity
from turnlog.agents.tools.contract import ApprovalRule, Tool
from turnlog.agents.tools.ledger import CallRecord, storable
from turnlog.events.domain.approvals import LONGEST_SECONDS, ApprovalCall, ApprovalRequest, Decider
from turnlog.events.domain.errors import Misconfigured

HELD = "not run: it waits for an approval"
# As ASCII JSON. The request is part of an answer, which must stay under 900 KiB with its sources.
_REQUEST_BYTES = 500_000

log = structlog.get_logger(__name__)


def check_rule(name: str, rule: object, seconds: float | None) -> None:
    """Raise `Misconfigured` unless these are a tool's `approval` and `approval_expires`."""
    if callable(rule):
        try:
            inspect.signature(rule).bind({}, None)
        except TypeError:
            raise Misconfigured(f"tool {name}: a function given as `approval` takes (arguments, caller)") from None
    elif not isinstance(rule, bool) and rule not in ("staff", "customer"):
        raise Misconfigured(f"tool {name}: `approval` must be True, 'staff', 'customer' or a function")
    if seconds is not None and rule is False:
        raise Misconfigured(f"tool {name}: `approval_expires` needs `approval`")
    if seconds is not None and not (isinstance(seconds, int | float) and 0 < seconds <= LONGEST_SECONDS):
        raise Misconfigured(f"tool {name}: `approval_expires` must be a timedelta or seconds, above 0 and to ten years")


class Approvals:
    """One attempt's gate: it lets a call through, turns it down, or holds it until somebody has decided."""

    def __init__(self, pauses: Pauses, caller: Caller, timeout: float) -> None:
        self._caller = caller
        self._timeout = timeout
        self._decisions = {
            identity(call): (request.decider, decision)
            for _, request, decision in pauses.decided()
            for call in request.calls
        }
        self._held: dict[str, tuple[Decider, float | None]] = {}

    async def let_through(self, tool: Tool, record: CallRecord) -> bool:
        """If not, the record says why. A decision stands whatever the tool's rule has become since."""
        if self._decisions and (decided := self._decisions.get(identity(_call(record)))):
            decider, decision = decided
            if not decision:
                reason = f"Their reason: {decision.reason}" if decision.reason else "They gave no reason."
                record.error = f"not run: rejected by the {decider}. {reason}"
            return decision.approved
        try:
            needed = await self._decider(tool.approval, tool, record)
        except Exception as error:
            log.warning("approval_rule_raised", tool=tool.name, error=type(error).__name__)
            record.error, record.repeatable = f"not run: its approval rule raised {type(error).__name__}", True
            return False
        if needed is None:
            return True
        if _size(_call(record)) > _REQUEST_BYTES or not storable([[record.arguments]]):
            record.error = "not run: it needs an approval, and its arguments are too large to be shown for one"
        else:
            self._held[record.call] = needed, tool.approval_expires
            record.status, record.error = "held", HELD
        return False

    def request(self, records: Sequence[CallRecord]) -> ApprovalRequest | None:
        """For the first step that has held calls: as many of them as have the same decider, and fit in an answer."""
        held = {record.call: record for record in records if record.status == "held" and record.call}
        if (first := next(iter(held.values()), None)) is None:
            return None
        calls, size = [], 0
        for record in held.values():
            is_alike = record.step == first.step and self._held[record.call] == self._held[first.call]
            if is_alike and (size := size + _size(_call(record))) <= _REQUEST_BYTES:
                calls.append(_call(record))
        decider, seconds = self._held[first.call]
        return ApprovalRequest(calls=tuple(calls), decider=decider, expires_in=seconds)

    async def _decider(self, rule: ApprovalRule, tool: Tool, record: CallRecord) -> Decider | None:
        verdict: object = rule
        if callable(rule):
            fields = tool.input_schema.get("properties", {}).items()
            defaults = {name: each["default"] for name, each in fields if isinstance(each, dict) and "default" in each}
            async with asyncio.timeout(self._timeout):
                # A copy, so that the rule cannot change what is approved.
                verdict = await called(rule, json.loads(json.dumps(defaults | record.arguments)), self._caller)
        return "customer" if verdict == "customer" else "staff" if verdict else None


def _call(record: CallRecord) -> ApprovalCall:
    return ApprovalCall(tool=record.tool, arguments=record.arguments, call_id=record.call)


def _size(call: ApprovalCall) -> int:
    return len(json.dumps(call.model_dump()))
