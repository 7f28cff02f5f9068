"""The promises, as checks on what a run has left behind. Each yields a sentence for every way in which it is broken."""

import re
from collections import Counter, defaultdict

from tests.simulation.world import PREFIX
from turnlog.events.domain import codec
from turnlog.events.domain import model as m
from turnlog.events.domain.errors import UnreadableLog
from turnlog.events.domain.head import Head, advance
from turnlog.events.domain.receipts import REQUEST_HEADER
from turnlog.events.log.entry import CONVERSATION_PREFIX, DELETED, LIVE, decode_entry, is_entry
from turnlog.events.log.position import NUDGE_HEADER
from turnlog.events.log.topics import Topics

TOPICS = Topics(PREFIX)
_EXPIRING = (TOPICS.events, TOPICS.answers, TOPICS.rejected, TOPICS.receipts, TOPICS.tokens)
_TEXT = re.compile(rb"<text \d+>")
# Why the rules may refuse what the traffic sends. Any other refusal needs a fault to excuse it.
_USUAL_REFUSALS = ("busy", "deleted", "not_found", "already_closed", "already_exists", "expired")


def records_of(world, topic):
    """Straight from the twin, past the code that is being tested."""
    return [record for log in world.brokers.topics[topic].logs for record in log.committed()]


def entries_written(world):
    records = [record for record in records_of(world, TOPICS.catalog) if is_entry(record.key) and record.value]
    return [decode_entry(record.key, record.value) for record in records]


def entries_of(world):
    latest = {record.key: record.value for record in records_of(world, TOPICS.catalog) if is_entry(record.key)}
    entries = (decode_entry(key, value) for key, value in latest.items() if value)
    return {entry.conversation_id: entry for entry in entries}


def unfinished(world):
    """What the roles still owe. It has to come to nothing, soon after the last fault."""
    inbox = [record for record in records_of(world, TOPICS.inbox) if record.header(NUDGE_HEADER) is None]
    if inbox:
        yield f"no stalls: {len(inbox)} submissions are still in the inbox"
    dispatches = {record.key: record for record in records_of(world, TOPICS.questions)}
    if waiting := [key for key, record in dispatches.items() if record.value is not None]:
        yield f"no stalls: questions are still open in {waiting}"
    entries = entries_of(world).values()
    if moving := [entry for entry in entries if entry.has_unfinished_move]:
        yield f"no stalls: moves have not finished: {moving}"
    named = {TOPICS.conversation(entry.conversation_id, entry.generation) for entry in entries if entry.state == LIVE}
    if reused := sorted(named & world.brokers.deleted):
        yield f"kept: a late request to delete {reused} would take a log with it"
    if orphans := sorted(set(world.conversation_topics()) - named):
        yield f"no orphan topics: no entry names {orphans}"


async def read_logs(world, store):
    """Every log that is not deleted, through a reader that has seen nothing before."""
    entries = {name: entry for name, entry in entries_of(world).items() if entry.key.startswith(CONVERSATION_PREFIX)}
    scanned = [entry for shard in range(store.shards) async for entry in store.catalog.scan(shard)]
    if sorted(scanned) != sorted(entries.values()):
        world.broken.append(f"kept: a scan of the catalog gives {scanned}, not {list(entries.values())}")
    logs = {}
    for name in (name for name, entry in entries.items() if entry.state != DELETED):
        try:
            head = await store.reader.head(name)
            logs[name] = [event async for page in store.reader.pages(name) for event in page]
        except UnreadableLog as error:
            world.broken.append(f"kept: {error}")
        else:
            if head != advance(Head(name), logs[name]):
                world.broken.append(f"rebuildable: the head of {name} is not the fold of its log: {head}")
    return logs


def kept_once(world, ledger, logs):
    entries = entries_of(world)
    for name, events in logs.items():
        if repeated := [key for key, count in Counter(event.event_id for event in events).items() if count > 1]:
            yield f"kept once: {name} holds {repeated} twice"
    for entry in ledger:
        if entry.is_stored and isinstance(sent := entry.event, m.Event):
            name, number = sent.conversation_id, entry.receipts[0].number
            if name in entries and entries[name].state == DELETED:
                continue
            found = logs.get(name, [])[number - 1 : number]
            given = sent.model_fields_set
            if [event.model_dump(include=given) for event in found] != [sent.model_dump(include=given)]:
                yield f"kept: {sent.event_id} was acknowledged as event {number} of {name}, where there is {found}"


def in_order(world, ledger, logs):
    last, seen = {}, set()
    for entry in ledger:
        is_first = entry.event.event_id not in seen
        seen.add(entry.event.event_id)
        if (
            is_first
            and entry.tries == 1
            and isinstance(entry.event, m.Event)
            and entry.receipts[0].status == "accepted"
        ):
            name, number = entry.event.conversation_id, entry.receipts[0].number
            if number <= last.get(name, 0):
                yield f"in order: {entry.event.event_id} is event {number} of {name}, though sent after {last[name]}"
            last[name] = number


def one_outcome_each(world, ledger, logs):
    announced = Counter(
        (record.key.decode(), record.header("question_id")) for record in _events(world, TOPICS.answers)
    )
    if twice := [question for question, count in announced.items() if count > 1]:
        yield f"one outcome: the answers topic has two for {twice}"
    for name, events in logs.items():
        questions = [event.event_id for event in events if isinstance(event, m.QuestionAsked)]
        outcomes = [event for event in events if isinstance(event, m.Outcome)]
        if [outcome.question_id for outcome in outcomes] != questions:
            yield f"one outcome: {name} has outcomes for {[each.question_id for each in outcomes]}, not {questions}"
        steps = [event for event in events if isinstance(event, m.StepRecorded)]
        claims = Counter((step.question_id, step.step_id) for step in steps if step.exclusive)
        if max(claims.values(), default=0) > 1:
            yield f"one outcome: an exclusive step was granted twice in {name}"
        for outcome in outcomes:
            if isinstance(outcome, m.QuestionFailed) and "unreadable" not in world.excuses:
                yield f"no stalls: {outcome.question_id} failed: {outcome.reason}"
            if not outcome.copied and (name, outcome.question_id) not in announced:
                yield f"one outcome: the answers topic has none for {outcome.question_id}"


