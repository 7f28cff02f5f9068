import asyncio

import pytest
from pydantic import BaseModel

from tests.unit.agents.planner.kit import execute, step
from turnlog.agents.calling import UnstoredJournal
from turnlog.agents.tools import Caller, ToolError, tool
from turnlog.events.domain import limits
from turnlog.events.domain.codec import encode


class Folder(BaseModel):
    name: str
    files: list[int]


@pytest.fixture
def done():
    return []


@pytest.fixture
def tools(done):
    @tool(read_only=True)
    async def folder(size: int) -> Folder:
        if size < 0:
            raise ToolError("no such folder")
        done.append(size)
        return Folder(name=f"f{size}", files=list(range(size)))

    @tool(read_only=True)
    async def echo(value: object):
        return value

    @tool
    async def send(text: str):
        done.append(text)

    return [folder, echo, send]


@pytest.mark.parametrize(
    ("steps", "reason"),
    [
        ([step("a", "foldr", size=1)], "step 'a': there is no tool 'foldr' (did you mean folder?)"),
        ([step("a", "folder")], "step 'a': 'size' is a required property"),
        ([step("a", "folder", size="big")], "argument 'size': 'big' is not of type 'integer'"),
        ([step("a", "echo", value="${b}"), step("b", "echo", value="${a}")], "in a cycle: a -> b -> a"),
        ([step("a", "echo", value=1, after=["a"])], "in a cycle: a -> a"),
        ([step("a", "echo", value="${nobody}")], "it refers to 'nobody', but no step has that id"),
        ([step("a", "echo", value=1), step("a", "echo", value=2)], "an earlier step has the same id"),
        ([step("a", "folder", size=1), step("b", "echo", value="${a/title}")], "a has no field 'title' (its fields"),
        ([step("a", "folder", size=1), step("b", "echo", "${a/name}", value=1)], "${a/name} is not a list"),
        (
            [step("a", "folder", [1], size="${item}"), step("b", "echo", {"f": "${a}"}, value="${f/files/x}")],
            "f/files is a list",
        ),
        ([step("a", "echo", "all of them", value=1)], "must be a list, or one reference"),
        ([{"id": "a", "name": "echo", "arguments": {}}], "a step has no field 'arguments'"),
        ([{"name": "echo"}], "step '#2': 'id' must be a short name"),
        (["echo"], "a step must be an object"),
        ([step(n, "echo", value=n) for n in range(45)], "a plan may have 40 steps"),
    ],
)
async def test_an_invalid_plan_gets_one_precise_error_and_writes_nothing(tools, done, steps, reason):
    errors, results = await execute(tools, step("w", "send", text="hello"), *steps)
    assert len(errors) == 1
    assert reason in errors[0]
    assert "hello" not in done
    assert results["w"].status == "skipped"


async def test_a_step_may_refer_to_a_later_one(tools):
    _, results = await execute(tools, step(1, "echo", value="${2/name}"), step(2, "folder", size=3))
    assert results["1"].value == "f3"


async def test_a_step_waits_only_for_its_own_inputs(tools):
    released = asyncio.Event()

    @tool(read_only=True, timeout=5, retries=0)
    async def slow():
        await released.wait()

    @tool(read_only=True)
    async def release(value: int):
        released.set()

    steps = [step("slow", "slow"), step("a", "echo", value=1), step("b", "release", value="${a}")]
    _, results = await execute([*tools, slow, release], *steps)
    assert results["slow"].status == "ok"


async def test_for_each_nests_and_its_result_is_one_list(tools):
    _, results = await execute(
        tools,
        step("folders", "folder", [2, 0, 1], size="${item}"),
        step("files", "echo", {"f": "${folders}", "n": "${f/files}"}, value="${f/name}/${n}"),
        step("none", "echo", "${folders/1/files}", value="${item}"),
    )
    assert results["files"].value == ["f2/0", "f2/1", "f1/0"]
    assert (results["none"].status, results["none"].value) == ("ok", [])


async def test_for_each_keeps_to_its_limits_on_size_and_concurrency():
    running, most, full = 0, 0, asyncio.Event()

    @tool(read_only=True)
    async def work(n: int):
        nonlocal running, most
        running += 1
        most = max(most, running)
        if running == 3:
            full.set()
        await full.wait()
        await asyncio.sleep(0)
        running -= 1

    steps = [step(name, "work", list(range(size)), n="${item}") for name, size in [("fits", 10), ("big", 11)]]
    _, results = await execute([work], *steps, for_each=10, concurrency=3)
    assert (most, len(results["fits"].calls), results["big"].calls) == (3, 10, ())
    assert "more than 10 calls" in results["big"].error
    _, results = await execute([work], steps[0], calls=4)
    assert [call.status for call in results["fits"].calls] == ["ok"] * 4 + ["failed"] * 6


