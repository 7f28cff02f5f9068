import json
from datetime import date, datetime
from typing import Annotated, Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from tests.unit.agents.planner.kit import execute, step
from turnlog.agents.tools import Caller, Tool, tool
from turnlog.agents.tools.arguments import WrongArguments, fitted
from turnlog.agents.tools.excerpts import cut, cut_by_depth, shares
from turnlog.agents.tools.hooks import CachedHook
from turnlog.agents.tools.schemas import signature
from turnlog.agents.tools.toolbox import by_name, relevant
from turnlog.events.domain.errors import Misconfigured


class Window(BaseModel):
    first: date = Field(description="The first day")
    days: int


@tool(read_only=True)
def book(
    code: Annotated[str, "As printed"] = "",
    count: Annotated[int, Field(ge=0)] = 1,
    price: float = 0,
    day: date | None = None,
    at: datetime | None = None,
    vip: bool = False,
    size: Literal["small", "large"] = "small",
    seats: list[int] | None = None,
    window: Window | None = None,
) -> Window:
    """Books a table."""
    return window


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("code", 42, "42"),
        ("code", "007", "007"),
        ("count", "42", 42),
        ("count", 3.0, 3),
        ("count", "12345678901234567890123", 12345678901234567890123),
        ("price", "1.50", 1.5),
        ("vip", "True", True),
        ("size", "LARGE", "large"),
        ("seats", "4", [4]),
        ("seats", '["4", 5]', [4, 5]),
        ("day", "March 4, 2024", "2024-03-04"),
        ("day", "4 Mar 2024", "2024-03-04"),
        ("day", "2024/03/04", "2024-03-04"),
        ("day", "25.12.2024", "2024-12-25"),
        ("day", "12/25/2024", "2024-12-25"),
        ("day", "2024-03-04T00:00:00", "2024-03-04"),
        ("at", "March 4 2024 5pm UTC", "2024-03-04T17:00:00+00:00"),
        ("window", {"first": "20240304", "days": "2"}, {"first": "2024-03-04", "days": 2}),
    ],
)
def test_a_safe_mismatch_is_converted(name, given, expected):
    assert json.dumps(fitted(book, {name: given})) == json.dumps({name: expected})


@pytest.mark.parametrize(
    ("name", "given"),
    [
        ("count", "007"),
        ("count", 2.5),
        ("count", True),
        ("count", "1,000"),
        ("count", -1),
        ("code", ["a"]),
        ("code", False),
        ("vip", "maybe"),
        ("size", "huge"),
        ("day", "03/04/2024"),
        ("day", "March 2024"),
        ("day", "March 4"),
        ("day", "tomorrow"),
        ("day", "2024-02-30"),
        ("day", "2024-13-01"),
        ("day", "2024-03-04T23:30:00"),
        ("at", "March 4 2024 5pm CST"),
        ("colour", "red"),
    ],
)
def test_a_guess_is_refused_and_the_argument_named(name, given):
    with pytest.raises(WrongArguments, match=f"argument '{name}'"):
        fitted(book, {name: given})


def test_null_for_an_optional_argument_means_its_default():
    assert fitted(book, {"count": None, "day": None}) == {"day": None}


async def test_a_function_gets_python_types_and_its_result_is_json():
    _, results = await execute([book], step("a", "book", window={"first": "4 March 2024", "days": 2}))
    assert results["a"].value == {"first": "2024-03-04", "days": 2}


def test_a_signature_describes_inputs_and_outputs():
    text = signature(book)
    assert 'book(code?: string = "" /* As printed */, count?: integer<minimum 0> = 1' in text
    assert text.endswith("-> {first: string<format date> /* The first day */, days: integer}\n  Books a table.")


async def test_the_caller_comes_from_the_runtime_and_never_from_the_plan():
    @tool
    async def whoami(json: str, caller: Caller | None = None) -> str:
        return f"{caller.owner} {json}"

    assert signature(whoami) == "whoami(json: string) -> string [changes data]"
    assert (await execute([whoami], step("a", "whoami", json="x")))[1]["a"].value == "ada x"
    errors, _ = await execute([whoami], step("a", "whoami", json="x", caller={"owner": "eve"}))
    assert errors == ["step 'a': there is no argument 'caller' (the arguments are: json)"]


def test_a_tool_that_cannot_work_is_refused_when_it_is_defined():
    def untyped(x): ...

    def opaque(x: CachedHook): ...

    def plain(x: int): ...

    for define, reason in [
        (lambda: tool(untyped), "annotation"),
        (lambda: tool(opaque), "JSON cannot express"),
        (lambda: tool(retries=2)(plain), "cannot be retried"),
        (lambda: by_name([tool(plain), tool(plain)]), "two tools"),
        (lambda: by_name([tool(name="solver")(plain)]), "ends a plan"),
    ]:
        with pytest.raises(Misconfigured, match=reason):
            define()


JSON = st.recursive(st.text(max_size=300) | st.integers(), lambda s: st.lists(s) | st.dictionaries(st.text(), s))


@settings(derandomize=True, max_examples=60, deadline=None)
@given(JSON, st.integers(20, 400))
def test_a_cut_value_fits_its_budget(value, budget):
    assert len(cut(value, budget)) <= budget
    assert len(cut_by_depth(value, budget)) <= budget


def test_a_cut_keeps_the_shape_and_says_what_is_gone():
    shown = json.loads(cut({"rows": [{"n": n} for n in range(1000)], "total": 1000}, 120))
    assert shown["total"] == 1000
    assert shown["rows"][-1] == f"… [{1001 - len(shown['rows'])} more items cut]"


def test_a_tree_loses_its_deepest_levels_first():
    tree = {"org": "acme", "projects": [{"name": f"p{n}", "services": ["s" * 30] * 9} for n in range(5)]}
    shown = json.loads(cut_by_depth(tree, 400))
    assert shown["projects"] == [{"name": f"p{n}", "services": "… [9 items cut]"} for n in range(5)]


def test_small_results_stay_whole_beside_a_large_one():
    assert shares([10, 5000, 30], 200) == [10, 160, 30]


def test_of_many_tools_the_relevant_ones_are_chosen_with_those_that_feed_them():
    def made(name, description, needs=(), gives=()):
        output = {"properties": {field: {} for field in gives}}
        return Tool(
            name=name, description=description, input_schema={"required": needs}, output_schema=output, run=None
        )

    tools = [made(f"get_{n}", f"Gets the thing {'x' * n}") for n in range(1, 48)]
    tools += [made("getInvoices", "Gets bills", needs=["account_id"]), made("me", "Who", gives=["account_id"])]
    chosen = relevant(by_name(tools), "Get the last invoice", 3, always=["get_9"])
    assert [tool.name for tool in chosen] == ["get_9", "getInvoices", "me"]


async def test_a_hook_is_cached_per_caller_until_it_expires_and_a_failure_is_not():
    calls, now = [], [0]

    def hook(caller):
        calls.append(caller.owner)
        if len(calls) == 1:
            raise OSError
        return {"for": caller.owner}

    cached = CachedHook("warm_up", hook, 60, 5, clock=lambda: now[0])
    got = [await cached.get(Caller(owner=owner, question_id=str(n))) for n, owner in enumerate("aaab")]
    assert got == [None, {"for": "a"}, {"for": "a"}, {"for": "b"}]
    now[0] = 61
    await cached.get(Caller(owner="a"))
    assert calls == ["a", "a", "b", "a"]
