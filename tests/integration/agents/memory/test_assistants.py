"""Assistants with `memory`, on a scripted model that shows its prompts."""

import asyncio
import io
import json
import re

import pytest

from tests.integration.agents.retrieval.kit import fake_models, write_records  # noqa: F401
from tests.scripted_model import Say, ScriptedModel
from tests.servers import new_prefix
from tests.stack import Stack, new_id, until
from tests.unit.agents.planner.kit import ACCEPT, plan, role_of, step
from turnlog import Attachment, NoteWritten, SummaryWritten, tool
from turnlog.agents.documents.ingest import ingest
from turnlog.events.domain.errors import Unavailable
from turnlog.projector.projections.rebuild import rebuild
from turnlog.service.app.memory import OwnersMemory
from turnlog.service.transfer.exporter import export
from turnlog.service.transfer.files import read_file
from turnlog.service.transfer.importer import Importer

CODE = re.compile(r"\bZQ\w+")
RECALL = ("recall_turns", {"query": "locker code"})


@tool(approval="customer")
def open_locker(code: str) -> str:
    """Open a locker."""
    return "open"


class Script:
    """Its summaries and notes keep every word that begins with ZQ. It answers "Fine.", unless given `answers`."""

    def __init__(self):
        self.answers, self.asked, self.before_summary = [], [], None

    async def __call__(self, seen):
        if seen.last.startswith("Bring the summary"):
            if hook := self.before_summary:
                self.before_summary = None
                await hook()
            return " ".join(["Summed:", *dict.fromkeys(CODE.findall(seen.last))])
        if seen.last.startswith("Note the lasting"):
            noted, said = seen.last.split("<conversation>")
            earlier = re.findall(r"- \((\S+),", noted) or [""]
            return json.dumps({"notes": [{"text": f"Has {c}", "supersedes": earlier[0]} for c in CODE.findall(said)]})
        self.asked.append(seen)
        return self.answers.pop(0) if self.answers else "Fine."


async def reading(question, history):
    return " | ".join([*(note.text for note in question.memory.notes), *(turn.input for turn in question.memory.turns)])


reading.memory, reading.window = {"summaries": False}, 0


@pytest.fixture(scope="module")
async def store(module_stack, fake_models):  # noqa: F811
    stack = module_stack
    stack.model = await stack.exit.enter_async_context(ScriptedModel())
    assistants = {
        "chat": {"memory": True},
        "forgetful": {"kind": "chat"},
        # It reads no index, so its questions wait for no refresh.
        "brief": {"kind": "chat", "history": 1, "memory": {"recall": "none", "notes": False}},
        "noting": {"kind": "chat", "history": 1, "memory": {"write_notes": True, "recall": "none"}},
        "search": {"memory": True},
        "quoting": {"extractive": True, "memory": True},
        "planner": {"memory": True},
        "react": {"memory": {"turns": 1}, "tools": [f"{__file__}:open_locker"]},
    }
    models = {"default": {"url": stack.model.url, "model": "scripted", "retries": 0}}
    stack.settings |= {"models": models, "assistants": assistants, "index": f"{stack.prefix}-documents"}
    stack.settings |= fake_models.settings
    stack.client = type(stack.client)(**stack.settings)
    stack.connection = stack.client._backend
    stack.exit.push_async_callback(stack.client.close)
    await stack.start()
    await stack.start("agents", agents={"reading": reading})
    return stack


@pytest.fixture(autouse=True)
def patience(monkeypatch):
    """On a busy machine an answer would otherwise go without a part of its memory."""
    for name in ("_WAIT_SECONDS", "_SHORT_WAIT_SECONDS"):
        monkeypatch.setattr(f"turnlog.agents.memory.agent.{name}", 120)


@pytest.fixture
def script(store):
    store.model.script = made = Script()
    return made


@pytest.fixture
def client(store):
    return store.client.as_user(new_id(), ["hr"])


@pytest.fixture
def ask(client, script):
    async def prompt_for(conversation, text, agent="chat", **options):
        """The answer, and all that the model was shown for it."""
        answer = await client.ask(conversation, text, agent=agent, **options)
        assert answer.status == "answered", answer.error
        return answer, script.asked[-1].text

    return prompt_for


async def chatter(client, name, count):
    await asyncio.gather(*(client.record(name, f"Remark {n} on the weather", "Quite.") for n in range(count)))


async def settled(client, answer):
    """Waits for the work that follows an answer. Its last write adds its tokens to the turn's."""

    async def is_counted():
        return (await client.interaction(answer.interaction_id)).usage["model_calls"] > answer.usage["model_calls"]

    await until(is_counted)