async def test_after_one_item_fails_reads_loop_over_the_rest_but_no_total_or_write_builds_on_it(tools, done):
    _, results = await execute(
        tools,
        step("folders", "folder", [1, -1, 2], size="${item}"),
        step("names", "echo", "${folders}", value="${item/name}"),
        step("total", "echo", value="${folders/*/name}"),
        step("mail", "send", "${names}", text="${item}"),
    )
    assert [result.status for result in results.values()] == ["partial", "partial", "skipped", "skipped"]
    assert (results["names"].value, done) == (["f1", "f2"], [1, 2])


async def test_one_wrong_item_stops_a_batch_of_writes_before_the_first(tools, done):
    _, results = await execute(tools, step("mail", "send", ["fine", {"not": "text"}], text="${item}"))
    assert (results["mail"].status, done) == ("failed", [])


async def test_equal_reads_share_one_call_unless_a_write_lies_between_and_equal_writes_do_not(tools, done):
    await execute(
        tools,
        step("a", "folder", size=1),
        step("b", "folder", size="1"),
        step("w", "send", ["x", "x"], text="${item}", after=["a"]),
        step("c", "folder", size=1, after=["w"]),
    )
    assert done == [1, "x", "x", 1]


async def test_the_runtime_retries_reads_but_never_writes_or_refusals():
    tries = []

    def made(name, failure, **options):
        async def function():
            tries.append(name)
            if tries.count(name) == 1:
                await failure()
            return "fine"

        return tool(name=name, timeout=0.05, **options)(function)

    async def breaks():
        raise OSError("password=hunter2")

    async def refuses():
        raise ToolError("closed on Sundays")

    hangs = asyncio.Event().wait
    tools = [made(f"read_{n}", failure, read_only=True) for n, failure in enumerate([breaks, hangs, refuses])]
    tools += [made(f"write_{n}", failure) for n, failure in enumerate([breaks, hangs, refuses])]
    _, results = await execute(tools, *(step(one.name, one.name) for one in tools))
    assert [(r.status, r.error, tries.count(name)) for name, r in results.items()] == [
        ("ok", "", 2),
        ("ok", "", 2),
        ("failed", "closed on Sundays", 1),
        ("unknown", "the tool raised OSError, outcome unknown", 1),
        ("unknown", "timed out (the limit is 0.05 s), outcome unknown", 1),
        ("failed", "closed on Sundays", 1),
    ]


async def test_a_write_starts_after_its_start_and_its_inputs_are_recorded_and_has_a_stable_key(tools):
    seen = []

    @tool
    async def pay(amount: int, caller: Caller):
        seen.append(([recorded.kind for recorded in journal.steps], caller.idempotency_key))

    for amount in (5, 5, 6):
        journal = UnstoredJournal()
        await execute([*tools, pay], step("a", "echo", value=amount), step("b", "pay", amount="${a}"), journal=journal)
    assert seen[0][0] == ["tool_finished", "tool_started"]
    assert seen[0][1] == seen[1][1] != seen[2][1]


def nested(depth):
    return [nested(depth - 1)] if depth else "core"


@pytest.mark.parametrize("value", ['"é\\' * 400_000, nested(100), {"k" * 9000: 1}], ids=["large", "deep", "long key"])
async def test_a_result_that_no_event_could_hold_is_kept_whole_in_parts(tools, value):
    runs, journal = [], UnstoredJournal()

    @tool(read_only=True)
    async def dump():
        runs.append(1)
        return value

    await execute([dump], step("a", "dump"), journal=journal)
    _, results = await execute([dump, *tools], step("a", "dump"), step("b", "echo", value="${a}"), journal=journal)
    assert (results["b"].value == value, runs) == (True, [1])
    for recorded in journal.steps:
        event = recorded.model_copy(update={"conversation_id": "c", "question_id": "q"})
        limits.check(event)
        limits.check_size(len(encode(event)))


async def test_a_result_beyond_the_limit_fails_a_read_but_not_a_write_that_happened():
    async def dump():
        return "x" * 2000

    tools = [tool(name="read", read_only=True)(dump), tool(name="write")(dump)]
    _, results = await execute(tools, step("r", "read"), step("w", "write"), result_bytes=1000)
    assert (results["r"].status, results["r"].error) == ("failed", "the result is over 1000 bytes")
    assert (results["w"].status, results["w"].value[:4]) == ("ok", "Done")
