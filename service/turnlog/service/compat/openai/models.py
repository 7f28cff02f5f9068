"""/openai/v1/models: the live agents."""

from starlette.responses import Response as Reply

from turnlog.events.domain.model import Json
from turnlog.service.app.agents import live_agents
from turnlog.service.app.errors import FieldRefused
from turnlog.service.compat.openai.door import new_router, reply
from turnlog.service.http.context import Anyone, Id

router = new_router()


def _model(name: str) -> Json:
    return {"id": name, "object": "model", "created": 0, "owned_by": "turnlog"}


@router.get("/models")
async def list_models(user: Anyone) -> Reply:
    """The agents that are running, and that the caller may ask."""
    return reply({"object": "list", "data": [_model(name) for name in await live_agents(user.account)]})


@router.get("/models/{name}")
async def get_model(user: Anyone, name: Id) -> Reply:
    if name not in await live_agents(user.account):
        raise FieldRefused("model_not_found", f"no agent named '{name[:64]}' is running for you", "model")
    return reply(_model(name))
