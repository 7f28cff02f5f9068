"""FastAPI's document, completed with credentials, errors, the stream's events and examples."""

from typing import Any

from turnlog.service.http.openapi import errors, examples, stream
from turnlog.service.http.problems import Problem

_PROBLEM = {"application/problem+json": {"schema": {"$ref": "#/components/schemas/Problem"}}}
_OPENSEARCH_ERROR = {"application/json": {"schema": {"type": "object", "required": ["error", "status"]}}}
_OPENAI_ERROR = {"application/json": {"schema": {"type": "object", "required": ["error"]}}}


def completed(document: dict[str, Any]) -> dict[str, Any]:
    """`x-errors` lists the codes of problems, and `x-events` names the schema of each event of a stream."""
    components = document["components"]
    components["securitySchemes"] = {scheme: {"type": "http", "scheme": scheme} for scheme in ("bearer", "basic")}
    document["security"] = [{"bearer": []}, {"basic": []}]
    schemas = components["schemas"]
    for name in ("HTTPValidationError", "ValidationError"):
        schemas.pop(name, None)
    schemas["Problem"] = Problem.model_json_schema()
    document["x-errors"] = [code._asdict() for code in errors.CODES]
    document["x-events"] = stream.add_schemas(schemas)
    document["x-stream-example"] = examples.stream()
    for name, example in (examples.BODIES | examples.replies()).items():
        schemas[name]["examples"] = [example]
    for path, methods in document["paths"].items():
        for operation in methods.values():
            _add_errors(path, operation)
    return document


def _add_errors(path: str, operation: dict[str, Any]) -> None:
    """Ours, in place of FastAPI's."""
    responses = operation["responses"]
    responses.pop("422", None)
    if path.startswith("/v1/"):
        for status, description in errors.usual_statuses(operation).items():
            responses.setdefault(str(status), {"description": description, "content": _PROBLEM})
    usual = _OPENAI_ERROR if path.startswith("/openai/") else _PROBLEM
    content = _OPENSEARCH_ERROR if operation["tags"][0].startswith("OpenSearch") else usual
    responses.setdefault("default", {"description": "An error.", "content": content})
