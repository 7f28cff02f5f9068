"""History's vectors are a projection like any other. The embedder is a fake whose vector is a text's length."""

import asyncio

from tests.simulation.projector.rig import PREFIX, rigged
from tests.simulation.twin.indices import Index
from tests.stack import until
from turnlog import Misconfigured
from turnlog.events.domain import items
from turnlog.events.domain import model as m
from turnlog.projector.projections.generations import Generations
from turnlog.projector.projections.indices import StoredDocument
from turnlog.projector.projections.rebuild import rebuild
from turnlog.projector.projections.vectors import VectorProjection


class Embedder:
    def __init__(self):
        self.texts, self.is_down, self.may_answer = [], False, asyncio.Event()
        self.may_answer.set()

    async def passages(self, texts):
        await self.may_answer.wait()
        if self.is_down or "too long" in texts:
            raise Misconfigured("the endpoint answered 400")
        self.texts += texts
        return [[float(len(text))] for text in texts]


def add_vectors(rig, model="model"):
    embedder = Embedder()
    rig.projections[1:] = [Generations(rig.memory, PREFIX, VectorProjection(embedder, model))]
    return rig.projections[1], embedder


def lengths(rig):
    shown = rig.memory.shown(f"{PREFIX}-{rig.projections[1].projection.kind}")
    return {name: source["vector"][0] for name, source in shown.items()}


@rigged
async def test_vectors_follow_every_change_and_a_rebuild_gives_the_same(rig):
    vectors, embedder = add_vectors(rig)
    async with rig.projector():
        await rig.caught_up(vectors)
        for name in ("amended", "emptied", "retracted", "cleared", "deleted"):
            await rig.submit(m.InteractionRecorded, name, input="in", response="out")
        await rig.submit(m.InteractionRecorded, "amended", input="a trace", parent_id="amended.2")
        asked = await rig.submit(m.QuestionAsked, "asked", text="Why?", agent="outsider")
        await rig.caught_up(vectors)
        await rig.submit(m.QuestionAnswered, "asked", question_id=asked.event_id, text="Because.")
        await rig.submit(m.InteractionAmended, "amended", interaction_number=2, response="longer")
        await rig.submit(m.InteractionAmended, "emptied", interaction_number=2, response="")
        await rig.submit(m.InteractionRetracted, "retracted", interaction_number=2)
        await rig.submit(m.ConversationCleared, "cleared")
        await rig.submit(m.ConversationDeleted, "deleted")
        await rig.caught_up(vectors)
        expected = {"asked.2:input": 4, "asked.2:response": 8, "emptied.2:input": 2}
        expected |= {"amended.2:input": 2, "amended.2:response": 6}
        assert (lengths(rig), embedder.texts.count("Why?"), await rig.differences()) == (expected, 1, [])
        await rebuild(rig.store, vectors)
        assert lengths(rig) == expected
        del rig.memory.indices[(await vectors.live()).index(vectors.projection.kind)].documents["asked.2:input"]
        assert await rig.differences() == [("missing", "asked.2:input")]


@rigged
async def test_words_that_are_taken_out_of_an_input_leave_no_vector(rig):
    vectors, _ = add_vectors(rig)
    async with rig.projector():
        for name, left in {"shortened": "in", "emptied": ""}.items():
            await rig.submit(m.InteractionRecorded, name, input="in secret", response="out")
            await rig.caught_up(vectors)
            kept = [*([items.message("user", left)] if left else []), items.message("assistant", "out")]
            labels = items.label_for(kept) | {items.INPUT_LABEL: left}
            await rig.submit(m.InteractionAmended, name, interaction_number=2, response="out", extensions=labels)
        await rig.submit(m.InteractionAmended, "emptied", interaction_number=2, response="")
        await rig.caught_up(vectors)
        assert (lengths(rig), await rig.differences()) == ({"shortened.2:input": 2, "shortened.2:response": 3}, [])


@rigged
async def test_a_slow_or_failing_embedder_delays_no_other_read_and_loses_nothing(rig):
    vectors, embedder = add_vectors(rig)
    async with rig.projector():
        await rig.caught_up(vectors)
        embedder.may_answer.clear()
        await rig.record("c", "slow")
        await rig.caught_up(seconds=1)
        embedder.is_down = True
        embedder.may_answer.set()
        await asyncio.sleep(30)
        assert (await rig.health()).unindexed == 0
        embedder.is_down = False
        await rig.caught_up(vectors)
        assert lengths(rig) == {"c.2:input": 4}


@rigged
async def test_a_text_that_the_embedder_refuses_is_shown_and_holds_up_no_other(rig):
    vectors, _ = add_vectors(rig)
    await rig.record("c", "one", "too long", "three")
    async with rig.projector():
        await rig.caught_up(vectors)
        assert lengths(rig) == {"c.2:input": 3, "c.4:input": 5}
        assert (await rig.health()).examples == ("c: the document c.3:input was refused: the endpoint answered 400",)
        await rig.submit(m.ConversationDeleted, "c")
        await rig.until_unindexed(0)


@rigged
async def test_the_first_releases_vectors_serve_until_they_are_replaced_and_another_models_go_too(rig):
    other, _ = add_vectors(rig, "another model")
    await rig.record("c", "text")
    await rebuild(rig.store, other)
    vectors, embedder = add_vectors(rig)
    alias = f"{PREFIX}-{vectors.projection.kind}"
    rig.memory.indices[f"{alias}-1"] = Index(set(), {alias}, {"c.2:input": StoredDocument(1, {"vector": [99]})})
    embedder.may_answer.clear()
    async with rig.projector():
        await asyncio.sleep(30)
        assert (lengths(rig), await rig.differences()) == ({"c.2:input": 99}, [])
        embedder.may_answer.set()
        live = await until(vectors.live)
        assert lengths(rig) == {"c.2:input": 4}
        assert [name for name in rig.memory.indices if "meanings" in name] == list(map(live.index, vectors.kinds))
