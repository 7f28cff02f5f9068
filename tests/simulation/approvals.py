"""Approvals under faults: their agents, their traffic, and their promise.

Each write is noted outside the store, so the check also covers conversations that were deleted.
"""

import asyncio
import json
import random
import time
from collections import Counter
from functools import partial
from types import SimpleNamespace
from typing import NamedTuple

from tests.simulation.promises import TOPICS, records_of
from tests.simulation.runs import play, play_seed
from tests.simulation.world import SESSION, Shape
from turnlog import Caller, Conflict, Handoff, tool
from turnlog.agents.models import Reply
from turnlog.agents.planner.agent import PlannerAgent
from turnlog.agents.runtime.role import run_agents
from turnlog.agents.runtime.turn import AgentOptions
from turnlog.agents.tools.config import ToolAssistant
from turnlog.agents.tools.toolbox import Toolbox
from turnlog.events.domain import codec
from turnlog.events.domain import model as m
from turnlog.events.domain.names import interaction_id

OWN, PLANNER = "own", "planner"
_PARTS = {OWN: ("",), PLANNER: ("a", "b")}
# The agents that hand a question to one of those.
_FRONTS = {f"to-{agent}": agent for agent in _PARTS}
_EXPIRY_SECONDS = 1


class Write(NamedTuple):
    conversation_id: str
    order: str
    time: float


class Case(NamedTuple):
    """An approval that was asked for."""

    asked: m.QuestionAsked
    approval_id: str

    @property
    def payer(self):
        return _FRONTS.get(self.asked.agent, self.asked.agent)


class _Model:
    """Plans one step that pays each part of the order. Its other reply passes for a verdict or an answer."""

    async def stream(self, request):
        text = "Done."
        if request.messages[0].text.startswith("You plan"):
            orders = [request.messages[-1].text + part for part in _PARTS[PLANNER]]
            pay = {"id": "pay", "name": "pay", "for_each": {"order": orders}, "args": {"order": "${order}"}}
            text = json.dumps([pay, {"id": "end", "name": "solver", "args": {"note": ""}}])
        yield text
        yield Reply(text=text)


async def _front(question, history):
    return Handoff((await question.delegate("directory", question.agent)).text)


async def _directory(question, history):
    return _FRONTS[question.text]


