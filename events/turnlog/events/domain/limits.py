"""What a submission may hold, whatever the state of its conversation."""

import math
import re
from collections.abc import Iterator
from itertools import chain, count, islice
from typing import Any

from turnlog.events.domain import approvals, blobs, items
from turnlog.events.domain import model as m
from turnlog.events.domain.codec import JSON_FIELDS, load_json
from turnlog.events.domain.names import split_interaction_id
from turnlog.events.domain.routes import HUMAN

# Below Kafka's default of 1 MiB, so that stock clients can write and read every event.
MAX_EVENT_BYTES = 900 * 1024
MAX_ID_BYTES = 256
MAX_COMMENT_CHARS = 10_000
MAX_JSON_DEPTH = 64
MAX_KEY_CHARS = 8192
MAX_NUMBER_DIGITS = 500
MAX_REASON_CHARS = 2000
MAX_NOTE_CHARS = 4000
MAX_FILE_NAME_CHARS = 1024
MAX_FACT_CHARS = 1000
"""Of a note about an owner. `MAX_NOTE_CHARS` is for a handoff's."""
MAX_SOURCE_TURNS = 20
MAX_SUPERSEDED = 100
MAX_SUMMARY_CHARS = 8000
MAX_DEADLINE_MS = 365 * 24 * 3600 * 1000
BUSY_CHOICES = ("queue", "reject", "interrupt")
AGENT_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
AGENT_NAME_RULE = "must be 1 to 64 letters, digits, dots, hyphens and underscores"

_IDS = ("conversation_id", "event_id", "owner", "question_id", "attempt_id", "step_id", "source_conversation_id")
_SHORT = (*_IDS, "traceparent", "parent_id", "assignee", "previous")
_NEEDED = ("conversation_id", "question_id", "step_id", "source_conversation_id")
_SCALARS = (str, int, float, type(None))
_LARGEST_NUMBER = 10**MAX_NUMBER_DIGITS


class Invalid(Exception):
    def __init__(self, reason: str, code: str = "invalid_field") -> None:
        super().__init__(reason)
        self.code = code
        self.reason = reason


def check(submission: m.Submission) -> None:
    """Raise `Invalid`, naming the field, unless the log and the indices can hold this."""
    fields = submission.__dict__
    for name, value in fields.items():
        if value and value.__class__ is str:
            _check_text(name, value)
            if name in _SHORT and len(value.encode()) > MAX_ID_BYTES:
                raise Invalid(f"{name} is longer than {MAX_ID_BYTES} bytes")
        elif value is not None and (name in JSON_FIELDS or (value and isinstance(value, tuple | dict))):
            check_json(name, value)
        elif value.__class__ is int and not -(1 << 63) <= value < 1 << 63:
            raise Invalid(f"{name} does not fit in 64 bits")
    for name in _NEEDED:
        if fields.get(name) == "":
            raise Invalid(f"{name} is missing", "missing_field")
    if submission.occurred_at and not 1900 <= submission.occurred_at.year <= 2200:
        raise Invalid("occurred_at must be between the years 1900 and 2200")
    if isinstance(submission, m.Event) and (submission.extensions or fields.get("attachments")):
        _check_labels(submission)
    if isinstance(submission, m.BlobStored):
        _check_chunk(submission)
    elif isinstance(submission, m.QuestionAnswered | m.ApprovalDecided):
        _check_approval(submission)
    elif isinstance(submission, m.QuestionHandedOff | m.ConversationAssigned):
        _check_handoff(submission)
    if isinstance(submission, m.QuestionAsked) and not submission.copied:
        _check_question(submission)
    elif isinstance(submission, m.QuestionAsked) and len(submission.agent.encode()) > MAX_ID_BYTES:
        # The store repeats it in the question's steps and outcome.
        raise Invalid(f"agent is longer than {MAX_ID_BYTES} bytes")
    elif isinstance(submission, m.NoteWritten | m.SummaryWritten):
        _check_memory(submission)
    elif isinstance(submission, m.FeedbackGiven):
        _check_feedback(submission)
    elif isinstance(submission, m.ErasureRequested) and not submission.owner:
        raise Invalid("owner is missing", "missing_field")
    elif any(abs(tokens) >= 1 << 63 for tokens in fields.get("usage", {}).values()):
        raise Invalid("usage does not fit in 64 bits")


