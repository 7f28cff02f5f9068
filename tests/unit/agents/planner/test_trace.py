from turnlog.agents.planner.trace import trace_of
from turnlog.events.domain import model as m
from turnlog.service.cli.trace_tree import drawn

ABOUT = {"conversation_id": "c", "question_id": "q"}
ASKED = m.QuestionAsked(conversation_id="c", event_id="q", text="What is the pay?")
USAGE = {"prompt_tokens": 900, "completion_tokens": 40}


def test_a_withheld_answer_says_so_and_is_not_charged_its_hidden_steps():
    hidden = {"extensions": {"withheld": "You may not read it."}}
    step = m.StepRecorded(**ABOUT, **hidden, step_id="plan:1", kind="plan")
    trace = trace_of([ASKED, step, m.QuestionAnswered(**ABOUT, **hidden, text="", usage=USAGE)], "q")
    assert (trace["withheld"], trace["usage"], trace["answer"]["usage"]) == ("You may not read it.", USAGE, {})
    assert drawn(trace).label.plain.splitlines()[1].startswith("withheld")


def test_an_answer_with_no_hidden_step_has_its_own_tokens():
    trace = trace_of([ASKED, m.QuestionAnswered(**ABOUT, text="Enough.", usage=USAGE)], "q")
    assert (trace["withheld"], trace["answer"]["usage"]) == ("", USAGE)
