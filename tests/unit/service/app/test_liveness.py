from turnlog.events.log.backlog import Waiting
from turnlog.events.log.presence import Announcement
from turnlog.service.app.liveness import RoleWatch, agent_state

ALIVE = [Announcement(role="writer")]


def downs(*looks):
    """Each look is the role's position and its announcements."""
    watch = RoleWatch(30)
    return [watch.look([Waiting(position)], processes, now).down for now, (position, processes) in enumerate(looks)]


def test_a_role_is_down_once_it_stops_announcing_even_if_it_moved_just_before():
    assert downs((1, ALIVE), (2, []), (2, []), (2, ALIVE)) == [False, True, True, False]


def test_a_role_that_moves_without_announcing_is_not_down_even_when_idle_afterwards():
    assert downs((1, []), (2, []), (2, []), (2, ALIVE), (2, [])) == [True, False, False, False, True]


def test_nobody_is_called_down_where_announcements_cannot_be_read():
    assert downs((1, None), (1, None)) == [False, False]


def test_a_role_is_stalled_when_old_work_waits_and_it_has_not_moved_for_as_long():
    watch = RoleWatch(30)
    looks = [(0, 1, 10), (25, 1, 35), (26, 2, 36), (50, 2, 60), (57, 2, 67)]
    stalled = [watch.look([Waiting(position, 5, age)], ALIVE, now).stalled for now, position, age in looks]
    assert stalled == [False, True, False, False, True]


def test_a_wrong_clock_is_named_before_what_it_causes():
    ahead = Announcement(role="writer", clock=7200, seen_at=0, problem="commits are refused")
    assert (
        RoleWatch(30).look([Waiting(0)], [ahead], 0).problem
        == "its clock is 120 minutes ahead of the brokers'; commits are refused"
    )


def test_a_busy_agent_a_stopped_one_and_an_unknown_name_differ():
    names, familiar = ("echo", "billing", "biling", "human"), {"echo", "billing"}
    for served, states in (
        ({"echo"}, ["busy", "stopped", "unknown_name", "with_staff"]),
        (set(), ["stopped", "stopped", "stopped", "with_staff"]),
        (None, ["unknown", "unknown", "unknown", "with_staff"]),
    ):
        assert [agent_state(name, served, familiar) for name in names] == states
