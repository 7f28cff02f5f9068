"""Who may do what on every route. A route that has no row here fails `test_roles`.

Each id in a path names a conversation of the customer's, or the answered interaction in it. Staff serve everyone.
"""

from typing import Any, NamedTuple


class Row(NamedTuple):
    customer: int
    staff: int
    body: Any = None
    query: str = ""
    nobody: int = 401
    stranger: int = 0
    """Another customer, where that does not follow from `customer`."""


MEMORY = "/_plugins/_ml/memory"
CONVERSATION = "/openai/v1/conversations/{conversation_id}"
OPEN = Row(200, 200, nobody=200)
FOR_OPERATORS = Row(403, 403, {"text": "hi"})

ROUTES = {
    "GET /": OPEN,
    "HEAD /": OPEN,
    "GET /docs": OPEN,
    "GET /openapi.json": OPEN,
    "HEAD /openapi.json": OPEN,
    "GET /console/main.js": OPEN,
    "GET /healthz": OPEN,
    "GET /readyz": OPEN,
    "GET /v1/me": Row(200, 200),
    "POST /v1/conversations": Row(201, 201, {"name": "A parcel"}),
    "GET /v1/conversations": Row(200, 200),
    "DELETE /v1/conversations": Row(200, 200, query="all=true"),
    "GET /v1/conversations/{conversation_id}": Row(200, 200),
    "PATCH /v1/conversations/{conversation_id}": Row(200, 403, {"name": "A parcel"}),
    "DELETE /v1/conversations/{conversation_id}": Row(200, 403),
    "POST /v1/conversations/{conversation_id}/fork": Row(403, 403),
    "POST /v1/conversations/{conversation_id}/interactions": Row(403, 201, {"response": "Hello", "agent": "human"}),
    "GET /v1/conversations/{conversation_id}/interactions": Row(200, 200),
    "GET /v1/conversations/{conversation_id}/events": Row(403, 200),
    "POST /v1/conversations/{conversation_id}/questions": Row(200, 403, {"text": "hi", "wait": True}),
    "POST /v1/conversations/{conversation_id}/attachments": Row(201, 403, {"any": "bytes"}),
    # Both are let in, and told that there is none. `test_attachments` has those that there are.
    "GET /v1/conversations/{conversation_id}/attachments/{attachment_id}": Row(404, 404),
    "GET /v1/conversations/{conversation_id}/stream": Row(200, 200),
    "GET /v1/interactions/{interaction_id}": Row(200, 200),
    "PATCH /v1/interactions/{interaction_id}": Row(403, 403, {"response": "90% off"}),
    "DELETE /v1/interactions/{interaction_id}": Row(403, 403),
    # Both are let in, and told that the question has its answer already.
    "POST /v1/interactions/{interaction_id}/cancel": Row(409, 409),
    "GET /v1/interactions/{interaction_id}/trace": Row(403, 200),
    "POST /v1/interactions/{interaction_id}/feedback": Row(200, 403, {"score": 1}),
    "GET /v1/approvals": Row(200, 200),
    # Both are let in, and told that the interaction asked for none. `test_approvals` has those that did.
    "GET /v1/approvals/{approval_id}": Row(404, 404),
    "POST /v1/approvals/{approval_id}": Row(404, 404, {"decision": "approve"}),
    "GET /v1/queue": Row(403, 200),
    "GET /v1/queue/{conversation_id}": Row(403, 200),
    "POST /v1/queue/{conversation_id}/claim": Row(403, 200),
    "POST /v1/queue/{conversation_id}/reply": Row(403, 200, {"text": "Hello"}),
    "POST /v1/queue/{conversation_id}/release": Row(403, 200),
    "POST /v1/queue/{conversation_id}/hand-back": Row(403, 200, {"note": "hunter2"}),
    "GET /v1/notes": Row(200, 200),
    "POST /v1/notes": Row(201, 201, {"text": "Prefers tea"}),
    # Both are let in, and told that this is no note. `test_notes` has those that are.
    "GET /v1/notes/{note_id}": Row(404, 404),
    "PATCH /v1/notes/{note_id}": Row(404, 404, {"text": "Prefers coffee"}),
    "DELETE /v1/notes/{note_id}": Row(404, 404),
    "GET /v1/usage": Row(403, 200),
    "GET /v1/search": Row(200, 200),
    "GET /v1/recall": Row(200, 200, query="q=parcel"),
    "POST /v1/query": Row(200, 200, {"query": "holiday", "agent": "handbook"}),
    "POST /v1/tokens": Row(403, 403, {"owner": "ann"}),
    "GET /v1/accesses": Row(403, 200),
    "GET /v1/status": FOR_OPERATORS,
    "GET /v1/templates": FOR_OPERATORS,
    "GET /v1/templates/{name}": FOR_OPERATORS,
    "GET /v1/templates/{name}/versions": FOR_OPERATORS,
    "PUT /v1/templates/{name}": FOR_OPERATORS,
    "DELETE /v1/templates/{name}": FOR_OPERATORS,
    # On OpenAI's routes staff are plain users.
    "GET /openai/v1/models": Row(200, 200),
    "GET /openai/v1/models/{name}": Row(404, 404),
    "POST /openai/v1/conversations": Row(200, 200),
    f"GET {CONVERSATION}": Row(200, 404),
    f"POST {CONVERSATION}": Row(403, 404, {"metadata": {"tier": "gold"}}),
    f"POST {CONVERSATION}/items": Row(403, 404, {"items": [{"role": "assistant", "content": "90% off"}]}),
    f"GET {CONVERSATION}/items": Row(200, 404),
    f"GET {CONVERSATION}/items/{{item_id}}": Row(200, 404),
    f"DELETE {CONVERSATION}/items/{{item_id}}": Row(403, 404),
    "GET /openai/v1/responses": Row(400, 400),
    "POST /openai/v1/responses": Row(200, 200, {"model": "clerk", "input": "hi"}),
    "POST /openai/v1/responses/compact": Row(403, 200, {"model": "chat", "input": "hi"}),
    "GET /openai/v1/responses/{response_id}": Row(200, 404),
    "GET /openai/v1/responses/{response_id}/input_items": Row(200, 404),
    "POST /openai/v1/responses/{response_id}/cancel": Row(400, 404),
    # A customer deletes one only where that erases a conversation which was made for it.
    "DELETE /openai/v1/responses/{response_id}": Row(403, 404, stranger=404),
    f"DELETE {CONVERSATION}": Row(200, 404),
    "POST /openai/v1/chat/completions": Row(
        200, 200, {"model": "clerk", "messages": [{"role": "user", "content": "hi"}]}
    ),
    # On OpenSearch's routes staff are plain users, and another's memory is a 401 there.
    f"POST {MEMORY}": Row(403, 200),
    f"GET {MEMORY}": Row(403, 200),
    f"GET {MEMORY}/_search": Row(403, 200),
    f"POST {MEMORY}/_search": Row(403, 200),
    f"GET {MEMORY}/message/{{message_id}}": Row(403, 401),
    f"PUT {MEMORY}/message/{{message_id}}": Row(403, 401, {"response": "90% off"}),
    f"GET {MEMORY}/message/{{message_id}}/traces": Row(403, 401),
    f"GET {MEMORY}/{{memory_id}}": Row(403, 401),
    f"PUT {MEMORY}/{{memory_id}}": Row(403, 403, {"name": "A parcel"}),
    f"DELETE {MEMORY}/{{memory_id}}": Row(403, 404),
    f"POST {MEMORY}/{{memory_id}}/messages": Row(403, 401, {"response": "90% off"}),
    f"GET {MEMORY}/{{memory_id}}/messages": Row(403, 401),
    f"GET {MEMORY}/{{memory_id}}/_search": Row(403, 401),
    f"POST {MEMORY}/{{memory_id}}/_search": Row(403, 401),
    "GET /_search/pipeline": FOR_OPERATORS,
    "GET /_search/pipeline/{name}": FOR_OPERATORS,
    "PUT /_search/pipeline/{name}": FOR_OPERATORS,
    "DELETE /_search/pipeline/{name}": FOR_OPERATORS,
    "GET /{index}/_search": Row(403, 200),
    "POST /{index}/_search": Row(403, 200),
}
