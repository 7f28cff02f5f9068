"""An approved write runs at most once and an unapproved one never, whatever fails."""

import asyncio

import pytest

from tests.simulation import approvals, bugs
from tests.simulation.approvals import OWN, PLANNER, play_desk_seed, play_plot
from tests.simulation.stories import until, until_state
from turnlog.events.log.entry import PARKED

SEEDS = 6


def test_the_promises_hold_under_seeded_faults():
    writes = 0
    for seed in range(SEEDS):
        run, desk = play_desk_seed(seed)
        assert (seed, run.broken) == (seed, [])
        writes += len(desk.writes)
    assert writes > SEEDS


async def the_agents_die_during_the_write(desk, case):
    desk.write_seconds = (0.5,)
    await desk.decide(case)
    while not desk.writes:
        await asyncio.sleep(0.0005)
    for process in desk.world.running("agents"):
        process.crash()


async def it_is_parked_and_every_process_dies_first(desk, case):
    name = case.asked.conversation_id
    # Enough for its head to be stored, with the pause in it.
    for _ in range(12):
        await desk.user.record(name)
    await desk.user.record("another")
    await until_state(desk.world, name, PARKED)
    for process in desk.world.running("writer", "agents", "projector"):
        process.crash()
    await desk.decide(case)
    await until(lambda: desk.writes)


async def it_is_cancelled_first(desk, case):
    await desk.cancel(case)
    await desk.decide(case)


CASES = [
    (approvals.approved_by_two_at_once, PLANNER, 2, bugs.decided_approval_stays_pending, "at most once"),
    (approvals.approved_in_a_fork_too, PLANNER, 2, bugs.copied_approval_can_be_decided, "unapproved"),
    (approvals.rejected, PLANNER, 0, bugs.rejection_passes_for_approval, "unapproved"),
    (it_is_cancelled_first, OWN, 0, bugs.decided_approval_stays_pending, "at most once"),
    (the_agents_die_during_the_write, OWN, 1, bugs.write_is_not_claimed, "at most once"),
    (approvals.approved_and_then_replied_to, OWN, 1, bugs.resumed_question_has_no_journal, "at most once"),
    (it_is_parked_and_every_process_dies_first, PLANNER, 2, None, ""),
]


@pytest.mark.parametrize(("plot", "agent", "writes", "bug", "promise"), CASES, ids=[c[0].__name__ for c in CASES])
def test_the_promises_hold_and_a_planted_bug_is_caught_when(plot, agent, writes, bug, promise):
    run, desk = play_plot(plot, agent)
    assert (run.broken, len(desk.writes)) == ([], writes)
    if bug:
        with bug():
            broken = play_plot(plot, agent)[0].broken
        assert [text for text in broken if text.startswith(promise)], broken