def check_size(size: int) -> None:
    if size > MAX_EVENT_BYTES:
        raise Invalid(f"the event is too large: {size:,} bytes, and the size limit is {MAX_EVENT_BYTES:,}", "too_large")


def check_blob_size(size: int) -> None:
    if size > blobs.MAX_BLOB_BYTES:
        reason = f"{size:,} bytes, and the size limit is {blobs.MAX_BLOB_BYTES:,}"
        raise Invalid(f"an attachment or a value is too large: {reason}", "too_large")


def check_blobs_size(size: int) -> None:
    """Of all that one event refers to. What it names twice counts twice, since a reader makes two copies."""
    if size > blobs.MAX_BYTES_PER_EVENT:
        reason = f"{size:,} bytes together, and the size limit is {blobs.MAX_BYTES_PER_EVENT:,}"
        raise Invalid(f"its attachments and large values are too large: {reason}", "too_large")


def check_items(given: Any) -> None:
    if not isinstance(given, list | tuple) or not all(isinstance(each, dict) for each in given):
        raise Invalid("items must be a list of JSON objects")
    check_json("items", given)


def _check_labels(event: m.Event) -> None:
    if items.ITEMS_LABEL in event.extensions and not event.copied:
        try:
            check_items(load_json(event.extensions[items.ITEMS_LABEL]))
        except (ValueError, RecursionError):
            raise Invalid(f"the extension {items.ITEMS_LABEL} does not hold valid JSON") from None
    check_blobs_size(sum(map(blobs.size_of, (*blobs.labelled_in(event), *blobs.attached_to(event)))))


def _check_chunk(chunk: m.BlobStored) -> None:
    if problem := blobs.problem_with(chunk):
        raise Invalid(problem)
    check_blob_size(blobs.size_of(chunk.blob_id))
    for name in ("media_type", "name"):
        if len(getattr(chunk, name)) > MAX_FILE_NAME_CHARS:
            raise Invalid(f"{name} is longer than {MAX_FILE_NAME_CHARS:,} characters")


def _check_question(question: m.QuestionAsked) -> None:
    if not (question.text or question.attachments or items.ITEMS_LABEL in question.extensions):
        raise Invalid("text is empty", "missing_field")
    if question.agent and not AGENT_NAME.fullmatch(question.agent):
        raise Invalid(f"agent {AGENT_NAME_RULE}")
    if question.if_busy not in BUSY_CHOICES:
        raise Invalid(f"if_busy must be one of {', '.join(BUSY_CHOICES)}")
    if question.deadline_ms is not None and not 0 < question.deadline_ms <= MAX_DEADLINE_MS:
        raise Invalid("deadline_ms must be above 0 and at most a year")
    if question.options is not None and not isinstance(question.options, dict):
        raise Invalid("options must be a JSON object")


def _check_feedback(feedback: m.FeedbackGiven) -> None:
    if not -1 <= feedback.score <= 1:
        raise Invalid("score must be between -1 and 1")
    if len(feedback.comment) > MAX_COMMENT_CHARS:
        raise Invalid(f"comment is longer than {MAX_COMMENT_CHARS:,} characters")


def _check_memory(event: m.NoteWritten | m.SummaryWritten) -> None:
    is_note = isinstance(event, m.NoteWritten)
    # A backup holds an erased note without its text.
    if not event.text.strip() and not (is_note and (event.copied or event.number)):
        raise Invalid("text is empty", "missing_field")
    if len(event.text) > (most := MAX_FACT_CHARS if is_note else MAX_SUMMARY_CHARS):
        raise Invalid(f"text is longer than {most:,} characters")
    if event.agent and not AGENT_NAME.fullmatch(event.agent):
        raise Invalid(f"agent {AGENT_NAME_RULE}")
    if event.as_of is not None and event.as_of < 0:
        raise Invalid("as_of cannot be negative")
    if isinstance(event, m.SummaryWritten):
        if event.first_number > event.through_number:
            raise Invalid("first_number is past through_number")
    elif len(event.interaction_numbers) > MAX_SOURCE_TURNS or not all(
        0 < n < 1 << 63 for n in event.interaction_numbers
    ):
        raise Invalid(f"interaction_numbers must be at most {MAX_SOURCE_TURNS} numbers of events")
    elif len(event.supersedes) > MAX_SUPERSEDED or not all(map(split_interaction_id, event.supersedes)):
        raise Invalid(f"supersedes must be at most {MAX_SUPERSEDED} ids of notes")