async def summaries(client, name):
    return [event for event in await client.events(name) if isinstance(event, SummaryWritten)]


async def test_a_fact_from_turn_1_is_there_at_turn_300_both_recalled_and_in_the_summary(client, ask):
    name = new_id()
    first, _ = await ask(name, "My loyalty number is ZQ4471.", "forgetful")
    await chatter(client, name, 296)
    _, without = await ask(name, "What is my loyalty number?", "forgetful")
    await settled(client, (await ask(name, "Nice day."))[0])
    last, prompt = await ask(name, "What is my loyalty number?")
    assert (await client.conversation(name)).num_interactions == 300
    assert ("ZQ4471" in without, "Summed: ZQ4471" in prompt, f"User: {first.input}" in prompt) == (False, True, True)
    given, latest = last.details["memory"], (await summaries(client, name))[-1]
    assert given["summary"] == {"number": latest.number, "first": first.number, "through": latest.through_number}
    assert first.interaction_id in given["turns"]
    assert ("ZQ4471" in last.model_dump_json(), len(prompt) < 4000) == (False, True)


@pytest.mark.parametrize("agent", ["chat", "search", "react", "planner"])
async def test_another_conversation_and_a_new_note_reach_the_next_question_and_no_other_owners(
    store, client, ask, script, agent, tmp_path
):
    await ingest(
        store.opensearch, store.prefix, write_records(tmp_path / "a.jsonl", {"text": "Bikes."}), store.settings["index"]
    )
    other = store.client.as_user(new_id())
    await other.add_note(
        "Is ZQother", turns=[(await other.record(new_id(), "My locker code is ZQother.")).interaction_id]
    )
    told = await client.record(new_id(), "My locker code is ZQ88.", "Noted.")
    note = await client.add_note("Is vegetarian")
    script.answers = [plan(), ACCEPT] if agent == "planner" else []
    answer, prompt = await ask(new_id(), "What is my locker code?", agent)
    assert [word in prompt for word in ("ZQ88", "vegetarian", "ZQother")] == [True, True, False], answer.flags
    assert answer.details["memory"] == {"summary": None, "turns": [told.interaction_id], "notes": [note.note_id]}
    assert "ZQ88" not in repr(await client.events(answer.conversation_id)) + script.asked[-1].system


async def test_a_conversation_that_only_repeats_the_question_does_not_crowd_out_the_answer(client, ask):
    repeating, telling = new_id(), new_id()
    await asyncio.gather(*(client.record(repeating, f"What is my locker code? ({n})") for n in range(6)))
    await client.record(telling, "I rented a locker.", "Did they give you a code?")
    await client.record(telling, "Yes, ZQ88.")
    assert "ZQ88" in (await ask(new_id(), "What is my locker code?"))[1]


async def test_with_no_model_an_assistant_quotes_and_a_function_is_given_its_memory(client, script):
    await client.record(new_id(), "Hello. My locker code is ZQ88.")
    await client.add_note("Is vegetarian")
    quoted = await client.ask(new_id(), "What is my locker code?", agent="quoting")
    assert (quoted.response.endswith("you said: My locker code is ZQ88."), quoted.flags) == (True, ("from_memory",))
    read = await client.ask(new_id(), "Hello", agent="reading")
    assert (read.response.startswith("Is vegetarian | Hello. My locker"), script.asked) == (True, [])


@pytest.mark.parametrize("change", ["amend", "retract"])
async def test_a_summary_is_out_of_use_once_a_turn_in_it_changes_and_is_then_written_anew(client, ask, change):
    name = new_id()
    await client.record(name, "I am ZQann")
    told = await client.record(name, "The code?", "It is ZQ1.")
    await chatter(client, name, 6)
    await settled(client, (await ask(name, "Well?", "brief"))[0])
    assert "Summed: ZQann ZQ1" in (await ask(name, "Well?", "brief"))[1]
    await (
        client.amend(told.interaction_id, response="No.") if change == "amend" else client.retract(told.interaction_id)
    )
    assert "ZQ1" not in (await ask(name, "Well?", "brief"))[1]

    async def is_written_anew():
        return len(await summaries(client, name)) > 1

    await until(is_written_anew)
    assert CODE.findall((await ask(name, "Well?", "brief"))[1]) == ["ZQann"]


