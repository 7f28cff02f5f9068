import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from turnlog.agents.planner.parser import PlanParser
from turnlog.agents.planner.references import BadReference, resolve

VALUES = {
    "user": {"id": 7, "name": "Ada", "tags": ["a", "b"], "a/b": 1, "boss": None, "bio": "${user/id}"},
    "orders": [{"total": 1.5, "items": [1, 2]}, {"total": 2, "items": [3]}],
}


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("${user/id}", 7),
        ("${user/tags}", ["a", "b"]),
        ("${user/boss}", None),
        ("${user/a~1b}", 1),
        ("${user/name} is ${user/id}", "Ada is 7"),
        ("${user/id}${user/id}", "77"),
        ("tags: ${user/tags}", 'tags: ["a","b"]'),
        ({"deep": ["${orders/1/total}", 4]}, {"deep": [2, 4]}),
        ("${orders/*/total}", [1.5, 2]),
        ("${orders/*/items/*}", [1, 2, 3]),
        ("$${user/id} costs $5", "${user/id} costs $5"),
        ("", ""),
    ],
)
def test_a_reference_keeps_its_type_alone_and_is_interpolated_in_text(template, expected):
    assert resolve(template, VALUES) == expected


def test_tool_output_is_never_scanned_for_references():
    assert resolve(["${user/bio}", "is ${user/bio}"], VALUES) == ["${user/id}", "is ${user/id}"]


@pytest.mark.parametrize(
    ("template", "reason"),
    [
        ("${user/nmae}", "user has no field 'nmae' (its fields are: id, name"),
        ("${orders/5}", "orders has 2 items, so there is no item 5"),
        ("${orders/total}", "write /0/total for the first item's, or /*/total"),
        ("${user/name/0}", "user/name is \"Ada\", which has no '0'"),
        ("${user.name}", "is no reference: write ${step/field/0}"),
        ("${user/name", "is no reference"),
        ("${user/~2}", "write ~0 for ~"),
    ],
)
def test_a_bad_pointer_says_where_it_went_wrong(template, reason):
    with pytest.raises(BadReference) as raised:
        resolve(template, VALUES)
    assert reason in str(raised.value)


STEPS = [{"id": "a", "name": "t", "args": {"code": '```json\n[{"x": "}]"}]\n```'}}, {"id": "b", "name": "solver"}]
ARRAY = json.dumps(STEPS, indent=1)


def parsed(*pieces):
    parser = PlanParser()
    early = [raw for piece in pieces for raw in parser.feed(piece)]
    return early, parser.finish(), parser.error


@pytest.mark.parametrize("text", [ARRAY, f"```json\n{ARRAY}\n```", f'{{"steps": {ARRAY}}}', f"{ARRAY} Done [{{}}]"])
@settings(derandomize=True, max_examples=25, deadline=None)
@given(cuts=st.lists(st.integers(0, len(ARRAY))))
def test_steps_come_out_early_however_the_reply_is_fenced_and_split(text, cuts):
    edges = [0, *sorted(cuts), len(text)]
    assert parsed(*map(text.__getitem__, map(slice, edges, edges[1:]))) == (STEPS, [], "")


def test_a_step_comes_out_with_its_closing_brace():
    assert PlanParser().feed('[{"id": "a"}') == [{"id": "a"}]


def test_a_plan_after_prose_is_read_only_once_the_reply_is_whole():
    assert parsed(f"Here is [my] plan:\n```\n{ARRAY}\n```") == ([], STEPS, "")


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("I would rather chat.", "no JSON array"),
        ('[{"id": "a"}', "the closing ] is missing"),
        ('[{"id": "a"}, {id: "b"}]', "Expecting property name"),
        ('[{"id": NaN}]', "NaN"),
        ('[{"id": "\\ud800"}]', "broken Unicode"),
        ('[{"a":' + "[" * 5000 + "]" * 5000 + "}]", "nested"),
        ('[{"id": "' + "x" * 200_000 + '"}]', "longer than"),
    ],
    ids=lambda value: value[:20],
)
def test_an_unreadable_plan_says_why(text, reason):
    assert reason in parsed(text)[2]