def _check_approval(event: m.QuestionAnswered | m.ApprovalDecided) -> None:
    if isinstance(event, m.QuestionAnswered):
        if not event.copied and approvals.is_pause(event) and (problem := approvals.problem_with(event)):
            raise Invalid(problem)
    elif event.decision not in (approvals.APPROVE, approvals.REJECT):
        raise Invalid(f"decision must be {approvals.APPROVE} or {approvals.REJECT}")
    elif len(event.reason) > MAX_REASON_CHARS:
        raise Invalid(f"reason is longer than {MAX_REASON_CHARS:,} characters")


def _check_handoff(event: m.QuestionHandedOff | m.ConversationAssigned) -> None:
    if isinstance(event, m.QuestionHandedOff):
        if not AGENT_NAME.fullmatch(event.to):
            raise Invalid(f"the agent to hand off to {AGENT_NAME_RULE}")
    elif (event.agent or event.copied) and not AGENT_NAME.fullmatch(event.agent):
        raise Invalid(f"agent {AGENT_NAME_RULE}")
    elif event.assignee and event.agent != HUMAN:
        raise Invalid(f"assignee is only for the agent '{HUMAN}'")
    if len(event.note) > MAX_NOTE_CHARS:
        raise Invalid(f"note is longer than {MAX_NOTE_CHARS:,} characters")


def _check_text(name: str, text: str) -> None:
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            raise Invalid(f"{name} cannot be encoded as UTF-8: it holds a lone surrogate", "invalid_text") from None


def check_json(name: str, value: Any) -> None:
    """It takes a whole level of nesting at a time, so that a value of a million parts costs no million calls."""
    level, seen = [value], 0
    for depth in count(1):
        if (seen := seen + len(level)) > MAX_EVENT_BYTES:
            raise Invalid(f"{name} is too large: the size limit is {MAX_EVENT_BYTES:,} bytes", "too_large")
        kinds, inner = set(map(type, level)), list[Any]()
        for kind in sorted(kinds, key=lambda each: each.__name__):
            values = level if len(kinds) == 1 else [each for each in level if each.__class__ is kind]
            if issubclass(kind, _SCALARS):
                _check_scalars(name, kind, values)
            elif depth > MAX_JSON_DEPTH:
                raise Invalid(f"{name} is nested deeper than {MAX_JSON_DEPTH} levels")
            else:
                inner += islice(_parts(name, kind, values), MAX_EVENT_BYTES + 1)
        if not (level := inner):
            return


def _check_scalars(name: str, kind: type, values: list[Any]) -> None:
    if issubclass(kind, str):
        _check_text(name, "".join(values))
    elif issubclass(kind, float) and not all(map(math.isfinite, values)):
        raise Invalid(f"{name} holds a number that is not finite")
    elif issubclass(kind, int) and max(map(abs, values)) >= _LARGEST_NUMBER:
        raise Invalid(f"{name} holds a number of more than {MAX_NUMBER_DIGITS} digits")


def _parts(name: str, kind: type, values: list[Any]) -> Iterator[Any]:
    if issubclass(kind, m.Source | m.Attachment):
        return (part for value in values for key, part in value.__dict__.items() if key != "data")
    if issubclass(kind, dict):
        keys = list(chain.from_iterable(values))
        are_text = all(issubclass(each, str) for each in set(map(type, keys)))
        if not are_text or max(map(len, keys), default=0) > MAX_KEY_CHARS:
            raise Invalid(f"the keys in {name} must be text of at most {MAX_KEY_CHARS} characters")
        return chain(keys, chain.from_iterable(map(dict.values, values)))
    if issubclass(kind, list | tuple):
        return chain.from_iterable(values)
    raise Invalid(f"{name} holds a {kind.__name__}, which is not JSON")