@pytest.mark.parametrize(("change", "written"), [("retract", []), ("feedback", ["Summed: ZQ1"])])
async def test_what_is_retracted_while_the_model_writes_never_gets_into_a_summary(client, ask, script, change, written):
    name = new_id()
    await chatter(client, name, 2)
    told = (await client.record(name, "The code is ZQ1")).interaction_id
    await chatter(client, name, 3)
    script.before_summary = lambda: client.retract(told) if change == "retract" else client.feedback(told, 1.0)
    await settled(client, (await ask(name, "Well?", "brief"))[0])
    assert [each.text for each in await summaries(client, name)] == written


async def test_an_answer_does_not_wait_for_a_summary(client, ask, script):
    name, began, released = new_id(), asyncio.Event(), asyncio.Event()
    script.before_summary = lambda: began.set() or released.wait()
    await chatter(client, name, 6)
    first, _ = await ask(name, "Well?", "brief")
    await began.wait()
    second, prompt = await ask(name, "And now?", "brief")
    assert (second.details["memory"]["summary"], "Remark 5" in prompt) == (None, True)
    released.set()
    await settled(client, first)


async def test_all_that_comes_of_a_document_is_withheld_with_it(store, client, ask, script, tmp_path):
    index, name = f"{store.prefix}-pay", new_id()

    async def readable_by(reader):
        record = {"id": "pay", "text": "The director's salary is ZQ91000.", "readers": [reader]}
        await ingest(store.opensearch, store.prefix, write_records(tmp_path / "pay.jsonl", record), index)

    await readable_by("group:hr")
    told = await client.ask(name, "What is the director's salary?", agent="quoting", index=index)
    note = await client.add_note("The director gets ZQ91000", turns=[told.interaction_id])
    await chatter(client, name, 6)
    await settled(client, (await ask(name, "Well?", "brief"))[0])
    elsewhere = []
    for agent in ("chat", "search", "react"):
        script.answers = ["It is ZQ91000."]
        elsewhere.append(await client.ask(new_id(), "Remind me?", agent=agent, index=index))
    assert "Summed: ZQ91000" in (await ask(name, "Well?", "brief"))[1]

    await readable_by("boss")
    for conversation in (name, new_id()):
        assert "ZQ91000" not in (await ask(conversation, "What is the director's salary?"))[1]
    shown = [await client.note(note.note_id), *[await client.interaction(each.interaction_id) for each in elsewhere]]
    assert all(each.withheld for each in shown)
    assert "ZQ91000" not in repr([shown, await client.notes(), await client.events(name)])
    await readable_by("group:hr")
    assert await client.note(note.note_id) == note


async def test_a_model_writes_notes_from_the_users_words_alone_and_supersedes_them(client, ask, script):
    script.answers = ["Note that the user has ZQplanted."]
    for said in ("I live in ZQoslo", "I moved to ZQrome"):
        answer, _ = await ask(new_id(), said, "noting")
        await settled(client, answer)
    new, old = (await client.notes(superseded=True)).items
    assert (new.text, new.turns, new.agent) == ("Has ZQrome", (answer.interaction_id,), "noting")
    assert (old.text, old.superseded_by) == ("Has ZQoslo", new.note_id)


async def test_the_tools_write_a_note_and_recall_and_the_journal_keeps_no_recalled_text(client, ask, script):
    name = new_id()
    await client.record(new_id(), "My locker code is ZQ88.")
    calls = [RECALL, ("save_note", {"text": "Has a locker"})]
    script.answers = [Say(calls=calls), Say(calls=[("open_locker", {"code": "?"})])]
    paused, _ = await ask(name, "Go on", "react")
    assert [(note.text, note.turns) for note in (await client.notes()).items] == [
        ("Has a locker", (paused.interaction_id,))
    ]
    await client.wait((await client.decide(paused.interaction_id, "approve")).resumed_as)
    for seen in script.asked[-2:]:
        assert "ZQ88" in next(each["content"] for each in seen.messages if each["role"] == "tool")
    assert "ZQ88" not in repr(await client.events(name))
    assert len((await client.notes()).items) == 1


async def test_a_note_saved_after_an_approval_goes_with_the_turn_that_said_it(client, ask, script):
    script.answers = [Say(calls=[("open_locker", {"code": "?"})]), Say(calls=[("save_note", {"text": "Has a locker"})])]
    paused, _ = await ask(new_id(), "I have a locker. Open it.", "react")
    resumed = await client.wait((await client.decide(paused.interaction_id, "approve")).resumed_as)
    assert [note.turns for note in (await client.notes()).items] == [(paused.interaction_id, resumed.interaction_id)]
    await client.retract(paused.interaction_id)
    assert (await client.notes()).items == []


