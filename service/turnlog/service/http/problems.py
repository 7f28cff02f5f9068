"""Errors as responses: RFC 9457 problems, or on OpenSearch's and OpenAI's routes their own envelopes."""

import contextlib
import json
from http import HTTPStatus
from typing import Any

import structlog
from fastapi.exceptions import RequestValidationError
from pydantic import Field
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import Scope

from turnlog.agents.contract import CannotAnswer
from turnlog.agents.spending.budgets import BUDGET_EXCEEDED
from turnlog.events.domain.errors import (
    Conflict,
    NoAnswerYet,
    NotFound,
    OutcomeUnknown,
    Refused,
    TurnlogError,
    Unavailable,
)
from turnlog.events.domain.model import Frozen
from turnlog.events.tasks import described
from turnlog.service.app.customers import failure_text
from turnlog.service.app.errors import FieldRefused
from turnlog.service.http.identity import Identity

_STATUSES = {
    "unauthenticated": 401,
    "forbidden": 403,
    "version_conflict": 412,
    "too_large": 413,
    "too_many_waiting": 429,
    "too_many_requests": 429,
    BUDGET_EXCEEDED: 429,
    "request_timeout": 408,
    "malformed": 400,
    "unreadable_log": 500,
    "index_not_open": 404,
    "model_not_found": 404,
}
_OPENSEARCH_TYPES = {
    "unauthenticated": "security_exception",
    "forbidden": "security_exception",
    "malformed": "parse_exception",
    "index_not_open": "index_not_found_exception",
}
_OPENAI_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_OPENAI_FIELDS = {"agent": "model", "attributes": "metadata"}

log = structlog.get_logger("turnlog.api")


class Problem(Frozen):
    type: str = "about:blank"
    title: str
    status: int
    detail: str
    code: str = Field(description="Stable, for programs.")
    field: str | None = Field(None, description="The part of the request that is at fault.")
    event_id: str | None = Field(None, description="If the outcome is unknown: retry with this Idempotency-Key.")
    interaction_id: str | None = Field(None, description="If the question was stored all the same.")


class OpenSearchError(Exception):
    """For where OpenSearch's own status, type and words are part of its contract."""

    def __init__(self, status: int, kind: str, reason: str) -> None:
        super().__init__(reason)
        self.status = status
        self.kind = kind


class AboutStoredQuestion(Exception):
    """A question was stored and has its outcome, but the route has no answer to give."""

    def __init__(self, interaction_id: str, cause: TurnlogError) -> None:
        super().__init__(interaction_id)
        self.interaction_id = interaction_id
        self.cause = cause


def response_for(scope: Scope, error: Exception) -> Response:
    problem = problem_for(error, scope.get("identity"))
    headers = dict(error.headers or {}) if isinstance(error, HTTPException) else {}
    path: str = scope["path"]
    like_opensearch = path.startswith("/_") or (path.endswith("/_search") and not path.startswith("/v1/"))
    if problem.status == 401:
        headers["WWW-Authenticate"] = 'Basic realm="turnlog"' if like_opensearch else "Bearer"
    if problem.status in (429, 503) and problem.code != BUDGET_EXCEEDED:
        headers["Retry-After"] = "1"
    if path.startswith("/openai/"):
        return _openai_response(problem, headers, scope["method"])
    if not like_opensearch:
        body = json.dumps(problem.model_dump(exclude_none=True))
        return Response(body, problem.status, headers, "application/problem+json")
    status, kind = _as_opensearch(problem, error, scope["method"])
    cause = {"type": kind, "reason": problem.detail}
    body = json.dumps({"error": {"root_cause": [cause], **cause}, "status": status})
    return Response(body, status, headers, "application/json")


def _openai_response(problem: Problem, headers: dict[str, str], method: str) -> Response:
    status = _openai_status(problem)
    # OpenAI's SDKs resend after these, with no idempotency key. The write may have happened, or the agent have run.
    if problem.code == BUDGET_EXCEEDED or problem.interaction_id or (method != "GET" and status not in (408, 429)):
        headers["x-should-retry"] = "false"
    return Response(json.dumps({"error": as_openai(problem)}), status, headers, "application/json")


