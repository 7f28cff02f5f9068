"""Checking JSON from a caller against a model."""

from typing import TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from turnlog.events.domain.errors import Refused
from turnlog.events.domain.model import Json

M = TypeVar("M", bound=BaseModel)


class Strict(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def invalid(reason: str) -> Refused:
    return Refused("invalid_search", reason)


def read(model: type[M], value: Json, where: str = "") -> M:
    """The model, or a refusal that names the field."""
    try:
        return model.model_validate(value)
    except ValidationError as error:
        problem = error.errors()[0]
        path = ".".join(str(part)[:60] for part in (where, *problem["loc"]) if part != "") or "the body"
        said = "is not supported" if problem["type"] == "extra_forbidden" else f"is invalid: {problem['msg']}"
        raise invalid(f"[{path}] {said}") from None
