"""What one turn has spent on models, from its first attempt to whatever ends it."""

import asyncio
import uuid
from collections.abc import Sequence
from contextlib import suppress

from turnlog.agents.contract import Agent
from turnlog.agents.runtime.attempt import Attempt
from turnlog.agents.spending.budgets import Budgets
from turnlog.agents.spending.tally import Tally
from turnlog.events.domain import model as m
from turnlog.events.domain import usage
from turnlog.events.domain.errors import TurnlogError
from turnlog.events.domain.receipts import Receipt
from turnlog.events.log.dispatch import Dispatch
from turnlog.events.log.inbox import Submitter
from turnlog.events.log.reader import Reader

_SECONDS_FOR_A_LATE_REPORT = 2.0


class Expenses:
    """Puts a turn's usage in its conversation's log, and holds an agent with models of its own to the budget."""

    def __init__(self, dispatch: Dispatch, budgets: Budgets | None) -> None:
        self._dispatch = dispatch._replace(recent=())
        self._budgets = budgets
        self._reported: tuple[usage.Spend, ...] = ()
        self._may_be_logged = False
        self.tally = Tally(dispatch.agent)

    async def admit(self, agent: Agent) -> None:
        if self._budgets and getattr(agent, "budgeted", False) is True:
            await self._budgets.require(self._dispatch.owner)

    async def note(self, model: str, told: dict[str, int]) -> None:
        """Take the usage that the agent itself reports. Calls through turnlog's models are charged already."""
        self._reported = usage.reported(self._dispatch.agent, model, told) if told else ()
        if self._budgets and not self.tally.spends:
            for spend in self._reported:
                await self._budgets.charge(self._dispatch.owner, model, spend.prompt_tokens, spend.completion_tokens)

    async def submit_last(self, attempt: Attempt, last: m.AgentEvent) -> Receipt:
        """Submit the turn's last event, with a label for its usage unless its own fields say it all."""
        spends = self._spends(attempt.steps)
        if spends and not (isinstance(last, m.QuestionAnswered) and spends == self._reported):
            last = last.model_copy(update={"extensions": last.extensions | usage.label_for(spends)})
        # While there is no receipt it may be in the log, and must not be reported again.
        self._may_be_logged = True
        receipt = await attempt.submit(last)
        self._may_be_logged = not receipt.code
        return receipt

    async def report_late(self, reader: Reader, submitter: Submitter, steps: Sequence[m.StepRecorded]) -> None:
        """For a question that the store closed, as at its deadline. An amendment that changes no text carries it."""
        if self._may_be_logged or not (label := usage.label_for(self._spends(steps))):
            return
        name, number = self._dispatch.conversation_id, self._dispatch.number
        with suppress(TurnlogError, TimeoutError):
            async with asyncio.timeout(_SECONDS_FOR_A_LATE_REPORT):
                head = await reader.head(name)
                if head.is_visible(number) and all(asked.number != number for asked in head.queue):
                    amendment = m.InteractionAmended(
                        conversation_id=name,
                        event_id=f"usage-{uuid.uuid4().hex}",
                        actor=self._dispatch.agent,
                        interaction_number=number,
                        extensions=label,
                    )
                    await submitter.submit(amendment, _SECONDS_FOR_A_LATE_REPORT)

    def _spends(self, steps: Sequence[m.StepRecorded]) -> tuple[usage.Spend, ...]:
        """A step is labelled when it brings what another agent spent on this question."""
        # Those from before this agent's leg went with the pause or the handoff that ended its last.
        since = max(self._dispatch.number, self._dispatch.leg)
        delegated = [spend for step in steps if step.number > since for spend in usage.spends_of(step)]
        own = self.tally.spends
        if not (own or delegated):
            return self._reported
        return usage.combined([*own, *usage.unaccounted(self._reported, own), *delegated])
