"""The codes of problems, and the statuses that a route can be expected to give."""

from typing import Any, NamedTuple


class Code(NamedTuple):
    status: int
    code: str
    meaning: str


CODES = (
    Code(400, "malformed", "The body is not valid JSON in UTF-8, or was cut short."),
    Code(401, "unauthenticated", "The key or token is missing, wrong, revoked or expired."),
    Code(403, "forbidden", "The caller's role does not allow this, or does not allow the `field` that is named."),
    Code(404, "not_found", "There is no such thing, or it is another owner's."),
    Code(404, "deleted", "The conversation was deleted, and its id is not used again."),
    Code(404, "index_not_open", "The index of documents does not exist, or is not open to search."),
    Code(408, "request_timeout", "The body did not arrive within a minute."),
    Code(409, "already_exists", "A conversation has this id."),
    Code(409, "id_conflict", "This `Idempotency-Key` was used before, with other content."),
    Code(409, "busy", "A question is still open. Wait for its outcome, or cancel it."),
    Code(409, "already_closed", "The question has its outcome, or the approval its decision."),
    Code(409, "expired", "The time for the approval has passed."),
    Code(409, "already_claimed", "A colleague has claimed the conversation."),
    Code(409, "handed_off", "The conversation or the question has passed to another agent."),
    Code(412, "version_conflict", "The conversation's version is not the one in `If-Match`."),
    Code(413, "too_large", "The body, or the event that it would make, is past the size limit."),
    Code(422, "invalid_field", "The `field` that is named has a wrong type or value."),
    Code(422, "missing_field", "A field that is needed is empty."),
    Code(422, "invalid_text", "A text is not valid Unicode."),
    Code(422, "invalid_filter", "The `filter` is not among the queries that are allowed."),
    Code(422, "prompt_refused", "This assistant takes no `prompt`."),
    Code(429, "too_many_requests", "The owner is past a limit of this process. Nothing was stored: see `Retry-After`."),
    Code(429, "too_many_waiting", "Too many questions are open. Nothing was stored: see `Retry-After`."),
    Code(429, "budget_exceeded", "The owner has spent this period's budget."),
    Code(500, "unreadable_log", "The conversation's log is damaged, or was written by a newer turnlog."),
    Code(500, "internal", "A fault in the server. Its log has the cause."),
    Code(502, "agent_error", "The agent failed, on a route that replies with its answer. It may give its own code."),
    Code(503, "unavailable", "Kafka, OpenSearch or a role did not answer in time. Try again."),
    Code(503, "outcome_unknown", "The write may have happened. Retry with `event_id` as the `Idempotency-Key`."),
    Code(504, "no_answer_yet", "The question is stored as `interaction_id`, and is still open."),
)


def usual_statuses(operation: dict[str, Any]) -> dict[int, str]:
    """Judged from what the operation takes."""
    parameters = operation.get("parameters", ())
    has_body = "requestBody" in operation
    is_write = any(each["name"] == "if-match" for each in parameters)
    names_a_thing = any(each["in"] == "path" for each in parameters)
    statuses = [
        (401, True, "The credentials are missing or wrong."),
        (403, True, "The caller's role does not allow it."),
        (404, names_a_thing or is_write, "There is no such thing, or it is another owner's."),
        (409, is_write, "It does not fit what is stored."),
        (412, is_write, "The version is not the one in `If-Match`."),
        (413, has_body, "The body is too large."),
        (422, has_body or bool(parameters), "A field or a parameter is wrong."),
        (429, True, "The owner is past a limit."),
        (503, True, "A server did not answer in time." + (" The write may have happened." if is_write else "")),
    ]
    return {status: description for status, applies, description in statuses if applies}
