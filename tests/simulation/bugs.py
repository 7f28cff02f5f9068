"""Bugs to plant, so that the simulation can be seen to catch them. Each undoes one safeguard of the product."""

import contextlib
import uuid
from unittest.mock import patch

from turnlog.agents import pauses
from turnlog.agents.runtime import turn
from turnlog.agents.runtime.attempt import Attempt
from turnlog.events.domain import approvals, head, rules
from turnlog.events.domain.errors import Unavailable
from turnlog.events.kafka import producer
from turnlog.events.writer import erasures, moves
from turnlog.events.writer.budget import TopicBudget
from turnlog.events.writer.commit import Committer
from turnlog.events.writer.machine import Machine
from turnlog.events.writer.placement import Placement
from turnlog.projector.projections.indexer import Indexer


async def _nothing(*_):
    return None


def sender_is_not_idempotent():
    return patch.object(producer._PartitionProducer, "_new_producer", _nothing)


def unwritable_topic_is_tried_for_ever():
    return patch.object(Committer, "_blaming", lambda *_, **__: contextlib.nullcontext())


def writes_may_land_anywhere():
    send = Committer._send
    return patch.object(Committer, "_send", lambda self, outbox, expected: send(self, outbox, {}))


def topic_is_left_unsealed():
    def sealed(slot):
        slot.is_verified = True
        yield from ()

    return patch.object(moves, "sealed", sealed)


def position_is_committed_before_its_work():
    commit = Committer.commit

    async def commit_apart(self, batch, position):
        positions = self._store.partitions(self._store.topics.positions)[self._shard]
        await self._store.sender.send(positions, position.message())
        # Or a term's first batch would land one offset late, and the writer would never get as far as a submission.
        batch.expected.pop(positions, None)
        await commit(self, batch, position)

    return patch.object(Committer, "commit", commit_apart)


def live_topics_is_no_limit():
    return patch.object(TopicBudget, "_limit", lambda self: float("inf"))


def retired_topic_is_forgotten():
    return patch.object(Placement, "retire", lambda self, topic: None)


def segments_outlive_their_log():
    return patch.object(Placement, "remove_segments", lambda self, slot, keep: None)


def retried_erasure_is_done_again():
    return patch.object(erasures, "_request_key", lambda request: b"e:" + uuid.uuid4().hex.encode())


def failed_index_write_is_dropped():
    write = Indexer.write

    async def write_or_drop(self, documents):
        with contextlib.suppress(Unavailable):
            return await write(self, documents)
        return []

    return patch.object(Indexer, "write", write_or_drop)


def unreadable_log_is_taken_as_indexed():
    return patch.object(Indexer, "note_hole", _nothing)


def backlog_of_a_stuck_conversation_is_held_whole():
    return patch.object(Machine, "_make_room", lambda self: None)


def question_left_open_by_an_import_is_waited_for():
    return patch.object(rules.Draft, "close_unanswerable", lambda self, **_: None)


def decided_approval_stays_pending():
    return patch.object(approvals, "without", lambda kept, _: tuple(each._replace(is_decided=False) for each in kept))


def copied_approval_can_be_decided():
    pause = head._Fold._pause
    return patch.object(
        head._Fold, "_pause", lambda self, event: pause(self, event.model_copy(update={"copied": False}))
    )


def rejection_passes_for_approval():
    decision = pauses.Decision
    return patch.object(pauses, "Decision", lambda _, *rest: decision(True, *rest))


def write_is_not_claimed():
    async def claim(self, *step, **more):
        await self.record(*step, **more)
        return True

    return patch.object(Attempt, "claim", claim)


def resumed_question_has_no_journal():
    read = turn.read_resumption

    async def read_without_steps(*arguments):
        return (found := await read(*arguments)) and found._replace(steps=())

    return patch.object(turn, "read_resumption", read_without_steps)


APPROVAL_BUGS = (
    decided_approval_stays_pending,
    copied_approval_can_be_decided,
    rejection_passes_for_approval,
    write_is_not_claimed,
    resumed_question_has_no_journal,
)
# Those that the seeds' traffic can meet. It has no import, and no backlog large enough.
BUGS = (
    sender_is_not_idempotent,
    unwritable_topic_is_tried_for_ever,
    writes_may_land_anywhere,
    topic_is_left_unsealed,
    position_is_committed_before_its_work,
    live_topics_is_no_limit,
    retired_topic_is_forgotten,
    segments_outlive_their_log,
    retried_erasure_is_done_again,
    failed_index_write_is_dropped,
    unreadable_log_is_taken_as_indexed,
)
