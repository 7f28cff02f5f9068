from turnlog.events.domain.head import Head, OpenQuestion
from turnlog.service.app.notices import holdups


def queue(*agents):
    return Head("c", queue=tuple(OpenQuestion(f"q{n}", n, agent, "", False, None) for n, agent in enumerate(agents, 2)))


def test_nothing_is_said_of_a_question_whose_turn_it_is_unless_its_agent_is_known_to_be_absent():
    assert holdups(queue("echo"), 2, "echo", {"echo"}) == holdups(queue("echo"), 2, "echo", None) == ""
    assert holdups(queue("echo"), 2, "echo", set()).endswith("'echo' (no agent is known to be running)")


def test_a_waiting_question_blames_the_first_in_line_and_each_absent_agent_once():
    assert holdups(queue("a", "a", "b"), 4, "b", {"a", "b"}) == "it waits behind c.2 (to the agent 'a') and 1 more"
    assert holdups(queue("a", "a"), 3, "a", {"b"}).count("no live process") == 1
    assert holdups(queue("a", "c"), 3, "c", {"b"}).count("no live process") == 2


def test_an_absent_agent_that_needs_a_model_says_so_unless_another_shows_that_there_is_one():
    assert "TURNLOG_MODEL_URL" in holdups(None, 2, "chat", {"echo", "search"})
    assert "TURNLOG_MODEL_URL" not in holdups(None, 2, "chat", {"planner"}) + holdups(None, 2, "chta", {"echo"})