def _openai_status(problem: Problem) -> int:
    return 400 if problem.status == 422 or problem.code == "prompt_too_large" else problem.status


def as_openai(problem: Problem) -> dict[str, str | None]:
    usual = "server_error" if _openai_status(problem) >= 500 else "invalid_request_error"
    return {
        "message": problem.detail,
        "type": "insufficient_quota" if problem.code == BUDGET_EXCEEDED else _OPENAI_TYPES.get(problem.status, usual),
        "param": _OPENAI_FIELDS.get(problem.field or "", problem.field),
        "code": problem.code,
    } | ({"interaction_id": problem.interaction_id} if problem.interaction_id else {})


def _as_opensearch(problem: Problem, error: Exception, method: str) -> tuple[int, str]:
    if isinstance(error, OpenSearchError):
        return error.status, error.kind
    if problem.status >= 500:
        # opensearch-py resends after 502, 503 and 504, with no idempotency key.
        return 500 if method == "POST" else problem.status, "status_exception"
    status = 400 if problem.status == 422 else problem.status
    usual = {400: "illegal_argument_exception", 404: "resource_not_found_exception"}.get(status, "status_exception")
    return status, _OPENSEARCH_TYPES.get(problem.code, usual)


def problem_for(error: Exception, caller: Identity | None) -> Problem:
    """A customer is told what is wrong with their request, and nothing of what went wrong behind it."""
    problem = _problem_of(error)
    if caller and caller.role == "customer":
        if isinstance(error.cause if isinstance(error, AboutStoredQuestion) else error, CannotAnswer):
            return problem.model_copy(update={"detail": failure_text(problem.code)})
        if problem.status >= 500:
            return problem.model_copy(update={"detail": "the request could not be finished just now"})
    return problem


def _problem_of(error: Exception) -> Problem:
    match error:
        case RequestValidationError():
            first = error.errors()[0]
            field = ".".join(str(part)[:80] for part in first["loc"][1:] or first["loc"])
            return _problem(422, "invalid_field", f"{field}: {first['msg']}", field=field)
        case AboutStoredQuestion():
            return _problem_of(error.cause).model_copy(update={"interaction_id": error.interaction_id})
        case HTTPException():
            return _problem(error.status_code, HTTPStatus(error.status_code).name.lower(), error.detail)
        case OpenSearchError():
            return _problem(error.status, error.kind, str(error))
        case NotFound() if error.code == "not_owner":
            return _problem(404, "not_found", "there is no such conversation")
        case Refused():
            usual = 404 if isinstance(error, NotFound) else 409 if isinstance(error, Conflict) else 422
            return _problem(_STATUSES.get(error.code, usual), error.code, error.reason, field=_field_of(error))
        case CannotAnswer():
            usual = 422 if error.code.startswith("invalid_") and error.code != "invalid_answer" else 502
            return _problem(_STATUSES.get(error.code, usual), error.code, str(error))
        case OutcomeUnknown():
            return _problem(503, "outcome_unknown", str(error), event_id=error.event_id)
        case NoAnswerYet():
            return _problem(504, "no_answer_yet", str(error), interaction_id=error.interaction_id)
        case Unavailable():
            return _problem(503, "unavailable", str(error))
    # The cause may be a full disk, which the log cannot be written to either.
    with contextlib.suppress(OSError):
        log.error("a request failed", **described(error))
    return _problem(500, "internal", str(error) if isinstance(error, TurnlogError) else "see the server's log")


def _field_of(error: Refused) -> str | None:
    """The store's reasons for a bad field begin with its name."""
    if isinstance(error, FieldRefused):
        return error.field
    first = error.reason.partition(" ")[0].rstrip(":")
    is_about_one = error.code in ("invalid_field", "invalid_text", "missing_field", "invalid_filter")
    return first if is_about_one and first not in ("the", "there", "a", "an") else None


def _problem(status: int, code: str, detail: str, **more: Any) -> Problem:
    # A reason may quote a name from the request, and a lone surrogate in it must not fail the reply.
    detail = detail.encode(errors="replace").decode()
    return Problem(title=HTTPStatus(status).phrase, status=status, code=code, detail=detail, **more)