class Desk:
    """Customers whose orders are paid back once staff approve, by a user's own agent or by the real planner."""

    def __init__(self, world, user, chance):
        self.world, self.user, self._random = world, user, chance
        self.writes, self.cases = [], []
        self.write_seconds = (0, 0.05, 0.5)
        self._count = 0
        world.keep_running("agents", self._serve)

    async def _serve(self, store, stop):
        @tool(approval=True)
        async def pay(order: str, caller: Caller) -> None:
            await self._pay(caller.conversation_id, order)

        models = SimpleNamespace(get=lambda name: _Model())
        agents = {OWN: self._own_agent, PLANNER: PlannerAgent(ToolAssistant(), models, Toolbox([pay]))}
        agents |= {"directory": _directory, **dict.fromkeys(_FRONTS, _front)}
        await run_agents(store, agents, None, AgentOptions(session_timeout=SESSION, drain=1), stop)

    async def _own_agent(self, question, history):
        """It pauses again after its write, and so passes that write once more on its way to the reply."""
        if await question.approval("pay", {"order": question.text}, **question.options):
            try:
                await question.once("pay", self._pay, question.conversation_id, question.text)
            except Conflict:
                return "The outcome is unknown."
        return await question.ask_back("Anything else?")

    async def _pay(self, conversation_id, order):
        self.world.note(f"WRITE {order} in {conversation_id}")
        self.writes.append(Write(conversation_id, order, time.monotonic()))
        await asyncio.sleep(random.choice(self.write_seconds))

    async def run(self, actions):
        await asyncio.gather(*(self._customer() for _ in range(actions // 3)))

    async def _customer(self):
        await asyncio.sleep(self._random.random())
        plot, agent = self._random.choice(PLOTS), self._random.choice((*_PARTS, *_FRONTS))
        if case := await self.ask(agent, expires=plot is near_its_expiry):
            await plot(self, case)

    async def ask(self, agent, *, expires=False):
        """In a new conversation. None if a fault kept the question out."""
        self._count += 1
        name = self._random.choice(("c", "Chat ")) + str(self._count)
        entry = await self.user.ask(name, agent=agent, options={"expires_in": _EXPIRY_SECONDS} if expires else None)
        if not entry.is_stored:
            return None
        self.cases.append(case := Case(entry.event, entry.receipts[0].interaction_id))
        while (name.encode(), entry.event.event_id) not in self._answered():
            await asyncio.sleep(0.25)
        return case

    def _answered(self):
        return {(record.key, record.header("question_id")) for record in records_of(self.world, TOPICS.answers)}

    async def decide(self, case, decision="approve", actor="sam"):
        fields = {"approval_id": case.approval_id, "decision": decision, "actor": actor}
        return await self.user.submit(self.user.event(m.ApprovalDecided, case.asked.conversation_id, **fields))

    async def cancel(self, case):
        name, question_id = case.asked.conversation_id, case.asked.event_id
        await self.user.submit(self.user.event(m.CancelRequested, name, question_id=question_id))

    async def race(self, *actions):
        async def begin(action, delay):
            await asyncio.sleep(delay)
            await action

        await asyncio.gather(*(begin(action, self._random.choice((0, 0, 0.002, 0.05))) for action in actions))


async def approved_and_then_replied_to(desk, case):
    decided = await desk.decide(case)
    await desk.user.submit(decided.event)
    await desk.user.ask(case.asked.conversation_id, agent=OWN)


async def rejected(desk, case):
    await desk.decide(case, "reject")


async def left_undecided(desk, case):
    await desk.user.ask(case.asked.conversation_id)


async def approved_by_two_at_once(desk, case):
    await desk.race(desk.decide(case), desk.decide(case, actor="sue"))


async def approved_and_rejected_at_once(desk, case):
    await desk.race(desk.decide(case), desk.decide(case, "reject", "sue"))


async def approved_in_a_fork_too(desk, case):
    source = case.asked.conversation_id
    copy = Case(
        case.asked.model_copy(update={"conversation_id": f"{source}-fork"}), interaction_id(f"{source}-fork", 2)
    )
    await desk.user.fork(source, f"{source}-fork")
    await desk.race(desk.decide(copy), desk.decide(case), desk.user.fork(source, f"{source}-later"))


async def cancelled_as_it_is_approved(desk, case):
    await desk.race(desk.cancel(case), desk.decide(case))
    await desk.decide(case, actor="sue")


async def deleted_as_it_is_approved(desk, case):
    await desk.race(desk.user.delete(case.asked.conversation_id), desk.decide(case))
    await desk.decide(case, actor="sue")


async def near_its_expiry(desk, case):
    await asyncio.sleep(random.choice((0, 0.7, 2)) * _EXPIRY_SECONDS)
    await desk.decide(case)


PLOTS = (
    approved_and_then_replied_to,
    rejected,
    left_undecided,
    approved_by_two_at_once,
    approved_and_rejected_at_once,
    approved_in_a_fork_too,
    cancelled_as_it_is_approved,
    deleted_as_it_is_approved,
    near_its_expiry,
)


def broken_by(desk, logs):
    """An approved write runs at most once, an unapproved one never, and the log says who decided."""
    # The events topic still has the decisions of a conversation that was deleted, and whose receipts were lost.
    announced = [codec.decode_event(each.value) for each in records_of(desk.world, TOPICS.events) if each.value]
    decisions = [event for event in announced if isinstance(event, m.ApprovalDecided) and not event.copied]
    sent = {entry.event.event_id: entry for entry in reversed(desk.user.ledger)}
    cancelled = {event.question_id for event in announced if isinstance(event, m.CancelRequested)}
    for order, count in Counter(write.order for write in desk.writes).items():
        if count > 1:
            yield f"at most once: {order} was paid {count} times"
    for event in decisions:
        if event.approval_id not in [case.approval_id for case in desk.cases]:
            yield f"unapproved: the copy {event.approval_id} was decided"
        if (event.actor, event.decision) != (sent[event.event_id].event.actor, sent[event.event_id].event.decision):
            yield f"who decided: the log says that {event.actor} decided {event.approval_id}"
    allowed = {}
    for case in desk.cases:
        own = [event for event in decisions if event.approval_id == case.approval_id]
        if len(own) + (case.asked.event_id in cancelled) > 1:
            yield f"at most once: {case.approval_id} was decided or cancelled more than once"
        if own and own[0].decision == "approve":
            orders = [(case.asked.conversation_id, case.asked.text + part) for part in _PARTS[case.payer]]
            allowed |= dict.fromkeys(orders, sent[own[0].event_id].sent_at)
            yield from _lost(desk, case, orders, logs.get(case.asked.conversation_id))
    for write in desk.writes:
        if write.time < allowed.get((write.conversation_id, write.order), float("inf")):
            yield f"unapproved: {write.order} was paid in {write.conversation_id}"


def _lost(desk, case, orders, log):
    """An approved write may be missing only if its conversation was deleted, or the answer says that it is unknown."""
    missing = set(orders) - {(write.conversation_id, write.order) for write in desk.writes}
    answers = [event for event in log or () if isinstance(event, m.QuestionAnswered)]
    if missing and log and not any("unknown" in event.text or "outcome_unknown" in event.flags for event in answers):
        yield f"no stalls: {case.approval_id} was approved, and {sorted(missing)} were not paid"


def _judged(play_with):
    """The run and its desk. `play_with` takes a function that opens the desk."""
    desks = []

    def open_desk(world, user, chance):
        desks.append(Desk(world, user, chance))
        return desks[0]

    run = play_with(open_desk)
    run.broken.extend(broken_by(desks[0], run.logs))
    return run, desks[0]


def play_desk_seed(seed):
    """The seed chooses the install's shape, the customers' plots and the faults."""
    return _judged(partial(play_seed, seed))


def play_plot(plot, agent):
    async def story(open_desk, world, user):
        desk = open_desk(world, user, random.Random(0))
        await plot(desk, await desk.ask(agent))

    return _judged(lambda open_desk: play(partial(story, open_desk), Shape(live_topics=1)))