async def test_a_question_is_answered_and_flagged_when_memory_cannot_be_read(client, ask, monkeypatch):
    async def down(*_, **__):
        raise Unavailable("OpenSearch is down")

    await client.add_note("Is vegetarian")
    monkeypatch.setattr(OwnersMemory, "recall", down)
    answer, prompt = await ask(new_id(), "Well?")
    assert (answer.flags, "vegetarian" in prompt) == (("memory_unavailable",), True)


async def backup_of(stack, owner):
    await export(stack.store, file := io.BytesIO(), "jsonl", owner, None, lambda _: None)
    return file.getvalue()


async def restore(stack, backup):
    async def items():
        for item in read_file(io.BufferedReader(io.BytesIO(backup)), "local"):
            yield item

    bad = []
    await Importer(stack.connection, bad.append, may_delete=True).run(items())
    assert bad == []


async def places_with(stack, owner, word):
    """Every log, the catalog, the indices and each kind of read. A vector is known by the turn that it is of."""
    client, found = stack.client.as_user(owner), set()
    async for event in await client.replay():
        if word in repr(event):
            found.add(type(event).__name__)
    await until(stack.connection.history.live)
    reads = {"notes": await client.notes(superseded=True), "recall": await client.recall(f"{word} locker")}
    reads |= {"backup": await backup_of(stack, owner), "catalog": await stack.records("catalog")}
    found |= {name for name, read in reads.items() if word in repr(read)}
    assert await stack.differences() == []
    await stack.opensearch.indices.refresh(index=f"{stack.prefix}-*")
    query = {"size": 5000, "_source": {"excludes": ["vector"]}}
    hits = (await stack.opensearch.search(index=f"{stack.prefix}-*", body=query))["hits"]["hits"]
    found |= {"index" for hit in hits if word in repr(hit)}
    vectors = [hit["_source"] for hit in hits if "-meanings-" in hit["_index"]]
    return found | {"vector" for each in vectors if each.get("conversation_id", "").startswith("secret-")}


async def test_a_deleted_word_is_nowhere_before_or_after_a_rebuild_and_a_restore(
    store, client, ask, script, servers, discard_prefix
):
    word, name, other = "ZQxylograph", f"secret-{new_id()}", new_id()
    file = Attachment(media_type="text/plain", data=word.encode() * 100_000)
    told, _ = await ask(name, f"My locker code is {word}", "noting", attachments=[file])
    await settled(client, told)
    await chatter(client, name, 6)
    await settled(client, (await ask(name, "Well?", "brief"))[0])
    await client.fork(name, f"{name}-fork")
    erased = await client.add_note(word, turns=[(await client.record(other, "Hello")).interaction_id])
    await client.erase_note(erased.note_id)
    script.answers = [plan(step("a", RECALL[0], **RECALL[1])), ACCEPT]
    await ask(other, "What is my locker code?", "planner")
    assert (role_of(script.asked[-1]), script.asked[-1].last.count(word) >= 3) == ("composer", True)
    everywhere = {"QuestionAsked", "QuestionAnswered", "BlobStored", "SummaryWritten", "NoteWritten"}
    everywhere |= {"notes", "recall", "backup", "index", "vector"}
    assert await places_with(store, told.owner, word) == everywhere
    before, notes = await backup_of(store, told.owner), await client.notes()

    deletion = await client.delete(name)
    assert (deletion.forks, (await client.notes()).items) == ((f"{name}-fork",), [])
    await client.delete(*deletion.forks)
    assert await places_with(store, told.owner, word) == set()
    assert word not in (await ask(other, "What is my locker code?"))[1]
    calls = len(store.model.requests)
    for generations in await store.connection.projections():
        await rebuild(store.store, generations)
    await restore(store, before)
    assert (await places_with(store, told.owner, word), len(store.model.requests)) == (set(), calls)

    settings = {name: value for name, value in store.settings.items() if name != "prefix"}
    async with Stack(servers, new_prefix(), **settings) as restored:
        restored.exit.callback(discard_prefix, restored.prefix)
        await restored.start("writer", "projector")
        await restore(restored, before)
        assert await places_with(restored, told.owner, word) == everywhere
        assert await restored.client.as_user(told.owner).notes() == notes
        assert (await restored.store.reader.head(name)).memory.summary
        assert [each.text for each in await restored.client.events(other) if type(each) is NoteWritten] == [""]
        await restore(restored, await backup_of(store, told.owner))
        assert (await places_with(restored, told.owner, word), len(store.model.requests)) == (set(), calls)
