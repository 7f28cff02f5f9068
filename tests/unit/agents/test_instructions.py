import pytest

from turnlog import CannotAnswer
from turnlog.agents.instructions import instructions_for
from turnlog.service.settings import Settings


def test_search_and_chat_add_a_prompt_and_tool_agents_let_it_replace():
    assistants = Settings(assistants={kind: {} for kind in ("search", "chat", "planner", "react")}).assistants
    told = [instructions_for(each.prompt, "Ours.", "Theirs.") for each in assistants.values()]
    assert told == ["Ours.\n\nTheirs."] * 2 + ["Theirs."] * 2


def test_a_refused_prompt_fails_the_question_and_no_prompt_changes_nothing():
    assert {instructions_for(rule, "Ours.", "") for rule in ("add", "replace", "refuse")} == {"Ours."}
    with pytest.raises(CannotAnswer, match="takes no prompt"):
        instructions_for("refuse", "Ours.", "Theirs.")