def agents_see_their_history(world, ledger, logs):
    for name, events in logs.items():
        if any(isinstance(event, m.InteractionRetracted | m.ConversationCleared) or event.copied for event in events):
            continue
        for answer in (event for event in events if isinstance(event, m.QuestionAnswered) and event.agent == "echo"):
            *before, asked = events[: answer.question_number]
            earlier = [event.number for event in before if isinstance(event, m.QuestionAsked | m.InteractionRecorded)]
            if answer.text != f"{asked.text} after {earlier}":
                yield f"in order: in {name} an agent answered '{answer.text}', though the history was {earlier}"


def events_topic_equals_logs(world, ledger, logs):
    announced = defaultdict(list)
    for record in _events(world, TOPICS.events):
        announced[record.key.decode()].append(codec.decode_event(record.value))
    for name in {**announced, **logs}:
        numbers = [event.number for event in announced[name]]
        if numbers != sorted(set(numbers)) or announced[name] != logs.get(name, announced[name]):
            yield f"kept once: the events topic has {numbers} of {name}, whose log has {len(logs.get(name, ()))}"


def forks_copy_their_source(world, ledger, logs):
    for name, (first, *rest) in logs.items():
        if isinstance(first, m.ConversationForked) and (source := logs.get(first.source_conversation_id)):
            fork = next(entry for entry in ledger if entry.event.event_id == first.event_id)
            before = {entry.event.event_id for entry in ledger if entry.answered_at < fork.sent_at}
            hidden = any(isinstance(event, m.InteractionRetracted | m.ConversationCleared) for event in source)
            owed = {event.event_id for event in source if isinstance(event, m.InteractionRecorded)} & before
            if not hidden and (missing := owed - {event.event_id for event in rest}):
                yield f"kept: the fork {name} lacks {sorted(missing)}"


def receipts_are_final(world, ledger, logs):
    for log in world.brokers.topics[TOPICS.receipts].logs:
        requests = Counter(record.header(REQUEST_HEADER) for record in log.committed())
        if twice := [request for request, count in requests.items() if request and count > 1]:
            yield f"receipts are final: the requests {twice} got two"
    answered = {record.header(REQUEST_HEADER) for record in records_of(world, TOPICS.receipts)}
    if unanswered := sorted(_requests_in_inbox(world) - answered):
        yield f"receipts are final: the requests {unanswered} reached the inbox, and got none"
    sent = Counter(entry.event.event_id for entry in ledger)
    for entry in (entry for entry in ledger if not entry.is_stored):
        event, receipt = entry.event, entry.receipts[0]
        stored = [each.event_id for each in logs.get(getattr(event, "conversation_id", ""), ())]
        if entry.tries == sent[event.event_id] == 1 and event.event_id in stored:
            yield f"receipts are final: {event.event_id} was refused as {receipt.code}, and is in the log"
        if receipt.code not in (*_USUAL_REFUSALS, *(f"{excuse}_log" for excuse in world.excuses)):
            yield f"no stalls: {event.event_id} was refused as {receipt.code}: {receipt.reason}"


def deleted_as_asked(world, ledger, logs):
    firsts = {entry.event.event_id: entry for entry in reversed(ledger)}.values()
    erasures = [entry for entry in firsts if isinstance(entry.event, m.ErasureRequested)]
    for name, found in entries_of(world).items():
        stored = [entry for entry in ledger if entry.is_stored and getattr(entry.event, "conversation_id", "") == name]
        if not stored:
            continue
        of_owner = [each for each in erasures if each.event.owner == found.owner]
        is_asked = any(isinstance(entry.event, m.ConversationDeleted) for entry in stored)
        must = is_asked or any(stored[0].answered_at < erasure.sent_at for erasure in of_owner)
        may = is_asked or any(stored[0].sent_at < erasure.answered_at for erasure in of_owner)
        if must and found.state != DELETED:
            yield f"deleted: {name} is still there"
        if found.state == DELETED and not may:
            yield f"kept: {name} was deleted, and nobody asked for that"


def no_deleted_text(world, ledger, logs):
    """Records of aborted transactions count too: they are on the brokers' disks."""
    alive = texts_in(b"".join(codec.encode(event) for events in logs.values() for event in events))
    if texts_in(world.indices.dump()) - alive:
        yield "deleted text: the indices still hold some"
    world.brokers.compact()
    for where in world.brokers.partitions():
        if where.topic not in _EXPIRING:
            records = [record for stored in world.brokers.log_of(where).batches for record in stored.records]
            if holders := [record.key for record in records if texts_in(record.value or b"") - alive]:
                yield f"deleted text: {where.topic} still holds some, under {holders}"


def texts_in(value):
    return set(_TEXT.findall(value))


def _requests_in_inbox(world):
    records = (record for log in world.brokers.topics[TOPICS.inbox].logs for record in log.trimmed)
    return {request for record in records if (request := record.header(REQUEST_HEADER))}


def _events(world, topic):
    return [record for record in records_of(world, topic) if record.value]


PROMISES = (
    kept_once,
    in_order,
    one_outcome_each,
    agents_see_their_history,
    events_topic_equals_logs,
    forks_copy_their_source,
    receipts_are_final,
    deleted_as_asked,
    no_deleted_text,
)
